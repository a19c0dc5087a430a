//! Connects to one address: name lookup, TCP and TLS.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, Trace};

use crate::{Address, ClientTls, Stream};

/// How long one of a name's IP addresses has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// One place to connect to, and how.
#[derive(Clone)]
pub struct Endpoint {
    /// Its host and port.
    pub address: Address,
    /// Set if the connection uses TLS.
    pub tls: Option<ClientTls>,
}

impl Endpoint {
    /// Connects, and makes any TLS handshake.
    pub async fn dial(&self, trace: &mut Trace) -> Result<Box<dyn Stream>, Failure> {
        let stream = self.reach(trace).await?;
        self.secure(stream, trace).await
    }

    /// Connects but stops short of TLS, for a protocol that must ask for it.
    pub async fn reach(&self, trace: &mut Trace) -> Result<TcpStream, Failure> {
        trace.begin("lookup");
        let found = look_up(&self.address, trace.first_ip()).await?;
        trace.pass(found.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>().join(", "));

        trace.begin("tcp");
        let stream = connect_to_any(&found).await.map_err(connect_failure)?;
        stream.set_nodelay(true).map_err(connect_failure)?;
        trace.pass(format!("connected to {}", stream.peer_addr().map_err(connect_failure)?));
        Ok(stream)
    }

    /// Makes any TLS handshake on a stream that [`Self::reach`] gave.
    pub async fn secure(
        &self,
        stream: impl Stream + 'static,
        trace: &mut Trace,
    ) -> Result<Box<dyn Stream>, Failure> {
        match &self.tls {
            Some(tls) => tls.handshake(&self.address.host, stream, trace).await,
            None => Ok(Box::new(stream)),
        }
    }
}

/// A host's IP addresses, rotated so that the one at index `first_ip` comes first.
pub async fn look_up(address: &Address, first_ip: usize) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host((address.host.as_str(), address.port)).await.map_err(lookup_failure)?;
    let mut found: Vec<_> = found.collect();
    let first = first_ip.checked_rem(found.len()).unwrap_or(0);
    found.rotate_left(first);
    Ok(found)
}

/// Races the addresses as RFC 8305 describes. It tries them in order, abandons none until one has connected, and fails
/// with the last error.
async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    if let [only] = addresses {
        return TcpStream::connect(only).await;
    }
    let mut waiting = addresses.iter().copied();
    let mut attempts = JoinSet::new();
    let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(address));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(ended)) => match ended? {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            },
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

fn lookup_failure(error: io::Error) -> Failure {
    Failure::new(FailureKind::LinkDown, error)
        .hint("the host name is misspelt, or no name server can be reached")
}

fn connect_failure(error: io::Error) -> Failure {
    let hint = if error.kind() == io::ErrorKind::ConnectionRefused {
        "nothing listens on that port: the service is down, or the port is wrong"
    } else {
        "the host is down, or there is no route to it"
    };
    Failure::new(FailureKind::LinkDown, error).hint(hint)
}
