//! Messages in a file: all that is stored of each, so that another queue or node can take them as they were.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use towline_settings::Period;
use towline_store::{Attributes, Content, MAX_PRIORITY, Message, MessageId, Transaction};
use towline_transports::{Browse, Parcel, Rejection};

use super::invalid;
use super::retry::time_left;
use crate::intake::{Prepared, unavailable};
use crate::{FileProgress, Node};

/// Some of a queue's messages, each an [`Exported`].
#[derive(Serialize, Deserialize)]
pub struct ExportPage<M = Box<RawValue>> {
    /// Where the next page starts, if there may be more.
    pub next: Option<String>,
    /// The messages.
    pub messages: Vec<M>,
}

/// One line of such a file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exported {
    id: MessageId,
    time_us: i64,
    content: Content,
    priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    expiry: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
}

impl Exported {
    fn of(message: &Message) -> Self {
        let (Attributes { correlation_id, target, headers }, text) =
            (message.attributes(), str::from_utf8(message.payload()).ok());
        Self {
            id: message.id(),
            time_us: message.event_time_us(),
            content: message.content(),
            priority: message.priority(),
            expiry: time_left(message).map(Period),
            correlation_id_base64: correlation_id.map(|id| BASE64_STANDARD.encode(id)),
            target,
            headers,
            payload: text.map(Into::into),
            payload_base64: text.is_none().then(|| BASE64_STANDARD.encode(message.payload())),
        }
    }

    /// Reads a line, and gives `take` its message.
    pub fn read(line: &[u8], take: impl FnOnce(Parcel) -> Result<(), Rejection>) -> Result<(), Rejection> {
        let own: Self = serde_json::from_slice(line).map_err(invalid)?;
        let decode = |encoded: &String| {
            BASE64_STANDARD.decode(encoded).map_err(|error| invalid(format!("base64: {error}")))
        };
        let (payload, content): (Cow<[u8]>, _) = match (&own.payload, &own.payload_base64) {
            _ if own.priority > MAX_PRIORITY => return Err(invalid("`priority` is a number from 0 to 9")),
            (Some(text), None) => (text.as_bytes().into(), own.content),
            (None, Some(encoded)) => (decode(encoded)?.into(), Content::Bytes),
            _ => return Err(invalid("give either `payload` or `payload_base64`")),
        };
        let correlation_id = own.correlation_id_base64.as_ref().map(decode).transpose()?;
        let attributes = Attributes { correlation_id, target: own.target, headers: own.headers };
        let expiry = own.expiry.and_then(Period::unless_zero);
        take(Parcel {
            priority: own.priority,
            expiry,
            attributes,
            ..Parcel::new(own.id, own.time_us, content, &payload)
        })
    }
}

impl Node {
    /// Gives an [`ExportPage`], with any messages that are in flight or under lease.
    pub(crate) async fn export(&self, name: &str, filter: Browse) -> Result<Box<RawValue>, Rejection> {
        let render = |messages: &[Message], next| {
            to_raw_value(&ExportPage { next, messages: messages.iter().map(Exported::of).collect() })
        };
        self.page((self.sieve(name, filter)?, true), render).await
    }

    /// Commits a chunk of such a file with its offset, so that an interrupted import resumes.
    pub(crate) async fn import(
        self: &Arc<Self>,
        name: &str,
        progress: FileProgress,
        lines: &[u8],
    ) -> Result<(), Rejection> {
        let (inlet, mut change) = (self.inlet_for_operator(name)?, Transaction::default());
        let mut part = inlet.part(Timestamp::now(), lines.len());
        for (line, number) in
            lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).zip(progress.from + 1..)
        {
            let added = Exported::read(line, |mut parcel| {
                inlet.restore(&mut parcel).map(|()| part.add(&parcel, None))
            });
            added.map_err(|rejection| Rejection {
                error: format!("message {number}: {rejection}"),
                ..rejection
            })?;
        }
        let _turn = self.take_turn_at(&progress)?;
        progress.add_to(&mut change);
        let (ids, time, prepared) = (
            part.messages.ids(),
            Timestamp::now(),
            Prepared { parts: vec![part.finish()], ..Prepared::default() },
        );
        self.commit_at_once(prepared, change)
            .await
            .map(|()| self.log_requeued(inlet.queue, &ids, time))
            .map_err(unavailable)
    }
}
