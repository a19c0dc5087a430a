//! An application's put: from its body to messages for one queue.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use towline_store::{Attributes, Content, IdSeries, MAX_PRIORITY, Messages, QueueId};
use towline_transports::{
    Accepted, Format, Obstacle, Parcel, Put, Rejection, RejectionKind, check_name, definition_of,
};

use super::view::{NON_PERSISTENT, PERSISTENCE, REPLY_TO};
use super::{Entry, MessageView, invalid};
use crate::Node;
use crate::config::EVENT_QUEUE;
use crate::convert::check_payload;
use crate::intake::{Cost, MAX_INLINE_BYTES, Part, Prepared, decode_text, empty, unavailable};
use crate::plan::Route;

const MAX_ATTRIBUTE_BYTES: usize = 64_000;

/// Bounds the threads that large puts can keep busy.
static LARGE_PUTS: Semaphore = Semaphore::const_new(4);

/// Where messages for a queue name really go.
pub(super) struct Inlet {
    pub queue: QueueId,
    pub route: Option<Arc<Route>>,
    /// What they must carry: a far queue's name, or a temporary queue's.
    target: Option<String>,
}

impl Inlet {
    pub fn part(&self, time: Timestamp, size: usize) -> Part<Messages> {
        match &self.route {
            Some(route) => Part::new(route, time, size),
            None => Part::local(self.queue, size),
        }
    }

    /// Like [`Self::fit`], but a local queue takes the message just as it is.
    pub fn restore(&self, parcel: &mut Parcel) -> Result<(), Rejection> {
        if self.route.is_none() && self.target.is_none() { Ok(()) } else { self.fit(parcel) }
    }

    /// Makes a message suit this queue, or says why it cannot.
    pub fn fit(&self, parcel: &mut Parcel) -> Result<(), Rejection> {
        let is_channel = self.route.as_ref().is_some_and(|route| route.destination.channel().is_some());
        match (&parcel.attributes.target, &self.target) {
            (None, own) => parcel.attributes.target.clone_from(own),
            (Some(target), None)
                if is_channel && target.len() <= 100 && check_name(definition_of(target)).is_ok() => {}
            (Some(_), None) if is_channel => return Err(invalid("`target` is not a queue's name")),
            (Some(_), _) => {
                return Err(invalid(
                    "`target` is only for a remote queue on a channel, which names no `queue`",
                ));
            }
        }
        let Some(route) = &self.route else { return Ok(()) };
        if !is_channel && route.destination.attributes().is_some() {
            parcel.lower_to_headers();
        }
        check_payload(
            &route.name,
            &*route.destination,
            parcel.payload,
            parcel.content,
            &parcel.attributes.headers,
        )
    }
}

/// A put's messages so far.
struct Builder<'a> {
    put: &'a Put,
    inlet: &'a Inlet,
    part: Part<Messages>,
    ids: IdSeries<'a>,
    time_us: i64,
    accepted: Accepted,
    cost: Cost,
}

impl Node {
    pub(super) fn inlet(&self, name: &str) -> Result<Inlet, Rejection> {
        let directory = &self.plan().directory;
        if let Entry::Remote(route, target) = directory.find(name)? {
            return Ok(Inlet { queue: route.queue, route: Some(route), target });
        }
        match directory.local(name)? {
            local if local.name == EVENT_QUEUE => {
                Err(invalid(format!("only the node writes to {EVENT_QUEUE}")))
            }
            local => Ok(Inlet { queue: local.id, route: None, target: local.tag().map(Into::into) }),
        }
    }

    /// The same for an operator, who may also name a transport.
    pub(super) fn inlet_for_operator(&self, name: &str) -> Result<Inlet, Rejection> {
        match self.plan().route(name) {
            Ok(route) if !route.stores => Err(invalid(format!("transport {name} has store and forward off"))),
            Ok(route) => Ok(Inlet { queue: route.queue, route: Some(route), target: None }),
            Err(_) => self.inlet(name),
        }
    }

    /// The same, with a reason that tells another node nothing of other queues.
    pub(super) fn inlet_for_peer(&self, name: &str) -> Result<Inlet, Obstacle> {
        self.inlet(name).map_err(|rejection| match rejection.kind {
            RejectionKind::Unknown => Obstacle::Unfit(format!(
                "there is no queue {}",
                name.escape_debug().take(100).collect::<String>()
            )),
            _ => Obstacle::Unfit(rejection.error),
        })
    }

    pub(crate) async fn prepare_put(
        self: &Arc<Self>,
        queue: &str,
        put: Put,
        body: Bytes,
    ) -> Result<Prepared, Rejection> {
        let inlet = self.inlet(queue)?;
        if body.len() <= MAX_INLINE_BYTES {
            let mut builder = Builder::new(self, &inlet, &put, body.len(), Cost::inline());
            let built = builder.build(&body);
            if !builder.cost.is_outgrown() {
                return built.map(|()| builder.finish());
            }
        }
        let turn = LARGE_PUTS.acquire().await;
        let node = self.clone();
        let work = move || {
            let _turn = turn;
            let mut builder = Builder::new(&node, &inlet, &put, body.len(), Cost::blocking(body.len())?);
            builder.build(&body)?;
            Ok(builder.finish())
        };
        tokio::task::spawn_blocking(work).await.map_err(unavailable)?
    }
}

impl<'a> Builder<'a> {
    fn new(node: &'a Node, inlet: &'a Inlet, put: &'a Put, size: usize, cost: Cost) -> Self {
        let time = Timestamp::now();
        Self {
            put,
            inlet,
            part: inlet.part(time, size),
            ids: node.ids.series(),
            time_us: time.as_microsecond(),
            accepted: Accepted::default(),
            cost,
        }
    }

    fn finish(self) -> Prepared {
        Prepared {
            parts: vec![self.part.finish()],
            accepted: self.accepted,
            cost: self.cost,
            ..Prepared::default()
        }
    }

    fn build(&mut self, body: &[u8]) -> Result<(), Rejection> {
        let plain = MessageView::default();
        match self.put.format {
            Format::Single if body.is_empty() => {}
            Format::Single => {
                let content = if str::from_utf8(body).is_ok() { Content::Text } else { Content::Bytes };
                self.add(&plain, body, content)?;
            }
            Format::Lines | Format::Messages => {
                let text = decode_text(body)?;
                for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty())
                {
                    let added = match self.put.format {
                        Format::Lines => self.add(&plain, line.as_bytes(), Content::Text),
                        _ => self.add_described(line),
                    };
                    added.map_err(|rejection| Rejection {
                        line: Some(number),
                        error: format!("line {number}: {rejection}"),
                        ..rejection
                    })?;
                }
            }
        }
        if self.accepted.accepted == 0 {
            return Err(empty());
        }
        Ok(())
    }

    fn add_described(&mut self, line: &str) -> Result<(), Rejection> {
        let malformed = |error: &dyn std::fmt::Display| Rejection::new(RejectionKind::Malformed, error);
        let view: MessageView = serde_json::from_str(line).map_err(|error| malformed(&error))?;
        match (&view.payload, &view.payload_base64) {
            (Some(text), None) => self.add(&view, text.as_bytes(), Content::Text),
            (None, Some(encoded)) => {
                let bytes = BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|error| malformed(&format!("`payload_base64`: {error}")))?;
                self.add(&view, &bytes, Content::Bytes)
            }
            _ => Err(malformed(&"give either `payload` or `payload_base64`")),
        }
    }

    /// What `own` says of a message replaces what the put says of all. `found` is what its payload is at least.
    fn add(&mut self, own: &MessageView, payload: &[u8], found: Content) -> Result<(), Rejection> {
        let put = self.put;
        let content =
            if found == Content::Text { own.content.or(put.content).unwrap_or(found) } else { found };
        let priority = own.priority.or(put.priority).unwrap_or(0);
        if priority > MAX_PRIORITY {
            return Err(invalid("`priority` is a number from 0 to 9"));
        }
        let mut headers: Vec<(String, String)> = own.headers.clone().into_iter().collect();
        headers.extend(
            own.reply_to.as_ref().or(put.reply_to.as_ref()).map(|queue| (REPLY_TO.into(), queue.clone())),
        );
        headers.extend(
            (own.persistent.or(put.persistent) == Some(false))
                .then(|| (PERSISTENCE.into(), NON_PERSISTENT.into())),
        );
        let correlation_id =
            own.correlation_id.as_ref().or(put.correlation_id.as_ref()).map(|id| id.clone().into_bytes());
        let size: usize = headers.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
        if size + correlation_id.as_ref().map_or(0, Vec::len) > MAX_ATTRIBUTE_BYTES {
            return Err(Rejection::new(
                RejectionKind::TooLarge,
                "a message's attributes take more than the limit of 64KB",
            ));
        }
        let attributes =
            Attributes { correlation_id, target: own.target.clone().or_else(|| put.target.clone()), headers };
        let expiry = own.expiry.or(put.expiry).and_then(|expiry| expiry.unless_zero());
        let mut parcel = Parcel {
            priority,
            expiry,
            attributes,
            ..Parcel::new(self.ids.take(), self.time_us, content, payload)
        };
        self.inlet.fit(&mut parcel)?;
        self.part.add(&parcel, None);
        self.accepted.accepted += 1;
        self.accepted.first_id.get_or_insert(parcel.id);
        // The store copies the messages to write them.
        self.cost.cover(2 * self.part.messages.stored_size() as usize + self.part.log_size())
    }
}
