//! Tells a new part from one whose acknowledgement was lost.

use serde::{Deserialize, Serialize};

use crate::Levels;

/// A counter is not expected to wrap round below this.
const LOWEST_TOP: u64 = 99;

/// The handshake's position, which is committed with each part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LastPart {
    pub trigger: i64,
    /// The hash of its event, unless the node has only seen the handshake at rest at this level.
    pub hash: Option<u64>,
    pub is_acknowledged: bool,
    pub was_refused: bool,
}

impl LastPart {
    /// The position of a handshake that is at rest at this level.
    pub fn at_rest(trigger: i64, last: Option<Self>) -> Self {
        match last {
            Some(last) if last.trigger == trigger => Self { is_acknowledged: true, ..last },
            _ => Self { trigger, hash: None, is_acknowledged: true, was_refused: false },
        }
    }
}

/// What a trigger that differs from its acknowledgement stands for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// A part to store. The counter has passed over `missed` others.
    New { missed: u64 },
    /// The last part, which needs only its acknowledgement.
    Repeat,
    /// A counter that was set to 0 while its acknowledgement was kept. The reading is kept as a dead letter.
    Reset,
}

impl Verdict {
    pub fn of(levels: Levels, hash: u64, last: Option<LastPart>) -> Self {
        let Levels { trigger, ack, is_bit } = levels;
        let is_next = ack.checked_add(1) == Some(trigger);
        let has_same_data = last.is_some_and(|last| last.hash == Some(hash));
        if let Some(last) = last.filter(|last| last.trigger == trigger) {
            // A PLC that was reset can come round to the same level with another part. A tag that the PLC does not
            // hold, such as a temperature, also changes the data, so that alone proves nothing.
            // At 1 and 0 either sign is enough, since that is the first part after a cold start.
            let signs = [!has_same_data, last.is_acknowledged, ack == 0];
            let has_come_round = is_next && signs.into_iter().filter(|sign| *sign).count() >= 2;
            // Some PLCs clear both bits themselves, so the fall is never seen.
            let is_new = has_come_round || (is_bit && last.is_acknowledged);
            return if is_new { Self::New { missed: 0 } } else { Self::Repeat };
        }
        if trigger == 0 && !is_next && !is_top(ack) {
            return Self::Reset;
        }
        let passed = last.filter(|last| !is_next && last.trigger < trigger);
        Self::New { missed: passed.map_or(0, |last| trigger.abs_diff(last.trigger) - 1) }
    }
}

/// Whether counters commonly wrap round after this value, as after 9,999, 30,000 or 32,767.
fn is_top(level: i64) -> bool {
    let Ok(level @ LOWEST_TOP..) = u64::try_from(level) else { return false };
    (level + 1).is_power_of_two() || level == LOWEST_TOP || matches!(level % 1000, 0 | 999)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Verdict = Verdict::New { missed: 0 };

    /// The last part has the hash 1.
    fn judge(trigger: i64, ack: i64, hash: u64, last: i64, is_acknowledged: bool) -> Verdict {
        let last = LastPart { trigger: last, hash: Some(1), is_acknowledged, was_refused: false };
        Verdict::of(Levels { trigger, ack, is_bit: false }, hash, Some(last))
    }

    #[test]
    fn a_lost_acknowledgement_is_repeated_even_if_a_tag_has_drifted() {
        assert_eq!(judge(58, 57, 1, 58, false), Verdict::Repeat);
        assert_eq!(judge(58, 57, 2, 58, false), Verdict::Repeat);
        assert_eq!(judge(58, 0, 2, 58, true), Verdict::Repeat);
    }

    #[test]
    fn a_counter_can_wrap_round_in_any_usual_way() {
        for (top, first) in
            [(65_535, 0), (32_767, -32_768), (32_767, 0), (9999, 0), (30_000, 0), (5000, 1), (-1, 0)]
        {
            assert_eq!(judge(first, top, 2, top, true), NEW, "{top}");
        }
    }

    #[test]
    fn a_reset_makes_no_part_and_hides_none() {
        assert_eq!(judge(0, 57, 2, 57, true), Verdict::Reset);
        assert_eq!(judge(1, 0, 2, 57, true), NEW);
        assert_eq!(judge(1, 0, 2, 1, false), NEW);
        assert_eq!(judge(1, 0, 1, 1, true), NEW);
        assert_eq!(judge(1, 0, 1, 1, false), Verdict::Repeat);
    }

    #[test]
    fn a_counter_that_has_not_waited_shows_how_many_were_missed() {
        assert_eq!(judge(61, 57, 2, 57, true), Verdict::New { missed: 3 });
        assert_eq!(judge(501, 500, 2, 57, true), NEW);
    }
}
