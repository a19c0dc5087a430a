//! Work on the messages that a filter chooses: browse, count, purge, retry, export and import.

mod browse;
mod last_retry;
mod reasons;
mod retry;
mod search;
mod transfer;

use std::collections::BTreeMap;

use jiff::Timestamp;
use towline_mapping_log::{Attempt, Fate};
use towline_pipeline::Pipeline;
use towline_store::{Batch, IdRuns, QueueId};

pub use self::browse::{Chosen, browse, count, purge};
pub use self::last_retry::LastRetry;
pub use self::retry::{Retried, retry};
pub use self::search::{Scope, Search};
pub use self::transfer::{ExportPage, Exported, export, import};

/// The ids of a batch's dead letters, by the queue that each came from, whose log shows it as a dead letter.
fn origins_of(batch: &Batch) -> BTreeMap<QueueId, IdRuns> {
    let mut origins: BTreeMap<QueueId, IdRuns> = BTreeMap::new();
    for message in batch.messages() {
        if let Some(origin) = search::origin_of(&message.attributes().headers) {
            origins.entry(QueueId::of(origin)).or_default().push(message.id());
        }
    }
    origins
}

/// Tells a queue's mapping log that an operator has taken these messages off its queue.
fn log_removed(pipeline: &Pipeline, queue: QueueId, ids: &IdRuns, fate: Fate, time: Timestamp) {
    if let Some(log) = pipeline.logs().of(queue) {
        log.record(&Attempt { ids, fate, detail: "by an operator" }, time);
    }
}

/// Tells a queue's mapping log that these messages are queued again, since it may show them as gone for good.
/// `time` is from before their commit, so that this record comes before their delivery's.
fn log_requeued(pipeline: &Pipeline, queue: QueueId, ids: &IdRuns, time: Timestamp) {
    if let Some(log) = pipeline.logs().of(queue) {
        log.record(&Attempt { ids, fate: Fate::Retried, detail: "queued by an operator" }, time);
    }
}
