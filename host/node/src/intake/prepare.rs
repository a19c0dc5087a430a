//! Turns what a caller sent into messages and mapping-log lines, in one pass and before any commit.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use jiff::Timestamp;
use towline_mapping::{EventError, Fault, JsonEvents};
use towline_queue::{Attributes, Content, Messages, Transaction};
use towline_settings::suggest;
use towline_transports::{Accepted, Parcel, Rejection, RejectionKind};

use super::{Part, unavailable};
use crate::convert::{bad_event, check_payload};
use crate::node::{Mapping, Route};
use crate::{Node, Origin, Product};

/// A larger body is mapped on a thread of its own, so that it does not keep small ones waiting.
pub(crate) const MAX_INLINE_BYTES: usize = 256 * 1024;

/// What is to be mapped.
pub(super) enum Body {
    /// What a caller sent, with these headers.
    Sent(Bytes, Vec<(String, String)>),
    /// JSON events from `send`, which has already applied any decoder.
    Decoded(Bytes),
}

pub(crate) struct Prepared {
    pub parts: Vec<Part<Arc<Messages>>>,
    pub accepted: Accepted,
    /// The map, unless this is a ready payload.
    pub mapping: Option<Arc<Mapping>>,
}

/// Says, by being dropped, that nobody waits for a submission any longer.
struct Waiter(Arc<AtomicBool>);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The name under which the store counts a map's `failed` or `filtered` events.
pub(crate) fn counter(map: &str, what: &str) -> String {
    format!("map/{map}/{what}")
}

impl Node {
    pub(crate) fn mapping(&self, name: &str) -> Result<&Arc<Mapping>, Rejection> {
        self.maps.get(name).ok_or_else(|| unknown("map", name, self.maps.keys()))
    }

    pub(crate) fn route(&self, name: &str) -> Result<&Arc<Route>, Rejection> {
        self.routes.get(name).ok_or_else(|| unknown("transport", name, self.routes.keys()))
    }

    pub(super) fn prepare_payload(
        &self,
        transport: &str,
        payload: &[u8],
        claimed: Content,
    ) -> Result<Prepared, Rejection> {
        let route = self.route(transport)?;
        if payload.is_empty() {
            return Err(empty());
        }
        let content = if str::from_utf8(payload).is_ok() { claimed } else { Content::Bytes };
        check_payload(transport, &*route.destination, payload, content, &[])?;
        let (time, id) = (Timestamp::now(), self.ids.series().take());
        let mut part = Part::new(route, time, None, None, payload.len());
        part.add(&Parcel::new(id, time.as_microsecond(), content, payload), None);
        let accepted = Accepted { accepted: 1, first_id: Some(id), ..Accepted::default() };
        Ok(Prepared { parts: vec![part.finish()], accepted, mapping: None })
    }

    pub(super) async fn prepare_events(
        self: &Arc<Self>,
        map: &str,
        body: Body,
    ) -> Result<Prepared, Rejection> {
        let mapping = self.mapping(map)?;
        let (Body::Sent(bytes, _) | Body::Decoded(bytes)) = &body;
        let prepared = if bytes.len() <= MAX_INLINE_BYTES && !mapping.converter.has_plugin() {
            self.map_body(mapping, &body, None)
        } else {
            let turn = mapping.turns.clone().acquire_owned().await;
            let (node, mapping) = (self.clone(), mapping.clone());
            let waiter = Waiter(Arc::default());
            let abandoned = waiter.0.clone();
            let work = move || (node.map_body(&mapping, &body, Some(&abandoned)), turn).0;
            tokio::task::spawn_blocking(work).await.map_err(unavailable)?
        };
        if prepared.as_ref().is_err_and(|rejection| rejection.kind != RejectionKind::Unavailable) {
            let mut change = Transaction::default();
            change.add(counter(map, "failed"), 1);
            self.store.commit_later(change);
        }
        prepared
    }

    fn map_body(
        &self,
        mapping: &Arc<Mapping>,
        body: &Body,
        abandoned: Option<&AtomicBool>,
    ) -> Result<Prepared, Rejection> {
        let origin = Origin { ids: &self.ids, time: Timestamp::now(), headers: &[], abandoned };
        let (bytes, origin) = match body {
            Body::Decoded(events) => return map_events(mapping, events, &origin),
            Body::Sent(bytes, _) if bytes.is_empty() => return Err(empty()),
            Body::Sent(bytes, headers) => (bytes, Origin { headers, ..origin }),
        };
        if let Some(events) = mapping.converter.decode(bytes, &origin)? {
            let mut prepared = map_events(mapping, &events, &origin)?;
            if events.is_empty() {
                let (id, input) = (
                    self.ids.series().take(),
                    serde_json::Value::from(String::from_utf8_lossy(bytes)).to_string(),
                );
                prepared
                    .parts
                    .iter_mut()
                    .flat_map(|part| &mut part.lines)
                    .for_each(|lines| lines.add_filtered(id, input.as_bytes()));
                prepared.accepted.filtered = 1;
            }
            return Ok(prepared);
        }
        match decode_text(bytes)? {
            text if text.trim_ascii_start().is_empty() => Err(empty()),
            text => map_events(mapping, text.as_bytes(), &origin),
        }
    }
}

/// UTF-8, or what a byte order mark says.
pub(crate) fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Rejection> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    if !is_broken {
        return Ok(text);
    }
    let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) as u64 + 1;
    Err(bad_event(&EventError { line, fault: Fault::NotUtf8 }))
}

fn map_events(mapping: &Arc<Mapping>, text: &[u8], origin: &Origin) -> Result<Prepared, Rejection> {
    let (converter, time_us) = (&mapping.converter, origin.time.as_microsecond());
    let outlets = mapping.routes.iter().zip(&converter.outlets);
    let mut parts: Vec<Part<Messages>> = outlets
        .map(|(route, outlet)| {
            Part::new(route, origin.time, Some(&converter.name), outlet.transform.as_deref(), text.len())
        })
        .collect();
    let mut accepted = Accepted::default();
    converter.convert(&mut JsonEvents::default(), (text, true), origin, |product| match product {
        Product::Event(_) => accepted.accepted += 1,
        Product::Payload { outlet, id, input, bytes, content, headers } => {
            accepted.first_id.get_or_insert(id);
            let attributes = Attributes { headers, ..Attributes::default() };
            parts[outlet]
                .add(&Parcel { attributes, ..Parcel::new(id, time_us, content, bytes) }, Some(input));
        }
        Product::Filtered { outlet, id, input } => {
            accepted.filtered += 1;
            parts[outlet].lines.iter_mut().for_each(|lines| lines.add_filtered(id, input));
        }
    })?;
    Ok(Prepared {
        parts: parts.into_iter().map(Part::finish).collect(),
        accepted,
        mapping: Some(mapping.clone()),
    })
}

pub(crate) fn empty() -> Rejection {
    Rejection::new(RejectionKind::Malformed, "the body is empty")
}

pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Rejection {
    let help = suggest(name, known.map(String::as_str));
    Rejection::new(RejectionKind::Unknown, format!("there is no {what} `{name}`; {help}"))
}
