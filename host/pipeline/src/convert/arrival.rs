//! The circumstances in which a submission came in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use towline_connector::{IdSource, MessageId, Metadata, Record, Rejection};
use towline_plugins::{Circumstances, Transform};

/// When and how a submission came in.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    /// Where its messages get their ids.
    pub ids: &'a IdSource,
    /// When it came in.
    pub time: Timestamp,
    /// The headers that it came with.
    pub headers: &'a [(String, String)],
    /// Where it came from.
    pub metadata: &'a Metadata,
    /// Set when its sender has gone, so that no more work is done for it.
    pub abandoned: Option<&'a AtomicBool>,
    /// This is set for an event from the mapping log.
    pub replay: Option<&'a Replay<'a>>,
}

/// What a logged event is given in place of its map's state.
pub struct Replay<'a> {
    /// The id of its message.
    pub id: MessageId,
    /// The sequence number that it had, or 0.
    pub sequence: u64,
    /// What it saw as `previous`, as a JSON object.
    pub previous: Option<&'a [u8]>,
}

impl<'a> Arrival<'a> {
    /// An arrival at this moment, with no headers and no metadata.
    pub fn now(ids: &'a IdSource) -> Self {
        // Messages and logs keep only microseconds.
        let now = Timestamp::now();
        let time = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now);
        Self { ids, time, headers: &[], metadata: &Metadata::NONE, abandoned: None, replay: None }
    }

    /// An arrival at this time, with a record's headers and metadata.
    pub(crate) fn of(self, record: &'a Record) -> Self {
        Self { headers: &record.headers, metadata: &record.metadata, ..self }
    }

    /// What a transform is told of the arrival.
    pub(super) fn circumstances<'s>(&'s self, map: &'s str, transform: &Transform) -> Circumstances<'s> {
        let metadata = if transform.takes_metadata { self.metadata.facts() } else { None };
        Circumstances { map, time: self.time, headers: self.headers, metadata }
    }

    pub(super) fn check_not_abandoned(&self) -> Result<(), Rejection> {
        if self.abandoned.is_some_and(|abandoned| abandoned.load(Ordering::Relaxed)) {
            return Err(Rejection::unavailable("the sender has gone"));
        }
        Ok(())
    }
}

/// Sets a flag for [`Arrival::abandoned`] when the future that waits for another thread's work is dropped.
#[derive(Default)]
pub(crate) struct AbandonOnDrop(Arc<AtomicBool>);

impl AbandonOnDrop {
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.0.clone()
    }
}

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
