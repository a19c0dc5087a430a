//! A connection with one session.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::connection::{ConnectionHandle, OpenError};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::sasl::SaslCode;
use fe2o3_amqp::{Connection, Session};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::wire::{self, BUFFER_BYTES, Captured};
use crate::failure::excerpt;
use crate::server::Server;
use crate::stages::Stages;
use crate::{Failure, FailureKind};

/// A broker that says nothing for this long is given up.
const IDLE_MILLISECONDS: u32 = 60_000;
/// How long the library gets to report what the broker said before it closed the socket.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// Asks for a queue, where a broker would otherwise make a topic, which keeps nothing without a subscriber.
pub(super) const QUEUE_CAPABILITY: &str = "queue";

pub(super) struct Conversation {
    pub session: SessionHandle<()>,
    pub captured: Arc<Mutex<Captured>>,
    connection: ConnectionHandle<()>,
    /// Owns the socket. The library's own tasks would go on writing to it after being dropped.
    pump: JoinSet<()>,
}

pub(super) fn failure(kind: FailureKind, error: impl Display) -> Failure {
    Failure::new(kind, excerpt(error.to_string().as_bytes()))
}

/// A broker can turn a link down by closing it, its session or the connection, so the condition is sought in the text.
pub(super) fn link_failure(error: impl Display + std::fmt::Debug) -> Failure {
    let said = format!("{error:?}");
    let has = |conditions: &[&str]| conditions.iter().any(|condition| said.contains(condition));
    let shown = said.split_once("description: Some(\"").and_then(|(_, rest)| rest.split_once("\")"));
    let shown = shown.map_or_else(|| error.to_string(), |(description, _)| description.into());
    if has(&["UnauthorizedAccess"]) {
        failure(FailureKind::Misconfigured, shown).hint("the user may not use that address")
    } else if has(&[
        "NotFound",
        "InvalidField",
        "NotAllowed",
        "ResourceDeleted",
        "IncomingTargetIsNone",
        "IncomingSourceIsNone",
    ]) {
        failure(FailureKind::Misconfigured, shown).hint("see `address`; RabbitMQ's are written /queues/NAME")
    } else {
        failure(FailureKind::InDoubt, shown)
            .hint("the broker closed the link, or has said nothing for a minute")
    }
}

fn login_failure(error: OpenError) -> Failure {
    match error {
        OpenError::SaslError { code: SaslCode::Auth | SaslCode::SysPerm, .. }
        | OpenError::NotImplemented(_) => failure(FailureKind::Misconfigured, error)
            .hint("the login is missing or wrong; see `user` and `password`"),
        OpenError::ProtocolHeaderMismatch(_) => failure(FailureKind::Misconfigured, error)
            .hint("that port does not speak AMQP 1.0, or needs `tls`"),
        OpenError::RemoteClosedWithError(_) => link_failure(error).before_sending(),
        _ => failure(FailureKind::LinkDown, error)
            .hint("the broker is starting or stopping, or wants a client certificate"),
    }
}

impl Conversation {
    pub async fn open(
        server: &Server,
        address: usize,
        virtual_host: Option<&str>,
        stages: &mut Stages,
    ) -> Result<Self, Failure> {
        let endpoint = &server.endpoints[address];
        let socket = endpoint.dial(stages).await?;
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        let captured = Arc::new(Mutex::new(Captured::default()));
        let mut pump = JoinSet::new();
        pump.spawn(wire::relay(socket, near, captured.clone()));
        stages.begin("login");
        let login =
            |user: &String| SaslProfile::Plain { username: user.clone(), password: server.password().into() };
        let builder = Connection::builder()
            .container_id(format!("towline-{:016x}", fastrand::u64(..)))
            .hostname(virtual_host.unwrap_or(&endpoint.address.host))
            .idle_time_out(IDLE_MILLISECONDS)
            .sasl_profile(server.user.as_ref().map_or(SaslProfile::Anonymous, login));
        let mut connection = builder.open_with_stream(far).await.map_err(login_failure)?;
        let session =
            Session::begin(&mut connection).await.map_err(|error| link_failure(error).before_sending())?;
        stages.pass(server.logged_in());
        Ok(Self { session, captured, connection, pump })
    }

    /// Ends once the socket has. The library would then leave a sender waiting for its outcomes for ever.
    pub async fn lost(&mut self) -> Failure {
        self.pump.join_next().await;
        tokio::time::sleep(LAST_WORDS).await;
        Failure::new(FailureKind::InDoubt, "the connection was lost")
    }

    pub fn has_ended(&self) -> bool {
        self.session.is_ended() || self.connection.is_closed()
    }

    pub async fn close(&mut self) {
        _ = self.session.end().await;
        _ = self.connection.close().await;
    }
}
