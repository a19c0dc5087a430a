//! What the node says to a plugin.

use jiff::Timestamp;
use serde_json::Value as Json;
use towline_mapping::Value;
use towline_plugin::wire::{Items, kind, put, put_with};

/// Enough to spread the cost of waking a worker, and little enough to stay in the processor's cache.
const BATCH_BYTES: usize = 512 * 1024;

/// What the events of one submission have in common, encoded once.
pub struct Occasion {
    map: String,
    time_and_headers: Vec<u8>,
}

impl Occasion {
    /// For events of `map` that came in at `time`, with these headers.
    pub fn new(map: &str, time: Timestamp, headers: &[(String, String)]) -> Self {
        let mut encoded = Vec::new();
        put_value(&mut encoded, "", Value::Time(time, &format!("{time:.6}")));
        put_with(&mut encoded, kind::MAP, b"", |out| {
            headers.iter().for_each(|(name, value)| put_value(out, name, Value::Text(value)));
        });
        Self { map: map.into(), time_and_headers: encoded }
    }
}

/// A batch of events for one transform.
#[derive(Default)]
pub struct Requests {
    pub(crate) bytes: Vec<u8>,
    pub(crate) count: usize,
}

impl Requests {
    /// Adds an event, with its id, its bytes and its fields.
    pub fn push<'a>(
        &mut self,
        occasion: &Occasion,
        id: &[u8; 32],
        bytes: &[u8],
        fields: impl Iterator<Item = (&'a str, Value<'a>)>,
    ) {
        put_with(&mut self.bytes, kind::EVENT, occasion.map.as_bytes(), |out| {
            put(out, kind::TEXT, b"", id);
            out.extend_from_slice(&occasion.time_and_headers);
            put(out, kind::BYTES, b"", bytes);
            put_with(out, kind::MAP, b"", |out| {
                for (name, value) in fields {
                    put_value(out, name, value);
                }
            });
        });
        self.count += 1;
    }

    /// Whether it is large enough to run.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_BYTES
    }

    /// Empties it, and says whether it is of a size worth keeping.
    pub(crate) fn clear(&mut self) -> bool {
        self.bytes.clear();
        self.count = 0;
        self.bytes.capacity() <= 2 * BATCH_BYTES
    }
}

/// Each request in a batch's bytes.
pub(crate) fn each(batch: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut items = Items(batch);
    std::iter::from_fn(move || {
        let before = items.0;
        items.next().map(|_| &before[..before.len() - items.0.len()])
    })
}

pub(crate) fn describe() -> Vec<u8> {
    let mut request = Vec::new();
    put(&mut request, kind::DESCRIBE, b"", b"");
    request
}

pub(crate) fn open(transform: &str, config: Option<&serde_json::Map<String, Json>>) -> Vec<u8> {
    let mut request = Vec::new();
    put_with(&mut request, kind::OPEN, transform.as_bytes(), |out| {
        config.into_iter().flatten().for_each(|(name, value)| put_json(out, name, value));
    });
    request
}

#[inline(always)]
fn put_value(out: &mut Vec<u8>, name: &str, value: Value) {
    let name = name.as_bytes();
    match value {
        Value::Absent => put(out, kind::NULL, name, b""),
        Value::Text(text) => put(out, kind::TEXT, name, text.as_bytes()),
        Value::Bool(value) => put(out, kind::BOOL, name, &[value.into()]),
        Value::Integer(number) => match i64::try_from(number) {
            Ok(number) => put(out, kind::INT, name, &number.to_le_bytes()),
            Err(_) => put(out, kind::UINT, name, &(number as u64).to_le_bytes()),
        },
        // Going by way of its text keeps 0.1 from becoming 0.10000000149.
        Value::Float32(number) => {
            put(out, kind::FLOAT, name, &number.to_string().parse::<f64>().unwrap_or_default().to_le_bytes())
        }
        Value::Float64(number) => put(out, kind::FLOAT, name, &number.to_le_bytes()),
        Value::Time(time, text) => put_with(out, kind::TIME, name, |out| {
            // Before 1970 both of jiff's parts are negative, but the contract rounds down.
            let (seconds, nanoseconds) = (time.as_second(), time.subsec_nanosecond());
            out.extend_from_slice(&(seconds - i64::from(nanoseconds < 0)).to_le_bytes());
            out.extend_from_slice(&nanoseconds.rem_euclid(1_000_000_000).to_le_bytes());
            out.extend_from_slice(text.as_bytes());
        }),
    }
}

fn put_json(out: &mut Vec<u8>, name: &str, value: &Json) {
    match value {
        Json::Null => put_value(out, name, Value::Absent),
        Json::Bool(value) => put_value(out, name, Value::Bool(*value)),
        Json::String(text) => put_value(out, name, Value::Text(text)),
        Json::Number(number) => {
            put_value(
                out,
                name,
                number.as_i128().map_or(Value::Float64(number.as_f64().unwrap_or_default()), Value::Integer),
            );
        }
        Json::Array(values) => put_with(out, kind::LIST, name.as_bytes(), |out| {
            values.iter().for_each(|value| put_json(out, "", value));
        }),
        Json::Object(members) => put_with(out, kind::MAP, name.as_bytes(), |out| {
            members.iter().for_each(|(name, value)| put_json(out, name, value));
        }),
    }
}
