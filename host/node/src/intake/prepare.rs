//! Turns what a caller sent into messages and mapping-log lines, in one pass and before any commit.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use towline_mapping::{Event, EventError, Fault, JsonEvents, Next};
use towline_queue::{Content, Draft, IdSeries, MessageId, Messages, Transaction};
use towline_settings::suggest;
use towline_transports::{Accepted, Rejection, RejectionKind, Target};

use super::unavailable;
use crate::Node;
use crate::config::check_payload;
use crate::mapping_log::Lines;
use crate::node::{Mapping, Route};

/// A larger body is mapped on a thread of its own, so that it does not keep small ones waiting.
const MAX_INLINE_BYTES: usize = 256 * 1024;

pub(super) struct Prepared {
    pub parts: Vec<Part>,
    pub accepted: Accepted,
}

/// One transport's share of a submission.
pub(super) struct Part {
    pub route: Arc<Route>,
    pub messages: Arc<Messages>,
    lines: Option<Lines>,
}

impl Part {
    pub fn log(&self) {
        if let (Some(log), Some(lines)) = (&self.route.log, &self.lines) {
            log.write(lines);
        }
    }
}

struct PartBuilder<'a> {
    route: &'a Arc<Route>,
    ids: IdSeries<'a>,
    first_id: Option<MessageId>,
    messages: Messages,
    lines: Option<Lines>,
    time: Timestamp,
}

impl<'a> PartBuilder<'a> {
    fn new(node: &'a Node, route: &'a Arc<Route>, map: Option<&str>, input_size: usize) -> Self {
        let time = Timestamp::now();
        let lines = route.log.as_ref().map(|log| log.lines(time, map, input_size));
        Self {
            route,
            ids: node.ids.series(),
            first_id: None,
            messages: Messages::with_capacity(input_size),
            lines,
            time,
        }
    }

    fn add(&mut self, input: Option<&[u8]>, payload: &[u8], content: Content) -> Result<(), String> {
        check_payload(&self.route.name, &*self.route.destination, payload)?;
        let id = self.ids.take();
        self.first_id.get_or_insert(id);
        self.messages.push(&Draft::new(id, self.time.as_microsecond(), content), payload);
        self.lines.iter_mut().for_each(|lines| lines.add(id, input, payload));
        Ok(())
    }
}

impl Prepared {
    fn new(parts: Vec<PartBuilder>, events: u64) -> Self {
        let accepted = Accepted {
            accepted: events,
            first_id: parts.first().and_then(|part| part.first_id),
            ..Accepted::default()
        };
        let part = |part: PartBuilder| Part {
            route: part.route.clone(),
            messages: Arc::new(part.messages),
            lines: part.lines,
        };
        Self { parts: parts.into_iter().map(part).collect(), accepted }
    }
}

pub(crate) fn failed_counter(map: &str) -> String {
    format!("map/{map}/failed")
}

impl Node {
    pub(super) async fn prepare(
        self: &Arc<Self>,
        target: Target,
        body: Bytes,
    ) -> Result<Prepared, Rejection> {
        let (node, is_small) = (self.clone(), body.len() <= MAX_INLINE_BYTES);
        let work = move || match &target {
            Target::Map(name) => node.map_events(node.mapping(name)?, &body),
            Target::Transport(name, content) => node.wrap_payload(node.route(name)?, &body, *content),
        };
        if is_small { work() } else { tokio::task::spawn_blocking(work).await.map_err(unavailable)? }
    }

    pub(crate) fn mapping(&self, name: &str) -> Result<&Arc<Mapping>, Rejection> {
        self.maps.get(name).ok_or_else(|| unknown("map", name, self.maps.keys()))
    }

    pub(crate) fn route(&self, name: &str) -> Result<&Arc<Route>, Rejection> {
        self.routes.get(name).ok_or_else(|| unknown("transport", name, self.routes.keys()))
    }

    fn wrap_payload(
        &self,
        route: &Arc<Route>,
        payload: &[u8],
        claimed: Content,
    ) -> Result<Prepared, Rejection> {
        if payload.is_empty() {
            return Err(Rejection::new(RejectionKind::Malformed, "the body is empty"));
        }
        let content = if str::from_utf8(payload).is_ok() { claimed } else { Content::Bytes };
        let mut part = PartBuilder::new(self, route, None, payload.len());
        part.add(None, payload, content).map_err(|reason| Rejection::new(RejectionKind::Invalid, reason))?;
        Ok(Prepared::new(vec![part], 1))
    }

    fn map_events(&self, mapping: &Mapping, body: &[u8]) -> Result<Prepared, Rejection> {
        let mapped = match encoding_rs::UTF_8.decode(body) {
            (text, _, false) if text.trim_ascii_start().is_empty() => {
                return Err(Rejection::new(RejectionKind::Malformed, "the body is empty"));
            }
            (text, _, false) => self.map_text(mapping, text.as_bytes()),
            (text, _, true) => {
                let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) as u64 + 1;
                Err(bad_event(&EventError { line, fault: Fault::NotUtf8 }))
            }
        };
        mapped.inspect_err(|_| {
            let mut change = Transaction::default();
            change.add(failed_counter(&mapping.name), 1);
            self.store.commit_later(change);
        })
    }

    fn map_text(&self, Mapping { name, map, routes }: &Mapping, text: &[u8]) -> Result<Prepared, Rejection> {
        let content = if map.makes_json() { Content::Json } else { Content::Text };
        let mut parts: Vec<_> =
            routes.iter().map(|route| PartBuilder::new(self, route, Some(name), text.len())).collect();
        let (mut events, mut event, mut payload) =
            (JsonEvents::default(), Event::default(), Vec::with_capacity(256));
        let mut count = 0;
        while let Next::Event(input) =
            events.next(text, true, map, &mut event).map_err(|error| bad_event(&error))?
        {
            payload.clear();
            map.render(&event, &mut payload);
            parts.iter_mut().try_for_each(|part| part.add(Some(input), &payload, content)).map_err(
                |reason| {
                    let line = events.line(text);
                    Rejection {
                        line: Some(line),
                        ..Rejection::new(RejectionKind::Invalid, format!("line {line}: {reason}"))
                    }
                },
            )?;
            count += 1;
        }
        Ok(Prepared::new(parts, count))
    }
}

fn bad_event(error: &EventError) -> Rejection {
    let field = error.fault.field().map(Into::into);
    let kind = if field.is_some() { RejectionKind::Invalid } else { RejectionKind::Malformed };
    Rejection { line: Some(error.line), field, ..Rejection::new(kind, error) }
}

pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Rejection {
    let help = suggest(name, known.map(String::as_str));
    Rejection::new(RejectionKind::Unknown, format!("there is no {what} `{name}`; {help}"))
}
