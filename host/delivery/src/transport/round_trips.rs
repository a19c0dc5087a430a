//! Notices when a backlog is limited by the time that each message waits for its answer.

use std::time::Duration;

use super::status::RoundTripLimit;

/// The rate is taken over a spell of this length, in all of which messages were waiting.
const SPELL: Duration = Duration::from_secs(2);

/// With quicker answers than this, the two ends' own work is the limit.
const SHORTEST: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct RoundTrips {
    /// When the present spell began.
    began: Option<Duration>,
    messages: u32,
    waited: Duration,
    limit: Option<RoundTripLimit>,
}

impl RoundTrips {
    /// A lone message was confirmed after `took`, while others were waiting.
    pub fn confirmed(&mut self, now: Duration, took: Duration) {
        let length = now - *self.began.get_or_insert(now.saturating_sub(took));
        self.messages += 1;
        self.waited += took;
        if length >= SPELL {
            let round_trip = self.waited / self.messages;
            let limit = RoundTripLimit {
                milliseconds: round_trip.as_millis() as u64,
                messages_a_second: f64::from(self.messages) / length.as_secs_f64(),
                at_once: self.waited.div_duration_f64(length).round().max(1.0) as u64,
            };
            *self = Self {
                began: Some(now),
                limit: (round_trip >= SHORTEST).then_some(limit),
                ..Self::default()
            };
        }
    }

    pub fn limit(&self) -> Option<RoundTripLimit> {
        self.limit
    }
}
