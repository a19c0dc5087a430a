//! A connection with one session.

use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::Session;
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::Server;

use crate::errors::{link_failure, login_failure};
use crate::relay::{BUFFER_BYTES, Captured, relay};

/// A broker that says nothing for this long is given up.
const IDLE_MILLISECONDS: u32 = 60_000;
/// How long the library gets to report what the broker said before it closed the socket.
const REPORT_LIMIT: Duration = Duration::from_millis(200);
/// This capability asks for a queue, where a broker would otherwise make a topic, which keeps nothing without a subscriber.
pub(crate) const QUEUE_CAPABILITY: &str = "queue";

pub(crate) struct Connection {
    pub session: SessionHandle<()>,
    pub captured: Arc<Mutex<Captured>>,
    handle: ConnectionHandle<()>,
    /// The task that owns the socket. The library's own tasks would go on writing to it after being dropped.
    relay_task: JoinSet<()>,
}

impl Connection {
    pub async fn open(
        server: &Server,
        address: usize,
        virtual_host: Option<&str>,
        trace: &mut Trace,
    ) -> Result<Self, Failure> {
        let endpoint = &server.endpoints[address];
        let socket = endpoint.dial(trace).await?;
        let (relay_end, library_end) = tokio::io::duplex(BUFFER_BYTES);
        let captured = Arc::new(Mutex::new(Captured::default()));
        let mut relay_task = JoinSet::new();
        relay_task.spawn(relay(socket, relay_end, captured.clone()));
        trace.begin("login");
        let login =
            |user: &String| SaslProfile::Plain { username: user.clone(), password: server.password().into() };
        let builder = fe2o3_amqp::Connection::builder()
            .container_id(format!("towline-{:016x}", fastrand::u64(..)))
            .hostname(virtual_host.unwrap_or(&endpoint.address.host))
            .idle_time_out(IDLE_MILLISECONDS)
            .sasl_profile(server.user.as_ref().map_or(SaslProfile::Anonymous, login));
        let mut handle = builder.open_with_stream(library_end).await.map_err(login_failure)?;
        let session =
            Session::begin(&mut handle).await.map_err(|error| link_failure(error).before_sending())?;
        trace.pass(server.logged_in());
        Ok(Self { session, captured, handle, relay_task })
    }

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
