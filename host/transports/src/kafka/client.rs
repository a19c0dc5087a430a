//! What a producer and a consumer share: reaching the cluster, logging in, and the meaning of its errors.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::config::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use towline_settings::SettingsError;

use crate::failure::excerpt;
use crate::net::TlsSettings;
use crate::server::Server;
use crate::stages::Stages;
use crate::{Failure, FailureKind};

/// The library's question blocks and cannot be cancelled, so it is asked in short spells.
const METADATA_SPELL: Duration = Duration::from_millis(500);

/// How the password is proved, with SASL.
#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
pub(super) enum Mechanism {
    #[default]
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

pub(super) struct Cluster {
    pub server: Server,
    pub config: ClientConfig,
}

impl Cluster {
    pub fn new(
        server: Server,
        tls: Option<&TlsSettings>,
        mechanism: Mechanism,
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
                file.iter()
                    .for_each(|file| _ = config.set(format!("ssl.{key}.location"), file.0.to_string_lossy()));
            }
        }
        Ok(Self { server, config })
    }

    /// Proves that a broker can be reached, which the library does not report by stages. Gives the settings to start from it.
    pub async fn reach(&self, address: usize, stages: &mut Stages) -> Result<ClientConfig, Failure> {
        let (endpoint, mut config) = (&self.server.endpoints[address], self.config.clone());
        endpoint.dial(stages).await?;
        config.set("bootstrap.servers", endpoint.address.to_string());
        stages.begin("login");
        Ok(config)
    }
}

/// The last error that has made the client useless. The library works round the others by itself.
#[derive(Default)]
pub(super) struct Trouble(watch::Sender<Option<Failure>>);

impl Trouble {
    pub fn note(&self, error: &KafkaError, reason: &str) {
        if let Some(code @ (Code::Authentication | Code::SSL | Code::Fatal)) = error.rdkafka_error_code() {
            self.0.send_replace(Some(Failure { message: excerpt(reason.as_bytes()), ..failure(code) }));
        }
    }

    pub async fn arisen(&self) -> Failure {
        let mut news = self.0.subscribe();
        let found = news.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        found.unwrap_or_else(|| failure(Code::Fail))
    }
}

pub(super) fn failure(code: Code) -> Failure {
    let of = |kind| Failure::new(kind, code);
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            of(FailureKind::Misconfigured).hint("the login is wrong; see `user`, `password` and `mechanism`")
        }
        Code::SSL => {
            of(FailureKind::Misconfigured).hint("a broker's certificate is not trusted; see `tls.ca_file`")
        }
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic => {
            of(FailureKind::Misconfigured).hint("there is no such topic, and Towline creates none")
        }
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed => {
            of(FailureKind::Misconfigured).hint("the user lacks that right")
        }
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::InvalidMessage => of(FailureKind::Refused),
        Code::QueueFull | Code::NotEnoughReplicas | Code::LeaderNotAvailable => of(FailureKind::NotNow),
        Code::RequestTimedOut | Code::MessageTimedOut => {
            Failure { timed_out: true, ..of(FailureKind::InDoubt) }
        }
        _ => of(FailureKind::InDoubt),
    }
}

pub(super) fn library_failure(error: KafkaError) -> Failure {
    match error {
        // Its text would have the value, which may be the password.
        KafkaError::ClientConfig(_, _, key, _) => {
            Failure::new(FailureKind::Misconfigured, format!("librdkafka does not take this `{key}`"))
        }
        error => error
            .rdkafka_error_code()
            .map_or_else(|| Failure::new(FailureKind::Misconfigured, error), failure),
    }
}

/// A producer or a consumer. Ending one blocks, so that is left to a thread of its own.
pub(super) struct Client<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync + 'static> Client<T> {
    pub fn new(client: KafkaResult<T>) -> Result<Self, Failure> {
        client.map(|client| Self(Some(Arc::new(client)))).map_err(library_failure)
    }

    /// Waits for the cluster to describe a topic, and gives its number of partitions.
    pub async fn partitions(
        &self,
        topic: &str,
        describe: fn(&T, &str, Duration) -> KafkaResult<Metadata>,
    ) -> Result<usize, Failure> {
        loop {
            let (client, name) = (Self(self.0.clone()), topic.to_owned());
            let ask = move || {
                let metadata = describe(&client, &name, METADATA_SPELL).ok()?;
                let topic = metadata.topics().first()?;
                Some(topic.error().map_or(Ok(topic.partitions().len()), |code| Err(failure(code.into()))))
            };
            if let Ok(Some(answer)) = tokio::task::spawn_blocking(ask).await {
                let named = |failure: Failure| Failure {
                    message: format!("{topic}: {}", failure.message),
                    ..failure
                };
                return answer.map_err(|failure| named(failure.before_sending()));
            }
        }
    }

    /// Makes a call that blocks. If the future is dropped, the call still runs to its own time limit.
    pub async fn ask<A: Send + 'static>(
        &self,
        call: impl FnOnce(&T) -> KafkaResult<A> + Send + 'static,
    ) -> Result<A, Failure> {
        let client = Self(self.0.clone());
        let (answer, answered) = tokio::sync::oneshot::channel();
        // A stopping node would wait for a call on the runtime's own threads.
        let thread = std::thread::Builder::new().spawn(move || _ = answer.send(call(&client)));
        thread.map_err(|error| Failure::new(FailureKind::NotNow, error))?;
        answered.await.map_err(|_| failure(Code::Fail))?.map_err(library_failure)
    }

    /// Ends it, and waits for that.
    pub async fn close(mut self) {
        let (client, (done, ended)) = (self.0.take(), tokio::sync::oneshot::channel::<()>());
        let close = move || {
            // A call that is still in progress has the client too.
            while client.as_ref().is_some_and(|client| Arc::strong_count(client) > 1) {
                std::thread::sleep(Duration::from_millis(10));
            }
            drop((client, done));
        };
        _ = std::thread::Builder::new().spawn(close);
        _ = ended.await;
    }
}

impl<T: Send + Sync + 'static> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().expect("it is there until it is dropped")
    }
}

impl<T: Send + Sync + 'static> Drop for Client<T> {
    fn drop(&mut self) {
        if let Some(client) = self.0.take().and_then(Arc::into_inner) {
            _ = std::thread::Builder::new().spawn(move || drop(client));
        }
    }
}
