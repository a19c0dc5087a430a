//! What a node keeps and shows about a channel, which carries messages from a transport to another queue manager.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_message::Message;

/// The sending end of a channel.
#[derive(Debug, Clone)]
pub struct ChannelInfo {
    /// The channel's name, which is the same at both ends.
    pub name: String,
    /// The name of the queue manager that it sends to.
    pub manager: String,
    /// Its highest sequence number.
    pub sequence_wrap: u64,
    /// How its non-persistent messages travel.
    pub speed: Speed,
    /// True if it waits for the receiver to dial it.
    pub is_server: bool,
}

impl ChannelInfo {
    /// True if these messages count as delivered as soon as they are on their way.
    pub fn skips_confirmation(&self, messages: &[Message]) -> bool {
        let is_non_persistent =
            |(name, value): &(String, String)| name == "persistence" && value == "non_persistent";
        self.speed == Speed::Fast
            && messages.iter().all(|message| message.attributes().headers.iter().any(is_non_persistent))
    }
}

/// How messages with the attribute `persistence: non_persistent` travel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speed {
    /// Exactly once, like any other.
    #[default]
    Normal,
    /// With no wait for confirmation. They are lost if the link fails under them.
    Fast,
}

/// The limits that each end of a channel offers, and then the ones that both keep to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// The most messages in a batch.
    pub batch_size: u32,
    /// An end that has sent nothing for this long sends a heartbeat.
    pub heartbeat_ms: u64,
    /// The most bytes in a message's payload and attributes.
    pub max_message_length: u64,
}

/// What has crossed one connection. A buffer is a frame.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "each is IBM MQ's channel status field of the same name")]
pub struct Traffic {
    pub buffers_sent: u64,
    pub buffers_received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

/// One connection of a channel.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct LinkReport {
    /// What its ends agreed.
    #[serde(flatten)]
    pub terms: Terms,
    /// How many batches it carries at once.
    pub window: usize,
    /// What has crossed it.
    #[serde(flatten)]
    pub traffic: Traffic,
}
