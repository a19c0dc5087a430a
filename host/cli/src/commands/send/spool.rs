//! Checks a whole input before any of it is sent, and keeps exactly what was checked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::SpooledTempFile;
use towline_mapping::{Event, JsonEvents, Map, Next};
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
    pub fn check(
        arguments: &SendArguments,
        map: &Map,
        check_payload: impl Fn(&[u8]) -> std::result::Result<(), String>,
    ) -> Result<Self> {
        let (name, input): (String, Box<dyn Read>) =
            match arguments.file.as_deref().filter(|file| *file != Path::new("-")) {
                Some(file) => (file.display().to_string(), Box::new(open(file, arguments.format.is_some())?)),
                None => ("standard input".into(), Box::new(io::stdin().lock())),
            };
        let failed =
            |cause: &dyn std::fmt::Display| Error::Failed(format!("{name}: {cause}\nnothing was accepted"));
        let mut input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut lines = BufWriter::with_capacity(PIECE_BYTES, SpooledTempFile::new(MAX_MEMORY_BYTES));
        let (mut events, mut event, mut hash) = (JsonEvents::default(), Event::default(), Xxh3::new());
        let (mut buffer, mut payload, mut complete, mut count) = (Vec::new(), Vec::new(), false, 0);
        loop {
            match events.next(&buffer, complete, map, &mut event).map_err(|error| failed(&error))? {
                Next::Event(json) => {
                    payload.clear();
                    map.render(&event, &mut payload);
                    check_payload(&payload)
                        .map_err(|reason| failed(&format!("line {}: {reason}", events.line(&buffer))))?;
                    // In valid JSON a line break can only be white space, and none is needed.
                    for part in json.split(|byte| *byte == b'\n') {
                        lines.write_all(part)?;
                    }
                    lines.write_all(b"\n")?;
                    hash.update(json);
                    count += 1;
                }
                Next::NeedMore => {
                    events.drop_read(&mut buffer);
                    if buffer.len() >= MAX_EVENT_BYTES {
                        return Err(failed(&format!(
                            "line {}: an event is larger than the limit of 100MB",
                            events.line(&buffer)
                        )));
                    }
                    // Doubling keeps a large event from being parsed over and over.
                    let wanted = buffer.len().max(PIECE_BYTES).min(MAX_EVENT_BYTES - buffer.len());
                    complete = input
                        .by_ref()
                        .take(wanted as u64)
                        .read_to_end(&mut buffer)
                        .map_err(|error| failed(&error))?
                        < wanted;
                }
                Next::End => break,
            }
        }
        let mut lines = lines.into_inner().map_err(io::IntoInnerError::into_error)?;
        lines.rewind()?;
        let identity = format!("{}/{:032x}", arguments.map, hash.digest128());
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
