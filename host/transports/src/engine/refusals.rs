//! Tells a bad message from a destination that refuses everything.
//!
//! When a message reaches its backout threshold, those after it are tried at once, one each. If one is
//! confirmed, or they run out, the refusals were the messages' own fault. If ten in a row are refused they
//! were not: all stay queued, and each slow retry tries the first and then probes with later ones.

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
    /// Count a backout, and try it again after a pause.
    BackOut,
    /// Count a backout, and go straight on.
    BackOutAndGoOn,
    GoOn,
    Hold,
}

#[derive(Default)]
pub(super) struct Refusals {
    /// Messages moved aside since the destination last confirmed one.
    pub moved_in_a_row: u32,
    /// The message at its threshold, and how many have been refused starting with it.
    suspect: Option<(Poison, u32)>,
    convicted: VecDeque<Poison>,
    holding: bool,
    probes_left: u32,
    /// Past the suspect and what has been probed.
    tried: Bookmark,
    /// Refusals before this line are the messages' own fault.
    judged: Bookmark,
    /// Whether it took a confirmed message to show that, rather than a lack of any to try.
    proven: bool,
}

impl Refusals {
    pub fn resuming(moved_in_a_row: u32) -> Self {
        Self { moved_in_a_row, ..Self::default() }
    }

    pub fn is_holding(&self) -> bool {
        self.holding
    }

    /// Whether no send is needed merely to reach a verdict.
    pub fn is_settled(&self) -> bool {
        self.suspect.is_none() && self.probes_left == 0
    }

    pub fn skip_to(&self) -> Bookmark {
        if self.is_settled() { Bookmark::default() } else { self.tried }
    }

    pub fn next_to_move(&mut self) -> Option<Poison> {
        self.convicted.pop_front()
    }

    /// A message was refused on its own. `last` says that it has reached the threshold.
    pub fn refused(&mut self, message: Poison, last: bool) -> Reaction {
        let position = message.position;
        if self.holding {
            self.tried.pass(position);
            self.probes_left = self.probes_left.checked_sub(1).unwrap_or(PROBES_PER_ROUND);
            return if self.probes_left > 0 { Reaction::GoOn } else { Reaction::Hold };
        }
        if self.suspect.is_none() && !last {
            return Reaction::BackOut;
        }
        if self.suspect.is_none() && self.judged.has_passed(position) {
            self.convict(message);
            return Reaction::BackOutAndGoOn;
        }
        self.tried.pass(position);
        let (_, refused) = self.suspect.get_or_insert((message, 0));
        *refused += 1;
        if self.moved_in_a_row + *refused < MAX_IN_A_ROW {
            return Reaction::BackOutAndGoOn;
        }
        (self.holding, self.suspect) = (true, None);
        Reaction::Hold
    }

    pub fn confirmed(&mut self) {
        if !self.is_settled() {
            self.judge(true);
        }
        (self.holding, self.moved_in_a_row, self.probes_left, self.tried) =
            (false, 0, 0, Bookmark::default());
    }

    pub fn found_nothing(&mut self) -> Reaction {
        if std::mem::take(&mut self.probes_left) > 0 {
            return Reaction::Hold;
        }
        if self.suspect.is_some() {
            self.judge(false);
        }
        Reaction::GoOn
    }

    /// After a wait the destination may have been mended, so the first message must go first again.
    pub fn interrupted(&mut self) {
        if self.suspect.take().is_some() {
            self.tried = Bookmark::default();
        }
        self.probes_left = 0;
    }

    fn judge(&mut self, proven: bool) {
        (self.judged, self.proven) = (std::mem::take(&mut self.tried), proven);
        if let Some((suspect, _)) = self.suspect.take() {
            self.convict(suspect);
        }
    }

    fn convict(&mut self, message: Poison) {
        self.moved_in_a_row += u32::from(!self.proven);
        self.convicted.push_back(message);
    }
}
