//! An application's get: waits for the messages that it wants, claims them, and gives them under a lease.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::to_raw_value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use towline_connector::queues::{Ending, Format, Get, Reply};
use towline_connector::{Rejection, RejectionKind};
use towline_mapping_log::Fate;
use towline_store::{Batch, Bookmark, Content, CorrelationKey, Message, Pick, Position, Reader, Selection};

use super::{LeaseGuard, Queue};
use crate::view::{MAX_PAGE_BYTES, MessageView, Page};
use crate::{check_priority, invalid, read_blocking};

const MAX_WAIT: Duration = Duration::from_secs(600);

/// Which messages a get wants.
#[derive(Clone)]
struct Selector {
    max: u32,
    correlation_id: Option<String>,
    priority: Option<u8>,
    /// The target that they have, on a temporary queue.
    target: Option<String>,
    /// True if each payload is to be a line of the answer.
    as_lines: bool,
}

impl Selector {
    /// True if it must look into each message, and so may pass over many.
    fn is_selective(&self) -> bool {
        self.correlation_id.is_some() || self.target.is_some()
    }

    fn selection(&self, from: Bookmark) -> Selection {
        let lane = self.priority.map(|priority| Bookmark::lane_from(Position { priority, seq: 0 }));
        Selection {
            after: lane.unwrap_or_default().later(from),
            is_sparse: self.is_selective(),
            wanted: self.correlation_id.as_ref().map(|id| CorrelationKey::of(id.as_bytes())),
            ..Selection::default()
        }
    }

    fn matches(&self, message: &Message) -> bool {
        if !self.is_selective() {
            return true;
        }
        let attributes = message.attributes();
        let wanted = self.correlation_id.as_ref().map(String::as_bytes);
        (self.target.is_none() || attributes.target == self.target)
            && (wanted.is_none() || attributes.correlation_id.as_deref() == wanted)
    }
}

impl Queue {
    /// Answers a get. Its wait ends early if `stop` changes, and its lease ends with `guard` if there is one.
    pub async fn get(
        self: &Arc<Self>,
        get: Get,
        guard: Option<&mut LeaseGuard>,
        stop: watch::Receiver<()>,
    ) -> Result<Reply, Rejection> {
        if get.wait.0 > MAX_WAIT {
            return Err(invalid("a get waits for up to 10m"));
        }
        check_priority(get.priority)?;
        let format = get.format.unwrap_or(Format::Messages);
        let selector = Selector {
            max: get.max.filter(|_| format != Format::Single).map_or(1, NonZeroU32::get),
            correlation_id: get.correlation_id,
            priority: get.priority,
            target: self.temporary_name().map(Into::into),
            as_lines: format == Format::Lines,
        };
        if let Some(lease) = &get.commit {
            self.end_lease(lease, Ending::Commit).await?;
        }
        self.check_lease_limits()?;
        let open_get = self
            .consumers
            .open_get(get.consumer.as_deref(), get.exclusive || self.is_exclusive, self.lease_time)
            .map_err(|conflict| {
                Rejection::new(RejectionKind::Conflict, format!("queue {} {conflict}", self.name))
            })?;
        let Some(batch) = self.wait_for(&selector, Instant::now() + get.wait.0, stop).await? else {
            return self.reply(format, None, &[]);
        };
        if selector.as_lines && !batch.messages().iter().all(is_line) {
            return Err(invalid(
                "the next message is not one line, so get it with `format=single` or `format=messages`",
            ));
        }
        let messages = batch.messages().to_vec();
        let taker = get.consumer.as_ref().map_or("by a get".into(), |name| format!("by consumer {name}"));
        let Some(time) = get.lease.map_or(Some(self.lease_time), |time| time.unless_zero()) else {
            self.consume(batch, &taker).await.map_err(Rejection::unavailable)?;
            return self.reply(format, None, &messages);
        };
        self.recorder(&batch)(Fate::Leased, &taker);
        let lease = self.grant_lease(batch, open_get, time);
        if let Some(guard) = guard {
            guard.hold(self, &lease);
        }
        self.reply(format, Some(lease), &messages)
    }

    async fn wait_for(
        self: &Arc<Self>,
        selector: &Selector,
        deadline: Instant,
        mut stop: watch::Receiver<()>,
    ) -> Result<Option<Batch>, Rejection> {
        let store = self.pipeline.store();
        let mut arrivals = store.arrivals(self.id);
        let mut is_deleted = self.is_deleted.subscribe();
        let mut searched_to = Bookmark::default();
        let mut last_returns = None;
        loop {
            // What has been searched need not be searched again, unless messages have been given back.
            let returns = Some(store.returns(self.id));
            let from = if returns == last_returns { searched_to } else { Bookmark::default() };
            last_returns = returns;
            searched_to = store.end(self.id);
            if let Some(batch) = self.claim_read_ahead(selector) {
                return Ok(Some(batch));
            } else if store.has_unclaimed(self.id) {
                let queue = self.clone();
                let selector = selector.clone();
                let batch = read_blocking(move || queue.claim(&selector, from)).await?;
                if !batch.is_empty() {
                    return Ok(Some(batch));
                }
            }
            if deadline <= Instant::now() {
                return Ok(None);
            }
            tokio::select! {
                _ = arrivals.changed() => {}
                () = sleep_until(deadline) => return Ok(None),
                _ = stop.changed() => return Ok(None),
                _ = is_deleted.wait_for(|is_deleted| *is_deleted) => {
                    return Err(Rejection::new(RejectionKind::Unknown, format!("queue {} has been deleted", self.name)));
                }
            }
        }
    }

    /// Claims one message if that needs no disk, and so no other thread.
    fn claim_read_ahead(&self, selector: &Selector) -> Option<Batch> {
        let mut reader = self.reader.try_lock().filter(|_| selector.max == 1 && !selector.is_selective())?;
        let selection = Selection { only_read_ahead: true, ..selector.selection(Bookmark::default()) };
        self.scan(&mut reader, selector, selection).ok().filter(|batch| !batch.is_empty())
    }

    fn claim(&self, selector: &Selector, from: Bookmark) -> io::Result<Batch> {
        // A selective search can be long, so it has a reader of its own and keeps no other get waiting.
        if selector.is_selective() {
            self.scan(&mut self.pipeline.store().reader(), selector, selector.selection(from))
        } else {
            self.scan(&mut self.reader.lock(), selector, selector.selection(from))
        }
    }

    fn scan(&self, reader: &mut Reader, selector: &Selector, selection: Selection) -> io::Result<Batch> {
        // A message is given alone for its last try, so that its neighbours are never moved aside with it.
        let alone_from =
            self.backout_threshold.map_or(u64::MAX, |threshold| threshold.saturating_sub(1).max(1));
        let mut taken = 0;
        let mut bytes = 0;
        reader.scan(self.id, selection, |_, message| {
            if !selector.matches(message) {
                return Pick::Skip;
            }
            if u64::from(message.backouts()) >= alone_from || (selector.as_lines && !is_line(message)) {
                return if taken == 0 { Pick::TakeLast } else { Pick::Stop };
            }
            taken += 1;
            bytes += message.stored_size();
            if taken < selector.max && bytes < MAX_PAGE_BYTES { Pick::Take } else { Pick::TakeLast }
        })
    }

    fn reply(&self, format: Format, lease: Option<String>, messages: &[Message]) -> Result<Reply, Rejection> {
        if format == Format::Messages {
            let is_temporary = self.temporary_name().is_some();
            let messages = messages.iter().map(|message| MessageView::of(message, is_temporary)).collect();
            let page = to_raw_value(&Page { lease, next: None, messages });
            return page.map(Reply::Json).map_err(Rejection::unavailable);
        }
        let Some(first) = messages.first() else { return Ok(Reply::Nothing) };
        if format == Format::Single {
            return Ok(Reply::Payloads { lease, content: first.content(), body: first.payload().into() });
        }
        let lines: Vec<&[u8]> = messages.iter().flat_map(|message| [message.payload(), b"\n"]).collect();
        Ok(Reply::Payloads { lease, content: Content::Text, body: lines.concat() })
    }
}

fn is_line(message: &Message) -> bool {
    memchr::memchr2(b'\n', b'\r', message.payload()).is_none()
}
