//! Getting.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::to_raw_value;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use towline_store::{Batch, Bookmark, Content, MAX_PRIORITY, Message, Pick, Position, Reader, Selection};
use towline_transports::{Ending, Format, Get, Rejection, RejectionKind, Reply};

use super::local::Local;
use super::{MessageView, Page, Tether, invalid};
use crate::Node;
use crate::intake::unavailable;

/// An answer takes no further messages once theirs come to this.
pub(super) const MAX_PAGE_BYTES: u64 = 4 << 20;
const MAX_WAIT: Duration = Duration::from_secs(600);

/// Which messages a caller wants, and how many more.
#[derive(Clone)]
struct Wish {
    left: u32,
    bytes: u64,
    correlation_id: Option<String>,
    priority: Option<u8>,
    tag: Option<String>,
    as_lines: bool,
}

impl Wish {
    fn new(
        max: u32,
        correlation_id: Option<String>,
        priority: Option<u8>,
        tag: Option<&str>,
    ) -> Result<Self, Rejection> {
        if priority.is_some_and(|priority| priority > MAX_PRIORITY) {
            return Err(invalid("`priority` is a number from 0 to 9"));
        }
        Ok(Self { left: max, bytes: 0, correlation_id, priority, tag: tag.map(Into::into), as_lines: false })
    }

    fn selection(&self) -> Selection {
        let after = self.priority.map(|priority| Bookmark::lane_from(Position { priority, seq: 0 }));
        Selection { after: after.unwrap_or_default(), is_sparse: self.is_selective(), ..Selection::default() }
    }

    fn is_selective(&self) -> bool {
        self.correlation_id.is_some() || self.tag.is_some()
    }

    fn matches(&self, message: &Message) -> bool {
        if !self.is_selective() {
            return true;
        }
        let (attributes, wanted) = (message.attributes(), self.correlation_id.as_ref().map(String::as_bytes));
        (self.tag.is_none() || attributes.target == self.tag)
            && (wanted.is_none() || attributes.correlation_id.as_deref() == wanted)
    }

    /// Counts a message as given, and says whether another may follow.
    fn count(&mut self, message: &Message) -> bool {
        (self.left, self.bytes) = (self.left - 1, self.bytes + message.stored_size());
        self.left > 0 && self.bytes < MAX_PAGE_BYTES
    }
}

impl Node {
    pub(super) async fn get(
        self: &Arc<Self>,
        local: Arc<Local>,
        get: Get,
        tether: Option<&mut Tether>,
    ) -> Result<Reply, Rejection> {
        if get.wait.0 > MAX_WAIT {
            return Err(invalid("a get waits for up to 10m"));
        }
        let format = get.format.unwrap_or(Format::Messages);
        let max = get.max.filter(|_| format != Format::Single).map_or(1, NonZeroU32::get);
        let wish = Wish {
            as_lines: format == Format::Lines,
            ..Wish::new(max, get.correlation_id, get.priority, local.tag())?
        };
        if let Some(lease) = &get.commit {
            self.end_lease(&local, lease, Ending::Commit).await?;
        }
        local.check_lease_limits()?;
        let visit = local.enter(get.consumer.as_deref(), get.exclusive)?;
        let Some(batch) = self.wait_for(&local, &wish, Instant::now() + get.wait.0).await? else {
            return reply(format, None, &[], false);
        };
        if wish.as_lines && !batch.messages().iter().all(is_line) {
            return Err(invalid(
                "the next message is not one line, so get it with `format=single` or `format=messages`",
            ));
        }
        let (messages, is_temporary) = (batch.messages().to_vec(), local.tag().is_some());
        let lease = match get.lease.map_or(Some(local.lease_time), |time| time.unless_zero()) {
            Some(time) => Some(self.grant_lease(&local, batch, visit, time)),
            None => self.consume(batch).await.map(|()| None).map_err(unavailable)?,
        };
        tether.zip(lease.as_ref()).into_iter().for_each(|(tether, lease)| tether.hold(&local, lease));
        reply(format, lease, &messages, is_temporary)
    }

    async fn wait_for(
        &self,
        local: &Arc<Local>,
        wish: &Wish,
        deadline: Instant,
    ) -> Result<Option<Batch>, Rejection> {
        let (mut arrivals, mut stop) = (self.store.arrivals(local.id), self.stop.subscribe());
        let (mut is_deleted, mut searched) = (local.is_deleted.subscribe(), None);
        loop {
            // What has been searched need not be searched again, unless messages have been given back.
            let now = (self.store.returns(local.id), self.store.end(local.id));
            let from = searched.replace(now).filter(|(returns, _)| *returns == now.0).map(|(_, end)| end);
            if self.store.has_unclaimed(local.id) {
                let (local, wish, reader) = (local.clone(), wish.clone(), self.store.reader());
                let search = move || claim(&local, reader, wish, from.unwrap_or_default());
                let batch = spawn_blocking(search).await.map_err(unavailable)?.map_err(unavailable)?;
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
                    return Err(Rejection::new(RejectionKind::Unknown, format!("queue {} has been deleted", local.name)));
                }
            }
        }
    }
}

/// A search can be long, so it has a reader of its `own`, and keeps no other get waiting.
fn claim(local: &Local, mut own: Reader, mut wish: Wish, from: Bookmark) -> io::Result<Batch> {
    let (alone_from, mut is_first, selection) = (local.isolation_threshold(), true, wish.selection());
    let mut shared = (!wish.is_selective()).then(|| local.reader.lock());
    let reader = shared.as_deref_mut().unwrap_or(&mut own);
    reader.scan(local.id, Selection { after: selection.after.later(from), ..selection }, |_, message| {
        if !wish.matches(message) {
            return Pick::Skip;
        }
        let goes_alone = u64::from(message.backouts()) >= alone_from || (wish.as_lines && !is_line(message));
        match (goes_alone, std::mem::take(&mut is_first)) {
            (true, false) => Pick::Stop,
            (false, _) if wish.count(message) => Pick::Take,
            _ => Pick::TakeLast,
        }
    })
}

fn is_line(message: &Message) -> bool {
    memchr::memchr2(b'\n', b'\r', message.payload()).is_none()
}

fn reply(
    format: Format,
    lease: Option<String>,
    messages: &[Message],
    is_temporary: bool,
) -> Result<Reply, Rejection> {
    if format == Format::Messages {
        let messages = messages.iter().map(|message| MessageView::of(message, is_temporary)).collect();
        return to_raw_value(&Page { lease, next: None, messages }).map(Reply::Json).map_err(unavailable);
    }
    let Some(first) = messages.first() else { return Ok(Reply::Nothing) };
    let (end, content): (&[u8], _) =
        if format == Format::Lines { (b"\n", Content::Text) } else { (b"", first.content()) };
    let parts: Vec<&[u8]> = messages.iter().flat_map(|message| [message.payload(), end]).collect();
    Ok(Reply::Payloads { lease, content, body: parts.concat() })
}
