//! The `file` destination.

mod formulas;

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use memchr::memmem;
use rustix::fs::Access;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_charset::Charset;
use towline_settings::{FilePath, SettingsError};
use towline_store::{Content, Message};

use crate::content_type::charset_of;
use crate::pattern::{Pattern, Place};
use crate::receipts::Receipts;
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Home, Link, Mark, lines};

const MAX_NAME_BYTES: usize = 255;
const LOCK_ATTEMPTS: u32 = 50;
const LOCK_INTERVAL: Duration = Duration::from_millis(4);
/// A write that a crash cuts short ends at a multiple of this.
const SECTOR_SIZE: u64 = 512;

/// Appends each payload to a file, on a line of its own. A batch is confirmed after its sync.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSettings {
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

#[derive(Clone)]
pub(crate) struct FileDestination {
    shown: String,
    pattern: Pattern,
    mode: u32,
    escape_formulas: Option<bool>,
    /// Keeps a file that fails from having the rest of its batch written again.
    receipts: Receipts,
}

/// One of its files.
struct Output {
    path: PathBuf,
    mode: u32,
}

impl FileSettings {
    pub(crate) fn build(&self, _: &Home) -> Result<FileDestination, SettingsError> {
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
        Ok(FileDestination {
            shown: shown.into(),
            pattern,
            mode,
            escape_formulas: self.escape_formulas,
            receipts: Receipts::default(),
        })
    }
}

#[async_trait]
impl Destination for FileDestination {
    fn addresses(&self) -> Vec<String> {
        vec![self.shown.clone()]
    }

    fn placeholders(&self) -> Vec<&str> {
        self.pattern.placeholders().collect()
    }

    fn can_quote(&self) -> bool {
        false
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), &'static str> {
        lines::check(payload, charset)
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), String> {
        if self.pattern.is_fixed() { Ok(()) } else { self.path(headers).map(drop) }
    }

    async fn connect(&self, _: usize, _: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Link for FileDestination {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        let (mut tally, mut shares) = (self.receipts.begin(messages), IndexMap::<PathBuf, Vec<usize>>::new());
        let mut start = 0;
        for run in tally
            .due
            .chunk_by(|a, b| self.pattern.is_fixed() || a.encoded_attributes() == b.encoded_attributes())
        {
            let path = self
                .path(&run[0].attributes().headers)
                .map_err(|problem| Failure::new(FailureKind::Refused, problem))?;
            shares.entry(path).or_default().extend(start..start + run.len());
            start += run.len();
        }
        for (path, share) in shares {
            let messages = share.iter().map(|index| tally.due[*index]);
            let bytes = if self.escape_formulas.unwrap_or_else(|| formulas::is_spreadsheet(&path)) {
                lines::join_with(messages, |message| formulas::escape(message.payload(), charset_of(message)))
            } else {
                lines::join(messages)
            };
            let line_end = lines::end(tally.due[share[0]]);
            let output = Output { path, mode: self.mode };
            let appended = tokio::task::spawn_blocking(move || output.append(&bytes, &line_end)).await;
            appended.unwrap_or_else(|panic| Err(panic.into())).map_err(failure)?;
            share.into_iter().for_each(|index| tally.confirm(index));
        }
        Ok(String::new())
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.begin("destination");
        let path = std::path::absolute(self.pattern.example()).map_err(failure)?;
        let nearest = path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
        match (nearest == path, nearest.is_dir()) {
            (true, true) => return Err(failure(io::ErrorKind::IsADirectory.into())),
            (false, false) => return Err(failure(io::ErrorKind::NotADirectory.into())),
            _ => rustix::fs::access(nearest, Access::WRITE_OK).map_err(|error| failure(error.into()))?,
        }
        stages.pass(if nearest == path { "the file can be written" } else { "the file can be made" });
        Ok(())
    }
}

impl FileDestination {
    fn path(&self, headers: &[(String, String)]) -> Result<PathBuf, String> {
        let path = PathBuf::from(self.pattern.fill(headers)?);
        let is_too_long = !self.pattern.is_fixed() && path.iter().any(|name| name.len() > MAX_NAME_BYTES);
        if is_too_long {
            Err(format!("its file's name would be longer than {MAX_NAME_BYTES} bytes"))
        } else {
            Ok(path)
        }
    }
}

impl Output {
    fn append(&self, bytes: &[u8], line_end: &[u8]) -> io::Result<()> {
        let mut file = self.open_locked()?;
        let start = end_last_line(&mut file, bytes, line_end)?;
        file.write_all(bytes).and_then(|()| file.sync_data()).inspect_err(|_| _ = file.set_len(start))
    }

    /// The lock keeps out readers, other transports, and a write of ours that timed out. Waiting long for it
    /// would let retries pile up behind it, and all write in the end.
    fn open_locked(&self) -> io::Result<File> {
        for _ in 0..LOCK_ATTEMPTS {
            let file = self.open()?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(error),
                Ok(()) => {
                    // A reader may have taken the file away between our opening it and locking it.
                    let ours = file.metadata()?;
                    if self
                        .path
                        .metadata()
                        .is_ok_and(|named| (named.dev(), named.ino()) == (ours.dev(), ours.ino()))
                    {
                        return Ok(file);
                    }
                }
            }
        }
        Err(io::Error::new(io::ErrorKind::WouldBlock, "the file is locked"))
    }

    fn open(&self) -> io::Result<File> {
        let path = std::path::absolute(&self.path)?;
        let missing: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
        // Whoever may read a folder may also enter it.
        let folder_mode = self.mode | (self.mode & 0o444) >> 2;
        if let Some(folder) = missing.get(1) {
            DirBuilder::new().recursive(true).mode(folder_mode).create(folder)?;
        }
        let file = OpenOptions::new().read(true).append(true).create(true).mode(self.mode).open(&path)?;
        for made in missing {
            // The umask may have taken away what was asked for.
            std::fs::set_permissions(
                made,
                PermissionsExt::from_mode(if made == path { self.mode } else { folder_mode }),
            )?;
            File::open(made.parent().unwrap_or(made))?.sync_all()?;
        }
        Ok(file)
    }
}

/// Makes the file end with a whole line, and gives its length. An unfinished line that ends with a
/// sector and starts one of the lines in `next` is what a crash left of it, and is cut off. Any other is ended.
fn end_last_line(file: &mut File, next: &[u8], line_end: &[u8]) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let read_tail = |size: u64| {
        let mut tail = vec![0; size.min(length) as usize];
        file.read_exact_at(&mut tail, length - size.min(length)).map(|()| tail)
    };
    if length == 0 || read_tail(line_end.len() as u64)? == line_end {
        return Ok(length);
    }
    let tail = read_tail(next.len() as u64)?;
    let unfinished = &tail[memmem::rfind(&tail, line_end).map_or(0, |at| at + line_end.len())..];
    let mut starts = [0].into_iter().chain(memmem::find_iter(next, line_end).map(|at| at + line_end.len()));
    if length.is_multiple_of(SECTOR_SIZE) && starts.any(|start| next[start..].starts_with(unfinished)) {
        file.set_len(length - unfinished.len() as u64)?;
        return Ok(length - unfinished.len() as u64);
    }
    file.write_all(line_end).map(|()| length + line_end.len() as u64)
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
