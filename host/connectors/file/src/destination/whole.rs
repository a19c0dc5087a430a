//! Writes a file for each message. It appears whole or not at all, and never replaces another message's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use tempfile::TempPath;
use towline_connector::MessageId;

use super::output::{OutputFile, hidden_beside, sync_name};

/// This many files are written before the first is synced, since one sync then does much of the others' work.
pub(super) const GROUP_SIZE: usize = 64;

/// The bytes that a time and an id add to a name.
pub(super) const STAMP_BYTES: usize = 56;

/// A file to write.
pub(super) struct WholeFile {
    pub path: PathBuf,
    pub id: MessageId,
    pub time: Timestamp,
    /// Whether the time and the id go into the name even if the name is free.
    pub needs_stamp: bool,
    pub bytes: Vec<u8>,
}

/// Writes the files in order. Gives how many are there for good, and the error that stopped the rest.
pub(super) fn write_all(files: &[WholeFile], mode: u32) -> (usize, io::Result<()>) {
    let mut drafts = Vec::new();
    let written = files.iter().try_for_each(|file| file.draft(mode).map(|draft| drafts.push(draft)));
    let mut count = 0;
    let published =
        files.iter().zip(drafts).try_for_each(|(file, draft)| file.publish(draft).map(|()| count += 1));
    let folders = BTreeMap::from_iter(files[..count].iter().map(|file| (file.path.parent(), &file.path)));
    match folders.values().try_for_each(|path| sync_name(path)) {
        Ok(()) => (count, published.and(written)),
        Err(error) => (0, Err(error)),
    }
}

/// A file under its hidden name, which is removed unless it is published.
struct Draft {
    path: TempPath,
    file: File,
}

impl WholeFile {
    /// The hidden name has the message's id, so a retry takes over whatever a crash has left.
    fn draft(&self, mode: u32) -> io::Result<Draft> {
        let output = OutputFile { path: hidden_beside(&self.path, self.id), mode };
        let mut file = output.open_locked()?;
        let path = TempPath::try_from_path(output.path)?;
        file.set_len(0)?;
        file.write_all(&self.bytes)?;
        Ok(Draft { path, file })
    }

    fn publish(&self, Draft { mut path, file }: Draft) -> io::Result<()> {
        file.sync_data()?;
        if !self.needs_stamp {
            match path.persist_noclobber(&self.path) {
                Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => path = taken.path,
                done => return Ok(done?),
            }
        }
        // A file that has this name is an earlier copy of the same message.
        Ok(path.persist(self.stamped_path())?)
    }

    /// The time makes names sort in order. Both go before the extensions, so that `a.csv.gz` keeps its two.
    fn stamped_path(&self) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_extension =
            |part: &&str| part.starts_with(|first: char| first.is_ascii_alphabetic()) && part.len() <= 8;
        let parts = name.split('.').skip(1).collect::<Vec<_>>();
        let length: usize = parts.into_iter().rev().take_while(is_extension).map(|part| part.len() + 1).sum();
        let (stem, extensions) = name.split_at(name.len() - length);
        let time = self.time.strftime("%Y%m%dT%H%M%S%6fZ");
        self.path.with_file_name(format!("{stem}-{time}-{}{extensions}", self.id))
    }
}
