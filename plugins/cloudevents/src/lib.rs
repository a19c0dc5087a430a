//! Wraps an event in a CloudEvents 1.0 envelope, in the structured JSON form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_plugin::{Context, Json, Payload};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// A URI reference for where the events come from.
    source: String,
    /// Their type. Without this, the map's name.
    r#type: Option<String>,
    /// The input that holds the subject, if one does.
    subject: Option<String>,
    /// The `timestamp` input that holds the time. Without this, when the event came in.
    time: Option<String>,
}

#[derive(Serialize)]
struct Envelope<'a> {
    specversion: &'static str,
    /// The message's own id, which stays the same on every retry, so consumers can drop duplicates.
    id: &'a str,
    source: &'a str,
    r#type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    time: String,
    datacontenttype: &'static str,
    data: BTreeMap<&'a str, Value>,
}

fn envelope<'a>(
    data: BTreeMap<&'a str, Value>,
    context: &Context<'a, Config>,
) -> Result<Payload<Json<Envelope<'a>>>, String> {
    let Config { source, r#type, subject, time } = context.config;
    let text_of = |input: &String| match data.get(input.as_str()) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(format!("the map has no input `{input}`")),
    };
    let envelope = Envelope {
        specversion: "1.0",
        id: context.id,
        source,
        r#type: r#type.as_deref().unwrap_or(context.map),
        subject: subject.as_ref().map(text_of).transpose()?.filter(|subject| !subject.is_empty()),
        time: time.as_ref().map_or_else(|| Ok(context.time.text.into()), text_of)?,
        datacontenttype: "application/json",
        data,
    };
    Ok(Payload::new(Json(envelope)).header("Content-Type", "application/cloudevents+json"))
}

towline_plugin::export!(envelope);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_that_the_map_lacks_is_an_error() {
        let config =
            Config { source: "/plant1".into(), r#type: None, subject: Some("serial".into()), time: None };
        let error = envelope(BTreeMap::new(), &Context::new(&config)).err();
        assert_eq!(error.as_deref(), Some("the map has no input `serial`"));
    }
}
