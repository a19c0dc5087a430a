//! A map with its plugins loaded, and what its payloads must carry and suit for each of its transports.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::Mutex;
use towline_connector::content_type::charset_in;
use towline_connector::{Charset, Content, Destination, IdSource, Rejection, RejectionKind, Unfit};
use towline_delivery::SizeLimit;
use towline_mapping::{Event, Fault, InputSchema, Macros, Map, Value};
use towline_plugins::Transform;

use super::decoder::decode_one;
use super::rejections::NO_MORE_IS_SHOWN;
use super::{Arrival, SharedState, Step};
use crate::config::HeaderSource;

pub(super) type Headers = Vec<(String, String)>;

/// A map, and where its payloads go.
pub struct Mapper {
    /// The map's name.
    pub name: String,
    /// Its inputs, conditions and format.
    pub map: Arc<Map>,
    /// Its transports.
    pub transports: Vec<MapTransport>,
    /// Reads its outputs from a destination's reply, if it has any.
    pub(crate) reply: Option<Arc<InputSchema>>,
    /// Turns that reply into JSON first.
    pub(crate) reply_decoder: Option<Arc<Transform>>,
    /// What it remembers between events. It has this only if it numbers or compares them.
    pub(crate) state: Option<Arc<Mutex<SharedState>>>,
}

/// One of a map's transports.
#[derive(Default)]
pub struct MapTransport {
    /// The transport's name.
    pub name: String,
    /// The destination that the payloads must suit, if it is known.
    pub destination: Option<Arc<dyn Destination>>,
    /// The transport's `max_message_size`.
    pub size_limit: SizeLimit,
    /// The plugins that make the payloads, in turn.
    pub steps: Vec<Step>,
    /// The headers that the payloads carry.
    pub headers: Vec<(String, HeaderSource)>,
    /// True if the events can have secrets, which the destination's objections must then not quote.
    pub has_secrets: bool,
}

impl Mapper {
    /// A mapper with no outputs, which has seen no event.
    pub fn new(name: &str, map: Arc<Map>, transports: Vec<MapTransport>) -> Self {
        let state = (map.uses_sequence() || map.trigger.remembers()).then(Arc::default);
        Self { name: name.into(), map, transports, reply: None, reply_decoder: None, state }
    }

    /// The outputs in a destination's reply, as a JSON object.
    pub(crate) async fn outputs(&self, mut reply: Vec<u8>) -> Result<Option<Box<RawValue>>, Rejection> {
        let bad_reply = |error: &dyn std::fmt::Display| {
            let error = format!("it was delivered, but its reply does not have the map's outputs: {error}");
            Rejection::new(RejectionKind::BadReply, error)
        };
        if let Some(decoder) = self.reply_decoder.clone() {
            let map = self.name.clone();
            let decoding = move || decode_one(&decoder, &map, &reply, &Arrival::now(&IdSource::repeatable()));
            let decoded = tokio::task::spawn_blocking(decoding).await.map_err(|error| bad_reply(&error))?;
            reply = decoded.map_err(|error| bad_reply(&error))?;
        }
        self.reply
            .as_ref()
            .map(|schema| schema.outputs(&reply))
            .transpose()
            .map_err(|error| bad_reply(&error))
    }
}

impl MapTransport {
    #[inline]
    pub(super) fn headers_of(&self, event: &Event, macros: &Macros) -> Result<Headers, Fault> {
        let mut headers = Vec::new();
        for (name, source) in &self.headers {
            let mut text = Vec::new();
            match source {
                HeaderSource::Constant(value) => text.extend_from_slice(value.as_bytes()),
                HeaderSource::Field(field) => match field.value(event, macros) {
                    Value::Absent => continue,
                    value => field.write(value, &mut text)?,
                },
            }
            headers.push((name.clone(), String::from_utf8(text).unwrap_or_default()));
        }
        Ok(headers)
    }

    #[inline]
    pub(super) fn check(
        &self,
        payload: &[u8],
        content: Content,
        headers: &[(String, String)],
    ) -> Result<(), Rejection> {
        let Some(destination) = self.destination.as_deref() else { return Ok(()) };
        check_payload(&self.name, destination, self.size_limit, payload, content, headers).map_err(|rejection| {
            if !self.has_secrets {
                return rejection;
            }
            let error = format!(
                "transport {} cannot take this payload, or a value for its address or attributes; {NO_MORE_IS_SHOWN}",
                self.name
            );
            Rejection { error, ..rejection }
        })
    }
}

/// Rejects a payload that a transport could never deliver, while its sender can still be told.
#[inline]
pub(crate) fn check_payload(
    transport: &str,
    destination: &dyn Destination,
    size_limit: SizeLimit,
    payload: &[u8],
    content: Content,
    headers: &[(String, String)],
) -> Result<(), Rejection> {
    let reject = |reason: Unfit| {
        Rejection::new(RejectionKind::Invalid, format!("transport {transport} cannot take this: {reason}"))
    };
    size_limit.check(payload).map_err(reject)?;
    let charset = if content == Content::Bytes { charset_in(headers) } else { Charset::Utf8 };
    destination.check_payload(payload, charset).map_err(reject)?;
    destination.check_message(payload, content, headers).map_err(reject)
}
