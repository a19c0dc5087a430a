//! Recognises a message that the node has stored, but whose get was not committed.
//!
//! The list of such messages is the listener's position, so it is synced with them. A message is passed over only if it
//! matches one there, and has been backed out since. A producer can put twins, which are alike in every field. So after
//! a lost connection, when we cannot tell whether the commit happened, only a message with a unique MsgId is looked for.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::call::{Id, MqMessage};

/// A MsgId starts with one of these if a queue manager or Towline has made it. The last is `CSQ ` in EBCDIC.
const MAKERS: [&[u8]; 4] = [b"AMQ ", b"CSQ ", b"TOWLINE ", b"\xc3\xe2\xd8\x40"];
/// A message whose commit had no answer is awaited for this long, unless this many later ones are.
const MAX_AGE_SECONDS: i64 = 86_400;
const MAX_AWAITED: usize = 1000;
/// How many recent MsgIds are kept, to notice a producer that uses one again.
const MAX_RECENT: usize = 10_000;

/// What is kept of a message.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub fingerprint: u128,
    backout_count: i32,
    /// True if no other message should have its MsgId.
    pub is_unique: bool,
    seconds: i64,
}

#[derive(Default)]
pub(crate) struct Repeats {
    /// Stored messages that may come again.
    awaited: Vec<Mark>,
    /// Stored messages that the open unit of work has got.
    in_hand: Vec<Mark>,
    /// The MsgIds of recent messages that are committed.
    recent_ids: HashSet<Id>,
}

impl Repeats {
    /// Goes on from a stored position.
    pub fn resume(position: &[u8]) -> Self {
        let mut awaited: Vec<Mark> = postcard::from_bytes(position).unwrap_or_default();
        let oldest = Timestamp::now().as_second() - MAX_AGE_SECONDS;
        awaited.retain(|mark| mark.is_unique && mark.seconds > oldest);
        awaited.drain(..awaited.len().saturating_sub(MAX_AWAITED));
        Self { awaited, ..Self::default() }
    }

    /// The position, once these further messages are stored.
    pub fn position<'a>(&'a self, further: impl Iterator<Item = &'a Mark>) -> Vec<u8> {
        let marks = Vec::from_iter(self.awaited.iter().chain(&self.in_hand).chain(further));
        postcard::to_stdvec(&marks).unwrap_or_default()
    }

    /// The marks of a batch's messages.
    pub fn marks(&self, messages: &[MqMessage]) -> Vec<Mark> {
        let seconds = Timestamp::now().as_second();
        let mark = |message: &MqMessage| {
            let id = &message.descriptor.message_id;
            let is_alone = messages.iter().filter(|other| other.descriptor.message_id == *id).count() == 1;
            let is_unique =
                is_alone && !self.recent_ids.contains(id) && MAKERS.iter().any(|maker| id.starts_with(maker));
            Mark {
                fingerprint: fingerprint(message),
                backout_count: message.descriptor.backout_count,
                is_unique,
                seconds,
            }
        };
        messages.iter().map(mark).collect()
    }

    /// Whether a message that has just been got is stored already. It then counts as in hand.
    pub fn recognise(&mut self, mark: Mark) -> bool {
        let is_it = |earlier: &Mark| {
            earlier.fingerprint == mark.fingerprint && earlier.backout_count < mark.backout_count
        };
        let Some(index) = self.awaited.iter().position(is_it) else {
            // Its like has shown that there are twins.
            self.awaited.retain(|earlier| earlier.fingerprint != mark.fingerprint);
            return false;
        };
        self.awaited.remove(index);
        self.in_hand.push(mark);
        true
    }

    pub fn stored(&mut self, mark: Mark) {
        self.in_hand.push(mark);
    }

    pub fn backed_out(&mut self) {
        self.awaited.append(&mut self.in_hand);
    }

    /// The unit of work that got these MsgIds is committed. Gives true if the position has changed.
    pub fn committed(&mut self, ids: &[Id]) -> bool {
        if self.recent_ids.len() > MAX_RECENT {
            self.recent_ids.clear();
        }
        self.recent_ids.extend(ids);
        !std::mem::take(&mut self.in_hand).is_empty()
    }
}

fn fingerprint(MqMessage { descriptor: md, body }: &MqMessage) -> u128 {
    let mut hash = Xxh3::new();
    let sequence = md.group_sequence.to_be_bytes();
    for part in
        [&md.message_id[..], &md.correlation_id, &md.group_id, &sequence, md.put_time.as_bytes(), body]
    {
        hash.update(part);
    }
    hash.digest128()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Descriptor;

    const MADE: Id = *b"AMQ QM1 0000000000000001";
    const CHOSEN: Id = *b"order 00000000000000007 ";

    fn mark(repeats: &Repeats, message_id: Id, backout_count: i32) -> Mark {
        let descriptor = Descriptor { message_id, backout_count, ..Descriptor::default() };
        repeats.marks(&[MqMessage { descriptor, body: b"a".into() }])[0]
    }

    /// Stores a message, loses the connection, and says whether its like is then passed over.
    fn is_passed_over(mut repeats: Repeats, id: Id, counts: [i32; 2]) -> bool {
        repeats.stored(mark(&repeats, id, counts[0]));
        let mut resumed = Repeats::resume(&repeats.position([].iter()));
        resumed.recognise(mark(&resumed, id, counts[1]))
    }

    #[test]
    fn after_a_lost_commit_only_a_unique_id_that_has_been_backed_out_is_a_repeat() {
        assert!(is_passed_over(Repeats::default(), MADE, [0, 1]));
        assert!(!is_passed_over(Repeats::default(), MADE, [1, 1]));
        assert!(!is_passed_over(Repeats::default(), CHOSEN, [0, 1]));
        let mut reused = Repeats::default();
        reused.committed(&[MADE]);
        assert!(!is_passed_over(reused, MADE, [0, 1]));
    }

    #[test]
    fn after_our_own_backout_as_many_twins_are_repeats_as_were_stored() {
        let mut repeats = Repeats::default();
        repeats.stored(mark(&repeats, CHOSEN, 0));
        repeats.backed_out();
        assert_eq!([1, 1].map(|count| repeats.recognise(mark(&repeats, CHOSEN, count))), [true, false]);
    }
}
