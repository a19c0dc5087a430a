//! Reads a file of any size twice: first to check all of it, and then to cut it into chunks.

use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;

use tokio::sync::mpsc;
use towline_connector::files::{Chunk, file_name_in};
use towline_connector::{IdSource, MessageId, Metadata, Rejection};
use towline_mapping::{Batch, InputFormat};
use towline_mapping_log::Original;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::growth::Growth;
use super::pieces::for_each_piece;
use super::{Arrival, Converter};

const BLOCK_BYTES: u64 = 1 << 20;

/// A file whose events have all been checked.
pub struct Upload<R> {
    file: R,
    format: InputFormat,
    converter: Arc<Converter>,
    metadata: Metadata,
    digests: Vec<Digest>,
    growth: Growth,
    /// How many events it has.
    pub events: u64,
}

impl<R: Read + Seek + Send + 'static> Upload<R> {
    /// Maps all of `file`, and stores nothing. `progress` is told the size of each block that has been read.
    pub fn check(
        mut file: R,
        format: InputFormat,
        converter: &Arc<Converter>,
        arrival: &Arrival,
        mut progress: impl FnMut(u64) + Send,
    ) -> Result<Self, Rejection> {
        let mut digests = Vec::new();
        let reader = BlockReader::new(|block: &mut Vec<u8>| {
            let digest = read_block(&mut file, BLOCK_BYTES, block)?;
            if digest.length > 0 {
                digests.push(digest);
            }
            progress(digest.length);
            Ok(())
        });
        let mut growth = Growth::default();
        converter.rehearse(format, reader, arrival, |product| growth.note(&product))?;
        let metadata = arrival.metadata.clone();
        let events = growth.events;
        Ok(Self { file, format, converter: converter.clone(), metadata, digests, growth, events })
    }

    /// A name that is the same for the same events and map, so that an interrupted send can resume.
    /// It covers the content, and the metadata that the map reads. Nothing says what a plugin reads, so with one it covers
    /// the file's name too.
    pub fn identity(&self) -> String {
        let mut hashes: Vec<u8> = self.digests.iter().flat_map(|digest| digest.hash.to_le_bytes()).collect();
        hashes.extend(members_json(&self.converter.metadata_paths.select(&self.metadata)));
        if self.converter.has_plugin() {
            hashes.extend(file_name_in(&self.metadata).unwrap_or_default().bytes());
        }
        format!("{}/{:032x}/{}", self.converter.name, xxh3_128(&hashes), self.events)
    }

    /// What the mapping log must know of the file, unless its events stand in the log just as the file has them.
    pub fn original(&self, id: MessageId) -> Option<Original> {
        let Converter { name, schema, decoder, .. } = &*self.converter;
        let is_json = matches!(self.format, InputFormat::Json | InputFormat::Jsonl);
        let is_verbatim =
            is_json && decoder.is_none() && !schema.splits_json() && !schema.read.names_encoding();
        (!is_verbatim && self.events > 0).then(|| Original {
            id,
            map: name.clone(),
            size: self.digests.iter().map(|digest| digest.length).sum(),
            events: self.events,
            format: Some(self.format.name().into()),
            content_type: None,
            members: self.metadata.members().cloned(),
            file: Some(self.metadata.facts().cloned().unwrap_or_default()),
        })
    }

    /// The bytes that were checked, in blocks, each with its offset.
    pub fn blocks(&mut self) -> Result<impl Iterator<Item = Result<(u64, Vec<u8>), Rejection>>, Rejection> {
        let Self { file, digests, .. } = self;
        file.rewind().map_err(Rejection::unavailable)?;
        let mut end = 0;
        Ok(digests.iter().map(move |checked| {
            let mut block = Vec::new();
            read_checked(file, *checked, &mut block).map_err(Rejection::unavailable)?;
            end += checked.length;
            Ok((end - checked.length, block))
        }))
    }

    /// The events after the first `skipped`, read ahead on another thread. A chunk's payloads fit a queue of `queue_bytes`.
    /// `pack` puts each chunk's events in the form that they travel in.
    pub fn chunks<Events: Send + 'static>(
        self,
        skipped: u64,
        queue_bytes: u64,
        pack: impl Fn(Batch) -> Events + Send + 'static,
    ) -> mpsc::Receiver<Result<Chunk<Events>, Rejection>> {
        let (sender, receiver) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            let send = |Chunk { events, from, to, metadata }| {
                let chunk = Chunk { events: pack(events), from, to, metadata };
                sender.blocking_send(Ok(chunk)).map_err(Rejection::unavailable)
            };
            let size = self.growth.chunk_bytes(queue_bytes, self.converter.has_plugin());
            if let Err(rejection) = self.cut(skipped, size as usize, send) {
                _ = sender.blocking_send(Err(rejection));
            }
        });
        receiver
    }

    fn cut(
        self,
        skipped: u64,
        size: usize,
        send: impl Fn(Chunk<Batch>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let Self { mut file, format, converter, metadata, digests, events: total, .. } = self;
        file.rewind().map_err(Rejection::unavailable)?;
        let ids = IdSource::new().map_err(Rejection::unavailable)?;
        let selected = converter.metadata_paths.select(&metadata);
        let arrival = Arrival { metadata: &selected, ..Arrival::now(&ids) };
        let parser = converter.open(format, unchanged_blocks(file, digests), &arrival)?;
        // The metadata goes beside a chunk, but `size` was found from events that each have it as members.
        let members_bytes = members_json(&selected).len();
        let mut batch = Batch::new(converter.schema.clone());
        let mut batch_bytes = 0;
        let mut from = skipped;
        let mut seen = 0;
        for_each_piece(&converter, parser, &Metadata::NONE, |mut events| {
            while let Some(event) = events.next_raw().map_err(|error| converter.reject_event(&error))? {
                seen += 1;
                if seen <= skipped {
                    continue;
                }
                batch.push(event);
                batch_bytes += event.size() + members_bytes;
                if batch_bytes > size || seen == total {
                    let events = std::mem::replace(&mut batch, Batch::new(converter.schema.clone()));
                    send(Chunk { events, from, to: seen, metadata: metadata.clone() })?;
                    batch_bytes = 0;
                    from = seen;
                }
            }
            Ok(())
        })?;
        if seen != total {
            return Err(Rejection::unavailable(
                "its decoder has made other events of it than it did at first",
            ));
        }
        Ok(())
    }
}

/// The members that each event gains, as JSON. With none it is empty.
fn members_json(metadata: &Metadata) -> Vec<u8> {
    metadata.members().and_then(|members| serde_json::to_vec(members).ok()).unwrap_or_default()
}

/// What the first reading saw of one block of the file.
#[derive(Clone, Copy, PartialEq)]
struct Digest {
    length: u64,
    hash: u64,
}

fn read_block(file: &mut impl Read, length: u64, block: &mut Vec<u8>) -> io::Result<Digest> {
    file.take(length).read_to_end(block)?;
    Ok(Digest { length: block.len() as u64, hash: xxh3_64(block) })
}

fn read_checked(file: &mut impl Read, checked: Digest, block: &mut Vec<u8>) -> io::Result<()> {
    if read_block(file, checked.length, block)? != checked {
        return Err(io::Error::other("it has changed since it was checked"));
    }
    Ok(())
}

/// Reads a file again, and gives only blocks that are as they were checked. What has been appended since is left out.
fn unchanged_blocks(mut file: impl Read, digests: Vec<Digest>) -> impl Read {
    let mut next = 0;
    BlockReader::new(move |block: &mut Vec<u8>| {
        let Some(&checked) = digests.get(next) else { return Ok(()) };
        read_checked(&mut file, checked, block)?;
        next += 1;
        Ok(())
    })
}

/// Reads the blocks that a function gives. An empty block ends the input.
struct BlockReader<F> {
    next_block: F,
    block: Cursor<Vec<u8>>,
}

impl<F> BlockReader<F> {
    fn new(next_block: F) -> Self {
        Self { next_block, block: Cursor::default() }
    }
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<()>> Read for BlockReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            self.block.set_position(0);
            let block = self.block.get_mut();
            block.clear();
            (self.next_block)(block).inspect_err(|_| block.clear())?;
        }
        self.block.read(buffer)
    }
}
