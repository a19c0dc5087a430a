//! A file of any size is read twice: to check all of it, and then to hand it over in chunks.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use towline_mapping::{Event, InputFormat, Inputs, Next};
use towline_store::IdSource;
use towline_transports::Rejection;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::growth::Growth;
use super::unavailable;
use crate::convert::{bad_event, for_each_piece};
use crate::{Converter, Origin};

const PIECE_BYTES: u64 = 1 << 20;

/// A file whose events have all been checked.
pub struct Upload<R> {
    file: R,
    format: InputFormat,
    converter: Arc<Converter>,
    pieces: Vec<(u64, u64)>,
    growth: Growth,
    /// How many events it has.
    pub events: u64,
}

/// Some of a file's events, in JSON.
pub struct Chunk {
    /// The events.
    pub body: Bytes,
    /// How many come before them.
    pub from: u64,
    /// How many come up to their end.
    pub to: u64,
}

/// Notes each piece's length and hash on the first reading, and on the second gives only what matches those.
struct Snapshot<'a, R, P> {
    file: &'a mut R,
    pieces: &'a mut Vec<(u64, u64)>,
    /// On the second reading, the next piece.
    next: Option<usize>,
    piece: io::Cursor<Vec<u8>>,
    progress: P,
}

impl<R: Read, P: FnMut(u64)> Read for Snapshot<'_, R, P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            let noted = self.next.map(|next| self.pieces.get(next).copied().unwrap_or((0, xxh3_64(&[]))));
            self.piece.set_position(0);
            let piece = self.piece.get_mut();
            piece.clear();
            self.file.by_ref().take(noted.map_or(PIECE_BYTES, |(length, _)| length)).read_to_end(piece)?;
            let found = (piece.len() as u64, xxh3_64(piece));
            match (&mut self.next, noted) {
                (Some(next), Some(noted)) if noted == found => *next += 1,
                (Some(_), _) => {
                    piece.clear();
                    return Err(io::Error::other("it has changed since it was checked"));
                }
                (None, _) => self.pieces.extend(Some(found).filter(|_| !piece.is_empty())),
            }
            (self.progress)(found.0);
        }
        self.piece.read(buffer)
    }
}

impl<R: Read + Seek + Send + 'static> Upload<R> {
    /// Maps all of `file` and keeps nothing of it. `progress` hears of each so many bytes.
    pub fn check(
        mut file: R,
        format: InputFormat,
        converter: &Arc<Converter>,
        origin: &Origin,
        progress: impl FnMut(u64) + Send,
    ) -> Result<Self, Rejection> {
        let mut pieces = Vec::new();
        let snapshot = Snapshot {
            file: &mut file,
            pieces: &mut pieces,
            next: None,
            piece: io::Cursor::default(),
            progress,
        };
        let stream = converter.open(format, snapshot, origin)?;
        let mut growth = Growth::default();
        converter.rehearse(stream, origin, |product| growth.note(&product))?;
        let events = growth.events;
        Ok(Self { file, format, converter: converter.clone(), pieces, growth, events })
    }

    /// The same for the same file to the same map, which is what lets an interrupted send resume.
    pub fn identity(&self) -> String {
        let hashes: Vec<u8> = self.pieces.iter().flat_map(|(_, hash)| hash.to_le_bytes()).collect();
        format!("{}/{:032x}/{}", self.converter.name, xxh3_128(&hashes), self.events)
    }

    /// The events after the first `skipped`, read ahead on another thread. A chunk's payloads fit a queue of `queue_bytes`.
    pub fn chunks(mut self, skipped: u64, queue_bytes: u64) -> mpsc::Receiver<Result<Chunk, Rejection>> {
        let (sender, receiver) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            let send = |chunk| sender.blocking_send(Ok(chunk)).map_err(unavailable);
            let size = self.growth.chunk_bytes(queue_bytes, self.converter.has_plugin());
            if let Err(rejection) = self.cut(skipped, size as usize, send) {
                _ = sender.blocking_send(Err(rejection));
            }
        });
        receiver
    }

    fn cut(
        &mut self,
        skipped: u64,
        size: usize,
        send: impl Fn(Chunk) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        self.file.rewind().map_err(unavailable)?;
        let (ids, nothing) = (IdSource::new().map_err(unavailable)?, Inputs::default());
        let snapshot = Snapshot {
            file: &mut self.file,
            pieces: &mut self.pieces,
            next: Some(0),
            piece: io::Cursor::default(),
            progress: |_| {},
        };
        let (mut body, mut from, mut seen, mut event) = (Vec::new(), skipped, 0, Event::default());
        for_each_piece(
            self.converter.open(self.format, snapshot, &Origin::now(&ids))?,
            |events, (text, complete)| {
                while let Next::Event(json) =
                    events.next(text, complete, &nothing, &mut event).map_err(|error| bad_event(&error))?
                {
                    seen += 1;
                    if seen > skipped {
                        body.extend_from_slice(json);
                        body.push(b'\n');
                    }
                    if seen > skipped && (body.len() > size || seen == self.events) {
                        let full = std::mem::replace(&mut body, Vec::with_capacity(size + 1024));
                        send(Chunk {
                            body: full.into(),
                            from: std::mem::replace(&mut from, seen),
                            to: seen,
                        })?;
                    }
                }
                Ok(())
            },
        )?;
        if seen == self.events {
            Ok(())
        } else {
            Err(unavailable("its decoder has made other events of it than it did at first"))
        }
    }
}
