//! Tells a message that makes the destination fail from a destination that is failing.
//!
//! A 500, a timeout or a reset does not say whose fault it is. A message that has drawn them for `suspect_after` is a
//! suspect, and those after it are probed, once each. A probe that is confirmed is a witness that the destination works,
//! and the suspect's next failures count as backouts. At the threshold it takes one more witness to move the suspect
//! aside, unless no message is left to be one. In an outage the probes fail too, so nothing is blamed.

use std::time::Duration;

use towline_store::{Bookmark, Position};

use super::Poison;

/// A probe that is confirmed passes the suspect, even if an outage has just ended. Short rounds make that rare.
const PROBES_IN_A_ROUND: u32 = 10;

/// What a lone message's unexplained failure means.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Nothing speaks against the message, so the failure is taken for an outage.
    Outage,
    /// A later message must be tried at once.
    Probe,
    /// The failure counts as a refusal.
    Guilty,
}

#[derive(Default)]
enum Phase {
    #[default]
    Clear,
    /// A message keeps failing, and is retried as in any outage.
    Watching,
    /// Later messages are tried. `guilty` has reached its threshold, and waits for the last witness.
    Probing { failed: u32, guilty: Option<Poison> },
    /// A witness has been confirmed, and the suspect is tried again.
    Judging,
}

#[derive(Default)]
pub(super) struct Suspects {
    phase: Phase,
    suspect: Option<Position>,
    /// When the next round of probes may start.
    due: Duration,
    /// A bookmark just past the suspect and the probes that have failed.
    tried: Bookmark,
    /// True once a batch has been sent since the suspect first failed. Those sent beside it say nothing of it.
    has_sent: bool,
    /// True if the destination has gone down right after one of the suspect's failures.
    has_gone_down: bool,
}

impl Suspects {
    pub fn is_clear(&self) -> bool {
        matches!(self.phase, Phase::Clear)
    }

    /// The bookmark past which the next message must lie, if that is a probe.
    pub fn probe_past(&self) -> Option<Bookmark> {
        matches!(self.phase, Phase::Probing { .. }).then_some(self.tried)
    }

    pub fn dispatched(&mut self) {
        self.has_sent = true;
    }

    /// Records that a message has failed by itself, with no reason given. `last` says that a backout would be its last.
    pub fn failed(&mut self, now: Duration, suspect_after: Duration, message: Poison, last: bool) -> Finding {
        let position = message.position;
        let is_known = self.suspect == Some(position) || self.tried.has_passed(position);
        match self.phase {
            Phase::Judging if is_known => {
                if last {
                    self.phase = Phase::Probing { failed: 0, guilty: Some(message) };
                }
                Finding::Guilty
            }
            Phase::Watching if is_known && now >= self.due => {
                self.tried.pass(position);
                self.phase = Phase::Probing { failed: 0, guilty: None };
                Finding::Probe
            }
            Phase::Watching if is_known || !self.has_sent => Finding::Outage,
            _ => {
                let due = now + suspect_after;
                *self = Self { phase: Phase::Watching, suspect: Some(position), due, ..Self::default() };
                Finding::Outage
            }
        }
    }

    /// Records that a probe was not confirmed. One that has timed out ends its round, since each would take as long.
    pub fn probe_failed(&mut self, next_round: Duration, position: Position, timed_out: bool) -> Finding {
        self.tried.pass(position);
        self.due = next_round;
        if let Phase::Probing { failed, .. } = &mut self.phase {
            *failed += 1;
            if *failed < PROBES_IN_A_ROUND && !timed_out {
                return Finding::Probe;
            }
        }
        self.phase = Phase::Watching;
        Finding::Outage
    }

    /// A batch was confirmed. Gives a message that must now be moved aside.
    pub fn confirmed(&mut self, now: Duration) -> Option<Poison> {
        if let Phase::Probing { guilty, .. } = &mut self.phase {
            let guilty = guilty.take();
            self.phase = Phase::Judging;
            self.due = now;
            return guilty;
        }
        if self.has_sent {
            *self = Self::default();
        }
        None
    }

    /// No message is left to probe. Gives a message that must now be moved aside.
    pub fn found_no_probe(&mut self, now: Duration, suspect_after: Duration) -> Option<Poison> {
        // The probes that have failed may only have met an outage, so they get another turn.
        if now >= self.due + suspect_after {
            self.tried = Bookmark::default();
        }
        match std::mem::replace(&mut self.phase, Phase::Watching) {
            Phase::Probing { failed: 0, guilty } => guilty,
            _ => None,
        }
    }

    /// The destination has failed for a reason of its own, so the suspect goes first again.
    pub fn interrupted(&mut self) {
        if !self.is_clear() {
            self.phase = Phase::Watching;
        }
    }

    /// The destination cannot be reached. Once, that is an outage. If it happens again, the suspect may be what brings
    /// the destination down, so the probe keeps its turn.
    pub fn went_down(&mut self) {
        let is_on_trial = matches!(self.phase, Phase::Probing { .. } | Phase::Judging);
        if is_on_trial && !std::mem::replace(&mut self.has_gone_down, true) {
            self.interrupted();
        }
    }
}
