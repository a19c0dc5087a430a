//! A transport's state, as operators set it and see it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator wants of a transport. Under all three it still accepts messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// Deliver.
    Started,
    /// Disconnect until started.
    Stopped,
    /// Disconnect until resumed or started.
    Suspended,
}

/// A transport's state, in the words of an MQ sender channel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Ready, and not connected because there is nothing to send.
    #[default]
    Inactive,
    /// Connecting.
    Binding,
    /// Connected.
    Running,
    /// Waiting to send again, since the destination said "not now".
    Paused,
    /// Trying to get the link back, or holding because it is misconfigured.
    Retrying,
    /// Finishing its batch before it stops or is suspended.
    Stopping,
    /// Stopped by an operator, or because it could not go on.
    Stopped,
    /// Suspended by an operator.
    Suspended,
}
