//! Works out what logged events would have seen as `previous`, and what `on_change` would have held back, had today's map
//! read them all.

use std::time::Duration;

use super::{MapState, PreviousEvent};
use crate::{Event, Fault, Map};

/// What the log says of an event.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    /// Its [ordinal](MapState::next_ordinal).
    pub ordinal: u64,
    /// When it came in, since 1970.
    pub time: Duration,
    /// What it saw as `previous`.
    pub previous: Option<&'a [u8]>,
    /// Whether it made a payload.
    pub was_sent: bool,
}

/// What `on_change` makes of a logged event today.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The event is not held back, though `when` may filter it out.
    Passes,
    /// The event is the same as the last one that was sent.
    HeldBack,
    /// The event was filtered out, and no earlier event with its key has been retraced.
    Unknown,
}

/// One map's memory of a run of logged events.
#[derive(Default)]
pub struct Retrace {
    state: MapState,
    last_ordinal: u64,
    /// True once an event is known to be missing, as those before the run are.
    has_gap: bool,
    /// True once an event has seen other values than were logged, which are then of no use after a gap.
    has_differed: bool,
    /// How many events are missing between those that it has taken.
    pub missing: u64,
    last: PreviousEvent,
}

impl Retrace {
    /// Takes the next event, and gives what it sees as `previous`. Where the event before it may be missing, that is
    /// what was logged.
    pub fn next(
        &mut self,
        map: &Map,
        event: &mut Event,
        logged: Logged,
    ) -> Result<(Option<&[u8]>, Change), Fault> {
        let expected = std::mem::replace(&mut self.last_ordinal, logged.ordinal) + 1;
        if logged.ordinal != expected {
            self.missing += if expected > 1 { logged.ordinal.saturating_sub(expected) } else { 0 };
            self.has_gap = true;
            if !self.has_differed {
                self.state.forget_keys();
            }
        }
        if self.state.is_overfull() {
            self.state.trim(&map.trigger);
            self.has_gap = true;
        }
        self.state.roll_back();
        self.state.observe(logged.time, [].into_iter(), false);
        self.last.clear();
        let otherwise = logged.previous.filter(|_| self.has_gap);
        let passes = map.evaluate_next_or(event, 0, &mut self.state, otherwise, &mut self.last)?;
        self.has_differed |= self.last.json() != logged.previous;
        let change = match map.trigger.on_change.as_ref().filter(|_| passes) {
            None => Change::Passes,
            Some(on_change) if logged.was_sent => {
                on_change.note_sent(event, &mut self.state);
                Change::Passes
            }
            Some(on_change) if self.has_gap && !on_change.knows(event, &mut self.state) => Change::Unknown,
            Some(on_change) if on_change.has_changed(event, &mut self.state) => Change::Passes,
            Some(_) => Change::HeldBack,
        };
        self.state.keep();
        Ok((self.last.json(), change))
    }
}
