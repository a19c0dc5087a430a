//! Resolves the messages in doubt of a transport that has been renamed or removed.

use jiff::Timestamp;
use towline_store::QueueId;
use towline_transports::{Arrived, Attempt, Fate, Rejection, Transport};

use crate::Node;
use crate::intake::unavailable;

impl Node {
    /// Gives how many messages were in doubt, or nothing if `name` is not a retired transport with a backlog.
    pub(crate) async fn resolve_retired(
        &self,
        name: &str,
        arrived: Arrived,
        address: Option<&str>,
    ) -> Result<Option<u64>, Rejection> {
        // A reload must not bring the transport back meanwhile.
        let _no_reload = self.services.lock().await;
        let has_backlog =
            self.store.statuses().iter().any(|queue| queue.name == name && queue.ledger.queued > 0);
        if !has_backlog || self.plan().routes.contains_key(name) {
            return Ok(None);
        }
        let (count, ids) =
            Transport::resolve_retired(&self.store, name, arrived, address).await.map_err(unavailable)?;
        if let Some(log) = self.shelf.of(QueueId::of(name)).filter(|_| !ids.0.is_empty()) {
            let detail = "an operator said that it had arrived";
            log.record(&Attempt { ids: &ids, fate: Fate::Delivered, detail }, Timestamp::now());
        }
        tracing::info!(
            "retired transport {name}: an operator resolved {count} message(s) in doubt; arrived: {arrived:?}"
        );
        Ok(Some(count))
    }
}
