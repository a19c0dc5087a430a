//! The `file` destination.

mod append;
mod formulas;
mod output;
mod whole;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use jiff::Timestamp;
use rustix::fs::Access;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::content_type::charset_of;
use towline_connector::pattern::{Pattern, Place};
use towline_connector::{
    Batch, Capabilities, Charset, Confirmation, Content, Destination, DestinationSettings, Failure,
    FailureKind, LengthPrefix, Link, Message, Probe, Trace, TransportInfo, Unfit, async_trait, lines,
};
use towline_settings::{FilePath, SettingsError};

use self::output::OutputFile;
use self::whole::WholeFile;

const MAX_NAME_BYTES: usize = 255;

/// Appends each payload to a file, or writes a file for each. A batch is confirmed after its sync.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileSettings {
    /// The file. It and its folder are made when missing, so a reader may move it away. It can have placeholders.
    path: FilePath,
    /// Writes each payload to a file of its own, which appears whole. A name that is fixed or taken gains the message's time and id.
    #[serde(default)]
    file_per_message: bool,
    /// What sets payloads apart. Without this, `lines`, or `none` with `file_per_message`.
    framing: Option<Framing>,
    /// Who may read a file or folder that Towline makes.
    #[serde(default)]
    readable_by: Readers,
    /// Put an apostrophe before text that a spreadsheet would run as a formula. Without this, in files named `.csv` or `.tsv`.
    escape_formulas: Option<bool>,
}

/// What sets payloads apart in a file.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "FileFraming")]
enum Framing {
    /// Each is text, and ends with a line feed.
    Lines,
    /// Nothing is added.
    None,
    /// Each follows its length.
    LengthPrefix(LengthPrefix),
}

/// Who may read.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Readers {
    #[default]
    Owner,
    Group,
    Everyone,
}

impl DestinationSettings for FileSettings {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let mode = match self.readable_by {
            Readers::Owner => 0o600,
            Readers::Group => 0o640,
            Readers::Everyone => 0o644,
        };
        let shown =
            self.path.0.to_str().ok_or_else(|| SettingsError::new("the path is not UTF-8").under("path"))?;
        if shown.ends_with('/') || self.path.0.file_name().is_none() {
            return Err(SettingsError::new("this must name a file, and not a folder").under("path"));
        }
        let pattern = Pattern::new(shown, Place::FileName).map_err(|error| error.under("path"))?;
        let capabilities = Capabilities {
            placeholders: pattern.placeholders().map(Into::into).collect(),
            may_quote_messages: false,
            ..Capabilities::PLAIN
        };
        let framing =
            self.framing.unwrap_or(if self.file_per_message { Framing::None } else { Framing::Lines });
        if let Framing::LengthPrefix(prefix) = framing {
            prefix.check().map_err(|error| error.under("framing"))?;
        }
        let link = FileLink {
            pattern,
            mode,
            framing,
            file_per_message: self.file_per_message,
            escape_formulas: self.escape_formulas,
        };
        Ok(Box::new(FileDestination { shown: shown.into(), capabilities, link }))
    }
}

struct FileDestination {
    shown: String,
    capabilities: Capabilities,
    /// A link holds no file open, so each is a copy of this one.
    link: FileLink,
}

#[async_trait]
impl Destination for FileDestination {
    fn addresses(&self) -> Vec<String> {
        vec![self.shown.clone()]
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        match self.link.framing {
            Framing::Lines => check_line(payload, charset),
            Framing::None => Ok(()),
            Framing::LengthPrefix(prefix) => prefix.check_payload(payload),
        }
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        if self.link.pattern.is_fixed() { Ok(()) } else { self.link.path(headers).map(drop) }
    }

    async fn connect(&self, _: usize, _: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(self.link.clone()))
    }
}

/// Refuses a payload that would not read back from a line as it was.
fn check_line(payload: &[u8], charset: Charset) -> Result<(), Unfit> {
    let is_binary =
        charset == Charset::Utf8 && memchr::memchr(0, payload).is_some() && str::from_utf8(payload).is_err();
    let checked = if is_binary {
        Err(Unfit::new("the payload is binary, and the transport puts one payload on each line"))
    } else {
        lines::check(payload, charset)
    };
    checked.map_err(|unfit| Unfit::new(format!("{unfit}; see `file_per_message` and `framing`")))
}

#[derive(Clone)]
struct FileLink {
    pattern: Pattern,
    mode: u32,
    framing: Framing,
    file_per_message: bool,
    escape_formulas: Option<bool>,
}

impl FileLink {
    fn path(&self, headers: &[(String, String)]) -> Result<PathBuf, Unfit> {
        let path = PathBuf::from(self.pattern.fill(headers)?);
        let limit = MAX_NAME_BYTES - if self.file_per_message { whole::STAMP_BYTES } else { 0 };
        if !self.pattern.is_fixed() && path.iter().any(|name| name.len() > limit) {
            return Err(Unfit::new(format!("its file's name would be longer than {limit} bytes")));
        }
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if self.file_per_message && is_hidden(&path) && !is_hidden(self.pattern.example().as_ref()) {
            return Err(Unfit::new("its file's name would start with `.`, which hides it from readers"));
        }
        Ok(path)
    }

    /// The indexes of the messages for each file.
    fn group_by_file(&self, messages: &[Message]) -> Result<IndexMap<PathBuf, Vec<usize>>, Unfit> {
        let is_fixed = self.pattern.is_fixed();
        let mut files = IndexMap::<PathBuf, Vec<usize>>::new();
        let mut start = 0;
        for run in messages.chunk_by(|a, b| is_fixed || a.encoded_attributes() == b.encoded_attributes()) {
            let path = self.path(&run[0].attributes().headers)?;
            files.entry(path).or_default().extend(start..start + run.len());
            start += run.len();
        }
        Ok(files)
    }

    /// What some messages add to the file at `path`.
    fn frame<'a>(
        &self,
        path: &Path,
        messages: impl Iterator<Item = &'a Message> + Clone,
    ) -> Result<Vec<u8>, Unfit> {
        let escapes = self.escape_formulas.unwrap_or_else(|| formulas::is_spreadsheet(path));
        let payload_of = |message: &'a Message| -> Cow<'a, [u8]> {
            if escapes {
                formulas::escape(message.payload(), charset_of(message))
            } else {
                message.payload().into()
            }
        };
        if let Framing::Lines = self.framing {
            return Ok(lines::join_with(messages, payload_of));
        }
        let mut bytes = Vec::new();
        for payload in messages.map(payload_of) {
            if let Framing::LengthPrefix(prefix) = self.framing {
                prefix.check_payload(&payload)?;
                prefix.write(&payload, &mut bytes);
            }
            bytes.extend_from_slice(&payload);
        }
        Ok(bytes)
    }

    async fn append(&self, batch: &mut Batch<'_>) -> Result<(), Failure> {
        let all = batch.messages();
        for (path, indexes) in self.group_by_file(all)? {
            let bytes = self.frame(&path, indexes.iter().map(|index| &all[*index]))?;
            let line_end = matches!(self.framing, Framing::Lines).then(|| lines::end(&all[indexes[0]]));
            let file = OutputFile { path, mode: self.mode };
            let appended = tokio::task::spawn_blocking(move || match line_end {
                Some(line_end) => append::lines(&file, &bytes, &line_end),
                None => append::bytes(&file, &bytes),
            });
            appended.await.unwrap_or_else(|panic| Err(panic.into())).map_err(failure)?;
            // If a later file fails, this one must not get its messages again.
            for index in indexes {
                batch.confirm(index);
            }
        }
        Ok(())
    }

    async fn write_each(&self, batch: &mut Batch<'_>) -> Result<(), Failure> {
        let mut done = 0;
        for group in batch.messages().chunks(whole::GROUP_SIZE) {
            let files =
                group.iter().map(|message| self.whole_file(message)).collect::<Result<Vec<_>, _>>()?;
            let mode = self.mode;
            let written = tokio::task::spawn_blocking(move || whole::write_all(&files, mode));
            let (count, outcome) = written.await.unwrap_or_else(|panic| (0, Err(panic.into())));
            (done..done + count).for_each(|index| batch.confirm(index));
            done += count;
            outcome.map_err(failure)?;
        }
        Ok(())
    }

    fn whole_file(&self, message: &Message) -> Result<WholeFile, Unfit> {
        let path = self.path(&message.attributes().headers)?;
        let bytes = self.frame(&path, [message].into_iter())?;
        let time = Timestamp::from_microsecond(message.event_time_us()).unwrap_or_default();
        Ok(WholeFile { path, id: message.id(), time, needs_stamp: self.pattern.is_fixed(), bytes })
    }
}

#[async_trait]
impl Link for FileLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        if self.file_per_message {
            self.write_each(batch).await?;
        } else {
            self.append(batch).await?;
        }
        Ok(Confirmation::default())
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        trace.begin("destination");
        let path = std::path::absolute(self.pattern.example()).map_err(failure)?;
        let nearest = path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
        match (nearest == path, nearest.is_dir()) {
            (true, true) => return Err(failure(io::ErrorKind::IsADirectory.into())),
            (false, false) => return Err(failure(io::ErrorKind::NotADirectory.into())),
            _ => rustix::fs::access(nearest, Access::WRITE_OK).map_err(|error| failure(error.into()))?,
        }
        if nearest == path && (self.file_per_message || !matches!(self.framing, Framing::Lines)) {
            let folder = path.parent().unwrap_or(&path);
            rustix::fs::access(folder, Access::WRITE_OK).map_err(|error| failure(error.into()))?;
        }
        trace.pass(if nearest == path { "the file can be written" } else { "the file can be made" });
        Ok(())
    }
}

fn failure(error: io::Error) -> Failure {
    use io::ErrorKind::*;
    let (kind, hint) = match error.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => {
            (FailureKind::NotNow, "there is no room for the file to grow")
        }
        WouldBlock => (FailureKind::NotNow, "another program is holding it"),
        PermissionDenied | ReadOnlyFilesystem => {
            (FailureKind::Misconfigured, "Towline's user may not write there")
        }
        IsADirectory | NotADirectory | NotFound | AlreadyExists | InvalidFilename | InvalidInput => {
            (FailureKind::Misconfigured, "`path` must name an ordinary file in a folder")
        }
        _ => (FailureKind::InDoubt, "the disk or the file server is failing"),
    };
    Failure::new(kind, error).hint(hint)
}
