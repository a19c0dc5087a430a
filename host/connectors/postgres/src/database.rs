//! Connects and logs in to a database.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Endpoint, Server, Stream, broken};

use crate::errors::to_failure;
use crate::sql::Action;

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
        let stream = dial(&self.server.endpoints[address], trace).await?;
        trace.begin("login");
        let mut login = Config::new();
        // The library must not ask for TLS, since the stream that it gets has been through any handshake.
        login
            .user(self.server.user.as_deref().unwrap_or_default())
            .password(self.server.password())
            .dbname(&self.name)
            .application_name("towline")
            .ssl_mode(SslMode::Disable);
        let connected = login.connect_raw(stream, NoTls).await;
        let (client, driver) = connected.map_err(|error| to_failure(error).before_sending())?;
        trace.pass(self.server.logged_in());
        Ok(Connection { client, task: tokio::spawn(driver).abort_handle() })
    }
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
