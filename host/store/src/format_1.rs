//! Reads the summary of a segment in format 1, which lacks `moved`, the boot and file damage. Its other entries are the
//! same in both formats.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::catalog::{Catalog, Lane, Queue};
use crate::clock::Stamp;
use crate::{Ledger, QueueId};

#[derive(Deserialize)]
struct OldCatalog {
    store_id: u128,
    stamp: Stamp,
    queues: BTreeMap<QueueId, OldQueue>,
    values: BTreeMap<String, Vec<u8>>,
    counters: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
struct OldQueue {
    name: String,
    ledger: [u64; 9],
    bytes: u64,
    lanes: BTreeMap<u8, Lane>,
}

pub(crate) fn read_summary(encoded: &[u8]) -> Option<Catalog> {
    let OldCatalog { store_id, stamp, queues, values, counters } = postcard::from_bytes(encoded).ok()?;
    let queues = queues.into_iter().map(|(id, queue)| (id, migrate(queue))).collect();
    Some(Catalog { store_id, stamp, queues, values, counters, ..Catalog::default() })
}

fn migrate(OldQueue { name, ledger, bytes, lanes }: OldQueue) -> Queue {
    let [accepted, delivered, queued, dead_lettered, expired, evicted, purged, damaged, refused] = ledger;
    let ledger = Ledger {
        accepted,
        delivered,
        queued,
        dead_lettered,
        expired,
        evicted,
        purged,
        damaged,
        refused,
        moved: 0,
    };
    Queue { name, ledger, bytes, lanes, ..Queue::default() }
}
