//! Connects to a configuration's destinations and sources for real, and checks its other listeners.

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use towline_connector::{
    Failure, FailureKind, MapPairs, Probe, Rejection, ServerAddress, Trace, Validation, validate_destination,
};
use towline_pipeline::TransportConfig;

use super::{Config, ListenerConfig};

/// The result at each address of each transport and listener that was validated.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Validations {
    /// The transports, by name.
    pub transports: IndexMap<String, Vec<Validation>>,
    /// The listeners, by name.
    pub listeners: IndexMap<String, Vec<Validation>>,
}

type Pending = Vec<(String, JoinHandle<Vec<Validation>>)>;

impl Config {
    /// Validates the transport and the listener of one name, or all of them side by side, for a node that is not running.
    /// `round_trip` is a scratch queue on which a destination may send a test message.
    pub async fn validate(
        &self,
        only: Option<&str>,
        round_trip: Option<String>,
    ) -> Result<Validations, Rejection> {
        self.validate_beside(only, round_trip, None).await
    }

    /// Validates beside any node that is `running` on another configuration.
    pub(crate) async fn validate_beside(
        &self,
        only: Option<&str>,
        round_trip: Option<String>,
        running: Option<&Self>,
    ) -> Result<Validations, Rejection> {
        let is_wanted = |name: &String| only.is_none_or(|only| only == name);
        let names: IndexSet<&String> = self.transports.keys().chain(self.listeners.keys()).collect();
        if let Some(name) = only.filter(|_| !names.iter().copied().any(is_wanted)) {
            return Err(Rejection::unknown("transport or listener", name, names));
        }
        let mut transports = Pending::new();
        for (name, transport) in self.transports.iter().filter(|(name, _)| is_wanted(name)) {
            let destination = transport.destination.clone();
            let timeouts = transport.rules.timeouts.clone();
            let maps = self.pairs_for(name, transport);
            let round_trip = round_trip.clone();
            let validation = async move {
                let probe = Probe { maps: &maps, round_trip: round_trip.as_deref() };
                validate_destination(&*destination, &probe, timeouts.connection.0, timeouts.execution.0).await
            };
            transports.push((name.clone(), tokio::spawn(validation)));
        }
        let mut listeners = Pending::new();
        for (name, config) in self.listeners.iter().filter(|(name, _)| is_wanted(name)) {
            let listener = config.listener.clone();
            let is_running = running.is_some_and(|running| match &config.info.port {
                Some(port) => running.listeners_on(port).next().is_some(),
                None => running.listeners.contains_key(name),
            });
            let validation = match self.port_clash(name, config) {
                Some(clash) => tokio::spawn(async move { vec![clash] }),
                None => tokio::spawn(async move { listener.validate(is_running).await }),
            };
            listeners.push((name.clone(), validation));
        }
        Ok(Validations { transports: results(transports).await?, listeners: results(listeners).await? })
    }

    fn listeners_on(&self, port: &ServerAddress) -> impl Iterator<Item = &String> {
        let is_on =
            |listener: &ListenerConfig| listener.info.port.as_ref().is_some_and(|own| own.overlaps(port));
        self.listeners.iter().filter(move |(_, listener)| is_on(listener)).map(|(name, _)| name)
    }

    /// The failed validation of a listener whose port another listener wants too. Each alone would find it free.
    fn port_clash(&self, name: &str, listener: &ListenerConfig) -> Option<Validation> {
        let port = listener.info.port.as_ref()?;
        let other = self.listeners_on(port).find(|other| *other != name)?;
        let mut trace = Trace::for_validation();
        trace.begin("bind");
        let failure = Failure::new(FailureKind::Misconfigured, format!("listener {other} has this port too"));
        Some(
            trace.finish(
                &format!("{}:{}", port.host, port.port),
                Err(failure.hint("give each its own `bind`")),
            ),
        )
    }

    /// The name-value pairs that the maps send to a transport, unless a plugin makes its payloads.
    fn pairs_for(&self, name: &String, transport: &TransportConfig) -> Vec<MapPairs> {
        let maps = self.converters.values().filter(|converter| !converter.schema.is_router());
        let maps = maps.flat_map(|converter| &converter.maps);
        let maps = maps.filter(|map| map.transports.contains(name) && transport.custom_payload.is_none());
        maps.filter_map(|map| Some(MapPairs { map: map.name.clone(), pairs: map.pairs()? })).collect()
    }
}

async fn results(pending: Pending) -> Result<IndexMap<String, Vec<Validation>>, Rejection> {
    let mut results = IndexMap::new();
    for (name, task) in pending {
        results.insert(name, task.await.map_err(Rejection::unavailable)?);
    }
    Ok(results)
}
