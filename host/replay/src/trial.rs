//! Tries a map on some input, and shows each event's values and payloads. Nothing is queued, logged or remembered.

use std::ops::ControlFlow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use towline_connector::content_type::charset_in;
use towline_connector::{IdSource, MessageId, Record, Rejection, RejectionKind};
use towline_mapping::{InputFormat, PreviousEvent, Reader};
use towline_mapping_log::{Entry, Filter, Order, search};
use towline_pipeline::{Arrival, Converter, Pipeline, Product};

use crate::remap::Remapper;

/// Only the first so many events are tried.
const MAX_EVENTS: usize = 100;

/// What a map is tried on.
pub enum Sample {
    /// Some input, in this format or else the map's own.
    Pasted(Record, Option<InputFormat>),
    /// The event of a logged message.
    Logged(MessageId),
}

/// What a map has made of some input.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Trial {
    /// The first 100 events, or those before an error.
    events: Vec<TriedEvent>,
    /// How many events the input has.
    count: u64,
    /// Why the input would be refused. None of its events would then be accepted.
    error: Option<String>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct TriedEvent {
    /// What each of its maps has made of it. A router can choose several.
    maps: IndexMap<String, Mapped>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct Mapped {
    /// Each input's value as text, or null if it has none.
    inputs: IndexMap<String, Option<String>>,
    computed: IndexMap<String, Option<String>>,
    payloads: Vec<TriedPayload>,
    /// True if a condition or a plugin has filtered it out.
    filtered: bool,
    #[serde(skip)]
    previous: Option<Vec<u8>>,
}

/// A payload, with the fields that the mapping log gives one.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct TriedPayload {
    transport: String,
    headers: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    /// All that is shown of a payload whose map has a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_size: Option<usize>,
}

/// Tries a map or a router, as the node has it now. This blocks.
pub fn try_out(pipeline: &Pipeline, map: &str, sample: Sample) -> Result<Trial, Rejection> {
    let routing = pipeline.routing();
    let converter = &routing.map(map)?.converter;
    let mut trial = Trial::default();
    let mut events: Vec<Vec<u8>> = Vec::new();
    let mut time = Timestamp::now();
    trial.error = match sample {
        Sample::Pasted(record, format) => {
            trial.of_record(pipeline.ids(), converter, &record, format, &mut events).err()
        }
        Sample::Logged(id) => {
            let entry = find_entry(pipeline, id)?;
            let mut remapper = Remapper::new(pipeline.logs().folders(), &routing.converters);
            time = entry.first_time.unwrap_or(entry.time);
            trial.count = 1;
            let read = remapper.read_for(converter.clone(), &entry).map_err(|obstacle| obstacle.to_string());
            let converted = read.and_then(|read| {
                let converted = remapper.convert(&entry, &read, id, |product| trial.note(converter, product));
                events.push(read.json);
                converted.map_err(|rejection| rejection.error)
            });
            converted.err()
        }
    };
    for (event, json) in trial.events.iter_mut().zip(&events) {
        event.add_values(converter, json, time);
    }
    Ok(trial)
}

fn find_entry(pipeline: &Pipeline, id: MessageId) -> Result<Entry, Rejection> {
    let mut filter = Filter::default();
    filter.id = Some(id);
    let mut found = None;
    pipeline.logs().flush();
    let searched = search(pipeline.logs().folders(), &filter, Order::OldestFirst, |entry| {
        found = (entry.id == id && entry.map.is_some() && entry.refusal.is_none()).then_some(entry);
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    searched.map_err(Rejection::unavailable)?;
    found.ok_or_else(|| {
        Rejection::new(RejectionKind::Unknown, format!("no mapping log has an event for message {id}"))
    })
}

impl Trial {
    /// Maps all of a record, so that an error has the line that a listener would give. `events` gets the first ones' JSON.
    fn of_record(
        &mut self,
        ids: &IdSource,
        converter: &Arc<Converter>,
        record: &Record,
        format: Option<InputFormat>,
        events: &mut Vec<Vec<u8>>,
    ) -> Result<(), String> {
        // The rehearsal below gives any error of this reading too, with its line.
        _ = converter.read_record(record, format, |json| {
            self.count += 1;
            events.extend((events.len() < MAX_EVENTS).then(|| json.into()));
            Ok(())
        });
        let converted = converter
            .rehearse_record(record, format, &Arrival::now(ids), |product| self.note(converter, product));
        converted.map_err(|rejection| rejection.error)
    }

    fn note(&mut self, converter: &Converter, product: Product) {
        let (of, payload) = match product {
            Product::Event { .. } => {
                return self.events.extend((self.events.len() < MAX_EVENTS).then(TriedEvent::default));
            }
            Product::Payload { of, bytes, headers, .. } => (of, Some((bytes, headers))),
            Product::Filtered { of, .. } => (of, None),
        };
        let Some(event) = self.events.get_mut(of.event) else { return };
        let mapper = &converter.mappers[of.mapper];
        let mapped = event.maps.entry(mapper.name.clone()).or_default();
        mapped.previous = of.previous.map(Into::into);
        let transport = mapper.transports[of.transport].name.clone();
        match payload {
            None => mapped.filtered = true,
            Some((bytes, _)) if converter.schema.has_secrets() => {
                mapped.payloads.push(TriedPayload {
                    transport,
                    secret_size: Some(bytes.len()),
                    ..TriedPayload::default()
                });
            }
            Some((bytes, headers)) => mapped.payloads.push(TriedPayload {
                transport,
                payload_text: charset_in(&headers).decode(bytes).map(Into::into),
                payload_base64: Some(BASE64_STANDARD.encode(bytes)),
                headers,
                secret_size: None,
            }),
        }
    }
}

impl TriedEvent {
    /// Reads the event once more for its values, which a conversion does not give. After an error it has those so far.
    fn add_values(&mut self, converter: &Converter, json: &[u8], time: Timestamp) {
        let mut reader = Reader::of_json(&converter.schema, json, None);
        let mut events = reader.events();
        let Ok(Some((_, mappers))) = events.next_routed() else { return };
        for &index in mappers {
            let mapper = &converter.mappers[index];
            let mapped = self.maps.entry(mapper.name.clone()).or_default();
            let event = events.values(index);
            mapper.map.inputs().set_arrival(time, event);
            _ = mapper.map.evaluate_again(event, mapped.previous.as_deref(), &mut PreviousEvent::default());
            for value in mapper.map.inputs().shown(event) {
                let values = if value.is_computed { &mut mapped.computed } else { &mut mapped.inputs };
                values.insert(value.name.into(), value.text);
            }
        }
    }
}
