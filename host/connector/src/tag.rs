//! The values that a machine offers, for `towline tags`.

use serde::Serialize;
use serde_json::Value;

use crate::{Failure, FailureKind};

/// One value that a machine offers.
#[derive(Debug, Clone, Serialize)]
pub struct Tag {
    /// Its place in the machine's own tree, such as `Line3/Torque`.
    pub path: String,
    /// What to write under a listener's `tags`.
    pub id: String,
    /// The name of its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its value, or null if that is bad.
    pub value: Value,
    /// What the machine says of the value, such as `Good`.
    pub quality: String,
}

impl Tag {
    /// The failure of a listener whose protocol cannot list tags.
    pub fn unlisted() -> Failure {
        Failure::new(FailureKind::Misconfigured, "its protocol has no list of tags")
    }
}
