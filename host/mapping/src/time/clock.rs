//! `clock_change: in_order`: follows one input's local times through the hour that autumn repeats.
//!
//! A time in that hour is the earlier one until the times step back. A logged event has no neighbours, so each choice
//! is noted in the event's JSON, and a note counts for more than the order.

use jiff::{SignedDuration, Timestamp};

use crate::error::{Ambiguity, ValueError};
use crate::{Event, Value};

/// Rows from several stations can be this far out of order, with no change of the clocks.
const JITTER: SignedDuration = SignedDuration::from_mins(2);
const OUT_OF_ORDER: ValueError = ValueError::Ambiguous(Ambiguity::OutOfOrder);

/// The member of an event's JSON that says whether an input's time is the later one.
pub(crate) fn note_key(input: &str) -> String {
    format!("$later {input}")
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Clock {
    last: Option<Timestamp>,
    /// How long before `last` the time before it was.
    step: SignedDuration,
    /// How many events have had `last`.
    events: u64,
    /// How many events had the time before it.
    earlier_events: u64,
    has_stepped_back: bool,
    /// The first time that has been taken as the earlier one on trust, until a step back confirms that.
    pub unconfirmed: Option<Timestamp>,
    /// Whether the present event's time is the later one, if its note says.
    noted: Option<bool>,
    /// The same, if the order has decided.
    pub chosen: Option<bool>,
}

impl Event {
    /// The clock of the input whose note is in the slot `note`, ready for that input's time.
    pub(crate) fn clock(&mut self, note: usize) -> &mut Clock {
        let noted = if let Value::Bool(is_later) = self.value(note) { Some(is_later) } else { None };
        self.clocks.resize_with(self.clocks.len().max(note + 1), Clock::default);
        self.clocks[note].noted = noted;
        &mut self.clocks[note]
    }
}

impl Clock {
    /// Takes a time that has one meaning.
    pub(super) fn pass(&mut self, time: Timestamp) -> Timestamp {
        self.has_stepped_back = false;
        self.advance(time)
    }

    /// Takes a time that has two.
    pub(super) fn choose(&mut self, earlier: Timestamp, later: Timestamp) -> Result<Timestamp, ValueError> {
        if let Some(is_later) = self.noted {
            return Ok(if is_later { later } else { earlier });
        }
        let repeated = later.duration_since(earlier);
        let since_last = self.last.map(|last| earlier.duration_since(last));
        // An hourly log repeats one time, and does not step back.
        let is_full = self.step >= repeated && self.events == self.earlier_events;
        match since_last {
            Some(since) if since < -repeated - JITTER => return Err(OUT_OF_ORDER),
            // A small step back is more likely a late row than a pause that is much longer than the log's steps.
            Some(since)
                if since < -JITTER
                    && !self.has_stepped_back
                    && since + repeated > (repeated / 2).max(self.step * 2) =>
            {
                return Err(OUT_OF_ORDER);
            }
            Some(since) if since < -JITTER || (since.is_zero() && is_full) => {
                // A step back confirms the times of this hour alone, and not those of an earlier year.
                self.unconfirmed.take_if(|first| earlier.duration_since(*first).abs() <= repeated);
                self.has_stepped_back = true;
            }
            Some(since) if since <= repeated => {}
            _ => {
                self.unconfirmed.get_or_insert(earlier);
                self.has_stepped_back = false;
            }
        }
        self.chosen = Some(self.has_stepped_back);
        Ok(self.advance(if self.has_stepped_back { later } else { earlier }))
    }

    fn advance(&mut self, time: Timestamp) -> Timestamp {
        match self.last.replace(time) {
            Some(last) if last == time => self.events += 1,
            last => {
                self.step = last.map_or(SignedDuration::ZERO, |last| time.duration_since(last));
                self.earlier_events = std::mem::replace(&mut self.events, 1);
            }
        }
        time
    }
}
