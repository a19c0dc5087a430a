//! Records as the node takes them, gathered for one sync.

use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use towline_connector::{Bytes, Metadata, Record};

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
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    // The library panics at a name that is not UTF-8. No map could ask for that header, so it is left out.
    let readable = |index| catch_unwind(AssertUnwindSafe(|| record.headers()?.try_get(index))).ok()?;
    let headers = (0..record.headers().map_or(0, Headers::count)).filter_map(readable);
    let mut place = serde_json::json!({"topic": record.topic(), "partition": record.partition(), "offset": record.offset()});
    add_key(record.key(), &mut place);
    Record {
        headers: headers.map(|header| (header.key.into(), text(header.value.unwrap_or_default()))).collect(),
        metadata: Metadata::new("kafka", place),
        ..Record::new(Bytes::copy_from_slice(value))
    }
}

fn add_key(key: Option<&[u8]>, place: &mut serde_json::Value) {
    match key.map(|key| str::from_utf8(key).map_err(|_| key)).transpose() {
        Ok(key) => place["key"] = key.into(),
        // Made into text, different keys would become the same.
        Err(bytes) => place["key_base64"] = BASE64_STANDARD.encode(bytes).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_not_text_comes_as_base64() {
        let place = |key: Option<&[u8]>| {
            let mut place = serde_json::json!({});
            add_key(key, &mut place);
            place.to_string()
        };
        assert_eq!(place(Some(b"a")), r#"{"key":"a"}"#);
        assert_eq!(place(None), r#"{"key":null}"#);
        assert_eq!(place(Some(b"\xff\xfe")), r#"{"key_base64":"//4="}"#);
    }
}
