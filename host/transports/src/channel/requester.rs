//! The `requester` listener: the receiving end of a channel, which dials its sender.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use towline_settings::{Period, Secret, SettingsError};

use super::connection::HANDSHAKE_LIMIT;
use super::dial::{Dialler, Whom, link_down};
use super::frame::{Breach, Control, Role};
use super::receiver::{ReceiveSettings, Receiver};
use crate::net::TlsSettings;
use crate::stages::Stages;
use crate::{Failure, Known, QueueManager};

/// Dials a node that has messages for this one. A `server` there sends on the same connection, and any other sender calls back.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequesterSettings {
    /// The sending node's host. Without this, `localhost`.
    host: Option<String>,
    /// The port of its `channel` listener. Without this, 1414.
    port: Option<u16>,
    /// In place of `host`, addresses to try in order, such as `hub1(1414),hub2`.
    connections: Option<String>,
    /// The sending node's name.
    manager: String,
    /// The channel's name, which is the same at both ends.
    channel: String,
    /// The queues that the channel may write to.
    #[schemars(extend("type" = ["string", "array"]))]
    queues: Vec<String>,
    /// The channel's token, if the sending node wants one.
    token: Option<Secret>,
    /// Turns on TLS, which is required beyond loopback.
    tls: Option<TlsSettings>,
    /// The wait before dialling again.
    #[serde(default = "default_interval")]
    interval: Period,
    #[serde(default)]
    receive: ReceiveSettings,
}

fn default_interval() -> Period {
    Period::seconds(5)
}

struct Requester {
    channel: String,
    sender: String,
    dialler: Dialler,
    receiver: Receiver,
    interval: Period,
}

impl RequesterSettings {
    /// Checks the settings, and anything that they name.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        known.check_queues(&self.queues)?;
        self.build().map(drop)
    }

    fn build(&self) -> Result<Requester, SettingsError> {
        let Self { port, manager, channel, token, tls, .. } = self;
        let (host, connections) = (self.host.as_deref(), self.connections.as_deref());
        let whom = Whom {
            host,
            port: *port,
            connections,
            manager,
            channel,
            token: token.as_ref(),
            tls: tls.as_ref(),
        };
        let dialler = whom.dialler(Role::Requester)?;
        if tls.is_none() && !dialler.endpoints.iter().all(|endpoint| endpoint.address.is_loopback()) {
            return Err(SettingsError::new("beyond loopback, a requester needs `tls`").help("add `tls: {}`"));
        }
        self.interval.check_above_zero("interval")?;
        let receiver = Receiver::new(channel, Some(&self.queues), &self.receive)?;
        Ok(Requester {
            channel: channel.clone(),
            sender: manager.clone(),
            dialler,
            receiver,
            interval: self.interval,
        })
    }

    /// Gives its address, and a task that ends once `stop` has changed and its work in progress is done.
    pub fn listen(
        &self,
        manager: Arc<dyn QueueManager>,
        stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        let requester = self.build()?;
        let addresses: Vec<String> =
            requester.dialler.endpoints.iter().map(|each| each.address.to_string()).collect();
        Ok((
            format!("{} on {}", self.channel, addresses.join(", ")),
            tokio::spawn(requester.run(manager, stop)),
        ))
    }
}

impl Requester {
    async fn run(self, manager: Arc<dyn QueueManager>, mut stop: watch::Receiver<()>) {
        let mut logged = vec![None; self.dialler.endpoints.len()];
        loop {
            for (index, endpoint) in self.dialler.endpoints.iter().enumerate() {
                // Its sender may have called back.
                if manager.receivers().is_connected(&self.channel, &self.sender) {
                    manager.report(None);
                    break;
                }
                manager.report(None);
                let problem = self
                    .request(index, &manager, stop.clone())
                    .await
                    .err()
                    .map(|failure| failure.to_string());
                manager.report(problem.as_ref().map(|problem| format!("{}: {problem}", endpoint.address)));
                let is_news = std::mem::replace(&mut logged[index], problem.clone()) != problem;
                match problem {
                    Some(problem) if is_news => {
                        tracing::warn!("channel {}: {}: {problem}", self.channel, endpoint.address)
                    }
                    Some(_) => {}
                    None => break,
                }
            }
            tokio::select! {
                () = sleep(self.interval.0) => {}
                _ = stop.changed() => return,
            }
        }
    }

    async fn request(
        &self,
        index: usize,
        manager: &Arc<dyn QueueManager>,
        mut stop: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut stages = Stages::default();
        let dialled = tokio::select! {
            dialled = timeout(HANDSHAKE_LIMIT, self.dialler.dial(index, &mut stages)) => dialled,
            _ = stop.changed() => return Ok(()),
        };
        match dialled.map_err(|_| Failure::connection_timeout(HANDSHAKE_LIMIT))?? {
            (connection, Control::Accept) => {
                let address = self.dialler.endpoints[index].address.to_string();
                self.receiver.serve(connection, address, manager.clone(), stop).await.map_err(link_down)
            }
            (_, Control::CallBack) => Ok(()),
            _ => Err(link_down(Breach::Unexpected("an acceptance"))),
        }
    }
}
