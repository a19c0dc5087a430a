//! The settings of the `channel` listener, and their checks.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};
use towline_connector::{Definitions, Listener, ListenerContext, ListenerSettings, check_name, check_token};
use towline_net::{Bind, ServerTls, ServerTlsSettings};
use towline_settings::{Secret, SettingsError};

use super::listener::{Channel, ChannelListener};
use super::receiver::{ReceiveSettings, Receiver, check_queues};
use crate::protocol::DEFAULT_PORT;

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

/// The `channels` setting, which may be one name, a list of names, or names with their settings.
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

impl ChannelListenerSettings {
    fn check(&self, defined: &Definitions) -> Result<(), SettingsError> {
        if self.channels.0.is_empty() {
            let error = SettingsError::new("`channels` is missing");
            return Err(error.help("name them, as in `channels: [PLANT.TO.HUB]`"));
        }
        if self.bind.exposure(self.tls.is_some()).is_clear_text() {
            let error = SettingsError::new("beyond loopback, a channel listener needs `tls`");
            return Err(error.help("give it `tls: {cert_file: FILE, key_file: FILE}`").under("bind"));
        }
        check_queues(self.queues.as_deref().unwrap_or_default(), defined)?;
        check_token(self.token.as_ref())?;
        for (name, channel) in &self.channels.0 {
            self.check_channel(name, channel, defined)
                .map_err(|error| error.under(name).under("channels"))?;
        }
        Ok(())
    }

    fn check_channel(
        &self,
        name: &str,
        channel: &ChannelSettings,
        defined: &Definitions,
    ) -> Result<(), SettingsError> {
        check_name(name)?;
        check_token(channel.token.as_ref())?;
        check_queues(channel.queues.as_deref().unwrap_or_default(), defined)?;
        let has_certificates = self.tls.as_ref().is_some_and(ServerTlsSettings::checks_callers);
        let has_login = has_certificates || channel.token.is_some() || self.token.is_some();
        let is_served = defined.served_channels.iter().any(|served| served == name);
        let is_exposed = !self.bind.is_loopback();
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
}

impl ListenerSettings for ChannelListenerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        self.check(context.defined)?;
        let tls = ServerTls::from_settings(self.tls.as_ref())?;
        let mut channels = HashMap::new();
        for (name, own) in self.channels.0 {
            let receiver = Receiver::new(&name, own.queues.or_else(|| self.queues.clone()), &self.receive)?;
            let token = own.token.or_else(|| self.token.clone());
            channels.insert(name, Channel { token, client_name: own.client_name, receiver });
        }
        let max_connections = self.max_connections.get() as usize;
        Ok(Box::new(ChannelListener { bind: self.bind, tls, channels: Arc::new(channels), max_connections }))
    }
}
