//! Tells a bad message from a destination that refuses everything.
//!
//! A message at its backout threshold becomes a suspect, and the next one is tried before it is moved
//! aside. If that is confirmed, or there is none, the suspects were to blame. If ten in a row are
//! refused they were not: all stay queued, and each slow retry tries the first and then probes with
//! later ones.

use std::collections::VecDeque;

use towline_queue::{Bookmark, Position};

const MAX_IN_A_ROW: u32 = 10;
const PROBES_PER_ROUND: u32 = 10;

/// A message to move aside, and the destination's reason.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Poison {
    pub position: Position,
    pub reason: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reaction {
    BackOut,
    GoOn,
    Hold,
}

#[derive(Default)]
pub(super) struct Refusals {
    in_a_row: u32,
    suspects: Vec<Poison>,
    convicted: VecDeque<Poison>,
    /// Past the suspects, or past what has been probed.
    tried: Bookmark,
    probes_left: u32,
    /// A later message has been confirmed, so refusals before this line are the messages' own fault.
    proven: Bookmark,
}

impl Refusals {
    pub fn is_holding(&self) -> bool {
        self.in_a_row >= MAX_IN_A_ROW
    }

    /// Whether no send is needed merely to reach a verdict.
    pub fn is_settled(&self) -> bool {
        self.suspects.is_empty() && self.probes_left == 0
    }

    pub fn skip_to(&self) -> Bookmark {
        if self.is_settled() { Bookmark::default() } else { self.tried }
    }

    pub fn next_to_move(&mut self) -> Option<Poison> {
        self.convicted.pop_front()
    }

    /// A message was refused on its own. `last` says that it has reached the threshold.
    pub fn refused(&mut self, message: Poison, last: bool) -> Reaction {
        if self.is_holding() {
            self.tried.pass(message.position);
            self.probes_left = self.probes_left.checked_sub(1).unwrap_or(PROBES_PER_ROUND);
            return if self.probes_left > 0 { Reaction::GoOn } else { Reaction::Hold };
        }
        if !last {
            return Reaction::BackOut;
        }
        if self.proven.has_passed(message.position) {
            self.convicted.push_back(message);
            return Reaction::BackOut;
        }
        self.in_a_row += 1;
        self.tried.pass(message.position);
        if self.is_holding() {
            self.suspects.clear();
            return Reaction::Hold;
        }
        self.suspects.push(message);
        Reaction::BackOut
    }

    pub fn confirmed(&mut self) {
        if self.probes_left > 0 {
            self.proven = self.tried;
        }
        (self.in_a_row, self.probes_left) = (0, 0);
        self.convict();
    }

    pub fn found_nothing(&mut self) -> Reaction {
        if std::mem::take(&mut self.probes_left) > 0 {
            return Reaction::Hold;
        }
        if !self.is_holding() {
            self.convict();
        }
        Reaction::GoOn
    }

    fn convict(&mut self) {
        self.convicted.extend(self.suspects.drain(..));
        self.tried = Bookmark::default();
    }
}
