//! The `tcp` destination.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use towline_charset::Charset;
use towline_queue::Message;
use towline_settings::{Marker, SettingsError};

use super::framing::{Frames, Framing};
use crate::failure::excerpt;
use crate::net::{Address, Endpoint, Stream, TlsSettings, broken};
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Home, Link, Mark};

const MAX_REPLY_BYTES: usize = 16_000_000;
/// How long a new connection is watched for a greeting, or for a refusal that comes after the handshake.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// How long to wait for a greeting from a receiver that is known to give one, and then for the rest of it.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);
const GREETING_LENGTH: Duration = Duration::from_millis(20);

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
    /// It answers each message with a framed reply, and any reply confirms it. This suits a map with `outputs`.
    AnyReply,
    /// It answers each message with one of these words, unframed, such as the single byte `0x06`.
    Bytes(Words),
}

/// A receiver's answers. Any other holds the queue as misconfigured.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Words {
    /// The message was taken.
    confirmed: Marker,
    /// The message is bad.
    refused: Option<Marker>,
    /// The receiver is busy.
    not_now: Option<Marker>,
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
    /// Whether the receiver speaks first, once a connection has shown that.
    greets: Arc<OnceLock<bool>>,
}

pub(crate) struct TcpDestination {
    endpoints: Vec<Endpoint>,
    protocol: Protocol,
}

impl TcpSettings {
    pub(crate) fn build(&self, _: &Home) -> Result<TcpDestination, SettingsError> {
        let addresses = Address::chosen(self.host.as_deref(), self.port, self.connections.as_deref())?;
        let ack = self.ack.clone().ok_or_else(|| {
            SettingsError::new("`ack` is missing, and a socket write does not prove delivery").help(
                "use `ack: {reply: {confirmed: OK}}`, or `ack: none` to accept losses when the link breaks",
            )
        })?;
        self.framing.check().map_err(|error| error.under("framing"))?;
        let tls =
            self.tls.as_ref().map(TlsSettings::build).transpose().map_err(|error| error.under("tls"))?;
        Ok(TcpDestination {
            endpoints: addresses.into_iter().map(|address| Endpoint { address, tls: tls.clone() }).collect(),
            protocol: Protocol {
                ack,
                framing: self.framing.clone(),
                lifetime: self.connection,
                greets: Arc::default(),
            },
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
        words.into_iter().filter_map(|(word, kind)| Some((&word?.0[..], kind)))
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

    fn check_replies(&self) -> Result<(), &'static str> {
        if matches!(self.protocol.ack, Ack::Reply(_) | Ack::AnyReply) {
            Ok(())
        } else {
            Err("it needs `ack: any_reply`, or `ack.reply`")
        }
    }

    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), &'static str> {
        self.protocol.framing.check_payload(payload)
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let endpoint = self.endpoints[address].clone();
        let mut stream = self.protocol.dial(&endpoint, stages).await?;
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

impl Protocol {
    /// Connects, and gets any greeting out of the way, where it could be taken for an acknowledgement.
    async fn dial(&self, endpoint: &Endpoint, stages: &mut Stages) -> Result<Connection, Failure> {
        let mut stream = BufReader::new(endpoint.dial(stages).await?);
        if matches!(self.ack, Ack::None) || self.greets.get() == Some(&false) {
            return Ok(stream);
        }
        stages.begin("destination");
        let patience = if self.greets.get().is_some() { GREETING_PATIENCE } else { SETTLING_TIME };
        let greeted = timeout(patience, stream.fill_buf())
            .await
            .is_ok_and(|input| input.is_ok_and(|input| !input.is_empty()));
        discard_input(&mut stream, if greeted { GREETING_LENGTH } else { Duration::ZERO }).await?;
        _ = self.greets.set(greeted);
        Ok(stream)
    }
}

/// Drops what the receiver says unasked within `patience`, so that it cannot confirm the next message.
/// Fails if the receiver has closed the connection.
async fn discard_input(stream: &mut Connection, patience: Duration) -> Result<(), Failure> {
    let waited = async {
        // Yielding lets the runtime notice what has come in on the socket.
        if patience.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(patience).await }
    };
    tokio::select! {
        biased;
        error = until_closed(stream) => Err(broken(FailureKind::LinkDown, &error)),
        () = waited => Ok(()),
    }
}

async fn until_closed(stream: &mut Connection) -> io::Error {
    let ended = tokio::io::copy_buf(stream, &mut tokio::io::sink()).await;
    ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into())
}

/// Waits for the receiver to read to the end. Closing sooner resets the connection if the receiver says
/// anything, and that destroys what it has not read yet.
async fn close(mut stream: Connection) {
    _ = stream.shutdown().await;
    until_closed(&mut stream).await;
}

impl TcpLink {
    /// Gives the receiver's reply too.
    async fn exchange(&mut self, messages: &[Message]) -> Result<(String, Vec<u8>), Failure> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.protocol.dial(&self.endpoint, &mut Stages::default()).await?,
        };
        discard_input(&mut stream, Duration::ZERO).await?;

        let Protocol { ack, framing, lifetime, .. } = &self.protocol;
        let mut bytes = Vec::new();
        messages.iter().for_each(|message| framing.write(message.payload(), &mut bytes));
        let exchange = async {
            stream.write_all(&bytes).await?;
            stream.flush().await?;
            match ack {
                Ack::None => Ok(Vec::new()),
                Ack::Reply(_) | Ack::AnyReply => {
                    Frames::new(framing, MAX_REPLY_BYTES).read(&mut stream).await
                }
                Ack::Bytes(words) => words.read_unframed(&mut stream).await,
            }
        };
        let reply = exchange.await.map_err(|error| broken(FailureKind::InDoubt, &error))?;
        match lifetime {
            Lifetime::Kept => self.stream = Some(stream),
            Lifetime::PerMessage if matches!(ack, Ack::None) => {
                _ = timeout(SETTLING_TIME, close(stream)).await
            }
            Lifetime::PerMessage => _ = stream.shutdown().await,
        }
        let detail = if let Ack::Reply(words) | Ack::Bytes(words) = ack {
            words.judge(&reply)?
        } else {
            excerpt(&reply)
        };
        Ok((detail, reply))
    }
}

#[async_trait]
impl Link for TcpLink {
    async fn send(&mut self, messages: &[Message], _: &Mark) -> Result<String, Failure> {
        self.exchange(messages).await.map(|(detail, _)| detail)
    }

    async fn request(&mut self, message: &Message) -> Result<(String, Vec<u8>), Failure> {
        self.exchange(std::slice::from_ref(message)).await
    }

    async fn close(&mut self) {
        if let Some(stream) = self.stream.take().filter(|_| matches!(self.protocol.ack, Ack::None)) {
            close(stream).await;
        }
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
