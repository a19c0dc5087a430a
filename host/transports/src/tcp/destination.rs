//! The `tcp` destination.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use towline_queue::Message;
use towline_settings::SettingsError;

use super::framing::Framing;
use crate::failure::excerpt;
use crate::net::{Address, Endpoint, Stream, TlsSettings, broken};
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Link};

const MAX_REPLY_BYTES: usize = 64 * 1024;
/// How long a new connection is watched for a refusal that comes only after the handshake.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// Writes each payload to a TCP stream.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TcpSettings {
    /// The host's name or address.
    host: Option<String>,
    /// Its port, and the default port in `connections`.
    port: Option<u16>,
    /// In place of `host`, several to try in order: `a(9000),b(9000)`.
    connections: Option<String>,
    /// How the receiver confirms a message. It must be given, since a socket write proves nothing.
    #[schemars(required)]
    ack: Option<Ack>,
    /// How messages, and the receiver's replies, are set apart.
    #[serde(default)]
    framing: Framing,
    /// Whether the connection is kept, or made anew for each message.
    #[serde(default)]
    connection: Lifetime,
    /// Turns on TLS. `tls: {}` trusts the system's authorities.
    tls: Option<TlsSettings>,
}

/// How a receiver confirms a message.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Ack {
    /// It does not. Messages count as delivered once written, and those in transit when the link breaks are lost.
    None,
    /// It answers each message with a framed reply, which starts with one of these words.
    Reply(Words),
    /// It answers each message with one of these words, unframed, such as the single byte "\x06".
    Bytes(Words),
}

/// A receiver's answers. Any other holds the queue as misconfigured.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Words {
    /// The message was taken.
    confirmed: String,
    /// The message is bad.
    refused: Option<String>,
    /// The receiver is busy.
    not_now: Option<String>,
}

/// How long a connection lasts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Lifetime {
    #[default]
    Kept,
    PerMessage,
}

#[derive(Clone)]
struct Protocol {
    ack: Ack,
    framing: Framing,
    lifetime: Lifetime,
}

pub(crate) struct TcpDestination {
    endpoints: Vec<Endpoint>,
    protocol: Protocol,
}

impl TcpSettings {
    pub(crate) fn build(&self) -> Result<TcpDestination, SettingsError> {
        let addresses = match (&self.host, self.port, &self.connections) {
            (Some(host), Some(port), None) => {
                vec![Address::new(host, port).map_err(|error| error.under("host"))?]
            }
            (None, port, Some(list)) => Address::parse_list(list, port)?,
            _ => return Err(SettingsError::new("give either `host` and `port`, or `connections`")),
        };
        let ack = self.ack.clone().ok_or_else(|| {
            SettingsError::new("`ack` is missing, and a socket write does not prove delivery").help(
                "use `ack: {reply: {confirmed: OK}}`, or `ack: none` to accept losses when the link breaks",
            )
        })?;
        if let Ack::Reply(words) | Ack::Bytes(words) = &ack
            && words.meanings().any(|(word, _)| word.is_empty())
        {
            return Err(SettingsError::new("an answer cannot be empty").under("ack"));
        }
        self.framing.check().map_err(|error| error.under("framing"))?;
        let tls =
            self.tls.as_ref().map(TlsSettings::build).transpose().map_err(|error| error.under("tls"))?;
        Ok(TcpDestination {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            protocol: Protocol { ack, framing: self.framing.clone(), lifetime: self.connection },
        })
    }
}

impl Words {
    /// Each word, with the kind of failure that it stands for.
    fn meanings(&self) -> impl Iterator<Item = (&[u8], Option<FailureKind>)> {
        let words = [
            (self.refused.as_ref(), Some(FailureKind::Refused)),
            (self.not_now.as_ref(), Some(FailureKind::NotNow)),
            (Some(&self.confirmed), None),
        ];
        words.into_iter().filter_map(|(word, kind)| Some((word?.as_bytes(), kind)))
    }

    fn judge(&self, reply: &[u8]) -> Result<String, Failure> {
        let starts_with_word = |word: &[u8]| {
            reply.strip_prefix(word).is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
        };
        let said = format!("the receiver answered \"{}\"", reply[..reply.len().min(200)].escape_ascii());
        match self.meanings().filter(|(word, _)| starts_with_word(word)).max_by_key(|(word, _)| word.len()) {
            Some((_, None)) => Ok(excerpt(reply)),
            Some((_, Some(kind))) => Err(Failure::new(kind, said)),
            None => Err(Failure::new(FailureKind::Misconfigured, said).hint("`ack` lists no such answer")),
        }
    }

    /// Reads until what has come is one of the words, or can no longer become one.
    async fn read_unframed(&self, stream: &mut Connection) -> io::Result<Vec<u8>> {
        let mut reply = Vec::new();
        while self.meanings().all(|(word, _)| word != reply)
            && self.meanings().any(|(word, _)| word.starts_with(&reply))
        {
            reply.push(stream.read_u8().await?);
        }
        Ok(reply)
    }
}

#[async_trait]
impl Destination for TcpDestination {
    fn addresses(&self) -> Vec<String> {
        self.endpoints.iter().map(|endpoint| endpoint.address.to_string()).collect()
    }

    fn takes_one_at_a_time(&self) -> bool {
        self.protocol.lifetime == Lifetime::PerMessage || !matches!(self.protocol.ack, Ack::None)
    }

    fn check_payload(&self, payload: &[u8]) -> Result<(), &'static str> {
        self.protocol.framing.check_payload(payload)
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let endpoint = self.endpoints[address].clone();
        let mut stream = BufReader::new(endpoint.dial(stages).await?);
        // With no acknowledgement, nothing else would show that a client certificate was turned down.
        if endpoint.tls.is_some() && matches!(self.protocol.ack, Ack::None) {
            stages.begin("login");
            discard_input(&mut stream, SETTLING_TIME).await?;
            stages.pass("the server did not turn the connection down");
        }
        Ok(Box::new(TcpLink { endpoint, protocol: self.protocol.clone(), stream: Some(stream) }))
    }
}

type Connection = BufReader<Box<dyn Stream>>;

struct TcpLink {
    endpoint: Endpoint,
    protocol: Protocol,
    stream: Option<Connection>,
}

/// Drops what the receiver says unasked within `patience`, so that a greeting or a stray reply cannot
/// confirm the next message. Fails if it has closed the connection.
async fn discard_input(stream: &mut Connection, patience: Duration) -> Result<(), Failure> {
    let discard = async {
        loop {
            match stream.fill_buf().await.map(<[u8]>::len) {
                Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
                Ok(count) => stream.consume(count),
                Err(error) => return error,
            }
        }
    };
    let closed: Option<io::Error> = match patience {
        Duration::ZERO => tokio::select! {
            biased;
            error = discard => Some(error),
            // Yielding lets the runtime notice what has come in on the socket.
            () = tokio::task::yield_now() => None,
        },
        _ => timeout(patience, discard).await.ok(),
    };
    closed.map_or(Ok(()), |error| Err(broken(FailureKind::LinkDown, &error)))
}

#[async_trait]
impl Link for TcpLink {
    async fn send(&mut self, messages: &[Message]) -> Result<String, Failure> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => BufReader::new(self.endpoint.dial(&mut Stages::default()).await?),
        };
        discard_input(&mut stream, Duration::ZERO).await?;

        let Protocol { ack, framing, lifetime } = &self.protocol;
        let mut bytes = Vec::new();
        messages.iter().for_each(|message| framing.write(message.payload(), &mut bytes));
        let exchange = async {
            stream.write_all(&bytes).await?;
            stream.flush().await?;
            io::Result::Ok(match ack {
                Ack::None => Ok(String::new()),
                Ack::Reply(words) => words.judge(&framing.read(&mut stream, MAX_REPLY_BYTES).await?),
                Ack::Bytes(words) => words.judge(&words.read_unframed(&mut stream).await?),
            })
        };
        let answer = exchange.await.map_err(|error| broken(FailureKind::InDoubt, &error))?;
        match lifetime {
            Lifetime::Kept => self.stream = Some(stream),
            Lifetime::PerMessage => _ = stream.shutdown().await,
        }
        answer
    }

    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure> {
        stages.begin("destination");
        if let Some(stream) = &mut self.stream {
            discard_input(stream, SETTLING_TIME).await?;
        }
        stages.pass("the connection stays open; only a message would show more");
        Ok(())
    }
}
