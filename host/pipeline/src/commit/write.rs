//! The messages that one commit adds to one queue, with their mapping-log lines.

use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::Envelope;
use towline_mapping_log::{Input, Lines, MappingLog};
use towline_store::{Messages, QueueId, Room};

use crate::routing::Route;

/// Caps what is reserved at first, since a map may have many transports and give most of them little of its input.
const MAX_FIRST_CAPACITY: usize = 2 << 20;

/// The messages that one commit adds to one queue. Once they are complete, `M` is an `Arc` that the store shares.
pub struct QueueWrite<M = Messages> {
    /// The queue.
    pub queue: QueueId,
    /// The messages so far.
    pub messages: M,
    /// The transport that drains the queue, if one does.
    pub(crate) route: Option<Arc<Route>>,
    /// The log that `lines` are for.
    log: Option<Arc<MappingLog>>,
    pub(crate) lines: Option<Lines>,
    /// True for a channel, where headers such as `priority` stand for the message's own fields.
    lifts_headers: bool,
}

impl QueueWrite {
    /// Starts the messages for a local queue, whose log will show them as put at `time`. They will be made from about
    /// `input_size` bytes.
    pub fn local(queue: QueueId, log: Option<Arc<MappingLog>>, time: Timestamp, input_size: usize) -> Self {
        let messages = Messages::with_capacity(input_size.min(MAX_FIRST_CAPACITY));
        let lines = log.as_ref().map(|log| log.lines(time, input_size));
        Self { queue, messages, route: None, log, lines, lifts_headers: false }
    }

    /// Like [`Self::local`], for a transport's queue.
    pub fn routed(route: &Arc<Route>, time: Timestamp, input_size: usize) -> Self {
        let write = Self::local(route.queue, route.log.clone(), time, input_size);
        Self { route: Some(route.clone()), lifts_headers: route.is_channel(), ..write }
    }

    /// Adds a message that no map has made.
    #[inline]
    pub fn add(&mut self, message: &Envelope) {
        self.add_mapped(message, None);
    }

    /// Adds a message unless the messages would then be too many for `room`, and says whether it did.
    pub fn add_within(&mut self, message: &Envelope, room: Room) -> bool {
        self.push(message);
        let fits = room.takes(&self.messages);
        if fits {
            self.add_line(message, None);
        } else {
            self.messages.pop();
        }
        fits
    }

    /// Leaves these messages out of the mapping log, which has them already.
    pub fn skip_log(&mut self) {
        self.lines = None;
    }

    #[inline]
    pub(crate) fn add_mapped(&mut self, message: &Envelope, input: Option<Input>) {
        self.push(message);
        self.add_line(message, input);
    }

    pub(super) fn share(self) -> QueueWrite<Arc<Messages>> {
        let Self { queue, messages, route, log, lines, lifts_headers } = self;
        QueueWrite { queue, messages: Arc::new(messages), route, log, lines, lifts_headers }
    }

    #[inline]
    fn push(&mut self, message: &Envelope) {
        if self.lifts_headers && !message.attributes.headers.is_empty() {
            let mut lifted = message.clone();
            // This cannot fail, as the destination has checked these headers.
            _ = lifted.lift_headers();
            lifted.add_to(&mut self.messages);
        } else {
            message.add_to(&mut self.messages);
        }
    }

    #[inline]
    fn add_line(&mut self, message: &Envelope, input: Option<Input>) {
        if let Some(lines) = &mut self.lines {
            lines.add(message.id, input, message.payload, &message.attributes.headers);
        }
    }
}

impl<M> QueueWrite<M> {
    /// The size of its mapping-log lines.
    #[inline]
    pub fn log_size(&self) -> usize {
        self.lines.as_ref().map_or(0, Lines::size)
    }

    /// False if the messages are for a transport with store and forward off.
    pub(crate) fn is_stored(&self) -> bool {
        self.route.as_ref().is_none_or(|route| route.stores)
    }

    /// Takes its log lines away, along with their log.
    pub(super) fn take_lines(&mut self) -> Option<(Arc<MappingLog>, Lines)> {
        self.log.take().zip(self.lines.take())
    }

    pub(super) fn write_log(&self) {
        if let Some((log, lines)) = self.log.as_ref().zip(self.lines.as_ref()) {
            log.write(lines);
        }
    }
}
