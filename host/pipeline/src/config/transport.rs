//! What the pipeline needs to know about a transport.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::Destination;
use towline_delivery::{Control, Rules};
use towline_mapping_log::MappingLogSettings;
use towline_plugins::PluginSettings;
use towline_store::Policy;

/// A transport's settings, once they are checked.
pub struct TransportConfig {
    /// Where it delivers.
    pub destination: Arc<dyn Destination>,
    /// How it drains its queue.
    pub rules: Rules,
    /// Its state until an operator sets another.
    pub initial_state: Control,
    /// The limits of its queue.
    pub policy: Policy,
    /// What its queue does when it is full.
    pub on_overflow: OnOverflow,
    /// False if store and forward is off.
    pub stores: bool,
    /// The settings of its mapping log, if that is on.
    pub mapping_log: Option<MappingLogSettings>,
    /// The plugin that makes the payloads for all of its maps.
    pub custom_payload: Option<PluginSettings>,
    /// A hash of its settings. A reload leaves the transport running if this is unchanged.
    pub fingerprint: u64,
}

/// What a full queue does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnOverflow {
    /// Refuses new messages, and tells their sender.
    DiscardNew,
    /// Drops its oldest messages, and counts them as evicted.
    DeleteOldest,
    /// Makes the sender wait for room.
    Block,
}
