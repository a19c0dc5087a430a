//! Counts the nodes that pass a message from one channel to the next, so that remote queues in a ring cannot keep it for ever.

use towline_transports::{Obstacle, Parcel};

/// Only a message that is between two channels has this header.
const HEADER: &str = "towline-hops";
const MAX_HOPS: u32 = 16;

/// Counts a hop if the message `goes_on` over another channel, and otherwise takes the count off.
#[inline]
pub(super) fn count_hop(parcel: &mut Parcel, goes_on: bool) -> Result<(), Obstacle> {
    let headers = &mut parcel.attributes.headers;
    let earlier = headers.iter().position(|(name, _)| name == HEADER).map(|at| headers.remove(at));
    if !goes_on {
        return Ok(());
    }
    let hops: u32 = earlier.and_then(|(_, value)| value.parse().ok()).unwrap_or(0);
    if hops >= MAX_HOPS {
        return Err(Obstacle::Unfit(format!(
            "the message has been passed on {MAX_HOPS} times, so its remote queues probably form a ring"
        )));
    }
    headers.push((HEADER.into(), (hops + 1).to_string()));
    Ok(())
}
