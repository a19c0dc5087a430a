//! The `file` destination.

mod append;
mod formulas;

use std::io;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rustix::fs::Access;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::content_type::charset_of;
use towline_connector::pattern::{Pattern, Place};
use towline_connector::{
    Batch, Capabilities, Charset, Confirmation, Content, Destination, DestinationSettings, Failure,
    FailureKind, Link, Message, Probe, Trace, TransportInfo, Unfit, async_trait, lines,
};
use towline_settings::{FilePath, SettingsError};

use self::append::OutputFile;

const MAX_NAME_BYTES: usize = 255;

/// Appends each payload to a file, on a line of its own. A batch is confirmed after its sync.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileSettings {
    /// The file. It and its folder are made when missing, so a reader may move it away. It can have placeholders.
    path: FilePath,
    /// Who may read a file or folder that Towline makes.
    #[serde(default)]
    readable_by: Readers,
    /// Put an apostrophe before text that a spreadsheet would run as a formula. Without this, in files named `.csv` or `.tsv`.
    escape_formulas: Option<bool>,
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
        let link = FileLink { pattern, mode, escape_formulas: self.escape_formulas };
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
        lines::check(payload, charset)
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        if self.link.pattern.is_fixed() { Ok(()) } else { self.link.path(headers).map(drop) }
    }

    async fn connect(&self, _: usize, _: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(self.link.clone()))
    }
}

#[derive(Clone)]
struct FileLink {
    pattern: Pattern,
    mode: u32,
    escape_formulas: Option<bool>,
}

impl FileLink {
    fn path(&self, headers: &[(String, String)]) -> Result<PathBuf, Unfit> {
        let path = PathBuf::from(self.pattern.fill(headers)?);
        if !self.pattern.is_fixed() && path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Unfit::new(format!("its file's name would be longer than {MAX_NAME_BYTES} bytes")));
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
}

#[async_trait]
impl Link for FileLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let all = batch.messages();
        for (path, indexes) in self.group_by_file(all)? {
            let messages = indexes.iter().map(|index| &all[*index]);
            let bytes = if self.escape_formulas.unwrap_or_else(|| formulas::is_spreadsheet(&path)) {
                lines::join_with(messages, |message| formulas::escape(message.payload(), charset_of(message)))
            } else {
                lines::join(messages)
            };
            let line_end = lines::end(&all[indexes[0]]);
            let file = OutputFile { path, mode: self.mode };
            let appended = tokio::task::spawn_blocking(move || file.append(&bytes, &line_end)).await;
            appended.unwrap_or_else(|panic| Err(panic.into())).map_err(failure)?;
            // If a later file fails, this one must not get its messages again.
            for index in indexes {
                batch.confirm(index);
            }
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
