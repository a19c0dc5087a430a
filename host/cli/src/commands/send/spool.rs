//! Checks a whole input before any of it is sent, and keeps exactly what was checked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;
use tempfile::SpooledTempFile;
use towline_mapping::JsonEvents;
use towline_node::{Converter, Origin, Product};
use towline_queue::IdSource;
use xxhash_rust::xxh3::Xxh3;

use crate::arguments::SendArguments;
use crate::error::{Error, Result};

const PIECE_BYTES: usize = 1 << 20;
const MAX_EVENT_BYTES: usize = 100_000_000;
/// More than this goes to a temporary file, which has no name and so cannot be left behind.
const MAX_MEMORY_BYTES: usize = 8 << 20;
/// Files of these kinds would otherwise fail with a puzzling complaint about JSON.
const OTHER_FORMATS: [&str; 5] = ["csv", "tsv", "xml", "xls", "xlsx"];

/// Checked events, one on each line.
pub struct Spool {
    lines: BufReader<SpooledTempFile>,
    pub events: u64,
    /// The same for the same events to the same map, which is what lets an interrupted send resume.
    pub identity: String,
}

impl Spool {
    pub fn check(arguments: &SendArguments, converter: &Converter) -> Result<Self> {
        let knows_format = arguments.format.is_some() || converter.decoder.is_some();
        let (name, input): (String, Box<dyn Read>) =
            match arguments.file.as_deref().filter(|file| *file != Path::new("-")) {
                Some(file) => (file.display().to_string(), Box::new(open(file, knows_format)?)),
                None => ("standard input".into(), Box::new(io::stdin().lock())),
            };
        Self::fill(input, converter)
            .map_err(|cause| Error::Failed(format!("{name}: {cause}\nnothing was accepted")))
    }

    fn fill(input: Box<dyn Read>, converter: &Converter) -> Result<Self> {
        let origin = Origin { ids: &IdSource::new()?, time: Timestamp::now(), headers: &[], abandoned: None };
        let mut input = as_json(input, converter, &origin)?;
        let mut lines = BufWriter::with_capacity(PIECE_BYTES, SpooledTempFile::new(MAX_MEMORY_BYTES));
        let (mut events, mut hash, mut count) = (JsonEvents::default(), Xxh3::new(), 0);
        let (mut buffer, mut checked, mut complete) = (Vec::new(), Vec::new(), false);
        while !complete {
            events.drop_read(&mut buffer);
            if buffer.len() >= MAX_EVENT_BYTES {
                return Err(Error::Failed(format!(
                    "line {}: an event is larger than the limit of 100MB",
                    events.line_at(&buffer, 0)
                )));
            }
            // Doubling keeps a large event from being parsed over and over.
            let wanted = buffer.len().max(PIECE_BYTES).min(MAX_EVENT_BYTES - buffer.len());
            complete = input.by_ref().take(wanted as u64).read_to_end(&mut buffer)? < wanted;
            converter.convert(&mut events, (&buffer, complete), &origin, |product| {
                if let Product::Event(json) = product {
                    // In valid JSON a line break can only be white space, and none is needed.
                    json.split(|byte| *byte == b'\n').for_each(|part| checked.extend_from_slice(part));
                    checked.push(b'\n');
                    count += 1;
                }
            })?;
            hash.update(&checked);
            lines.write_all(&checked)?;
            checked.clear();
        }
        let mut lines = lines.into_inner().map_err(io::IntoInnerError::into_error)?;
        lines.rewind()?;
        let identity = format!("{}/{:032x}", converter.name, hash.digest128());
        Ok(Self { lines: BufReader::with_capacity(PIECE_BYTES, lines), events: count, identity })
    }

    pub fn skip(&mut self, events: u64) -> io::Result<()> {
        (0..events).try_for_each(|_| self.lines.skip_until(b'\n').map(drop))
    }

    /// The next events, up to about `bytes` of them, and how many they are.
    pub fn next_chunk(&mut self, bytes: u64) -> io::Result<(Bytes, u64)> {
        let (mut chunk, mut events) = (Vec::new(), 0);
        while (chunk.len() as u64) <= bytes && self.lines.read_until(b'\n', &mut chunk)? > 0 {
            events += 1;
        }
        Ok((chunk.into(), events))
    }
}

/// The input as UTF-8 JSON: by the map's decoder, which takes all of it at once, or else as it is.
fn as_json(input: Box<dyn Read>, converter: &Converter, origin: &Origin) -> Result<Box<dyn Read>> {
    if converter.decoder.is_none() {
        return Ok(Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
        ));
    }
    let mut bytes = Vec::new();
    if input.take(MAX_EVENT_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_EVENT_BYTES {
        return Err(Error::Failed("a decoder takes at most 100MB".into()));
    }
    Ok(Box::new(io::Cursor::new(converter.decode(&bytes, origin)?.unwrap_or_default())))
}

fn open(file: &Path, has_format: bool) -> Result<File> {
    let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !has_format && OTHER_FORMATS.contains(&extension.as_str()) {
        return Err(Error::Usage(format!(
            "{}: only JSON and JSON lines can be sent, not {extension}",
            file.display()
        )));
    }
    File::open(file).map_err(|error| Error::Failed(format!("cannot read {}: {error}", file.display())))
}
