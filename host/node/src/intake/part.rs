//! One queue's share of a commit: its messages, and their mapping-log lines.

use std::sync::Arc;

use jiff::Timestamp;
use towline_store::{Messages, QueueId, Room};
use towline_transports::Parcel;

use crate::mapping_log::{Cause, Lines};
use crate::plan::Route;

/// A map may have many transports, and give most of them little of its input.
const MAX_FIRST_CAPACITY: usize = 2 << 20;

pub(crate) struct Part<M> {
    pub queue: QueueId,
    /// The transport whose queue that is, if it is one's.
    pub route: Option<Arc<Route>>,
    pub messages: M,
    pub lines: Option<Lines>,
    /// Whether its messages' headers may stand for their own fields.
    lifts: bool,
}

impl Part<Messages> {
    pub fn local(queue: QueueId, input_size: usize) -> Self {
        let messages = Messages::with_capacity(input_size.min(MAX_FIRST_CAPACITY));
        Self { queue, route: None, messages, lines: None, lifts: false }
    }

    pub fn new(route: &Arc<Route>, time: Timestamp, input_size: usize) -> Self {
        let lines = route.log.as_ref().map(|log| log.lines(time, input_size));
        let lifts = route.destination.channel().is_some();
        Self { route: Some(route.clone()), lines, lifts, ..Self::local(route.queue, input_size) }
    }

    #[inline]
    pub fn add(&mut self, parcel: &Parcel, cause: Option<Cause>) {
        self.push(parcel);
        self.note(parcel, cause);
    }

    /// Adds a message unless the part would then be too much for `room`.
    pub fn add_within(&mut self, parcel: &Parcel, room: Room) -> bool {
        self.push(parcel);
        let fits = room.takes(&self.messages);
        if fits {
            self.note(parcel, None)
        } else {
            self.messages.pop()
        }
        fits
    }

    #[inline]
    fn push(&mut self, parcel: &Parcel) {
        if self.lifts && !parcel.attributes.headers.is_empty() {
            let mut lifted = parcel.clone();
            // The destination has checked these headers.
            _ = lifted.lift_headers();
            return lifted.add_to(&mut self.messages);
        }
        parcel.add_to(&mut self.messages);
    }

    #[inline]
    fn note(&mut self, parcel: &Parcel, cause: Option<Cause>) {
        self.lines
            .iter_mut()
            .for_each(|lines| lines.add(parcel.id, cause, parcel.payload, &parcel.attributes.headers));
    }

    pub fn finish(self) -> Part<Arc<Messages>> {
        let Self { queue, route, messages, lines, lifts } = self;
        Part { queue, route, messages: Arc::new(messages), lines, lifts }
    }
}

impl<M> Part<M> {
    pub fn is_stored(&self) -> bool {
        self.route.as_ref().is_none_or(|route| route.stores)
    }

    /// The size of its mapping-log lines.
    #[inline]
    pub fn log_size(&self) -> usize {
        self.lines.as_ref().map_or(0, Lines::size)
    }

    pub fn log(&self) {
        if let (Some(log), Some(lines)) =
            (self.route.as_ref().and_then(|route| route.log.as_ref()), &self.lines)
        {
            log.write(lines);
        }
    }
}
