//! Which messages the latest retry sent, so that one that fails again can be told from a new dead letter.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use towline_store::{IdRun, MessageId};

/// Beyond this many runs of ids, a retry's further messages are not remembered.
const MAX_RUNS: usize = 1_000_000;

/// The ids of the messages of the node's latest retry, as the length of the run that starts at each.
#[derive(Clone, Default)]
pub struct LastRetry(Arc<RwLock<BTreeMap<MessageId, u64>>>);

impl LastRetry {
    pub(super) fn clear(&self) {
        self.0.write().clear();
    }

    pub(super) fn add(&self, ids: Vec<IdRun>) {
        let mut runs = self.0.write();
        let room = MAX_RUNS.saturating_sub(runs.len());
        runs.extend(ids.into_iter().take(room).map(|IdRun(first, count)| (first, count)));
    }

    pub(super) fn has(&self, id: MessageId) -> bool {
        self.0.read().range(..=id).next_back().is_some_and(|(first, count)| id.0 - first.0 < (*count).into())
    }
}
