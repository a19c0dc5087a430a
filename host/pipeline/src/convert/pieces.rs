//! Goes through input of any length in constant memory. Another thread reads ahead, and turns it into JSON.

use std::io::{Cursor, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use towline_connector::Rejection;
use towline_mapping::{EventError, Fault, JsonEvents, JsonStream, MAX_EVENT_BYTES, ReadError};

use super::Converter;

const PIECE_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Piece {
    json: Cursor<Vec<u8>>,
    is_last: bool,
}

/// The receiving end of the thread that reads ahead.
struct ReadAhead<'a> {
    converter: &'a Converter,
    pieces: Receiver<Result<Piece, ReadError>>,
    current: Piece,
}

/// Gives `work` one piece of a stream after another, and says whether each is the last. What `work` leaves unread
/// starts the next piece.
pub(super) fn for_each_piece(
    converter: &Converter,
    stream: JsonStream,
    mut work: impl FnMut(&mut JsonEvents, &[u8], bool) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    thread::scope(|scope| {
        let (sender, pieces) = sync_channel(0);
        let reading = thread::Builder::new().spawn_scoped(scope, move || read_pieces(stream, &sender));
        reading.map_err(Rejection::unavailable)?;
        let mut ahead = ReadAhead { converter, pieces, current: Piece::default() };
        let mut events = JsonEvents::default();
        let mut buffer = Vec::new();
        let mut is_last = false;
        while !is_last {
            events.drop_read(&mut buffer);
            if buffer.len() >= MAX_EVENT_BYTES {
                let line = events.line_at(&buffer, 0);
                return Err(converter.reject_event(&EventError { line, fault: Fault::TooLarge }));
            }
            // Doubling keeps a large event from being parsed over and over.
            let length = (2 * buffer.len()).clamp(PIECE_BYTES, MAX_EVENT_BYTES);
            is_last = ahead.fill(&mut buffer, length)?;
            work(&mut events, &buffer, is_last)?;
        }
        Ok(())
    })
}

fn read_pieces(mut stream: JsonStream, pieces: &SyncSender<Result<Piece, ReadError>>) {
    loop {
        let mut json = Vec::with_capacity(PIECE_BYTES + 4096);
        let read = stream.fill(&mut json, PIECE_BYTES);
        let has_more = matches!(read, Ok(false));
        let piece = read.map(|is_last| Piece { json: Cursor::new(json), is_last });
        if pieces.send(piece).is_err() || !has_more {
            return;
        }
    }
}

impl ReadAhead<'_> {
    /// Brings `buffer` up to `length`, and says whether the input ended before that.
    fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) -> Result<bool, Rejection> {
        loop {
            let wanted = (length - buffer.len()) as u64;
            self.current.json.by_ref().take(wanted).read_to_end(buffer).map_err(Rejection::unavailable)?;
            if buffer.len() == length || self.current.is_last {
                return Ok(buffer.len() < length);
            }
            let piece = self.pieces.recv().map_err(Rejection::unavailable)?;
            self.current = piece.map_err(|error| self.converter.reject_read(error))?;
        }
    }
}
