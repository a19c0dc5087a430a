//! The settings that a producer and a consumer share: how to reach the cluster and log in.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use rdkafka::ClientContext;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{Failure, Trace};
use towline_net::http::client::{OAuth2Settings, TokenRoute};
use towline_net::{Server, TlsSettings};
use towline_settings::SettingsError;

use crate::client::{Client, Native};
use crate::oauth::OAuthLogin;

/// How long a token server has to answer.
const TOKEN_LIMIT: Duration = Duration::from_secs(5);

const COMMON_OPTIONS: [(&str, &str); 6] = [
    ("client.id", "towline"),
    ("socket.nagle.disable", "true"),
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    // The library tries a name's next address only after this time, which must end before our own limit does.
    ("socket.connection.setup.timeout.ms", "4000"),
    // This is how soon new partitions are noticed.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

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

/// The settings that say how to reach a cluster.
pub(crate) struct Access<'a> {
    pub server: Server,
    pub tls: Option<&'a TlsSettings>,
    pub mechanism: Mechanism,
    pub oauth2: Option<&'a OAuth2Settings>,
    pub sasl_extensions: &'a IndexMap<String, String>,
    pub password_in_clear: bool,
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub server: Server,
    pub config: ClientConfig,
    oauth: Option<Arc<OAuthLogin>>,
}

impl Cluster {
    /// `options` are the further settings for librdkafka.
    pub fn new(access: Access, options: &[(&str, &str)]) -> Result<Self, SettingsError> {
        // Started this way, OpenSSL does not free its state at exit, which would crash a client's thread that still runs.
        openssl_sys::init();
        let mut config = ClientConfig::new();
        for (key, value) in COMMON_OPTIONS.iter().chain(options) {
            config.set(*key, *value);
        }
        let oauth = access.oauth()?.map(Arc::new);
        access.set_login(&mut config)?;
        if let Some(tls) = access.tls {
            set_tls(tls, &mut config).map_err(|error| error.under("tls"))?;
        }
        Ok(Self { server: access.server, config, oauth })
    }

    /// Starts a client from one broker. It first proves that the broker can be reached, which the library does not trace.
    pub async fn connect<C: ClientContext, T: Native + FromClientConfigAndContext<C>>(
        &self,
        address: usize,
        context: C,
        trace: &mut Trace,
    ) -> Result<Client<T>, Failure> {
        let endpoint = &self.server.endpoints[address];
        endpoint.dial(trace).await?;
        let oauth = match &self.oauth {
            Some(login) => Some((login.clone(), login.first_token(trace).await?)),
            None => None,
        };
        trace.begin("login");
        let mut config = self.config.clone();
        config.set("bootstrap.servers", endpoint.address.to_string());
        let mut client = Client::<T>::new(config.create_with_context(context))?;
        if let Some((login, token)) = oauth {
            login.hand_over(&client, &token)?;
            client.accompany(|client| async move { login.renew(client, token).await });
        }
        Ok(client)
    }

    /// What `validate` says of a login that has passed.
    pub fn logged_in(&self) -> String {
        if self.oauth.is_some() { "the token is accepted".into() } else { self.server.logged_in() }
    }
}

impl Access<'_> {
    fn oauth(&self) -> Result<Option<OAuthLogin>, SettingsError> {
        let Some(settings) = self.oauth2 else {
            let error = SettingsError::new("this needs `oauth2`").under("sasl_extensions");
            return if self.sasl_extensions.is_empty() { Ok(None) } else { Err(error) };
        };
        if self.server.user.is_some() {
            return Err(SettingsError::new("give either `user` or `oauth2`"));
        }
        let help = "add `tls: {}`, or `password_in_clear: true` if the cluster has no TLS";
        self.server.exposure().check_secret("the token", self.password_in_clear, help)?;
        let route = TokenRoute {
            tls: self.tls.map(TlsSettings::for_another_server),
            proxy: None,
            password_in_clear: self.password_in_clear,
            time_limit: TOKEN_LIMIT,
        };
        let tokens = settings.build(route).map_err(|error| error.under("oauth2"))?;
        OAuthLogin::new(tokens, self.sasl_extensions).map(Some)
    }

    fn set_login(&self, config: &mut ClientConfig) -> Result<(), SettingsError> {
        let mechanism = match (&self.server.user, self.mechanism) {
            (None, Mechanism::Plain) => self.oauth2.map(|_| "OAUTHBEARER"),
            (None, _) => return Err(SettingsError::new("this needs a `user`").under("mechanism")),
            (Some(_), Mechanism::Plain) => Some("PLAIN"),
            (Some(_), Mechanism::ScramSha256) => Some("SCRAM-SHA-256"),
            (Some(_), Mechanism::ScramSha512) => Some("SCRAM-SHA-512"),
        };
        let protocol = match (mechanism, self.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        config.set("security.protocol", protocol);
        if let Some(mechanism) = mechanism {
            config.set("sasl.mechanism", mechanism);
        }
        if let Some(user) = &self.server.user {
            config.set("sasl.username", user).set("sasl.password", self.server.password());
        }
        Ok(())
    }
}

fn set_tls(tls: &TlsSettings, config: &mut ClientConfig) -> Result<(), SettingsError> {
    let TlsSettings { ca_file, pin_file, cert_file, key_file, server_name, alpn } = tls;
    if server_name.is_some() {
        let error = SettingsError::new("each broker is verified by the name that the cluster gives for it");
        return Err(error.under("server_name"));
    }
    if alpn.is_some() {
        return Err(SettingsError::new("Kafka does not use this").under("alpn"));
    }
    for (key, file) in [("ca", ca_file), ("ca", pin_file), ("certificate", cert_file), ("key", key_file)] {
        if let Some(file) = file {
            config.set(format!("ssl.{key}.location"), file.0.to_string_lossy());
        }
    }
    if pin_file.is_some() {
        config.set("ssl.endpoint.identification.algorithm", "none");
    }
    Ok(())
}

pub(crate) fn check_topic(topic: &str) -> Result<(), SettingsError> {
    let is_plain = topic.bytes().all(|each| each.is_ascii_alphanumeric() || b"._-".contains(&each));
    if is_plain && (1..250).contains(&topic.len()) {
        return Ok(());
    }
    Err(SettingsError::new("a topic's name has up to 249 letters, digits, `.`, `_` and `-`").under("topic"))
}
