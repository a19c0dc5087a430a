//! Connects to destinations for real, with the configuration as it is on disk.

use indexmap::IndexMap;
use towline_transports::{Rejection, Validation};

use crate::Config;
use crate::intake::{unavailable, unknown};

/// For each transport, the result at each of its addresses.
pub type Validations = IndexMap<String, Vec<Validation>>;

impl Config {
    /// Connects to one transport's destination, or to all of them side by side, and sends no message.
    pub async fn validate(
        &self,
        only: Option<&str>,
        round_trip: Option<String>,
    ) -> Result<Validations, Rejection> {
        if let Some(name) = only.filter(|name| !self.transports.contains_key(*name)) {
            return Err(unknown("transport", name, self.transports.keys()));
        }
        let mut running = Vec::new();
        for (name, transport) in
            self.transports.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
        {
            let (destination, timeouts) = (transport.destination.clone(), transport.rules.timeouts.clone());
            let maps = self
                .entrances
                .values()
                .filter(|entrance| !entrance.source.is_router())
                .flat_map(|entrance| &entrance.maps);
            let maps = maps.filter(|map| map.transports.contains(name) && transport.custom_payload.is_none());
            let (round_trip, maps) = (
                round_trip.clone(),
                Vec::from_iter(maps.filter_map(|map| Some((map.name.clone(), map.pairs()?)))),
            );
            running.push((
                name,
                tokio::spawn(async move {
                    towline_transports::validate(&*destination, &timeouts, round_trip.as_deref(), &maps).await
                }),
            ));
        }
        let mut validations = Validations::new();
        for (name, task) in running {
            validations.insert(name.clone(), task.await.map_err(unavailable)?);
        }
        Ok(validations)
    }
}
