//! The `channel` listener: checks who has dialled, then receives from a sender or passes a requester to its transport.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;
use towline_connector::queues::{NoTurn, SendingEnd};
use towline_connector::{Listener, ListenerInfo, Listening, NodeHandle, Validation, async_trait, excerpt};
use towline_net::{Bind, Peer, PeerCertificate, ServerTls, accept_tls, accept_until};
use towline_settings::Secret;

use super::receiver::{LocalNode, Receiver};
use crate::protocol::{Connection, ConnectionError, Control, HANDSHAKE_LIMIT, Role};
use crate::sending::NodeDestination;

/// One of a listener's channels: who may use it, and how it receives.
pub(super) struct Channel {
    pub token: Option<Secret>,
    pub client_name: Option<String>,
    pub receiver: Receiver,
}

pub(super) struct ChannelListener {
    pub bind: Bind,
    pub tls: Option<ServerTls>,
    pub channels: Arc<HashMap<String, Channel>>,
    pub max_connections: usize,
}

#[async_trait]
impl Listener for ChannelListener {
    fn info(&self) -> ListenerInfo {
        let channels = self.channels.keys().cloned().collect();
        let port = self.bind.port(self.tls.is_some());
        ListenerInfo { ignores_format: true, port, channels, ..ListenerInfo::default() }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        let node = LocalNode::new(node)?;
        let socket = self.bind.listen().await?;
        let address = socket.local_addr()?.to_string();
        let stop = node.stop.clone();
        let intake = node.intake.clone();
        let acceptor = Arc::new(Acceptor { tls: self.tls.clone(), channels: self.channels.clone(), node });
        let serve = move |stream, peer| acceptor.clone().serve(stream, peer);
        let turn_away = move |stream: TcpStream| {
            let caller = stream.peer_addr().map_or("a caller".into(), |peer| peer.to_string());
            let reason = "the listener has no room for another connection";
            tracing::warn!("channel listener: {caller} is dropped: {reason}");
            intake.log_rejection(&caller, None, &[], reason);
            std::future::ready(())
        };
        let task = tokio::spawn(accept_until(stop, socket, self.max_connections, serve, turn_away));
        Ok(Listening { address, task })
    }

    async fn validate(&self, is_running: bool) -> Vec<Validation> {
        vec![self.bind.validate(self.tls.as_ref(), is_running).await]
    }

    async fn check_ports(&self) -> io::Result<()> {
        self.bind.listen().await.map(drop)
    }
}

/// Serves the connections of a running listener.
struct Acceptor {
    tls: Option<ServerTls>,
    channels: Arc<HashMap<String, Channel>>,
    node: LocalNode,
}

impl Acceptor {
    async fn serve(self: Arc<Self>, stream: TcpStream, peer: Peer) {
        let mut stop = self.node.stop.clone();
        let address = peer.address.to_string();
        let opened = tokio::select! {
            opened = self.open(stream) => opened,
            _ = stop.changed() => return,
        };
        let (subject, result) = match opened {
            Ok(None) => return,
            Ok(Some((connection, receiver))) => {
                let _working = peer.work();
                (
                    format!("channel {}", receiver.channel),
                    receiver.serve(connection, address.clone(), &self.node).await,
                )
            }
            Err(error) => ("channel listener".into(), Err(error)),
        };
        if let Err(error) = result {
            tracing::warn!("{subject}: {address} is dropped: {error}");
            if let ConnectionError::Denied { reason, .. } = &error {
                self.node.intake.log_rejection(&address, None, &[], reason);
            }
        }
    }

    /// Gives the connection if it is a sender's. A requester's goes to its transport, or is ended.
    async fn open(&self, stream: TcpStream) -> Result<Option<(Connection, &Receiver)>, ConnectionError> {
        let (stream, certificate) =
            match timeout(HANDSHAKE_LIMIT, accept_tls(stream, self.tls.as_ref())).await {
                Err(_) => return Err(ConnectionError::Silent(HANDSHAKE_LIMIT)),
                Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                Ok(accepted) => accepted.map_err(|error| io::Error::other(format!("TLS: {error}")))?,
            };
        let mut connection = Connection::new(stream);
        let (receiver, role) = match self.read_login(&mut connection, &certificate).await {
            Ok(login) => login,
            Err(error) => return connection.end(Err(error)).await.map(|()| None),
        };
        let name = &receiver.channel;
        let sending_end = self.node.host.sending_end(name);
        let server = sending_end.as_ref().and_then(server_of);
        let denial = match (role, &sending_end) {
            (Role::Sender, _) if server.is_some() => {
                ConnectionError::denied(format!("channel {name} is for sending from here"))
            }
            // A stop is no fault of the sender's, so it is not logged as a refusal.
            (Role::Sender, _) if self.node.host.is_stopped(name) => {
                let reason = NoTurn::Stopped(name.clone()).to_string();
                connection.close(&Control::Deny { reason, lasting: false }).await;
                return Ok(None);
            }
            (Role::Sender, _) => {
                connection.send(&Control::Accept);
                return Ok(Some((connection, receiver)));
            }
            (Role::Requester, None) => {
                ConnectionError::denied(format!("no transport here sends on channel {name}"))
            }
            (Role::Requester, Some(SendingEnd { is_stopped: true, .. })) => ConnectionError::Denied {
                reason: format!("an operator has stopped channel {name}"),
                lasting: false,
            },
            (Role::Requester, Some(_)) => {
                if let Some(server) = server {
                    connection.send(&Control::Accept);
                    server.offer(connection);
                } else {
                    connection.close(&Control::CallBack).await;
                }
                self.node.host.wake_sending_end(name);
                return Ok(None);
            }
        };
        connection.end(Err(denial)).await.map(|()| None)
    }

    async fn read_login(
        &self,
        connection: &mut Connection,
        certificate: &PeerCertificate,
    ) -> Result<(&Receiver, Role), ConnectionError> {
        let Control::Open { channel: name, manager, role, token } = connection.read_control().await? else {
            return Err(ConnectionError::unexpected("an opening"));
        };
        let Some(channel) = self.channels.get(&name) else {
            return Err(ConnectionError::denied(format!("there is no channel {}", excerpt(name.as_bytes()))));
        };
        if channel.token.as_ref().is_some_and(|wanted| !wanted.matches(token.unwrap_or_default().as_bytes()))
        {
            return Err(ConnectionError::denied(format!("the token for channel {name} is missing or wrong")));
        }
        if channel.client_name.as_ref().is_some_and(|wanted| !certificate.is_named(wanted)) {
            return Err(ConnectionError::denied(format!("this certificate may not use channel {name}")));
        }
        self.node.check_name(&manager)?;
        Ok((&channel.receiver, role))
    }
}

/// The transport's destination, if it waits for a requester to dial it.
fn server_of(sending_end: &SendingEnd) -> Option<&NodeDestination> {
    let destination: &dyn Any = &*sending_end.destination;
    destination.downcast_ref().filter(|destination: &&NodeDestination| destination.is_server())
}
