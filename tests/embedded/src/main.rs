//! Towline with a connector of its own. In `lines`, each line over TCP is answered with `OK`, `BAD` or `FULL`.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use towline_connector::{FailureKind::*, *};
use towline_net::{Address, Endpoint, Stream, broken};
use towline_settings::SettingsError;

fn main() -> std::process::ExitCode {
    let mut registry = towline::registry();
    registry.add_destination::<Settings>("lines");
    registry.add_source::<Settings>("lines");
    towline::main(registry)
}

/// A server of lines. A listener also needs the `map` that they are for.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    host: String,
    port: u16,
    map: Option<String>,
}
impl DestinationSettings for Settings {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        Ok(Box::new(Receiver(Endpoint { address: Address::new(&self.host, self.port)?, tls: None })))
    }
}
impl SourceSettings for Settings {
    fn build(self, _: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let map = self.map.ok_or_else(|| SettingsError::new("a listener needs a `map`"))?;
        Ok(Box::new(Sender(Endpoint { address: Address::new(&self.host, self.port)?, tls: None }, map)))
    }
}

struct Receiver(Endpoint);
#[async_trait]
impl Destination for Receiver {
    fn addresses(&self) -> Vec<String> {
        vec![self.0.address.to_string()]
    }
    async fn connect(&self, _: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(Connection(BufReader::new(self.0.dial(trace).await?))))
    }
    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), Unfit> {
        if payload.contains(&b'\n') { Err(Unfit::new("the payload has a line break")) } else { Ok(()) }
    }
}

struct Sender(Endpoint, String);
#[async_trait]
impl Source for Sender {
    fn addresses(&self) -> Vec<String> {
        vec![self.0.address.to_string()]
    }
    fn target(&self) -> Target {
        Target::Map(self.1.clone())
    }
    async fn open(&self, _: usize, _: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        Ok(Box::new(Connection(BufReader::new(self.0.dial(&mut Trace::default()).await?))))
    }
    async fn probe(&self, _: usize, trace: &mut Trace) -> Result<(), Failure> {
        self.0.dial(trace).await.map(drop)
    }
}

struct Connection(BufReader<Box<dyn Stream>>);
impl Connection {
    async fn read(&mut self) -> Result<Vec<u8>, Failure> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await.map_err(|error| broken(InDoubt, &error))?;
        line.pop_if(|end| *end == b'\n').map(|_| line).ok_or(Failure::new(InDoubt, "the server hung up"))
    }
}
#[async_trait]
impl Link for Connection {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        for (index, message) in batch.messages().iter().enumerate() {
            let line = [message.payload(), b"\n"].concat();
            self.0.write_all(&line).await.map_err(|error| broken(InDoubt, &error))?;
            match &self.read().await?[..] {
                b"OK" => batch.confirm(index),
                b"BAD" => return Err(Failure::new(Refused, "the server refused it").at_message(index)),
                other => return Err(Failure::new(NotNow, excerpt(other))),
            }
        }
        Ok(Confirmation::new("OK"))
    }
}
#[async_trait]
impl Subscription for Connection {
    /// An idle server sends an empty line every second, so a longer silence is a hang.
    async fn receive(&mut self) -> Result<Received, Failure> {
        let line = tokio::time::timeout(std::time::Duration::from_secs(3), self.read()).await;
        let line = line.map_err(|_| Failure::new(LinkDown, "the server is silent"))??;
        Ok(Received::Records(if line.is_empty() { Vec::new() } else { vec![Record::new(line)] }))
    }
    async fn acknowledge(&mut self, _: usize) -> Result<(), Failure> {
        self.0.write_all(b"OK\n").await.map_err(|error| broken(LinkDown, &error))
    }
}
