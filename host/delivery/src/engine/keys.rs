//! With `order_by`, keeps the failures of one key's messages from holding up the other keys.
//!
//! A key whose message is refused, or fails with no reason given, waits by itself. Any other key that is confirmed is a
//! witness that the destination works, so no message ever has to pass one of its own key. When ten keys have failed with
//! none confirmed, the destination is likely at fault: keys go one at a time, new ones first, and nothing is moved aside.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use towline_connector::{Failure, FailureKind};
use towline_store::Position;

use super::refusals::MAX_IN_A_ROW;
use super::{BatchSummary, Engine, Link, Poison, Verdict};
use crate::OnRefused;

/// No new key is tried while this many wait, which bounds their memory.
const MAX_WAITING: usize = 100_000;

/// What the messages that must keep their order have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(pub u64);

/// A key whose first message has failed.
struct Setback {
    position: Position,
    since: Duration,
    /// The value of [`Keys::confirmations`] at its first failure, and when it was last counted as failing in a row.
    first_seen: u64,
    counted_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Keys {
    setbacks: HashMap<Key, Setback>,
    /// When each key that waits may go again.
    waiting: BTreeSet<(Duration, Key)>,
    /// How many batches have been confirmed.
    confirmations: u64,
    /// How many keys have failed since the last was, and how the latest did.
    failed_in_a_row: u32,
    trouble: Option<FailureKind>,
    /// When a batch was last confirmed, unless that has been used to move a suspect aside.
    witness: Option<Duration>,
    /// When a suspect was last confirmed. That shows an outage, so the other suspects start afresh.
    mended_at: Duration,
    /// While the destination is taken to be at fault, no key that has failed goes again before this.
    retry_at: Duration,
}

impl Keys {
    pub fn trouble(&self) -> Option<FailureKind> {
        self.trouble
    }

    /// When the next key that waits may go again.
    pub fn next_due(&self) -> Option<Duration> {
        self.waiting.first().map(|(due, _)| self.retry_at.max(*due))
    }

    pub fn retry_now(&mut self) {
        self.waiting = self.waiting.iter().map(|(_, key)| (Duration::ZERO, *key)).collect();
        self.retry_at = Duration::ZERO;
    }

    pub fn confirmed(&mut self, now: Duration, key: Key, suspect_after: Option<Duration>) {
        if let Some((setback, limit)) = self.setbacks.remove(&key).zip(suspect_after)
            && now >= setback.since + limit
        {
            self.mended_at = now;
        }
        self.confirmations += 1;
        self.failed_in_a_row = 0;
        self.trouble = None;
        self.witness = Some(now);
        self.retry_at = Duration::ZERO;
    }

    /// Records a failure. Gives when its message first failed, and whether a batch has been confirmed since.
    fn failed(&mut self, now: Duration, key: Key, position: Position, kind: FailureKind) -> (Duration, bool) {
        let seen = self.confirmations;
        let earlier = self.setbacks.remove(&key);
        let mut counted_at = earlier.as_ref().and_then(|earlier| earlier.counted_at);
        let same = earlier.filter(|earlier| earlier.position == position);
        let (since, first_seen) = same.map_or((now, seen), |same| (same.since, same.first_seen));
        let has_witness = first_seen < seen;
        // A message that was refused before and after a confirmation says nothing against the destination.
        if counted_at != Some(seen) && !(has_witness && kind == FailureKind::Refused) {
            self.failed_in_a_row += 1;
            counted_at = Some(seen);
        }
        self.trouble = Some(kind);
        self.setbacks.insert(key, Setback { position, since, first_seen, counted_at });
        (since, has_witness)
    }

    fn forget(&mut self, key: Key) {
        if self.setbacks.remove(&key).is_some_and(|setback| setback.counted_at == Some(self.confirmations)) {
            self.failed_in_a_row = self.failed_in_a_row.saturating_sub(1);
        }
        self.trouble = self.trouble.filter(|_| self.failed_in_a_row > 0);
    }
}

impl Engine {
    /// Whether so many keys in a row have failed that their messages are not likely to be at fault.
    pub fn are_all_keys_failing(&self) -> bool {
        self.keys.failed_in_a_row > 0 && self.keys.failed_in_a_row + self.moved_in_a_row() >= MAX_IN_A_ROW
    }

    /// How many keys have a first message that has failed.
    pub fn held_keys(&self) -> usize {
        self.keys.setbacks.len()
    }

    /// Whether a key that has no messages on their way may be tried.
    pub fn takes_new_keys(&self) -> bool {
        self.held_keys() < MAX_WAITING
    }

    /// Gives a key whose wait is over.
    pub fn take_due_key(&mut self, now: Duration) -> Option<Key> {
        self.keys.next_due().filter(|due| *due <= now)?;
        self.keys.waiting.pop_first().map(|(_, key)| key)
    }

    /// A key has turned out to have no messages left, as after a purge.
    pub fn key_emptied(&mut self, key: Key) {
        self.keys.forget(key);
    }

    /// Deals with a failure that may be the fault of the key's first message.
    pub(super) fn key_failed(
        &mut self,
        now: Duration,
        key: Key,
        sent: BatchSummary,
        failure: &Failure,
    ) -> Verdict {
        let Some((position, backouts)) = sent.first else { return Verdict::Keep };
        let is_refusal = failure.kind == FailureKind::Refused;
        if let Link::Up { has_answered, .. } = &mut self.link {
            *has_answered |= is_refusal;
        }
        if failure.timed_out {
            self.timeout.timed_out(sent.count);
        }
        self.batch_limit = (sent.count / 2).max(1);
        if is_refusal && sent.count > 1 {
            return Verdict::Keep;
        }
        let (since, has_witness) = self.keys.failed(now, key, position, failure.kind);
        let retry = &self.rules.retry;
        // Waiting for as long as it has failed doubles each wait.
        let hold = (now - since).max(retry.short_interval.0).min(retry.long_interval.0);
        let is_blamed = match self.rules.suspect_after() {
            _ if is_refusal => {
                self.rules.on_refused == OnRefused::DeadLetter
                    && (has_witness || !self.are_all_keys_failing())
            }
            Some(limit) if sent.count == 1 => {
                self.keys.witness >= Some(since.max(self.keys.mended_at) + limit)
            }
            _ => false,
        };
        let last = is_blamed && self.is_last_backout(backouts);
        if last {
            self.keys.forget(key);
            self.keys.witness.take_if(|_| !is_refusal);
            self.refusals.move_aside(Poison::of(position, failure), has_witness);
            return Verdict::BackOut { last };
        }
        let wait = match (is_refusal, is_blamed) {
            (true, true) => self.rules.backout.interval.0,
            (true, false) => hold,
            (false, _) => retry.message_interval.0,
        };
        self.keys.waiting.insert((now + wait, key));
        if self.are_all_keys_failing() {
            self.storing = true;
            self.keys.retry_at = now + wait;
            if !is_refusal {
                self.resume_at = now + wait;
                self.address_failed();
            }
        }
        Verdict::KeyWaits { backs_out: is_blamed }
    }
}
