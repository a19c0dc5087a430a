//! Goes through input of any length in constant memory. Another thread reads ahead, and turns it into JSON.

use std::io::{Cursor, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use towline_mapping::{EventError, Fault, JsonEvents, JsonStream, MAX_EVENT_BYTES, ReadError};
use towline_transports::Rejection;

use super::{bad_event, unreadable};
use crate::intake::unavailable;

const PIECE_BYTES: usize = 1 << 20;

/// Some JSON, and whether it is the last.
type Piece = Result<(Vec<u8>, bool), ReadError>;

struct Ahead {
    pieces: Receiver<Piece>,
    piece: Cursor<Vec<u8>>,
    is_last: bool,
}

/// Gives `work` one piece of a stream after another, and says whether each is the last. What it leaves unread
/// starts the next.
pub(crate) fn for_each_piece(
    stream: JsonStream,
    mut work: impl FnMut(&mut JsonEvents, (&[u8], bool)) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    thread::scope(|scope| {
        let (sender, pieces) = sync_channel(0);
        thread::Builder::new()
            .spawn_scoped(scope, move || read_ahead(stream, &sender))
            .map_err(unavailable)?;
        let mut ahead = Ahead { pieces, piece: Cursor::default(), is_last: false };
        let (mut events, mut buffer, mut complete) = (JsonEvents::default(), Vec::new(), false);
        while !complete {
            events.drop_read(&mut buffer);
            if buffer.len() >= MAX_EVENT_BYTES {
                return Err(bad_event(&EventError {
                    line: events.line_at(&buffer, 0),
                    fault: Fault::TooLarge,
                }));
            }
            // Doubling keeps a large event from being parsed over and over.
            let length = (2 * buffer.len()).clamp(PIECE_BYTES, MAX_EVENT_BYTES);
            complete = ahead.fill(&mut buffer, length)?;
            work(&mut events, (&buffer, complete))?;
        }
        Ok(())
    })
}

fn read_ahead(mut stream: JsonStream, pieces: &SyncSender<Piece>) {
    loop {
        let mut json = Vec::with_capacity(PIECE_BYTES + 4096);
        let read = stream.fill(&mut json, PIECE_BYTES);
        let has_more = matches!(read, Ok(false));
        if pieces.send(read.map(|is_last| (json, is_last))).is_err() || !has_more {
            return;
        }
    }
}

impl Ahead {
    /// Brings `buffer` up to `length`. Says whether the input ended before that.
    fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) -> Result<bool, Rejection> {
        loop {
            self.piece
                .by_ref()
                .take((length - buffer.len()) as u64)
                .read_to_end(buffer)
                .map_err(unavailable)?;
            if buffer.len() == length || self.is_last {
                return Ok(buffer.len() < length);
            }
            let (json, is_last) = self.pieces.recv().map_err(unavailable)?.map_err(unreadable)?;
            (self.piece, self.is_last) = (Cursor::new(json), is_last);
        }
    }
}
