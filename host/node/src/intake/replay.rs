//! Inputs from the mapping log, sent again through today's map.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_store::{MessageId, Transaction};
use towline_transports::{Accepted, Rejection, RejectionKind};

use super::{Body, unavailable};
use crate::Node;

/// A logged event. It keeps its time and its sequence number, and its messages get new ids.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replayed {
    /// The message that it was.
    pub id: MessageId,
    /// When it came in.
    pub time: Timestamp,
    /// Its number, or 0.
    pub sequence: u64,
    /// The event.
    pub input: Box<RawValue>,
}

impl Node {
    /// Only `transport` gets them, since the map's others may have had theirs. A rehearsal accepts nothing.
    pub(crate) async fn replay(
        self: &Arc<Self>,
        (map, transport): (&str, &str),
        events: &[u8],
        is_rehearsal: bool,
    ) -> Result<Accepted, Rejection> {
        let invalid = |problem: String| Rejection::new(RejectionKind::Invalid, problem);
        match self.plan().mapping(map)?.routes.iter().find(|route| route.name == transport) {
            None => return Err(invalid(format!("map {map} no longer has the transport {transport}"))),
            Some(route) if !route.stores => {
                return Err(invalid(format!("transport {transport} has store and forward off")));
            }
            Some(_) => {}
        }
        let events = serde_json::from_slice(events).map_err(|error| invalid(error.to_string()))?;
        let prepared = self.prepare_events(map, Body::Replayed(events, transport.into())).await?;
        let accepted = prepared.accepted.clone();
        if !is_rehearsal {
            self.commit_at_once(prepared, Transaction::default()).await.map_err(unavailable)?;
        }
        Ok(accepted)
    }
}
