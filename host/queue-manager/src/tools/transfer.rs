//! Export and import. A file holds all that is stored of each message, so that another queue or node can take it as it was.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use towline_connector::{Envelope, Rejection};
use towline_pipeline::{Commit, FileProgress, Pipeline};
use towline_settings::Period;
use towline_store::{Attributes, Content, Message, MessageId};

use super::{Search, log_requeued};
use crate::view::time_left;
use crate::writing::PutTarget;
use crate::{check_priority, invalid};

/// Some of a queue's messages, each an [`Exported`].
#[derive(Serialize, Deserialize)]
pub struct ExportPage<M = Box<RawValue>> {
    /// Where the next page starts, if there may be more.
    pub next: Option<String>,
    /// The messages.
    pub messages: Vec<M>,
}

/// One message, as a line of an exported file.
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
        let Attributes { correlation_id, target, headers } = message.attributes();
        let text = str::from_utf8(message.payload()).ok();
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
    pub fn read(line: &[u8], take: impl FnOnce(Envelope) -> Result<(), Rejection>) -> Result<(), Rejection> {
        let own: Self = serde_json::from_slice(line).map_err(invalid)?;
        check_priority(Some(own.priority))?;
        let decode = |encoded: &String| {
            BASE64_STANDARD.decode(encoded).map_err(|error| invalid(format!("base64: {error}")))
        };
        let (payload, content): (Cow<[u8]>, _) = match (&own.payload, &own.payload_base64) {
            (Some(text), None) => (text.as_bytes().into(), own.content),
            (None, Some(encoded)) => (decode(encoded)?.into(), Content::Bytes),
            _ => return Err(invalid("give either `payload` or `payload_base64`")),
        };
        let correlation_id = own.correlation_id_base64.as_ref().map(decode).transpose()?;
        let attributes = Attributes { correlation_id, target: own.target, headers: own.headers };
        let expiry = own.expiry.and_then(Period::unless_zero);
        take(Envelope {
            priority: own.priority,
            expiry,
            attributes,
            ..Envelope::new(own.id, own.time_us, content, &payload)
        })
    }
}

/// Gives an [`ExportPage`], with any messages that are in flight or under lease.
pub async fn export(search: Search) -> Result<Box<RawValue>, Rejection> {
    let render = |messages: &[Message], next| {
        to_raw_value(&ExportPage { next, messages: messages.iter().map(Exported::of).collect() })
    };
    search.page(true, render).await
}

/// Commits a chunk of an exported file along with its offset, so that an interrupted import resumes.
pub async fn import(
    pipeline: &Pipeline,
    target: &PutTarget,
    progress: FileProgress,
    lines: &[u8],
) -> Result<(), Rejection> {
    let mut write = target.start_write(Timestamp::now(), lines.len());
    let lines = lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    for (line, number) in lines.zip(progress.from + 1..) {
        let added = Exported::read(line, |mut envelope| {
            target.adapt_restored(&mut envelope)?;
            write.add(&envelope);
            Ok(())
        });
        added.map_err(|rejection| Rejection {
            error: format!("message {number}: {rejection}"),
            ..rejection
        })?;
    }
    let ids = write.messages.ids();
    let time = Timestamp::now();
    pipeline.commit_chunk_now(Commit::of([write]), progress).await?;
    log_requeued(pipeline, target.queue, &ids, time);
    Ok(())
}
