//! The settings that a producer and a consumer share: how to reach the cluster and log in.

use rdkafka::config::ClientConfig;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{Failure, Trace};
use towline_net::{Server, TlsSettings};
use towline_settings::SettingsError;

/// How the password is proved, with SASL.
#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) enum Mechanism {
    #[default]
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub server: Server,
    pub config: ClientConfig,
}

impl Cluster {
    /// `options` are the further settings for librdkafka.
    pub fn new(
        server: Server,
        tls: Option<&TlsSettings>,
        mechanism: Mechanism,
        options: &[(&str, &str)],
    ) -> Result<Self, SettingsError> {
        if server.user.is_none() && !matches!(mechanism, Mechanism::Plain) {
            return Err(SettingsError::new("this needs a `user`").under("mechanism"));
        }
        let mut config = ClientConfig::new();
        let protocol = match (&server.user, tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        config
            .set("security.protocol", protocol)
            .set("client.id", "towline")
            .set("socket.nagle.disable", "true");
        config.set("allow.auto.create.topics", "false").set("enable.metrics.push", "false");
        // The library tries a name's next address only after this time, which must end before our own limit does.
        config.set("socket.connection.setup.timeout.ms", "4000");
        if let Some(user) = &server.user {
            let mechanism = match mechanism {
                Mechanism::Plain => "PLAIN",
                Mechanism::ScramSha256 => "SCRAM-SHA-256",
                Mechanism::ScramSha512 => "SCRAM-SHA-512",
            };
            config
                .set("sasl.mechanism", mechanism)
                .set("sasl.username", user)
                .set("sasl.password", server.password());
        }
        if let Some(TlsSettings { ca_file, cert_file, key_file, server_name }) = tls {
            if server_name.is_some() {
                let error =
                    SettingsError::new("each broker is verified by the name that the cluster gives for it");
                return Err(error.under("server_name").under("tls"));
            }
            for (key, file) in [("ca", ca_file), ("certificate", cert_file), ("key", key_file)] {
                if let Some(file) = file {
                    config.set(format!("ssl.{key}.location"), file.0.to_string_lossy());
                }
            }
        }
        for (key, value) in options {
            config.set(*key, *value);
        }
        Ok(Self { server, config })
    }

    /// Proves that a broker can be reached, which the library does not report by trace. Gives the settings to start from it.
    pub async fn reach(&self, address: usize, trace: &mut Trace) -> Result<ClientConfig, Failure> {
        let endpoint = &self.server.endpoints[address];
        endpoint.dial(trace).await?;
        let mut config = self.config.clone();
        config.set("bootstrap.servers", endpoint.address.to_string());
        trace.begin("login");
        Ok(config)
    }
}

pub(crate) fn check_topic(topic: &str) -> Result<(), SettingsError> {
    let is_plain = topic.bytes().all(|each| each.is_ascii_alphanumeric() || b"._-".contains(&each));
    if is_plain && (1..250).contains(&topic.len()) {
        return Ok(());
    }
    Err(SettingsError::new("a topic's name has up to 249 letters, digits, `.`, `_` and `-`").under("topic"))
}
