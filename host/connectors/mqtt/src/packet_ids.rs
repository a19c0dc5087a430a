//! Notices the messages that a broker drops from a session's full queue, which MQTT has no way to report.
//!
//! Mosquitto gives a message its packet id before it decides to drop it, so the ids that reach us have a hole. Ids mean
//! nothing in the standard, so a hole counts only where the broker has shown that it numbers its messages in turn.

/// This many ids in a row show that a broker numbers in turn. A queue delivers at least as many before it has to drop one.
const MIN_RUN: u32 = 100;

/// The packet ids of one connection.
#[derive(Default)]
pub(crate) struct PacketIds {
    last: Option<u16>,
    /// How many ids have come in a row, up to [`MIN_RUN`].
    run: u32,
    /// True once an id has gone back, which shows that the broker reuses them in an order of its own.
    reuses_ids: bool,
}

impl PacketIds {
    /// Notes a message's id, and gives the number of messages that were dropped just before it.
    pub fn skipped_before(&mut self, id: u16, is_repeat: bool) -> u64 {
        // Messages that are sent again keep their ids from an earlier connection.
        if id == 0 || is_repeat {
            return 0;
        }
        let expected = self.last.replace(id).map_or(id, |last| last % u16::MAX + 1);
        if id == expected {
            self.run = MIN_RUN.min(self.run + 1);
        } else if id < expected {
            // Near the top, the numbers may only have wrapped round.
            self.reuses_ids |= expected < u16::MAX / 2 || id == 1;
        } else if self.run < MIN_RUN {
            self.run = 1;
        }
        if self.run < MIN_RUN || self.reuses_ids {
            return 0;
        }
        (u64::from(id) + u64::from(u16::MAX) - u64::from(expected)) % u64::from(u16::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skipped(ids: impl IntoIterator<Item = u16>) -> u64 {
        let mut packet_ids = PacketIds::default();
        ids.into_iter().map(|id| packet_ids.skipped_before(id, false)).sum()
    }

    #[test]
    fn a_hole_counts_only_among_ids_that_come_in_turn() {
        assert_eq!(skipped((7..1007).chain([1507, 0, 1509])), 501);
        assert_eq!(skipped((65_000..=65_535).chain(1..10)), 0);
        assert_eq!(skipped((65_000..=65_530).chain(4..10)), 8);
        assert_eq!(skipped((1..5000).step_by(2)), 0);
        assert_eq!(skipped((1..200).chain(1..150).chain(200..300)), 0);
        assert_eq!(skipped((1..=50_000).chain(1..10)), 0);
    }
}
