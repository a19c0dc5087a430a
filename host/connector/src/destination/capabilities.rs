//! What a destination can do, as data that the node reads.

use crate::channel::ChannelInfo;
use crate::{AttributeSettings, ClientId};

/// What a destination can do. Start from [`Self::PLAIN`], and set what differs.
#[derive(Debug, Clone)]
pub struct Capabilities {
    /// True if it confirms one message at a time, so that a batch must hold just one.
    pub one_at_a_time: bool,
    /// True if it takes nothing but JSON.
    pub needs_json: bool,
    /// True if it has a form of its own for name-value pairs.
    pub takes_pairs: bool,
    /// The expressions in the placeholders of its settings. Each message carries their values as headers.
    pub placeholders: Vec<String>,
    /// Its own extended attributes, if it takes any. It applies the constants itself. The others, and a map's, reach it as
    /// each message's headers.
    pub attributes: Option<AttributeSettings>,
    /// Whether its links implement [`crate::RequestReply`].
    pub replies: Replies,
    /// True if its links honour [`crate::Probe::round_trip`].
    pub round_trips: bool,
    /// True if its answers and errors can repeat parts of a message. The node then hides those about a secret message.
    pub may_quote_messages: bool,
    /// What the node does with a batch that may or may not have arrived.
    pub on_doubt: OnDoubt,
    /// True if one part of it can be down while the rest works, as a partition can. A message that keeps failing while
    /// others pass is then not to blame.
    pub fails_in_parts: bool,
    /// True if it can turn one message of a batch down, and still take those behind it.
    pub leaves_holes: bool,
    /// True if its addresses share the work, rather than standing in for each other.
    pub spreads: bool,
    /// Set if it is another queue manager, whose queues a message can name.
    pub channel: Option<ChannelInfo>,
    /// Set if it connects under a fixed id that no other connection may use.
    pub client_id: Option<ClientId>,
}

impl Capabilities {
    /// Takes batches of any payloads, at least once.
    pub const PLAIN: Self = Self {
        one_at_a_time: false,
        needs_json: false,
        takes_pairs: false,
        placeholders: Vec::new(),
        attributes: None,
        replies: Replies::Never,
        round_trips: false,
        may_quote_messages: true,
        on_doubt: OnDoubt::Resend,
        fails_in_parts: false,
        leaves_holes: false,
        spreads: false,
        channel: None,
        client_id: None,
    };
}

/// Whether a destination can give a reply to each message, for a map's `outputs`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replies {
    /// Its protocol has no replies.
    Never,
    /// It could with other settings, and this sentence says which.
    NotAsSet(&'static str),
    /// It can.
    Given,
}

/// What the node does with a batch that may or may not have arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnDoubt {
    /// Sends it again, under the same ids.
    Resend,
    /// Asks the destination, whose links implement [`crate::ExactlyOnce`].
    Ask,
    /// Stops the transport until an operator resolves it.
    Hold,
}
