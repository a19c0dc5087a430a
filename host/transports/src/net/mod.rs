//! Reaching a host, and being reached: name lookup, TCP and TLS.

mod access;
mod address;
mod listen;
mod race;
mod server_tls;
mod tls;

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

pub(crate) use self::access::{Network, check_caller, check_exposure};
pub(crate) use self::address::Address;
pub use self::listen::{Bind, Visitor};
pub(crate) use self::listen::{accept_until, linger};
pub(crate) use self::server_tls::{Caller, admit};
pub use self::server_tls::{ServerTls, ServerTlsSettings};
pub use self::tls::TlsSettings;
use self::tls::{Tls, tls_failure};
use crate::stages::Stages;
use crate::{Failure, FailureKind};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// One place to connect to, and how.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub address: Address,
    pub tls: Option<Tls>,
}

impl Endpoint {
    pub async fn dial(&self, stages: &mut Stages) -> Result<Box<dyn Stream>, Failure> {
        let stream = self.reach(stages).await?;
        self.secure(stream, stages).await
    }

    /// Makes any TLS handshake on a stream that [`Self::reach`] gave.
    pub async fn secure(&self, stream: TcpStream, stages: &mut Stages) -> Result<Box<dyn Stream>, Failure> {
        match &self.tls {
            Some(tls) => tls.handshake(&self.address.host, stream, stages).await,
            None => Ok(Box::new(stream)),
        }
    }

    /// Stops short of TLS, for a protocol that must ask for it.
    pub async fn reach(&self, stages: &mut Stages) -> Result<TcpStream, Failure> {
        stages.begin("lookup");
        let found = look_up(&self.address, stages.first_ip()).await?;
        stages.pass(found.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>().join(", "));

        stages.begin("tcp");
        let stream = race::connect_to_any(&found).await.map_err(connect_failure)?;
        stream.set_nodelay(true).map_err(connect_failure)?;
        stages.pass(format!("connected to {}", stream.peer_addr().map_err(connect_failure)?));

        Ok(stream)
    }
}

/// A host's IP addresses, starting with the one of this number.
pub(crate) async fn look_up(address: &Address, first_ip: usize) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host((address.host.as_str(), address.port)).await.map_err(lookup_failure)?;
    let mut found: Vec<_> = found.collect();
    let first = first_ip.checked_rem(found.len()).unwrap_or(0);
    found.rotate_left(first);
    Ok(found)
}

fn lookup_failure(error: io::Error) -> Failure {
    Failure::new(FailureKind::LinkDown, error)
        .hint("the host name is misspelt, or no name server can be reached")
}

fn connect_failure(error: io::Error) -> Failure {
    let hint = match error.kind() {
        io::ErrorKind::ConnectionRefused => {
            "nothing listens on that port: the service is down, or the port is wrong"
        }
        _ => "the host is down, or there is no route to it",
    };
    Failure::new(FailureKind::LinkDown, error).hint(hint)
}

/// Sorts an error on a link that was open. `kind` is what it means unless TLS is the cause.
pub(crate) fn broken(kind: FailureKind, error: &(dyn std::error::Error + 'static)) -> Failure {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    causes().find_map(|cause| tls_failure(cause.downcast_ref()?)).unwrap_or_else(|| {
        let message = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Failure::new(kind, message).hint("the destination closed the connection, or speaks another protocol")
    })
}
