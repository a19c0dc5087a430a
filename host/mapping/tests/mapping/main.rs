//! Events in, payloads out.
#![allow(clippy::unwrap_used)]

mod conditions;
mod conservation;
mod damaged_input;
mod json_input;
mod misreadings;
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
    let (read, write) = (read.unwrap_or_default(), write.unwrap_or_default());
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

/// Maps `input` as its JSON arrives in pieces of about `piece` bytes.
fn in_pieces(map: &Arc<Map>, format: InputFormat, input: &[u8], piece: usize) -> Result<Vec<String>, String> {
    let source = Source::of(map.clone()).unwrap();
    let mut stream = source.stream(format, input).map_err(|error| error.to_string())?;
    let (mut events, mut event, mut payloads) = (JsonEvents::default(), Event::default(), Vec::new());
    let (mut buffer, mut complete) = (Vec::new(), false);
    loop {
        match events.next(&buffer, complete, map.inputs(), &mut event).map_err(|error| error.to_string())? {
            Next::Event(_) => {
                let (time, mut payload) = ("2027-01-01T00:00:00Z", Vec::new());
                let macros = Macros {
                    id: "ID",
                    sequence: payloads.len() as u64 + 1,
                    time: (time.parse().unwrap(), time),
                };
                map.render(&event, &macros, &mut payload).map_err(|fault| fault.to_string())?;
                payloads.push(String::from_utf8(payload).unwrap());
            }
            Next::NeedMore => {
                events.drop_read(&mut buffer);
                complete = stream.fill(&mut buffer, piece).map_err(|error| error.to_string())?;
            }
            Next::End => return Ok(payloads),
        }
    }
}

/// Maps JSON, and checks that it makes no difference where it is split.
fn render(map: &Arc<Map>, input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let whole = in_pieces(map, InputFormat::Json, input.as_ref(), usize::MAX);
    assert_eq!(in_pieces(map, InputFormat::Json, input.as_ref(), 1), whole);
    whole
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, parts: &[&str]) {
    let error = result.unwrap_err();
    parts.iter().for_each(|part| assert!(error.contains(part), "`{part}` is not in: {error}"));
}
