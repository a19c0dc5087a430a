//! The index of all of one log's files, in whatever form each is stored.

use std::io;

use super::Filter;
use super::cursor::Position;
use crate::Folders;
use crate::files::{self, Form, Opened};
use crate::history::Key;
use crate::index::{Block, IdRanges, Indexer};

/// A block of one of a log's files.
pub(super) struct LogBlock {
    pub serial: u64,
    pub index: Block,
    /// False if its archive is sure to lack a field's value. It may still have attempts at other blocks' messages.
    pub may_have_fields: bool,
}

/// One log's blocks, in order.
pub(super) struct Blocks {
    pub name: String,
    pub all: Vec<LogBlock>,
}

impl LogBlock {
    pub fn start(&self) -> Position {
        (self.serial, self.index.span.start)
    }

    pub fn end(&self) -> Position {
        (self.serial, self.index.span.end)
    }
}

impl Blocks {
    /// Reads the indexes of each log that a filter is for. Archives that know nothing of its id are left out.
    pub fn of_each(folders: &Folders, filter: &Filter) -> io::Result<Vec<Self>> {
        let mut names = folders.list()?;
        names.retain(|(name, _)| filter.transport.as_ref().is_none_or(|wanted| wanted == name));
        names.chunk_by(|a, b| a.0 == b.0).map(|files| Self::open(folders, files, filter)).collect()
    }

    fn open(folders: &Folders, files: &[(String, u64)], filter: &Filter) -> io::Result<Self> {
        let name = files[0].0.clone();
        let field_keys = Vec::from_iter(filter.fields.iter().filter_map(|field| field.keys()));
        let mut all = Vec::new();
        for &(_, serial) in files {
            let (blocks, may_have_fields) = match folders.open(&name, serial)? {
                None => continue,
                Some(Opened::Plain(file)) => {
                    let file_name = Form::Plain.name(&name, serial);
                    if files::is_newer(&file) {
                        let problem =
                            format!("{file_name} has a newer format than this program; upgrade Towline");
                        return Err(io::Error::other(problem));
                    }
                    (Indexer::of(&file, &folders.indexes.join(file_name))?.into_blocks(), true)
                }
                Some(Opened::Compressed(archive)) => {
                    if filter.id.is_some_and(|id| !archive.may_have_any(&[Key::of_id(id)])) {
                        continue;
                    }
                    let may_have_fields = field_keys.iter().all(|keys| archive.may_have_any(keys));
                    (archive.into_blocks(), may_have_fields)
                }
            };
            all.extend(blocks.into_iter().map(|index| LogBlock { serial, index, may_have_fields }));
        }
        Ok(Self { name, all })
    }

    /// The numbers of the blocks that may have attempts at these messages.
    pub fn with_attempts_at(&self, messages: &IdRanges) -> Vec<usize> {
        (0..self.all.len()).filter(|block| self.all[*block].index.attempts.overlaps(messages)).collect()
    }

    pub fn read(&self, folders: &Folders, block: usize) -> io::Result<Vec<u8>> {
        let LogBlock { serial, index, .. } = &self.all[block];
        folders.read(&self.name, *serial, &index.span)
    }
}
