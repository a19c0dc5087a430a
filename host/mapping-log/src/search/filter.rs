//! Chooses among a log's entries.

use std::time::Instant;

use jiff::Timestamp;
use towline_connector::{Charset, TextSearch};
use towline_message::MessageId;

use super::Cursor;
use super::field::Field;
use crate::index::{Block, IdRanges};
use crate::{Entry, MessageStatus};

/// Which messages to give. Each part that is set must match. [`Query::compile`](super::Query::compile) makes one.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// The log's name.
    pub transport: Option<String>,
    /// The earliest time.
    pub since: Option<Timestamp>,
    /// The latest time.
    pub until: Option<Timestamp>,
    pub(crate) map: Option<String>,
    /// A message's id, which also finds its replays.
    pub id: Option<MessageId>,
    /// The status.
    pub status: Option<MessageStatus>,
    pub(crate) grep: Option<TextSearch>,
    pub(crate) fields: Vec<Field>,
    /// The encoding of payloads that are not UTF-8, and name none.
    pub encoding: Option<Charset>,
    /// Only what lies before this in each log.
    pub before: Option<Cursor>,
    /// The search ends at this time, and says where it had got to.
    pub deadline: Option<Instant>,
    pub(crate) only_replays: bool,
    /// Ranges that cover the ids of all matches.
    pub(crate) among: Option<IdRanges>,
}

impl Filter {
    /// The filter for the replays of all the messages that this one could find.
    #[must_use]
    pub fn for_replays(&self) -> Self {
        Self { transport: self.transport.clone(), since: self.since, only_replays: true, ..Self::default() }
    }

    /// The filter for all messages of the same logs, map and time, unless this is that filter.
    pub fn period(&self) -> Option<Self> {
        let is_narrower =
            self.id.is_some() || self.status.is_some() || self.grep.is_some() || !self.fields.is_empty();
        is_narrower.then(|| Self { id: None, status: None, grep: None, fields: Vec::new(), ..self.clone() })
    }

    /// Checks what the index says of a block's own messages.
    pub(crate) fn admits_block(&self, block: &Block) -> bool {
        let Some((earliest, latest)) = block.times else { return false };
        self.since.is_none_or(|since| since.as_microsecond() <= latest)
            && self.until.is_none_or(|until| until.as_microsecond() >= earliest)
            && self.id.is_none_or(|id| block.messages.covers(id) || block.replayed.covers(id))
            && self.among.as_ref().is_none_or(|ids| block.messages.overlaps(ids))
            && !(self.only_replays && block.replayed.is_empty())
    }

    /// Checks the parts that can be judged before the entry's attempts are read.
    pub(crate) fn admits(&self, entry: &Entry) -> bool {
        self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time <= until)
            && self.map.as_ref().is_none_or(|map| entry.map.as_ref() == Some(map))
            && self.id.is_none_or(|id| entry.id == id || entry.replay_of == Some(id))
            && (!self.only_replays || entry.replay_of.is_some())
            && self.fields.iter().all(|field| field.matches(entry))
    }

    /// Checks the status and the text, which depend on the entry's attempts.
    pub(crate) fn matches(&self, entry: &Entry) -> bool {
        let has = |wanted: &TextSearch| {
            let input = entry.input.as_ref().map(|input| input.get());
            let details = entry.attempts.iter().map(|attempt| attempt.detail.as_str());
            let caller = entry.refusal.as_ref().map(|refusal| refusal.caller.as_str());
            let texts = [input, entry.text(), entry.detail(), caller];
            texts.into_iter().flatten().chain(details).any(|text| wanted.is_in(text))
        };
        self.status.is_none_or(|status| entry.status == status) && self.grep.as_ref().is_none_or(has)
    }
}
