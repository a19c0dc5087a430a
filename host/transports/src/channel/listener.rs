//! The `channel` listener: checks who has dialled, then receives from a sender or serves a requester.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::{fmt, io};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use towline_settings::{Secret, SettingsError};

use super::connection::{Connection, Fault, HANDSHAKE_LIMIT};
use super::dial::DEFAULT_PORT;
use super::frame::{Breach, Control, Role};
use super::receiver::{ReceiveSettings, Receiver, check_manager};
use crate::failure::excerpt;
use crate::net::{Bind, Caller, ServerTls, ServerTlsSettings, Visitor, accept_until, admit};
use crate::{Known, QueueManager, check_name, check_token};

/// Receives from other nodes' `node` transports, and takes calls from their requesters. Beyond loopback it needs `tls`,
/// a token or client certificates, and each channel's `queues`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelListenerSettings {
    /// The address and port. A port alone means loopback.
    bind: Bind,
    /// Its channels: a list of names, or each name with settings of its own.
    #[schemars(with = "IndexMap<String, ChannelSettings>", extend("type" = ["object", "array", "string"]))]
    channels: Channels,
    /// The token for channels that have none of their own.
    token: Option<Secret>,
    /// The queues that channels may write to, unless they have a list of their own.
    #[schemars(extend("type" = ["string", "array"]))]
    queues: Option<Vec<String>>,
    /// Turns on TLS.
    tls: Option<ServerTlsSettings>,
    receive: ReceiveSettings,
    /// The most connections at once.
    max_connections: NonZeroU32,
}

impl Default for ChannelListenerSettings {
    fn default() -> Self {
        Self {
            bind: Bind::loopback(DEFAULT_PORT),
            channels: Channels::default(),
            token: None,
            queues: None,
            tls: None,
            receive: ReceiveSettings::default(),
            max_connections: const { NonZeroU32::new(1024).unwrap() },
        }
    }
}

/// One channel.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ChannelSettings {
    /// What the other end must give as its `token`.
    token: Option<Secret>,
    /// A DNS name or IP address that the other end's certificate must bear.
    client_name: Option<String>,
    /// The queues that it may write to. A model's name covers its temporary queues.
    #[schemars(extend("type" = ["string", "array"]))]
    queues: Option<Vec<String>>,
}

#[derive(Debug, Default)]
struct Channels(IndexMap<String, ChannelSettings>);

impl<'de> Deserialize<'de> for Channels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListOrMap;

        impl<'de> de::Visitor<'de> for ListOrMap {
            type Value = Channels;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list of names, or names with their settings")
            }

            fn visit_str<E>(self, name: &str) -> Result<Channels, E> {
                Ok(Channels([(name.into(), ChannelSettings::default())].into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Channels, A::Error> {
                let names = Vec::<String>::deserialize(SeqAccessDeserializer::new(list))?;
                Ok(Channels(names.into_iter().map(|name| (name, ChannelSettings::default())).collect()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Channels, A::Error> {
                IndexMap::deserialize(MapAccessDeserializer::new(map)).map(Channels)
            }
        }

        deserializer.deserialize_any(ListOrMap)
    }
}

/// Who may use a channel, and for what.
struct Gate {
    token: Option<Secret>,
    client_name: Option<String>,
    receiver: Receiver,
}

struct Listener {
    gates: HashMap<String, Gate>,
    tls: Option<ServerTls>,
    manager: Arc<dyn QueueManager>,
    stop: watch::Receiver<()>,
}

impl ChannelListenerSettings {
    /// Whether the other end of this channel can dial it.
    pub fn has_channel(&self, name: &str) -> bool {
        self.channels.0.contains_key(name)
    }

    /// Checks the settings, and anything that they name.
    pub fn check(&self, known: &Known) -> Result<(), SettingsError> {
        if self.channels.0.is_empty() {
            return Err(SettingsError::new("`channels` is missing")
                .help("name them, as in `channels: [PLANT.TO.HUB]`"));
        }
        if !self.bind.is_loopback() && self.tls.is_none() {
            let error = SettingsError::new("beyond loopback, a channel listener needs `tls`");
            return Err(error.help("give it `tls: {cert_file: FILE, key_file: FILE}`").under("bind"));
        }
        self.queues.iter().try_for_each(|queues| known.check_queues(queues))?;
        check_token(self.token.as_ref())?;
        for (name, channel) in &self.channels.0 {
            self.check_channel(name, channel, known).map_err(|error| error.under(name).under("channels"))?;
        }
        self.build().map(drop)
    }

    fn check_channel(
        &self,
        name: &str,
        channel: &ChannelSettings,
        known: &Known,
    ) -> Result<(), SettingsError> {
        check_name(name)?;
        check_token(channel.token.as_ref())?;
        channel.queues.iter().try_for_each(|queues| known.check_queues(queues))?;
        let has_certificates = self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers);
        let has_login = has_certificates || channel.token.is_some() || self.token.is_some();
        let (is_served, is_exposed) = (known.served_channels.contains(&name), !self.bind.is_loopback());
        let problem = if channel.client_name.is_some() && !has_certificates {
            "`client_name` needs `tls.client_ca_file`"
        } else if is_served && !has_login {
            "a requester reads this channel's messages, so it needs a `token` or `tls.client_ca_file`"
        } else if is_exposed && !has_login {
            "beyond loopback, a channel needs a `token` or `tls.client_ca_file`"
        } else if is_exposed && !is_served && channel.queues.is_none() && self.queues.is_none() {
            "beyond loopback, a channel needs `queues`: those that it may write to"
        } else {
            return Ok(());
        };
        Err(SettingsError::new(problem))
    }

    fn build(&self) -> Result<(HashMap<String, Gate>, Option<ServerTls>), SettingsError> {
        let gate = |(name, channel): (&String, &ChannelSettings)| {
            let receiver =
                Receiver::new(name, channel.queues.as_ref().or(self.queues.as_ref()), &self.receive)?;
            let token = channel.token.as_ref().or(self.token.as_ref()).cloned();
            Ok((name.clone(), Gate { token, client_name: channel.client_name.clone(), receiver }))
        };
        let tls = self
            .tls
            .as_ref()
            .map(ServerTlsSettings::build)
            .transpose()
            .map_err(|error| error.under("tls"))?;
        Ok((self.channels.0.iter().map(gate).collect::<Result<_, SettingsError>>()?, tls))
    }

    /// Gives its address, and a task that ends once `stop` has changed and its work in progress is done.
    pub async fn listen(
        &self,
        manager: Arc<dyn QueueManager>,
        stop: watch::Receiver<()>,
    ) -> io::Result<(String, JoinHandle<()>)> {
        let (gates, tls) = self.build().map_err(io::Error::other)?;
        let socket = self.bind.listen().await?;
        let (address, limit) = (socket.local_addr()?.to_string(), self.max_connections.get() as usize);
        let listener = Arc::new(Listener { gates, tls, manager: manager.clone(), stop: stop.clone() });
        let serve = move |stream, peer| listener.clone().serve(stream, peer);
        let refuse = move |stream: TcpStream| {
            let caller = stream.peer_addr().map_or("a caller".into(), |peer| peer.to_string());
            let reason = "the listener has no room for another connection";
            tracing::warn!("channel listener: {caller} is dropped: {reason}");
            manager.refused(&caller, None, &[], reason);
            std::future::ready(())
        };
        Ok((address, tokio::spawn(accept_until(stop, socket, limit, serve, refuse))))
    }
}

impl Listener {
    async fn serve(self: Arc<Self>, stream: TcpStream, visitor: Visitor) {
        let (mut stop, peer) = (self.stop.clone(), visitor.address);
        let opened = tokio::select! {
            opened = self.open(stream) => opened,
            _ = stop.changed() => return,
        };
        let (who, result) = match opened {
            Ok(None) => return,
            Ok(Some((connection, name, gate))) => {
                let _working = visitor.work();
                let served = gate.receiver.serve(connection, peer.to_string(), self.manager.clone(), stop);
                (format!("channel {name}: {peer}"), served.await)
            }
            Err(fault) => (format!("channel listener: {peer}"), Err(fault)),
        };
        if let Err(fault) = result {
            tracing::warn!("{who} is dropped: {fault}");
            if let Fault::Denied { reason, .. } = &fault {
                self.manager.refused(&peer.to_string(), None, &[], reason);
            }
        }
    }

    /// Gives the connection if it is a sender's. A requester's goes to its transport, or is ended.
    async fn open(&self, stream: TcpStream) -> Result<Option<(Connection, &str, &Gate)>, Fault> {
        let (stream, caller) = match timeout(HANDSHAKE_LIMIT, admit(stream, self.tls.as_ref())).await {
            Err(_) => return Err(Fault::Silent(HANDSHAKE_LIMIT)),
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            Ok(admitted) => admitted.map_err(|error| io::Error::other(format!("TLS: {error}")))?,
        };
        let mut connection = Connection::new(stream);
        let (name, gate, role) = match self.identify(&mut connection, &caller).await {
            Ok(identified) => identified,
            Err(fault) => return connection.end(Err(fault)).await.map(|()| None),
        };
        let found = self.manager.sender(name);
        let sender =
            found.as_ref().and_then(|(destination, transport)| Some((destination.channel()?, transport)));
        let denial = match (role, sender) {
            (Role::Sender, Some((channel, _))) if channel.is_server() => {
                Fault::denied(format!("channel {name} is for sending from here"))
            }
            (Role::Sender, _) => {
                connection.send(&Control::Accept);
                return Ok(Some((connection, name, gate)));
            }
            (Role::Requester, None) => Fault::denied(format!("no transport here sends on channel {name}")),
            (Role::Requester, Some((_, transport))) if transport.status().borrow().stop_requested => {
                Fault::Denied { reason: format!("an operator has stopped channel {name}"), lasting: false }
            }
            (Role::Requester, Some((channel, transport))) => {
                if channel.is_server() {
                    connection.send(&Control::Accept);
                    channel.offer(connection);
                } else {
                    connection.close(&Control::CallBack).await;
                }
                transport.request();
                return Ok(None);
            }
        };
        connection.end(Err(denial)).await.map(|()| None)
    }

    async fn identify(
        &self,
        connection: &mut Connection,
        caller: &Caller,
    ) -> Result<(&str, &Gate, Role), Fault> {
        let Control::Open { channel, manager, role, token } = connection.read_control().await? else {
            return Err(Breach::Unexpected("an opening").into());
        };
        let unknown = || Fault::denied(format!("there is no channel {}", excerpt(channel.as_bytes())));
        let (name, gate) = self.gates.get_key_value(&channel).ok_or_else(unknown)?;
        if gate.token.as_ref().is_some_and(|wanted| !wanted.matches(token.unwrap_or_default().as_bytes())) {
            return Err(Fault::denied(format!("the token for channel {name} is missing or wrong")));
        }
        if gate.client_name.as_ref().is_some_and(|wanted| !caller.is_named(wanted)) {
            return Err(Fault::denied(format!("this certificate may not use channel {name}")));
        }
        check_manager(&manager, &*self.manager).map(|()| (name.as_str(), gate, role))
    }
}
