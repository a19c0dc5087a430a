//! Finds, on a transport's queue, the messages that a replay replaces.

use std::collections::HashSet;
use std::io;

use towline_store::{Batch, Bookmark, MessageId, Pick, QueueId, Reader, Selection};

/// Claims messages by their ids, for one queue.
pub(crate) struct Finder {
    reader: Reader,
    queue: QueueId,
    /// The place of the last message that was found. A queue has nearly the order of its log, so the next lie past it.
    after: Bookmark,
}

impl Finder {
    pub fn new(reader: Reader, queue: QueueId) -> Self {
        Self { reader, queue, after: Bookmark::default() }
    }

    /// Claims those of the messages that are queued, and neither in flight nor in doubt.
    pub fn claim(&mut self, mut ids: HashSet<MessageId>) -> io::Result<Vec<Batch>> {
        let mut batches = Vec::new();
        for after in [self.after, Bookmark::default()] {
            if ids.is_empty() {
                break;
            }
            let selection = Selection { after, is_sparse: true, ..Selection::default() };
            let batch =
                self.reader.scan(self.queue, selection, |_, message| match ids.remove(&message.id()) {
                    false => Pick::Skip,
                    true if ids.is_empty() => Pick::TakeLast,
                    true => Pick::Take,
                })?;
            for position in batch.positions() {
                self.after.pass(*position);
            }
            batches.extend((!batch.is_empty()).then_some(batch));
        }
        Ok(batches)
    }
}
