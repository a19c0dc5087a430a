//! What the node says to a plugin.

use std::rc::Rc;

use jiff::Timestamp;
use serde_json::Value as Json;
use towline_mapping::{Event, InputType, Inputs, List, Value};
use towline_plugin::wire::{Items, kind, put, put_with, set_header};

use crate::script;

/// The size of a batch for a worker, which is enough to spread the cost of waking it.
pub(crate) const WORKER_BATCH_BYTES: usize = 512 * 1024;
/// The size of a batch in this process, which is small enough to stay in the processor's nearest cache.
pub(crate) const LOCAL_BATCH_BYTES: usize = 12 * 1024;

/// A context's buffers start at this size, since growing by steps would cost a record with one event more than its call.
const USUAL_ITEM_BYTES: usize = 384;

/// How a submission came in.
pub struct Circumstances<'a> {
    /// The name of its map.
    pub map: &'a str,
    /// When it came in.
    pub time: Timestamp,
    /// The headers that it came with.
    pub headers: &'a [(String, String)],
    /// Each source's facts about it.
    pub metadata: Option<&'a serde_json::Map<String, Json>>,
}

/// What the events of one record have in common, encoded once.
pub struct EventContext {
    map: String,
    /// The time, and the size of its item at the start of `time_and_headers`.
    time: (Timestamp, usize),
    time_and_headers: Vec<u8>,
    fields: Rc<[Field]>,
    /// The kind of the item that holds the fields.
    fields_kind: u8,
    /// The item after the fields, which is left out if there is no metadata.
    metadata: Vec<u8>,
}

/// One of a map's inputs or computed values.
struct Field {
    slot: usize,
    label: Label,
    /// For a list of objects, the fields of each object.
    members: Vec<(usize, Label)>,
}

/// The start of a named item, laid out ahead in whole blocks. Copying a block takes two stores, where
/// copying a name of its own length would take a call, and every field of every event has one.
struct Label {
    blocks: Vec<[u8; 32]>,
    length: usize,
    /// The kinds for its value, if that is a decimal, or an integer that fits 64 signed bits.
    decimal_kind: u8,
    integer_kind: u8,
}

impl Label {
    /// The label of a field for a script, which has no declarations of its own to say what type a value should have.
    fn typed(name: &str, input_type: Option<InputType>) -> Self {
        let integer_kind = match input_type {
            Some(InputType::Int64 | InputType::Uint64) => script::INT64,
            _ => kind::INT,
        };
        Self { decimal_kind: script::DECIMAL, integer_kind, ..Self::new(name) }
    }

    fn new(name: &str) -> Self {
        let mut bytes = Vec::new();
        put(&mut bytes, kind::NULL, name.as_bytes(), b"");
        let length = bytes.len();
        bytes.resize(length.next_multiple_of(32), 0);
        Self {
            blocks: bytes.as_chunks().0.to_vec(),
            length,
            decimal_kind: kind::TEXT,
            integer_kind: kind::INT,
        }
    }

    /// Starts the item, whose `size` bytes of data must follow.
    #[inline(always)]
    fn begin(&self, out: &mut Vec<u8>, kind: u8, size: usize) {
        let start = out.len();
        for block in &self.blocks {
            out.extend_from_slice(block);
        }
        out.truncate(start + self.length);
        if let Some(header) = out.get_mut(start..).and_then(<[u8]>::first_chunk_mut) {
            set_header(header, kind, size);
        }
    }

    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>, kind: u8, data: &[u8]) {
        self.begin(out, kind, data.len());
        out.extend_from_slice(data);
    }
}

impl EventContext {
    pub(crate) fn new(inputs: Option<&Inputs>, circumstances: &Circumstances, is_for_script: bool) -> Self {
        let fields_of = |inputs: &Inputs| {
            let label = |(slot, name)| {
                if is_for_script { Label::typed(name, inputs.declared_type(slot)) } else { Label::new(name) }
            };
            let field = |(slot, name)| Field {
                slot,
                label: label((slot, name)),
                members: inputs.fields_of(slot).map(|member| (member.0, label(member))).collect(),
            };
            inputs.visible().map(field).collect()
        };
        let fields = inputs.map(fields_of).unwrap_or_default();
        let fields_kind = if is_for_script && inputs.is_none() { script::NO_FIELDS } else { kind::MAP };
        Self::with(fields, fields_kind, None, circumstances)
    }

    /// The context of another record of the same map. It costs much less than a new one.
    pub fn for_next(&self, circumstances: &Circumstances) -> Self {
        let (time, size) = self.time;
        let time_item = (time == circumstances.time).then(|| &self.time_and_headers[..size]);
        Self::with(self.fields.clone(), self.fields_kind, time_item, circumstances)
    }

    fn with(
        fields: Rc<[Field]>,
        fields_kind: u8,
        time_item: Option<&[u8]>,
        circumstances: &Circumstances,
    ) -> Self {
        let Circumstances { map, time, headers, metadata } = *circumstances;
        let mut time_and_headers = Vec::with_capacity(USUAL_ITEM_BYTES);
        match time_item {
            Some(item) => time_and_headers.extend_from_slice(item),
            None => {
                put_value(&mut time_and_headers, &Label::new(""), Value::Time(time, &format!("{time:.6}")))
            }
        }
        let time = (time, time_and_headers.len());
        put_with(&mut time_and_headers, kind::MAP, b"", |out| {
            for (name, value) in headers.iter() {
                put(out, kind::TEXT, name.as_bytes(), value.as_bytes());
            }
        });
        let mut encoded_metadata = Vec::new();
        if metadata.is_some() {
            encoded_metadata.reserve(USUAL_ITEM_BYTES);
            put_members(&mut encoded_metadata, kind::MAP, "", metadata);
        }
        Self { map: map.into(), time, time_and_headers, fields, fields_kind, metadata: encoded_metadata }
    }

    /// An event's fields, for a later step that runs when the event itself has gone.
    pub fn encode_fields(&self, event: &Event) -> Vec<u8> {
        let mut fields = Vec::new();
        self.put_fields(&mut fields, event);
        fields
    }

    #[inline(always)]
    fn put_fields(&self, out: &mut Vec<u8>, event: &Event) {
        for field in self.fields.iter() {
            match event.value(field.slot) {
                Value::List(list) if !field.members.is_empty() => {
                    put_objects(out, field, list.items().len(), event);
                }
                value => put_value(out, &field.label, value),
            }
        }
    }
}

/// A batch of events for one transform.
pub struct Requests {
    full_at: usize,
    pub(crate) bytes: Vec<u8>,
    pub(crate) count: usize,
}

impl Requests {
    pub(crate) fn new(full_at: usize) -> Self {
        Self { full_at, bytes: Vec::new(), count: 0 }
    }

    /// Adds an event, with its id, its bytes and its fields.
    pub fn push(&mut self, context: &EventContext, id: &[u8; 32], bytes: &[u8], event: &Event) {
        self.push_with(context, id, bytes, |out| context.put_fields(out, event));
    }

    /// Adds an event whose fields come from [`EventContext::encode_fields`].
    pub fn push_encoded(&mut self, context: &EventContext, id: &[u8; 32], bytes: &[u8], fields: &[u8]) {
        self.push_with(context, id, bytes, |out| out.extend_from_slice(fields));
    }

    #[inline(always)]
    fn push_with(
        &mut self,
        context: &EventContext,
        id: &[u8; 32],
        bytes: &[u8],
        put_fields: impl FnOnce(&mut Vec<u8>),
    ) {
        put_with(&mut self.bytes, kind::EVENT, context.map.as_bytes(), |out| {
            put(out, kind::TEXT, b"", id);
            out.extend_from_slice(&context.time_and_headers);
            put(out, kind::BYTES, b"", bytes);
            put_with(out, context.fields_kind, b"", put_fields);
            out.extend_from_slice(&context.metadata);
        });
        self.count += 1;
    }

    /// Whether it is large enough to run.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= self.full_at
    }

    /// Empties the batch. Returns true if its buffer is small enough to keep for reuse.
    pub(crate) fn clear(&mut self) -> bool {
        self.bytes.clear();
        self.count = 0;
        self.bytes.capacity() <= 2 * WORKER_BATCH_BYTES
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
    put_members(&mut request, kind::OPEN, transform, config);
    request
}

#[inline(always)]
fn put_value(out: &mut Vec<u8>, label: &Label, value: Value) {
    match value {
        Value::Absent => label.put(out, kind::NULL, b""),
        Value::Text(text) => label.put(out, kind::TEXT, text.as_bytes()),
        Value::Decimal(text) => label.put(out, label.decimal_kind, text.as_bytes()),
        Value::Bytes(bytes) => label.put(out, kind::BYTES, bytes),
        Value::List(list) => put_list(out, label, list),
        Value::Bool(value) => label.put(out, kind::BOOL, &[value.into()]),
        Value::Integer(number) => {
            let kind = if i64::try_from(number).is_ok() { label.integer_kind } else { kind::UINT };
            label.put(out, kind, &(number as u64).to_le_bytes());
        }
        Value::Float32(_) => label.put(out, kind::FLOAT, &value.to_float().unwrap_or_default().to_le_bytes()),
        Value::Float64(number) => label.put(out, kind::FLOAT, &number.to_le_bytes()),
        Value::Time(time, text) => {
            // Before 1970 both of jiff's parts are negative, but the contract rounds down.
            let seconds = time.as_second();
            let nanoseconds = time.subsec_nanosecond();
            label.begin(out, kind::TIME, 12 + text.len());
            out.extend_from_slice(&(seconds - i64::from(nanoseconds < 0)).to_le_bytes());
            out.extend_from_slice(&nanoseconds.rem_euclid(1_000_000_000).to_le_bytes());
            out.extend_from_slice(text.as_bytes());
        }
    }
}

fn put_list(out: &mut Vec<u8>, label: &Label, list: List) {
    let mut items = Vec::new();
    let nameless =
        Label { decimal_kind: label.decimal_kind, integer_kind: label.integer_kind, ..Label::new("") };
    for item in list.items() {
        put_value(&mut items, &nameless, item);
    }
    label.put(out, kind::LIST, &items);
}

/// Adds a list of objects as a list of maps. The event has an array for each of their fields.
fn put_objects(out: &mut Vec<u8>, field: &Field, count: usize, event: &Event) {
    let mut objects = Vec::new();
    for index in 0..count {
        put_with(&mut objects, kind::MAP, b"", |out| {
            for (slot, label) in &field.members {
                let value =
                    if let Value::List(list) = event.value(*slot) { list.item(index) } else { Value::Absent };
                put_value(out, label, value);
            }
        });
    }
    field.label.put(out, kind::LIST, &objects);
}

fn put_json(out: &mut Vec<u8>, name: &str, value: &Json) {
    match value {
        Json::Null => put(out, kind::NULL, name.as_bytes(), b""),
        Json::Bool(value) => put(out, kind::BOOL, name.as_bytes(), &[(*value).into()]),
        Json::String(text) => put(out, kind::TEXT, name.as_bytes(), text.as_bytes()),
        Json::Number(number) => {
            let float = || Value::Float64(number.as_f64().unwrap_or_default());
            put_value(out, &Label::new(name), number.as_i128().map_or_else(float, Value::Integer));
        }
        Json::Array(values) => put_with(out, kind::LIST, name.as_bytes(), |out| {
            for value in values.iter() {
                put_json(out, "", value);
            }
        }),
        Json::Object(members) => put_members(out, kind::MAP, name, Some(members)),
    }
}

/// Adds an item whose data is the members of a JSON object, as items with names.
fn put_members(out: &mut Vec<u8>, kind: u8, name: &str, members: Option<&serde_json::Map<String, Json>>) {
    put_with(out, kind, name.as_bytes(), |out| {
        for (name, value) in members.into_iter().flatten() {
            put_json(out, name, value);
        }
    });
}
