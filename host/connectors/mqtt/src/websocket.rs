//! MQTT within a WebSocket, for sites that open only the web's ports.

use std::future::ready;
use std::io;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio_tungstenite::tungstenite::http::uri::{PathAndQuery, Uri};
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Error, Message};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Endpoint, Stream, UsualPorts, broken};
use towline_settings::SettingsError;

pub(crate) const PORTS: UsualPorts = UsualPorts { plain: 80, tls: 443 };

/// Cloud brokers limit a frame's size, and a packet may span frames.
const MAX_FRAME_BYTES: usize = 64 * 1024;

/// Where on a server the WebSocket is.
#[derive(Clone)]
pub(crate) struct WebSocket {
    path: PathAndQuery,
}

impl WebSocket {
    pub fn new(path: &str) -> Result<Self, SettingsError> {
        let path = path.parse().ok().filter(|_| path.starts_with('/'));
        path.map(|path| Self { path }).ok_or_else(|| SettingsError::new("this is a path, such as /mqtt"))
    }

    /// Upgrades a connection, and gives the bytes that it then carries.
    pub async fn open(
        &self,
        endpoint: &Endpoint,
        socket: Box<dyn Stream>,
        trace: &mut Trace,
    ) -> Result<Box<dyn Stream>, Failure> {
        trace.begin("websocket");
        let url =
            Uri::builder().scheme("ws").authority(host_header(endpoint)).path_and_query(self.path.clone());
        let url = url.build().map_err(|error| Failure::new(FailureKind::Misconfigured, error))?;
        let request = ClientRequestBuilder::new(url).with_sub_protocol("mqtt");
        let (socket, _) = tokio_tungstenite::client_async(request, socket).await.map_err(upgrade_failure)?;
        trace.pass(format!("{} carries MQTT", self.path.path()));

        let (outward, inward) = socket.split();
        let inward = inward.map_err(io_error).try_filter(|message| ready(message.is_binary()));
        let outward = outward.sink_map_err(io_error).with_flat_map(|bytes: Bytes| {
            let frames =
                bytes.chunks(MAX_FRAME_BYTES).map(|chunk| Ok(Message::Binary(bytes.slice_ref(chunk))));
            stream::iter(Vec::from_iter(frames))
        });
        let reader = StreamReader::new(inward.map_ok(Message::into_data));
        Ok(Box::new(tokio::io::join(reader, SinkWriter::new(CopyToBytes::new(outward)))))
    }
}

/// The usual port is left out, as a browser leaves it out, since gateways route by this text.
fn host_header(endpoint: &Endpoint) -> String {
    let usual = if endpoint.tls.is_some() { PORTS.tls } else { PORTS.plain };
    let address = endpoint.address.to_string();
    address.strip_suffix(&format!(":{usual}")).unwrap_or(&address).into()
}

fn io_error(error: Error) -> io::Error {
    if let Error::Io(error) = error { error } else { io::Error::other(error) }
}

fn upgrade_failure(error: Error) -> Failure {
    match error {
        Error::Io(error) => broken(FailureKind::LinkDown, &error),
        Error::Http(answer) => {
            let said = format!("the server answered HTTP {}", answer.status());
            match answer.status().as_u16() {
                429 | 500.. => {
                    Failure::new(FailureKind::LinkDown, said).hint("the broker behind it is down or busy")
                }
                _ => Failure::new(FailureKind::Misconfigured, said).hint("see the path in `websocket`"),
            }
        }
        error => Failure::new(FailureKind::LinkDown, error)
            .hint("that port may not speak WebSocket, or may need `tls`"),
    }
}
