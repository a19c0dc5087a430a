//! Goes through input of any length in constant memory, while another thread parses ahead.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use towline_connector::{Metadata, Rejection};
use towline_mapping::{Events, Parser, Piece, ReadError, Reader};

use super::Converter;

const PIECE_BYTES: usize = 1 << 20;

/// Gives `work` the events of one piece of input after another. It must read all of them.
/// Each event has the members of `metadata`.
pub(super) fn for_each_piece(
    converter: &Converter,
    parser: Parser,
    metadata: &Metadata,
    mut work: impl FnMut(Events) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    thread::scope(|scope| {
        let (sender, pieces) = sync_channel(0);
        let parsing = thread::Builder::new().spawn_scoped(scope, move || parse_ahead(parser, &sender));
        parsing.map_err(Rejection::unavailable)?;
        let mut reader = Reader::new(&converter.schema, metadata.members());
        for piece in pieces {
            reader.push(piece.map_err(|error| converter.reject_read(error))?);
            work(reader.events())?;
        }
        Ok(())
    })
}

fn parse_ahead(mut parser: Parser, pieces: &SyncSender<Result<Piece, ReadError>>) {
    loop {
        let mut piece = Piece::default();
        let parsed = parser.fill(&mut piece, PIECE_BYTES);
        let has_more = parsed.is_ok() && !piece.is_last();
        if pieces.send(parsed.map(|()| piece)).is_err() || !has_more {
            return;
        }
    }
}
