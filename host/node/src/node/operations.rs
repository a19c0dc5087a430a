//! What an operator can do to a node's transports and listeners.

use std::num::NonZeroU64;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use towline_connector::{Rejection, RejectionKind, Validation};
use towline_delivery::{Arrived, Control, ControlError, State, Transport};
use towline_mapping_log::{Attempt, Fate};
use towline_store::{CommitError, QueueId};

use super::Node;
use crate::config::{Config, Validations};

impl Node {
    /// Validates the transport and the listener of one name, or all of them, as the files have them now.
    pub async fn validate(
        &self,
        only: Option<&str>,
        round_trip: Option<String>,
    ) -> Result<Validations, Rejection> {
        let running = self.monitor.is_running().then(|| self.config());
        self.config_on_disk()?.validate_beside(only, round_trip, running.as_deref()).await
    }

    /// Validates one transport, as the files have it now, and no listener.
    pub async fn validate_transport(
        &self,
        name: &str,
    ) -> Result<IndexMap<String, Vec<Validation>>, Rejection> {
        let mut config = self.config_on_disk()?;
        if !config.transports.contains_key(name) {
            return Err(Rejection::unknown("transport", name, config.transports.keys()));
        }
        config.listeners.clear();
        Ok(config.validate(Some(name), None).await?.transports)
    }

    /// Validates one listener, as the files have it now, and no transport.
    pub async fn validate_listener(
        &self,
        name: &str,
    ) -> Result<IndexMap<String, Vec<Validation>>, Rejection> {
        let mut config = self.config_on_disk()?;
        if !config.listeners.contains_key(name) {
            return Err(Rejection::unknown("listener", name, config.listeners.keys()));
        }
        config.transports.clear();
        Ok(config.validate_beside(Some(name), None, Some(&self.config())).await?.listeners)
    }

    fn config_on_disk(&self) -> Result<Config, Rejection> {
        let config = self.project.reopen().and_then(|project| project.compile());
        config.map_err(|error| Rejection::new(RejectionKind::Unknown, error))
    }

    /// Starts, stops or suspends a transport, and gives its state.
    pub async fn control(&self, name: &str, control: Control) -> Result<State, Rejection> {
        let act = |transport: Arc<Transport>| async move {
            transport.control(control).await.map(|()| transport.status().borrow().state)
        };
        self.command(name, act).await
    }

    /// Makes a transport try again now, if it is waiting after a failure.
    pub fn retry_now(&self, name: &str) -> Result<(), Rejection> {
        let routing = self.pipeline().routing();
        let transport = &routing.route(name)?.transport;
        if !self.monitor.is_running()
            || matches!(transport.status().borrow().state, State::Stopped | State::Suspended)
        {
            let problem = format!("transport {name} is stopped or suspended, so it must be started");
            return Err(Rejection::new(RejectionKind::Conflict, problem));
        }
        transport.retry();
        Ok(())
    }

    /// Stops or starts the receiving end of a channel. Its senders keep their messages meanwhile.
    pub async fn set_channel_stopped(&self, channel: &str, is_stopped: bool) -> Result<(), Rejection> {
        let config = self.config();
        if !config.receiving_channels().any(|name| name == channel) {
            return Err(Rejection::unknown("receiving channel", channel, config.receiving_channels()));
        }
        self.queues().set_channel_stopped(channel, is_stopped).await
    }

    /// Says whether a transport's messages in doubt arrived, and gives their number. The transport may have left the
    /// configuration. `address` picks one receiver of a transport that spreads its batches.
    pub async fn resolve(
        &self,
        name: &str,
        arrived: Arrived,
        address: Option<&str>,
    ) -> Result<u64, Rejection> {
        match self.resolve_retired(name, arrived, address).await? {
            Some(count) => Ok(count),
            None => {
                self.command(name, |transport| async move { transport.resolve(arrived, address).await }).await
            }
        }
    }

    /// Makes a transport adopt its destination's last commit, and go on with this sequence number.
    pub async fn reset(
        &self,
        name: &str,
        sequence: NonZeroU64,
        address: Option<&str>,
    ) -> Result<(), Rejection> {
        self.command(name, |transport| async move { transport.reset(sequence, address).await }).await
    }

    /// If a reload is replacing the transport, the command goes to its successor.
    async fn command<T, F: Future<Output = Result<T, ControlError>>>(
        &self,
        name: &str,
        act: impl Fn(Arc<Transport>) -> F,
    ) -> Result<T, Rejection> {
        let transport = || self.pipeline().routing().route(name).map(|route| route.transport.clone());
        match act(transport()?).await {
            Err(ControlError::Store(CommitError::Closed)) => {
                let _reload_is_over = self.tasks.lock().await;
                act(transport()?).await.map_err(Rejection::unavailable)
            }
            result => result.map_err(Rejection::unavailable),
        }
    }

    /// Gives how many messages were in doubt, or `None` unless `name` is a removed transport that has left a backlog.
    async fn resolve_retired(
        &self,
        name: &str,
        arrived: Arrived,
        address: Option<&str>,
    ) -> Result<Option<u64>, Rejection> {
        // A reload must not bring the transport back meanwhile.
        let _no_reload = self.tasks.lock().await;
        let store = &self.parts.store;
        let has_backlog = store.statuses().iter().any(|queue| queue.name == name && queue.ledger.queued > 0);
        if !has_backlog || self.pipeline().routing().routes.contains_key(name) {
            return Ok(None);
        }
        let (count, ids) = Transport::resolve_retired(store, name, arrived, address)
            .await
            .map_err(Rejection::unavailable)?;
        if let Some(log) = self.parts.logs.of(QueueId::of(name)).filter(|_| !ids.0.is_empty()) {
            let detail = "an operator said that it had arrived";
            log.record(&Attempt { ids: &ids, fate: Fate::Delivered, detail }, Timestamp::now());
        }
        tracing::info!(
            "retired transport {name}: an operator resolved {count} message(s) in doubt; arrived: {arrived:?}"
        );
        Ok(Some(count))
    }
}
