//! Records as the node takes them, gathered for one sync.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use towline_connector::{Bytes, Record};

use crate::metadata::Origin;

/// The most records, and bytes, that share a sync.
const MAX_RECORDS: usize = 2000;
const MAX_BYTES: usize = 4 << 20;

/// Records that are not yet stored.
#[derive(Default)]
pub(crate) struct Batch {
    pub records: Vec<Record>,
    /// Each record's partition and offset.
    pub places: Vec<(i32, i64)>,
    /// How many records have come, with those that have no value.
    fetched: usize,
    bytes: usize,
}

impl Batch {
    pub fn add(&mut self, record: &BorrowedMessage) {
        self.fetched += 1;
        // A record with no value only deletes its key.
        if let Some(value) = record.payload() {
            self.bytes += value.len() + record.key_len();
            self.records.push(to_record(record, value));
            self.places.push((record.partition(), record.offset()));
        }
    }

    pub fn has_room(&self) -> bool {
        self.fetched < MAX_RECORDS && self.bytes < MAX_BYTES
    }
}

fn to_record(record: &BorrowedMessage, value: &[u8]) -> Record {
    // The library panics at a name that is not UTF-8. No map could ask for that header, so it is left out.
    let readable = |index| catch_unwind(AssertUnwindSafe(|| record.headers()?.try_get(index))).ok()?;
    let headers = (0..record.headers().map_or(0, Headers::count)).filter_map(readable);
    let origin = Origin {
        topic: record.topic().into(),
        partition: record.partition(),
        offset: record.offset(),
        key: record.key().map(Into::into),
        time_ms: record.timestamp().to_millis(),
        headers: headers.map(|header| (header.key.into(), header.value.map(Into::into))).collect(),
    };
    let text = |value: &Option<Vec<u8>>| String::from_utf8_lossy(value.as_deref().unwrap_or_default()).into();
    Record {
        headers: origin.headers.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
        metadata: origin.into_metadata(),
        ..Record::new(Bytes::copy_from_slice(value))
    }
}
