//! Towline with a connector of its own. A frame is a 2-byte length and a body, and its answer is `Y`, `N` or `B`.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_connector::{FailureKind::*, *};
use towline_net::{Address, Endpoint, Stream, broken};
use towline_settings::SettingsError;

fn main() -> std::process::ExitCode {
    let mut registry = towline::registry();
    registry.add_destination::<Server>("frames");
    registry.add_source::<Server>("frames");
    towline::main(registry)
}

/// A server of frames. A listener also needs the `map` that they are for.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Server {
    address: std::net::SocketAddr,
    map: Option<String>,
}

struct Connection(Box<dyn Stream>);

async fn dial(server: &Server, trace: &mut Trace) -> Result<Box<Connection>, Failure> {
    let address = Address { host: server.address.ip().to_string(), port: server.address.port() };
    Ok(Box::new(Connection(Endpoint { address, tls: None }.dial(trace).await?)))
}

impl DestinationSettings for Server {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Destination for Server {
    fn addresses(&self) -> Vec<String> {
        vec![self.address.to_string()]
    }
    async fn connect(&self, _: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(dial(self, trace).await?)
    }
}

#[async_trait]
impl Link for Connection {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        for (index, message) in batch.messages().iter().enumerate() {
            let length = u16::try_from(message.payload().len()).map_err(|_| Unfit::new("it is too long"))?;
            let frame = [&length.to_be_bytes(), message.payload()].concat();
            self.0.write_all(&frame).await.map_err(|error| broken(InDoubt, &error))?;
            match self.0.read_u8().await.map_err(|error| broken(InDoubt, &error))? {
                b'Y' => batch.confirm(index),
                b'N' => return Err(Failure::new(Refused, "the server refused it")),
                _ => return Err(Failure::new(NotNow, "the server is busy")),
            }
        }
        Ok(Confirmation::new("taken"))
    }
}

impl SourceSettings for Server {
    fn build(self, _: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        if self.map.is_some() { Ok(Box::new(self)) } else { Err(SettingsError::new("give a `map`")) }
    }
}

#[async_trait]
impl Source for Server {
    fn addresses(&self) -> Vec<String> {
        vec![self.address.to_string()]
    }
    fn target(&self) -> Target {
        Target::Map(self.map.clone().unwrap_or_default())
    }
    async fn open(&self, _: usize, _: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        Ok(dial(self, &mut Trace::default()).await?)
    }
    async fn probe(&self, _: usize, trace: &mut Trace) -> Result<(), Failure> {
        dial(self, trace).await.map(drop)
    }
}

#[async_trait]
impl Subscription for Connection {
    /// An idle server sends an empty frame every second, so a longer silence is a hang.
    async fn receive(&mut self) -> Result<Received, Failure> {
        let frame = tokio::time::timeout(std::time::Duration::from_secs(3), async {
            let mut body = vec![0; self.0.read_u16().await?.into()];
            self.0.read_exact(&mut body).await.map(|_| body)
        });
        let body = frame.await.map_err(Into::into).flatten().map_err(|why| Failure::new(LinkDown, why))?;
        Ok(Received::Records(if body.is_empty() { Vec::new() } else { vec![Record::new(body)] }))
    }
    async fn acknowledge(&mut self, _: usize) -> Result<(), Failure> {
        self.0.write_u8(b'Y').await.map_err(|error| broken(LinkDown, &error))
    }
}
