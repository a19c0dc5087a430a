//! Connects and logs in to a database.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Endpoint, Server, Stream, UsualPorts, broken};

use crate::errors::to_failure;
use crate::sql::Action;

pub(crate) const PORTS: UsualPorts = UsualPorts { plain: 5432, tls: 5432 };
/// The protocol's `SSLRequest` message.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// A database, and what each message does in it.
pub(crate) struct Database {
    pub server: Server,
    pub name: String,
    pub action: Action,
    /// The quoted name of the table of batch numbers, under `exactly_once`.
    pub state_table: Option<String>,
}

/// A session with the server. Dropping it closes the socket, even within a transaction.
pub(crate) struct Connection {
    pub client: Client,
    task: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Database {
    pub async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Connection, Failure> {
        connect(&self.server, &self.name, address, trace).await
    }
}

/// Logs in to the database of this `name`, at the server's address with this index.
pub(crate) async fn connect(
    server: &Server,
    name: &str,
    address: usize,
    trace: &mut Trace,
) -> Result<Connection, Failure> {
    let stream = dial(&server.endpoints[address], trace).await?;
    trace.begin("login");
    let mut login = Config::new();
    // The library must not ask for TLS, since the stream that it gets has been through any handshake.
    login
        .user(server.user.as_deref().unwrap_or_default())
        .password(server.password())
        .dbname(name)
        .application_name("towline")
        .ssl_mode(SslMode::Disable);
    let connected = login.connect_raw(stream, NoTls).await;
    let (client, driver) = connected.map_err(|error| to_failure(error).before_sending())?;
    trace.pass(server.logged_in());
    Ok(Connection { client, task: tokio::spawn(driver).abort_handle() })
}

async fn dial(endpoint: &Endpoint, trace: &mut Trace) -> Result<Box<dyn Stream>, Failure> {
    let mut stream = endpoint.reach(trace).await?;
    if endpoint.tls.is_some() {
        trace.begin("tls");
        let asked = async { stream.write_all(&TLS_REQUEST).await.and(stream.read_u8().await) };
        if asked.await.map_err(|error| broken(FailureKind::LinkDown, &error))? != b'S' {
            return Err(Failure::new(FailureKind::Misconfigured, "the server does not offer TLS")
                .hint("it needs `ssl = on`"));
        }
    }
    endpoint.secure(stream, trace).await
}
