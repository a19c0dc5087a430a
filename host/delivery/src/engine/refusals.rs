//! Tells a bad message from a destination that refuses everything.
//!
//! When a message reaches its backout threshold, those after it are probed: tried in order, once each. If one is
//! confirmed, or they run out, the refusals were the messages' own fault. Ten refusals in a row may be an outage,
//! so nothing more is moved aside until a message is confirmed. Probing goes on meanwhile, through the whole queue
//! and then each new arrival. Once a probe is confirmed, the refused messages are tried again and moved aside, taking
//! turns with the later ones. So a long run of bad messages delays the good ones by one attempt each.

use std::collections::VecDeque;
use std::time::Duration;

use towline_connector::{Failure, FailureKind};
use towline_store::{Bookmark, Position};

pub(super) const MAX_IN_A_ROW: u32 = 10;

/// Held messages are all probed again after this long for each of them, which bounds the load on a failing destination.
const REPROBE_TIME: Duration = Duration::from_secs(1);

/// A message to move aside, and the destination's reason.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Poison {
    pub position: Position,
    pub reason: String,
}

impl Poison {
    pub(super) fn of(position: Position, failure: &Failure) -> Self {
        let evidence = if failure.kind == FailureKind::Refused {
            ""
        } else {
            " (again and again, while others were confirmed)"
        };
        Self { position, reason: format!("{}{evidence}", failure.message) }
    }
}

/// What the engine does after a refusal.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reaction {
    /// Count a backout, and try the message again after a pause.
    BackOut,
    /// Count a backout, and go straight on.
    BackOutAndGoOn,
    GoOn,
    /// Wait a moment, so that a short outage can end before any message is tried out of order.
    Pause,
    /// Wait for a retry.
    Hold,
}

#[derive(Default)]
enum Phase {
    #[default]
    Normal,
    /// The first message is at its threshold, and later ones are being probed. `refused` includes the first.
    Suspecting { suspect: Poison, refused: u32 },
    /// Too many were refused in a row. Each round tries the first message, and then probes.
    Holding { is_probing: bool },
    /// Messages that are known to be bad take turns with later ones, of which `refused` have been refused in a row.
    Clearing { is_probing: bool, refused: u32 },
}

#[derive(Default)]
pub(super) struct Refusals {
    /// Messages moved aside since the destination last confirmed one.
    pub moved_in_a_row: u32,
    phase: Phase,
    to_move: VecDeque<Poison>,
    /// A bookmark just past the messages that have been refused.
    tried: Bookmark,
    /// How many probes `tried` covers while holding, and when the first round of them ended.
    probes: u32,
    probed_at: Option<Duration>,
    /// Refusals before this bookmark are the messages' own fault.
    blamed: Bookmark,
    /// True if a later message was confirmed, which proves that the destination works.
    proven: bool,
}

impl Refusals {
    pub fn resuming(moved_in_a_row: u32) -> Self {
        Self { moved_in_a_row, ..Self::default() }
    }

    pub fn is_holding(&self) -> bool {
        matches!(self.phase, Phase::Holding { .. })
    }

    /// Whether the next send skips the refused messages. It is due even if nothing lies past them.
    pub fn is_probing(&self) -> bool {
        match self.phase {
            Phase::Normal => false,
            Phase::Suspecting { .. } => true,
            Phase::Holding { is_probing } | Phase::Clearing { is_probing, .. } => is_probing,
        }
    }

    /// Whether the next send is of one message that is known to be bad.
    pub fn is_clearing_first(&self) -> bool {
        matches!(self.phase, Phase::Clearing { is_probing: false, .. })
    }

    /// Whether each send depends on the outcome of the one before.
    pub fn needs_one_at_a_time(&self) -> bool {
        !matches!(self.phase, Phase::Normal)
    }

    pub fn skip_to(&self) -> Bookmark {
        if self.is_probing() { self.tried } else { Bookmark::default() }
    }

    pub fn next_to_move(&mut self) -> Option<Poison> {
        self.to_move.pop_front()
    }

    /// Records that a message was refused on its own. `last` says that it has reached the threshold.
    pub fn refused(&mut self, message: Poison, last: bool) -> Reaction {
        let position = message.position;
        let is_blamed = self.blamed.has_passed(position);
        match &mut self.phase {
            Phase::Holding { is_probing } => {
                *is_probing = true;
                self.probes = self.probes.saturating_add(u32::from(!self.tried.has_passed(position)));
                self.tried.pass(position);
                Reaction::GoOn
            }
            Phase::Suspecting { refused, .. } => {
                *refused += 1;
                let in_a_row = *refused;
                self.probe_on(position, in_a_row)
            }
            Phase::Clearing { is_probing: true, refused } => {
                *refused += 1;
                let in_a_row = *refused;
                self.probe_on(position, in_a_row)
            }
            _ if is_blamed && self.proven => {
                self.tried = self.tried.later(self.blamed);
                let refused = if let Phase::Clearing { refused, .. } = self.phase { refused } else { 0 };
                self.phase = Phase::Clearing { is_probing: true, refused };
                if last {
                    self.move_aside(message, self.proven);
                }
                Reaction::BackOutAndGoOn
            }
            _ if !last => {
                self.phase = Phase::Normal;
                Reaction::BackOut
            }
            _ if is_blamed => {
                self.move_aside(message, self.proven);
                Reaction::BackOutAndGoOn
            }
            _ => {
                self.tried = Bookmark::default();
                self.phase = Phase::Suspecting { suspect: message, refused: 1 };
                self.probe_on(position, 1)
            }
        }
    }

    /// Goes on past a refused message, and begins to hold if it makes too many in a row.
    fn probe_on(&mut self, position: Position, in_a_row: u32) -> Reaction {
        self.tried.pass(position);
        if self.moved_in_a_row + in_a_row < MAX_IN_A_ROW {
            return Reaction::BackOutAndGoOn;
        }
        self.phase = Phase::Holding { is_probing: false };
        self.blamed = Bookmark::default();
        self.probes = in_a_row;
        self.probed_at = None;
        Reaction::Pause
    }

    /// A batch was confirmed. `first` is the place of its first message, unless it bypassed the queue.
    pub fn confirmed(&mut self, first: Option<Position>) {
        self.moved_in_a_row = 0;
        let was_refused = first.is_some_and(|at| self.tried.has_passed(at) || self.blamed.has_passed(at));
        match std::mem::take(&mut self.phase) {
            // The destination takes what it refused before, so it was at fault and has been mended.
            _ if was_refused => self.blamed = Bookmark::default(),
            Phase::Suspecting { suspect, .. } => {
                self.blame_tried(true);
                self.move_aside(suspect, true);
            }
            Phase::Holding { .. } => self.blame_tried(true),
            Phase::Clearing { is_probing: true, .. } => {
                self.blame_tried(true);
                self.phase = Phase::Clearing { is_probing: false, refused: 0 };
            }
            Phase::Clearing { .. } | Phase::Normal => {}
        }
        self.tried = Bookmark::default();
    }

    /// A send found no message.
    pub fn found_nothing(&mut self, now: Duration) -> Reaction {
        match std::mem::take(&mut self.phase) {
            Phase::Suspecting { suspect, .. } => {
                self.blame_tried(false);
                self.move_aside(suspect, false);
            }
            Phase::Holding { is_probing } => {
                self.phase = Phase::Holding { is_probing: false };
                if is_probing {
                    self.end_round(now);
                    return Reaction::Hold;
                }
            }
            Phase::Clearing { refused, .. } => self.phase = Phase::Clearing { is_probing: false, refused },
            Phase::Normal => {}
        }
        Reaction::GoOn
    }

    /// Ends a round of probes. They are repeated from time to time, since the probed messages may only have met an outage.
    fn end_round(&mut self, now: Duration) {
        let probed_at = *self.probed_at.get_or_insert(now);
        if now >= probed_at + REPROBE_TIME * self.probes {
            self.tried = Bookmark::default();
            self.probes = 0;
            self.probed_at = None;
        }
    }

    /// After a wait the destination may have been mended, so the first message must go first again.
    pub fn interrupted(&mut self) {
        match &mut self.phase {
            Phase::Suspecting { .. } => {
                self.phase = Phase::Normal;
                self.tried = Bookmark::default();
            }
            Phase::Holding { is_probing } => *is_probing = false,
            Phase::Clearing { .. } | Phase::Normal => {}
        }
    }

    /// Blames the messages tried so far for their own refusals.
    fn blame_tried(&mut self, proven: bool) {
        self.blamed = std::mem::take(&mut self.tried);
        self.proven = proven;
    }

    /// `proven` says that the destination has confirmed another message since this one first failed.
    pub fn move_aside(&mut self, message: Poison, proven: bool) {
        self.moved_in_a_row += u32::from(!proven);
        self.to_move.push_back(message);
    }
}
