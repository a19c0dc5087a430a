//! What a converter makes of each event.

use jiff::Timestamp;
use towline_connector::{Content, MessageId};
use towline_mapping::RawEvent;

/// One result of converting an event.
pub enum Product<'a> {
    /// One more event has been read.
    Event {
        /// See [`Provenance::record`].
        record: usize,
    },
    /// A payload for one transport.
    Payload {
        /// The event that it was made of.
        of: Provenance<'a>,
        /// Its bytes.
        bytes: &'a [u8],
        /// What those bytes are.
        content: Content,
        /// Its headers.
        headers: Vec<(String, String)>,
    },
    /// A condition or a plugin has made no payload for one transport.
    Filtered {
        /// The event that was filtered out.
        of: Provenance<'a>,
        /// False for all but the first of a map's transports, so that a condition counts once for each event.
        counts: bool,
    },
}

/// The event, the map and the transport that a product belongs to.
#[derive(Clone, Copy)]
pub struct Provenance<'a> {
    /// The map's index among the converter's.
    pub mapper: usize,
    /// The transport's index among the map's.
    pub transport: usize,
    /// How many records came before this event's, where several are converted together.
    pub record: usize,
    /// How many events came before this one in its record, or in the piece of it that is being converted.
    pub event: usize,
    /// The message's id.
    pub id: MessageId,
    /// The event as the input has it.
    pub input: RawEvent<'a>,
    /// When the event happened.
    pub time: Timestamp,
    /// The event's sequence number, or 0 if its map does not number events.
    pub sequence: u64,
    /// The event's number among those that its map has remembered, or 0.
    pub ordinal: u64,
    /// What the event saw as `previous`, as a JSON object.
    pub previous: Option<&'a [u8]>,
    /// About the memory that the event has added to its map's state, until that is committed.
    pub state_memory: usize,
    /// True if a plugin has already made a payload of this event for this transport.
    pub is_further: bool,
}
