//! What librdkafka's errors mean for a link and for a message.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::watch;
use towline_connector::{Failure, FailureKind, excerpt};

/// The last error that has made the client useless. The library works round the others by itself.
#[derive(Default)]
pub(crate) struct FatalError(pub watch::Sender<Option<Failure>>);

impl FatalError {
    /// Keeps an error from the library's callback, if it is fatal.
    pub fn note(&self, error: &KafkaError, reason: &str) {
        if let Some(code @ (Code::Authentication | Code::SSL | Code::Fatal)) = error.rdkafka_error_code() {
            self.0.send_replace(Some(Failure { message: excerpt(reason.as_bytes()), ..failure(code) }));
        }
    }

    /// Waits until there is one.
    pub async fn wait(&self) -> Failure {
        let mut errors = self.0.subscribe();
        let found = errors.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
        found.unwrap_or_else(|| failure(Code::Fail))
    }
}

pub(crate) fn failure(code: Code) -> Failure {
    let of = |kind| Failure::new(kind, code);
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            Failure::bad_login(code).hint("the login is wrong; see `user`, `password` and `mechanism`, or `oauth2`")
        }
        Code::SSL => of(FailureKind::Misconfigured)
            .hint("a broker's certificate is not trusted; see `tls.ca_file`, since only a self-signed one can be pinned here"),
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

pub(crate) fn library_failure(error: KafkaError) -> Failure {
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

pub(crate) fn topic_is_new() -> Failure {
    Failure::new(FailureKind::NotNow, "the topic is a new one, and will be read from its start")
}

/// Passes over the errors that a consumer gets round by itself, as it reconnects and rejoins the group.
pub(crate) fn check_consumer_error(error: KafkaError) -> Result<(), Failure> {
    let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
    let code = error.rdkafka_error_code();
    let failure = library_failure(error);
    match code {
        // An offset that is out of range is dealt with when its partition is next fetched.
        Some(Code::AutoOffsetReset) => Ok(()),
        // The library would go on behind the records that it cannot read.
        Some(Code::BadMessage | Code::BadCompression | Code::NotImplemented) => {
            Err(failure
                .hint("some records are damaged or unreadable; to skip them, reset the group's offsets"))
        }
        Some(Code::InvalidSessionTimeout) => {
            Err(failure.hint("the brokers do not allow this `session_timeout`"))
        }
        Some(Code::AllBrokersDown) => Err(failure),
        _ if is_fatal || failure.kind == FailureKind::Misconfigured => Err(failure),
        _ => {
            tracing::warn!("Kafka: {failure}");
            Ok(())
        }
    }
}
