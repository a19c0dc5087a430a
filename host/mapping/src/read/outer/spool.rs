//! Records that wait, in order. Beyond a megabyte they go to a temporary file, which has no name.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::read::record::Record;

const MAX_IN_MEMORY: usize = 1 << 20;

pub(super) struct Spool {
    file: BufWriter<SpooledTempFile>,
    encoded: Vec<u8>,
}

impl Spool {
    pub fn new() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(MAX_IN_MEMORY)), encoded: Vec::new() }
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        self.encoded.clear();
        self.encoded =
            postcard::to_extend(record, std::mem::take(&mut self.encoded)).map_err(io::Error::other)?;
        self.file.write_all(&self.encoded.len().to_ne_bytes())?;
        self.file.write_all(&self.encoded)
    }

    pub fn into_reader(self) -> io::Result<SpoolReader> {
        let mut file = self.file.into_inner()?;
        let rest = file.stream_position()?;
        file.rewind()?;
        Ok(SpoolReader { file: BufReader::new(file), rest, encoded: self.encoded })
    }
}

pub(super) struct SpoolReader {
    file: BufReader<SpooledTempFile>,
    /// How many bytes have yet to be read.
    rest: u64,
    encoded: Vec<u8>,
}

impl SpoolReader {
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        if self.rest == 0 {
            return Ok(None);
        }
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact(&mut length)?;
        self.encoded.resize(usize::from_ne_bytes(length), 0);
        self.file.read_exact(&mut self.encoded)?;
        self.rest -= (length.len() + self.encoded.len()) as u64;
        postcard::from_bytes(&self.encoded).map(Some).map_err(io::Error::other)
    }
}
