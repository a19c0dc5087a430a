//! An application's put: from its body to a commit for one queue.

use std::fmt::Display;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use towline_connector::queues::{Format, Put};
use towline_connector::{Accepted, Bytes, Envelope, Rejection, RejectionKind};
use towline_pipeline::{Commit, MemoryLease, Pipeline, QueueWrite, decode_text, empty_body};
use towline_store::{Attributes, Content, IdSeries, IdSource};

use super::PutTarget;
use crate::check_priority;
use crate::view::{MessageView, NON_PERSISTENT, PERSISTENCE, REPLY_TO};

const MAX_ATTRIBUTE_BYTES: usize = 64_000;

pub async fn prepare_put(
    pipeline: &Arc<Pipeline>,
    target: PutTarget,
    put: Put,
    body: Bytes,
) -> Result<Commit, Rejection> {
    let size = body.len();
    let build = move |ids: &IdSource, memory: &mut MemoryLease| {
        let time = Timestamp::now();
        let mut builder = Builder {
            put: &put,
            target: &target,
            write: target.start_write(time, size),
            ids: ids.series(),
            time_us: time.as_microsecond(),
            accepted: Accepted::default(),
            memory,
        };
        builder.add_body(&body)?;
        if builder.accepted.accepted == 0 {
            return Err(empty_body());
        }
        let mut commit = Commit::of([builder.write]);
        commit.accepted = builder.accepted;
        Ok(commit)
    };
    pipeline.prepare_with(size, build).await
}

/// A put's messages so far.
struct Builder<'a> {
    put: &'a Put,
    target: &'a PutTarget,
    write: QueueWrite,
    ids: IdSeries<'a>,
    time_us: i64,
    accepted: Accepted,
    memory: &'a mut MemoryLease,
}

impl Builder<'_> {
    fn add_body(&mut self, body: &[u8]) -> Result<(), Rejection> {
        let no_fields = MessageView::default();
        if self.put.format == Format::Single {
            let content = if str::from_utf8(body).is_ok() { Content::Text } else { Content::Bytes };
            return if body.is_empty() { Ok(()) } else { self.add(&no_fields, body, content) };
        }
        let text = decode_text(body)?;
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty()) {
            let added = if self.put.format == Format::Lines {
                self.add(&no_fields, line.as_bytes(), Content::Text)
            } else {
                self.add_json(line)
            };
            added.map_err(|rejection| Rejection {
                line: Some(number),
                error: format!("line {number}: {rejection}"),
                ..rejection
            })?;
        }
        Ok(())
    }

    fn add_json(&mut self, line: &str) -> Result<(), Rejection> {
        let view: MessageView = serde_json::from_str(line).map_err(malformed)?;
        match (&view.payload, &view.payload_base64) {
            (Some(text), None) => self.add(&view, text.as_bytes(), Content::Text),
            (None, Some(encoded)) => {
                let bytes = BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|error| malformed(format!("`payload_base64`: {error}")))?;
                self.add(&view, &bytes, Content::Bytes)
            }
            _ => Err(malformed("give either `payload` or `payload_base64`")),
        }
    }

    /// Adds a message, whose `own` fields override those of the put. Only a payload that was `found` to be text can be
    /// declared as something else, such as JSON.
    fn add(&mut self, own: &MessageView, payload: &[u8], found: Content) -> Result<(), Rejection> {
        let put = self.put;
        let content =
            if found == Content::Text { own.content.or(put.content).unwrap_or(found) } else { found };
        let priority = own.priority.or(put.priority);
        check_priority(priority)?;
        let mut envelope = Envelope {
            priority: priority.unwrap_or(0),
            expiry: own.expiry.or(put.expiry).and_then(|expiry| expiry.unless_zero()),
            attributes: attributes_of(own, put)?,
            ..Envelope::new(self.ids.take(), self.time_us, content, payload)
        };
        self.target.adapt(&mut envelope)?;
        self.write.add(&envelope);
        self.accepted.accepted += 1;
        self.accepted.first_id.get_or_insert(envelope.id);
        // The messages count twice, since the store copies them to write them.
        self.memory.cover(2 * self.write.messages.stored_size() as usize + self.write.log_size())
    }
}

fn attributes_of(own: &MessageView, put: &Put) -> Result<Attributes, Rejection> {
    let mut headers: Vec<(String, String)> = own.headers.clone().into_iter().collect();
    if let Some(queue) = own.reply_to.as_ref().or(put.reply_to.as_ref()) {
        headers.push((REPLY_TO.into(), queue.clone()));
    }
    if own.persistent.or(put.persistent) == Some(false) {
        headers.push((PERSISTENCE.into(), NON_PERSISTENT.into()));
    }
    let correlation_id = own.correlation_id.as_ref().or(put.correlation_id.as_ref());
    let size: usize = headers.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
    if size + correlation_id.map_or(0, String::len) > MAX_ATTRIBUTE_BYTES {
        let problem = "a message's attributes take more than the limit of 64KB";
        return Err(Rejection::new(RejectionKind::TooLarge, problem));
    }
    let correlation_id = correlation_id.map(|id| id.clone().into_bytes());
    Ok(Attributes { correlation_id, target: own.target.clone().or_else(|| put.target.clone()), headers })
}

fn malformed(problem: impl Display) -> Rejection {
    Rejection::new(RejectionKind::Malformed, problem)
}
