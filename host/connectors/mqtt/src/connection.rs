//! A connection to a broker, which writes and reads at once so that neither side can block the other.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Server, Stream, broken};
use towline_settings::{Period, SettingsError};

use crate::packets::{ConnAck, Connect, DISCONNECT, Incoming, Persistence, Version};
use crate::reasons::violation;
use crate::websocket::WebSocket;

const READ_SIZE: usize = 64 * 1024;
/// How long the socket is still read after a write has failed, since the broker may have answered before it hung up.
const READ_AFTER_WRITE_ERROR: Duration = Duration::from_millis(200);

/// The checked settings for connecting.
#[derive(Clone)]
pub(crate) struct Broker {
    pub server: Server,
    websocket: Option<WebSocket>,
    pub version: Version,
    keep_alive: u16,
}

pub(crate) struct Connection {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    incoming: BytesMut,
    /// The packets that are not yet written.
    pub outgoing: BytesMut,
    pub version: Version,
    /// What the broker granted at login.
    pub terms: ConnAck,
    pub keep_alive: Duration,
}

pub(crate) fn default_keep_alive() -> Period {
    Period::seconds(60)
}

/// A client id that no other connection has. Every broker takes 23 letters and digits.
pub(crate) fn random_client_id() -> String {
    format!("towline{:016x}", fastrand::u64(..))
}

impl Broker {
    pub fn new(
        server: Server,
        websocket: Option<&str>,
        version: Version,
        keep_alive: Period,
    ) -> Result<Self, SettingsError> {
        let websocket =
            websocket.map(WebSocket::new).transpose().map_err(|error| error.under("websocket"))?;
        match keep_alive.0.as_secs().try_into() {
            Ok(keep_alive @ 1..) => Ok(Self { server, websocket, version, keep_alive }),
            _ => Err(SettingsError::new("this must be from 1s to 18h").under("keep_alive")),
        }
    }

    /// Connects and logs in. Without `persistence`, it starts a clean session.
    pub async fn connect(
        &self,
        address: usize,
        client_id: &str,
        persistence: Option<Persistence>,
        trace: &mut Trace,
    ) -> Result<Connection, Failure> {
        let endpoint = &self.server.endpoints[address];
        let mut socket = endpoint.dial(trace).await?;
        if let Some(websocket) = &self.websocket {
            socket = websocket.open(endpoint, socket, trace).await?;
        }
        let (reader, writer) = tokio::io::split(socket);
        trace.begin("login");
        let mut connection = Connection {
            reader,
            writer,
            incoming: BytesMut::new(),
            outgoing: BytesMut::new(),
            version: self.version,
            terms: ConnAck::default(),
            keep_alive: Duration::ZERO,
        };
        let login = self.server.user.as_deref().map(|user| (user, self.server.password()));
        let request = Connect { client_id, login, keep_alive: self.keep_alive, persistence };
        self.version.connect(&request, &mut connection.outgoing)?;
        let Incoming::ConnAck(terms) = connection.next().await.map_err(Failure::before_sending)? else {
            return Err(violation("the broker did not answer the login").before_sending());
        };
        let seconds = terms.keep_alive.filter(|seconds| *seconds > 0).unwrap_or(self.keep_alive);
        trace.pass(self.server.logged_in());
        Ok(Connection { terms, keep_alive: Duration::from_secs(seconds.into()), ..connection })
    }
}

impl Connection {
    /// Takes a packet that has already been read, if there is one.
    pub fn ready(&mut self) -> Result<Option<Incoming>, Failure> {
        self.version.read(&mut self.incoming)
    }

    /// Writes what is waiting, until a packet has come. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        loop {
            if let Some(packet) = self.ready()? {
                return Ok(packet);
            }
            self.incoming.reserve(READ_SIZE);
            let write = async {
                let Err(error) = write_out(&mut self.writer, &mut self.outgoing).await else {
                    return std::future::pending().await;
                };
                tokio::time::sleep(READ_AFTER_WRITE_ERROR).await;
                Err(error)
            };
            let count = tokio::select! {
                biased;
                count = self.reader.read_buf(&mut self.incoming) => count,
                failed = write => failed,
            };
            if count.map_err(lost)? == 0 {
                return Err(lost(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// Writes what is waiting, and reads nothing.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        write_out(&mut self.writer, &mut self.outgoing).await.map_err(lost)
    }

    /// Waits for the broker to read to the end, since closing with its packets unread would reset the connection.
    pub async fn close(&mut self) {
        self.outgoing.extend(DISCONNECT);
        while self.next().await.is_ok() {}
    }
}

async fn write_out(writer: &mut WriteHalf<Box<dyn Stream>>, outgoing: &mut BytesMut) -> io::Result<()> {
    writer.write_all_buf(outgoing).await?;
    writer.flush().await
}

fn lost(error: io::Error) -> Failure {
    broken(FailureKind::InDoubt, &error)
}
