//! Events in, payloads out.
#![allow(clippy::unwrap_used)]

mod computing;
mod conditions;
mod conservation;
mod damaged_input;
mod documents;
mod generated_documents;
mod json_input;
mod lists;
mod logger_tables;
mod lookups;
mod metadata;
mod misreadings;
mod parts_of_text;
mod payloads;
mod saved_files;
mod settings;
mod values;

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use towline_mapping::*;
use towline_settings::Tree;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    inputs: InputsSettings,
    payload: Format,
    read: Option<ReadSettings>,
    write: Option<WriteSettings>,
    when: Option<String>,
    event_time: Option<String>,
}

/// `more` is further keys of the map.
fn try_map(inputs: &str, payload: &str, more: &str) -> Result<Arc<Map>, String> {
    let yaml = format!("{{inputs: {{{inputs}}}, payload: {{{payload}}}, {more}}}");
    let settings = Tree::parse(Path::new("map.yaml"), yaml.as_bytes()).and_then(|tree| tree.read());
    let Settings { inputs, payload, read, write, when, event_time } =
        settings.map_err(|error| error.message().to_owned())?;
    let read = read.unwrap_or_default();
    let write = write.unwrap_or_default();
    let spec = MapSpec {
        name: "m",
        node: "NODE",
        inputs,
        payload: Some(payload),
        read,
        write,
        when: when.as_deref(),
        event_time: event_time.as_deref(),
        ..MapSpec::default()
    };
    Map::compile(spec).map(Arc::new).map_err(|error| error.message().to_owned())
}

fn map(inputs: &str, payload: &str) -> Arc<Map> {
    try_map(inputs, payload, "").unwrap()
}

/// Maps `input` as it arrives in pieces of about `piece` bytes. Each event's JSON must give the same payload again.
fn in_pieces(map: &Arc<Map>, format: InputFormat, input: &[u8], piece: usize) -> Result<Vec<String>, String> {
    let schema = InputSchema::of(map.clone()).unwrap();
    let mut payloads = Vec::new();
    for_each_event(&schema, format, input, None, piece, |json, _, event| {
        let sequence = payloads.len() as u64 + 1;
        let payload = payload_of(map, event, sequence)?;
        let mut again = Reader::of_json(&schema, json, None);
        let mut events = again.events();
        events.next_routed().unwrap().unwrap();
        assert_eq!(payload_of(map, events.values(0), sequence).unwrap(), payload);
        payloads.push(payload);
        Ok(())
    })?;
    Ok(payloads)
}

fn payload_of(map: &Map, event: &Event, sequence: u64) -> Result<String, String> {
    let time = "2027-01-01T00:00:00Z";
    let macros = Macros { id: "ID", sequence, time: (time.parse().unwrap(), time) };
    let mut payload = Vec::new();
    map.render(event, &macros, &mut payload).map_err(|fault| fault.to_string())?;
    Ok(String::from_utf8(payload).unwrap())
}

/// Gives `take` each event's JSON, with the number of each map that it is for and its values for that map.
fn for_each_event(
    schema: &InputSchema,
    format: InputFormat,
    input: &[u8],
    metadata: Option<&serde_json::Map<String, serde_json::Value>>,
    piece_bytes: usize,
    mut take: impl FnMut(&[u8], usize, &Event) -> Result<(), String>,
) -> Result<(), String> {
    let mut parser = Parser::open(schema, format, input, metadata).map_err(|error| error.to_string())?;
    let mut reader = Reader::new(schema, metadata);
    let mut buffer = Vec::new();
    let mut has_ended = false;
    while !has_ended {
        let mut piece = Piece::default();
        parser.fill(&mut piece, piece_bytes).map_err(|error| error.to_string())?;
        has_ended = piece.is_last();
        reader.push(piece);
        let mut events = reader.events();
        while let Some((raw, maps)) = events.next_routed().map_err(|error| error.to_string())? {
            for &map in maps {
                take(raw.json(&mut buffer), map, events.values(map))?;
            }
        }
    }
    Ok(())
}

/// Maps JSON, and checks that it makes no difference where it is split.
fn render(map: &Arc<Map>, input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let whole = in_pieces(map, InputFormat::Json, input.as_ref(), usize::MAX);
    assert_eq!(in_pieces(map, InputFormat::Json, input.as_ref(), 1), whole);
    whole
}

/// The `ascii` payloads of `input`, with spaces between them. `settings` are those of `read`.
fn read(format: InputFormat, inputs: &str, settings: &str, input: &str) -> Result<String, String> {
    let map = try_map(inputs, "ascii: {}", &format!("read: {{{settings}}}")).unwrap();
    in_pieces(&map, format, input.as_bytes(), 4096).map(|payloads| payloads.join(" "))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, parts: &[&str]) {
    let error = result.unwrap_err();
    for part in parts {
        assert!(error.contains(part), "`{part}` is not in: {error}");
    }
}
