//! The `requester` listener: the receiving end of a channel, which dials its sender.

use std::io;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;
use towline_connector::{
    Failure, Listener, ListenerContext, ListenerInfo, ListenerSettings, Listening, NodeHandle, Trace,
    Validation, async_trait,
};
use towline_net::TlsSettings;
use towline_settings::{Period, Secret, SettingsError};

use super::receiver::{LocalNode, ReceiveSettings, Receiver, check_queues};
use crate::dial::{DialSettings, Dialler};
use crate::protocol::{Connection, ConnectionError, Control, HANDSHAKE_LIMIT, Role, link_down};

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

impl ListenerSettings for RequesterSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        check_queues(&self.queues, context.defined)?;
        let dial_settings = DialSettings {
            host: self.host.as_deref(),
            port: self.port,
            connections: self.connections.as_deref(),
            manager: &self.manager,
            channel: &self.channel,
            token: self.token.as_ref(),
            tls: self.tls.as_ref(),
        };
        let dialler = dial_settings.build(Role::Requester)?;
        if dialler.server.exposure().is_clear_text() {
            return Err(SettingsError::new("beyond loopback, a requester needs `tls`").help("add `tls: {}`"));
        }
        self.interval.check_above_zero("interval")?;
        let receiver = Receiver::new(&self.channel, Some(self.queues), &self.receive)?;
        Ok(Box::new(Requester {
            sender: self.manager,
            dialler: Arc::new(dialler),
            receiver: Arc::new(receiver),
            interval: self.interval,
        }))
    }
}

#[derive(Clone)]
struct Requester {
    /// The sending node's name.
    sender: String,
    dialler: Arc<Dialler>,
    receiver: Arc<Receiver>,
    interval: Period,
}

#[async_trait]
impl Listener for Requester {
    fn info(&self) -> ListenerInfo {
        ListenerInfo {
            ignores_format: true,
            requested_channel: Some(self.receiver.channel.clone()),
            ..ListenerInfo::default()
        }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let address = format!("{} on {}", self.receiver.channel, self.dialler.addresses().join(", "));
        Ok(Listening { address, task: tokio::spawn(self.clone().run(LocalNode::new(node)?)) })
    }

    async fn validate(&self, is_running: bool) -> Vec<Validation> {
        let mut validations = Vec::new();
        for (index, address) in self.dialler.addresses().iter().enumerate() {
            let mut trace = Trace::for_validation();
            let result = timeout(HANDSHAKE_LIMIT, self.probe(index, is_running, &mut trace)).await;
            let result = result.unwrap_or_else(|_| Err(trace.timed_out(HANDSHAKE_LIMIT)));
            validations.push(trace.finish(&format!("{} on {address}", self.receiver.channel), result));
        }
        validations
    }
}

impl Requester {
    /// Tries the addresses in order once every `interval`, until the listener must stop.
    async fn run(self, node: LocalNode) {
        let channel = &self.receiver.channel;
        let addresses = self.dialler.addresses();
        let mut last_problems = vec![None; addresses.len()];
        let mut stop = node.stop.clone();
        loop {
            for (index, address) in addresses.iter().enumerate() {
                // The sender may have called back.
                if node.host.is_receiving(channel, &self.sender) || node.host.is_stopped(channel) {
                    node.intake.set_problem(None);
                    break;
                }
                let Err(failure) = self.request(index, address, &node).await else {
                    last_problems[index] = None;
                    break;
                };
                let problem = format!("{address}: {failure}");
                node.intake.set_problem(Some(problem.clone()));
                if last_problems[index].as_ref() != Some(&problem) {
                    tracing::warn!("channel {channel}: {problem}");
                    last_problems[index] = Some(problem);
                }
            }
            if timeout(self.interval.0, stop.changed()).await.is_ok() {
                return;
            }
        }
    }

    /// Asks for the channel's messages at one address, and receives them if they come on the same connection.
    async fn request(&self, index: usize, address: &str, node: &LocalNode) -> Result<(), Failure> {
        let mut stop = node.stop.clone();
        let mut trace = Trace::default();
        let connection = tokio::select! {
            connection = timeout(HANDSHAKE_LIMIT, self.log_in(index, &mut trace)) => connection,
            _ = stop.changed() => return Ok(()),
        };
        let connection = connection.map_err(|_| trace.timed_out(HANDSHAKE_LIMIT))??;
        // A problem lasts until the sender answers, so that a silent one does not look well during each attempt.
        node.intake.set_problem(None);
        let Some(connection) = connection else { return Ok(()) };
        self.receiver.serve(connection, address.into(), node).await.map_err(link_down)
    }

    /// Gives the connection, unless the sender will call back instead.
    async fn log_in(&self, index: usize, trace: &mut Trace) -> Result<Option<Connection>, Failure> {
        match self.dialler.log_in(index, trace).await? {
            (connection, Control::Accept) => Ok(Some(connection)),
            (_, Control::CallBack) => Ok(None),
            _ => Err(link_down(ConnectionError::unexpected("an acceptance"))),
        }
    }

    /// A server drops its requester's connection when that requester logs in again, so a running one stops short of that.
    async fn probe(&self, index: usize, is_running: bool, trace: &mut Trace) -> Result<(), Failure> {
        let connection = if is_running {
            let mut connection = self.dialler.connect(index, trace).await?;
            trace.begin("protocol");
            connection.read_preamble().await.map_err(link_down)?;
            trace.pass(
                "a `channel` listener answers; no login is tried, since it would displace the running one",
            );
            Some(connection)
        } else {
            let connection = self.log_in(index, trace).await?;
            trace.pass(format!("queue manager {} sends on channel {}", self.sender, self.receiver.channel));
            connection
        };
        if let Some(mut connection) = connection {
            connection.close(&Control::Close).await;
        }
        Ok(())
    }
}
