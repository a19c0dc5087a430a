//! Runs `validate` on a destination: a real connection to each of its addresses.

use std::time::Duration;

use tokio::time::timeout;

use crate::{Destination, Failure, FailureKind, Trace, Validation};

/// What `validate` asks of a link, beyond its usual checks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Probe<'a> {
    /// The maps that send name-value pairs here. A destination with a schema compares them with it.
    pub maps: &'a [MapPairs],
    /// A queue that the user has set aside, so that a test message can prove the whole path.
    pub round_trip: Option<&'a str>,
}

/// The name-value pairs that one map makes.
#[derive(Debug, Clone)]
pub struct MapPairs {
    /// The map's name.
    pub map: String,
    /// Its pairs.
    pub pairs: Vec<Pair>,
}

/// One of the name-value pairs that a map makes.
#[derive(Debug, Clone)]
pub struct Pair {
    /// Its name.
    pub name: String,
    /// The type of its value.
    pub kind: PairKind,
    /// Whether it can be null.
    pub is_optional: bool,
}

/// The type of a pair's value. One that the map has given a style of its own counts as text.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "each is the type of the same name")]
pub enum PairKind {
    Text,
    Integer,
    Number,
    Boolean,
    Time,
    Bytes,
}

/// Connects to each of a destination's addresses and probes it. Only a round trip sends a message.
pub async fn validate_destination(
    destination: &dyn Destination,
    probe: &Probe<'_>,
    connection_timeout: Duration,
    execution_timeout: Duration,
) -> Vec<Validation> {
    let capabilities = destination.capabilities();
    let mut validations = Vec::new();
    for (index, address) in destination.addresses().iter().enumerate() {
        let mut trace = Trace::for_validation();
        let attempt = async {
            if capabilities.channel.as_ref().is_some_and(|channel| channel.is_server) {
                trace.pass("a requester dials this channel, so there is nothing to connect to");
                return Ok(());
            }
            let connected = timeout(connection_timeout, destination.connect(index, &mut trace)).await;
            let mut link = connected.map_err(|_| trace.timed_out(connection_timeout))??;
            let probed = timeout(execution_timeout, link.probe(probe, &mut trace)).await;
            let probed = probed.map_err(|_| Failure::execution_timeout(execution_timeout))?;
            _ = timeout(execution_timeout, link.close()).await;
            probed?;
            if probe.round_trip.is_some() && !capabilities.round_trips {
                return Err(Failure::new(
                    FailureKind::Misconfigured,
                    "this destination cannot make a round trip",
                ));
            }
            Ok(())
        };
        let result = attempt.await;
        validations.push(trace.finish(address, result));
    }
    validations
}
