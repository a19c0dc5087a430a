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
    mut parser: Parser,
    metadata: &Metadata,
    mut work: impl FnMut(Events) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    let mut reader = Reader::new(&converter.schema, metadata.members());
    let mut work_on = |piece: Result<Piece, ReadError>| {
        reader.push(piece.map_err(|error| converter.reject_read(error))?);
        work(reader.events())
    };
    let first = next_piece(&mut parser);
    // Starting a thread would cost a small file more than all of its other work.
    if is_last(&first) {
        return work_on(first);
    }
    thread::scope(|scope| {
        let (sender, pieces) = sync_channel(0);
        let parsing = thread::Builder::new().spawn_scoped(scope, move || parse_ahead(parser, &sender));
        parsing.map_err(Rejection::unavailable)?;
        [first].into_iter().chain(pieces).try_for_each(work_on)
    })
}

fn next_piece(parser: &mut Parser) -> Result<Piece, ReadError> {
    let mut piece = Piece::default();
    parser.fill(&mut piece, PIECE_BYTES).map(|()| piece)
}

fn is_last(piece: &Result<Piece, ReadError>) -> bool {
    piece.as_ref().map_or(true, Piece::is_last)
}

fn parse_ahead(mut parser: Parser, pieces: &SyncSender<Result<Piece, ReadError>>) {
    loop {
        let piece = next_piece(&mut parser);
        let was_last = is_last(&piece);
        if pieces.send(piece).is_err() || was_last {
            return;
        }
    }
}
