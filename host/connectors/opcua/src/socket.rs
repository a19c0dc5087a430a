//! Gives the library a socket that the node has dialled. The library's own dialling has no stages, tries only a name's first
//! address, and leaves Nagle's delay on.

use std::future::ready;
use std::sync::{Arc, Mutex};

use opcua::client::ConnectionSource;
use opcua::client::transport::{
    Connector, RequestRecv, SecureChannelState, StreamConnection, StreamConnector, StreamTransport,
    TransportConfiguration,
};
use opcua::core::comms::tcp_codec::TcpCodec;
use opcua::types::{EndpointDescription, Error, StatusCode};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::FramedRead;

/// A socket for one connection. The library cannot reconnect with it, which leaves that to the source driver.
#[derive(Clone)]
pub(crate) struct Socket {
    stream: Arc<Mutex<Option<TcpStream>>>,
    url: String,
}

impl Socket {
    pub fn new(stream: TcpStream, url: &str) -> Self {
        Self { stream: Arc::new(Mutex::new(Some(stream))), url: url.into() }
    }
}

impl Connector for Socket {
    type Transport = StreamTransport<OwnedReadHalf, OwnedWriteHalf>;

    async fn connect(
        &self,
        channel: Arc<SecureChannelState>,
        requests: RequestRecv,
        configuration: TransportConfiguration,
    ) -> Result<Self::Transport, Error> {
        let hand_over = |url, options| {
            let halves =
                self.stream.lock().ok().and_then(|mut stream| stream.take()).map(TcpStream::into_split);
            let connection = halves.map(|(reader, writer)| {
                StreamConnection::new(FramedRead::new(reader, TcpCodec::new(options)), writer, url)
            });
            ready(
                connection
                    .ok_or_else(|| Error::new(StatusCode::BadConnectionClosed, "the connection has ended")),
            )
        };
        StreamConnector::new(hand_over, self.url.clone()).connect(channel, requests, configuration).await
    }

    fn default_endpoint(&self) -> EndpointDescription {
        self.url.as_str().into()
    }
}

impl ConnectionSource for Socket {
    type Builder = Self;

    fn get_connector(&self, _: &EndpointDescription) -> Result<Self, Error> {
        Ok(self.clone())
    }
}
