//! Joins the small records that a listener's callers send at the same time. A group is mapped in one pass, calls each
//! plugin once, and is one commit.
//!
//! A group succeeds whole or leaves no trace. If anything goes wrong, each caller gets its record back and submits it
//! alone, which tells that caller just what is wrong with its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, oneshot};
use tokio::time::timeout;
use towline_connector::{Accepted, Record, Rejection};
use towline_mapping::InputFormat;

use super::Pipeline;
use super::input::MapInput;
use crate::commit::Reservation;
use crate::convert::Turn;
use crate::routing::RoutedMap;

/// A larger record has enough events of its own to spread the costs that a group shares.
const MAX_RECORD_BYTES: usize = 8 * 1024;
/// A group is given up if mapping it takes this long, so that an event whose plugin hangs holds up no other.
const PATIENCE: Duration = Duration::from_millis(200);

/// A record with its reserved key, if it has one.
pub(super) struct Keyed {
    pub record: Record,
    pub key: Option<Reservation>,
}

/// What has become of a record that was offered to a group.
pub(super) enum Outcome {
    Accepted(Accepted),
    /// Nothing has happened, and the record must be submitted alone.
    Returned(Box<Keyed>),
}

/// One listener's groups.
#[derive(Default)]
pub(super) struct Groups {
    /// How many submissions the listener has in progress.
    callers: AtomicUsize,
    gathering: Arc<Mutex<Gathering>>,
}

/// Counts one submission as in progress until it is dropped.
pub(super) struct Caller<'a> {
    groups: &'a Groups,
    /// True if the submission began with no other in progress, so that waiting for a group would only delay it.
    pub is_alone: bool,
}

/// The groups that have not been mapped yet.
#[derive(Default)]
struct Gathering {
    next_id: u64,
    groups: Vec<Group>,
}

struct Group {
    id: u64,
    map: Arc<RoutedMap>,
    bytes: usize,
    members: Vec<(Keyed, oneshot::Sender<Outcome>)>,
}

impl Groups {
    pub fn enter(&self) -> Caller<'_> {
        Caller { groups: self, is_alone: self.callers.fetch_add(1, Ordering::Relaxed) == 0 }
    }

    /// Whether a group for this map would take this record.
    pub fn suit(map: &RoutedMap, record: &Record) -> bool {
        record.body.len() <= MAX_RECORD_BYTES.min(map.group_limit.bytes() / 2) && map.stores_all()
    }

    /// Adds a record to the map's newest group, or starts another. `format` is the same for all of a listener's records.
    pub fn join(
        &self,
        pipeline: &Arc<Pipeline>,
        map: Arc<RoutedMap>,
        format: Option<InputFormat>,
        keyed: Keyed,
    ) -> impl Future<Output = Result<Outcome, Rejection>> + use<> {
        let (answer, outcome) = oneshot::channel();
        let bytes = keyed.record.body.len();
        let mut gathering = self.gathering.lock();
        let newest = gathering.groups.iter_mut().rfind(|group| Arc::ptr_eq(&group.map, &map));
        if let Some(group) = newest.filter(|group| group.bytes + bytes <= map.group_limit.bytes()) {
            group.bytes += bytes;
            group.members.push((keyed, answer));
        } else {
            let id = gathering.next_id;
            gathering.next_id += 1;
            gathering.groups.push(Group { id, map: map.clone(), bytes, members: vec![(keyed, answer)] });
            drop(gathering);
            // The group has a task of its own, since any of its callers may hang up.
            tokio::spawn(lead(pipeline.clone(), self.gathering.clone(), id, map, format));
        }
        async { outcome.await.map_err(|_| Rejection::unavailable("the node is stopping")) }
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.groups.callers.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Lets a group gather, and then commits it.
async fn lead(
    pipeline: Arc<Pipeline>,
    gathering: Arc<Mutex<Gathering>>,
    id: u64,
    map: Arc<RoutedMap>,
    format: Option<InputFormat>,
) {
    // Every caller whose request has already arrived runs before this task does again.
    tokio::task::yield_now().await;
    let mut plugins = None;
    if map.converter.has_plugin() {
        plugins = map.group_limit.wait_for_turn().await;
        // While all of the map's threads are busy, the group may as well grow.
        drop(map.threads.acquire().await);
    }
    let Some(mut group) = gathering.lock().groups.extract_if(.., |group| group.id == id).next() else {
        return;
    };
    group.members.retain(|(_, answer)| !answer.is_closed());
    let (members, mut answers): (Vec<_>, Vec<_>) = group.members.into_iter().unzip();
    let outcomes = tokio::select! {
        biased;
        outcomes = commit(&pipeline, &map, format, members, plugins) => outcomes,
        // The committer bounds the work whose callers have gone, and learns of it when its future is dropped.
        () = all_closed(&mut answers) => return,
    };
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        _ = answer.send(outcome);
    }
}

async fn all_closed(answers: &mut [oneshot::Sender<Outcome>]) {
    for answer in answers {
        answer.closed().await;
    }
}

/// Gives each member's outcome, in order. Any hold on the map's `plugins` ends once the group is mapped.
async fn commit(
    pipeline: &Arc<Pipeline>,
    map: &Arc<RoutedMap>,
    format: Option<InputFormat>,
    members: Vec<Keyed>,
    plugins: Option<MutexGuard<'_, ()>>,
) -> Vec<Outcome> {
    let returned = |keyed| Outcome::Returned(Box::new(keyed));
    if members.len() < 2 {
        return members.into_iter().map(returned).collect();
    }
    let (mut records, mut keys): (Vec<_>, Vec<_>) =
        members.into_iter().map(|Keyed { record, key }| (record, key)).unzip();
    map.converter.select_metadata(&mut records);
    let input = Arc::new(MapInput::Records(records, format));
    let turn = if map.takes_short_turns() { Turn::Short } else { Turn::Whole };
    let prepared = timeout(PATIENCE, pipeline.map_input(map, input.clone(), turn)).await;
    drop(plugins);
    if let Ok(Ok(mut commit)) = prepared {
        commit.is_group = true;
        for (share, key) in commit.shares.iter_mut().zip(keys) {
            share.key = key;
        }
        let (commit, is_stored) = pipeline.committer.try_once(commit).await;
        if is_stored {
            return commit.shares.into_iter().map(|share| Outcome::Accepted(share.accepted)).collect();
        }
        keys = commit.shares.into_iter().map(|share| share.key).collect();
    }
    input.records().iter().cloned().zip(keys).map(|(record, key)| returned(Keyed { record, key })).collect()
}
