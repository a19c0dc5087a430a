//! A connection with one session.

use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::Session;
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Server, TlsSettings};
use towline_settings::SettingsError;

use crate::errors::{link_failure, login_failure};
use crate::external;
use crate::relay::{BUFFER_BYTES, Captured, Detaches, relay};

/// A broker that says nothing for this long is given up.
const IDLE_MILLISECONDS: u32 = 60_000;
/// How long the library gets to report what the broker said before it closed the socket.
const REPORT_LIMIT: Duration = Duration::from_millis(200);
/// This capability asks for a queue, where a broker would otherwise make a topic, which keeps nothing without a subscriber.
pub(crate) const QUEUE_CAPABILITY: &str = "queue";
pub(crate) const TOPIC_CAPABILITY: &str = "topic";

/// How the node proves who it is, with SASL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AmqpMechanism")]
pub(crate) enum Mechanism {
    /// With `user` and `password`, or anonymously without them.
    #[default]
    Plain,
    /// With the client certificate in `tls`.
    External,
}

/// The checked settings for connecting.
#[derive(Clone)]
pub(crate) struct Broker {
    pub server: Server,
    mechanism: Mechanism,
    virtual_host: Option<String>,
}

pub(crate) struct Connection {
    pub session: SessionHandle<()>,
    pub captured: Arc<Mutex<Captured>>,
    handle: ConnectionHandle<()>,
    /// The task that owns the socket. The library's own tasks would go on writing to it after being dropped.
    relay_task: JoinSet<()>,
}

impl Broker {
    pub fn new(
        server: Server,
        tls: Option<&TlsSettings>,
        mechanism: Mechanism,
        virtual_host: Option<&str>,
    ) -> Result<Self, SettingsError> {
        let has_certificate = tls.is_some_and(|tls| tls.cert_file.is_some());
        if mechanism == Mechanism::External && (server.user.is_some() || !has_certificate) {
            return Err(SettingsError::new("this needs `tls.cert_file`, and no `user`").under("mechanism"));
        }
        Ok(Self { server, mechanism, virtual_host: virtual_host.map(Into::into) })
    }

    /// Connects and logs in. A durable subscription belongs to a `client_id`, and a connection that has one never ends it.
    pub async fn connect(
        &self,
        address: usize,
        client_id: Option<&str>,
        trace: &mut Trace,
    ) -> Result<Connection, Failure> {
        let endpoint = &self.server.endpoints[address];
        let mut socket = endpoint.dial(trace).await?;
        trace.begin("login");
        if self.mechanism == Mechanism::External {
            external::log_in(&mut socket).await?;
        }
        let (relay_end, library_end) = tokio::io::duplex(BUFFER_BYTES);
        let captured = Arc::new(Mutex::new(Captured::default()));
        let detaches = if client_id.is_some() { Detaches::HangUp } else { Detaches::Send };
        let mut relay_task = JoinSet::new();
        relay_task.spawn(relay(socket, relay_end, captured.clone(), detaches));
        let mut builder = fe2o3_amqp::Connection::builder()
            .container_id(client_id.map_or_else(|| format!("towline-{:016x}", fastrand::u64(..)), Into::into))
            .hostname(self.virtual_host.as_deref().unwrap_or(&endpoint.address.host))
            .idle_time_out(IDLE_MILLISECONDS);
        if self.mechanism == Mechanism::Plain {
            let password = self.server.password().into();
            let login = |username| SaslProfile::Plain { username, password };
            builder = builder.sasl_profile(self.server.user.clone().map_or(SaslProfile::Anonymous, login));
        }
        let mut handle = builder.open_with_stream(library_end).await.map_err(login_failure)?;
        let session =
            Session::begin(&mut handle).await.map_err(|error| link_failure(error).before_sending())?;
        trace.pass(match self.mechanism {
            Mechanism::Plain => self.server.logged_in(),
            Mechanism::External => "accepted by its client certificate".into(),
        });
        Ok(Connection { session, captured, handle, relay_task })
    }
}

impl Connection {
    /// Waits until the socket has closed. The library would then leave a sender waiting for its outcomes for ever.
    pub async fn lost(&mut self) -> Failure {
        self.relay_task.join_next().await;
        tokio::time::sleep(REPORT_LIMIT).await;
        Failure::new(FailureKind::InDoubt, "the connection was lost")
    }

    pub fn has_ended(&self) -> bool {
        self.session.is_ended() || self.handle.is_closed()
    }

    pub async fn close(&mut self) {
        _ = self.session.end().await;
        _ = self.handle.close().await;
    }
}
