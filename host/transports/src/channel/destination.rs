//! The `node` destination: the sending end of a channel.

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use towline_charset::Charset;
use towline_settings::{Period, Secret, SettingsError, Size};
use towline_store::{Attributes, Content, Message, MessageId};

use super::connection::Connection;
use super::dial::{DEFAULT_HEARTBEAT, Dialler, MAX_MESSAGE_LENGTH, Whom, link_down, terms};
use super::frame::{Breach, Control, Role, Terms};
use super::link::ChannelLink;
use crate::net::TlsSettings;
use crate::stages::Stages;
use crate::{
    Attribute, AttributeSettings, Destination, Failure, FailureKind, Home, Link, OnDoubt, Parcel, check_name,
};

const MAX_SEQUENCE: u64 = 999_999_999;

/// Sends to a queue of another Towline node, or of this one, exactly once.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSettings {
    /// The receiving node's host. Without this, `localhost`.
    host: Option<String>,
    /// The port of its `channel` listener. Without this, 1414.
    port: Option<u16>,
    /// In place of `host`, addresses to try in order, such as `hub1(1414),hub2`.
    connections: Option<String>,
    /// Share the batches among all of `connections` that are up, giving up order.
    #[serde(default)]
    spread: bool,
    /// Dial nobody, and wait for the receiver to dial this node's `channel` listener as a requester.
    #[serde(default)]
    server: bool,
    /// The receiving node's name.
    manager: String,
    /// The channel's name, which is the same at both ends.
    channel: String,
    /// The queue at the far end, for messages that name none of their own.
    queue: String,
    /// The channel's token, if the receiver wants one.
    token: Option<Secret>,
    /// Turns on TLS.
    tls: Option<TlsSettings>,
    /// An idle end sends a heartbeat this often, and gives the other up after three. The lower of the two ends' values holds.
    #[serde(default = "default_heartbeat")]
    heartbeat: Period,
    /// The longest message, with its attributes. The lower of the two ends' values holds.
    #[serde(default = "max_message_length")]
    max_message_length: Size,
    /// The highest sequence number, after which they start again at 1. It is at least 100.
    #[serde(default = "max_sequence")]
    sequence_wrap: u64,
    #[serde(default)]
    non_persistent_speed: Speed,
}

fn default_heartbeat() -> Period {
    DEFAULT_HEARTBEAT
}

fn max_message_length() -> Size {
    MAX_MESSAGE_LENGTH
}

fn max_sequence() -> u64 {
    MAX_SEQUENCE
}

/// How messages with the attribute `persistence: non_persistent` travel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speed {
    /// Exactly once, like any other.
    #[default]
    Normal,
    /// With no wait for confirmation. They are lost if the link fails under them.
    Fast,
}

/// The sending end of a channel.
pub struct SenderChannel {
    /// Its name.
    pub name: String,
    /// The name of the node that it sends to.
    pub manager: String,
    /// Its highest sequence number.
    pub sequence_wrap: u64,
    pub(crate) speed: Speed,
    node: String,
    queue: String,
    terms: Terms,
    spreads: bool,
    /// Missing for a server.
    dialler: Option<Dialler>,
    /// A requester's connection, until the transport takes it up.
    offered: Mutex<Option<Connection>>,
    /// Tells a link that its requester has dialled again, and so has given the link up.
    offers: watch::Sender<()>,
    no_attributes: AttributeSettings,
}

impl NodeSettings {
    pub(crate) fn build(&self, home: &Home) -> Result<SenderChannel, SettingsError> {
        let Self { port, manager, channel, token, tls, .. } = self;
        let (host, connections) = (self.host.as_deref(), self.connections.as_deref());
        let whom = Whom {
            host,
            port: *port,
            connections,
            manager,
            channel,
            token: token.as_ref(),
            tls: tls.as_ref(),
        };
        let dialler = whom.dialler(Role::Sender)?;
        let dials = host.or(connections).is_some() || port.is_some() || token.is_some() || tls.is_some();
        if self.server && (dials || self.spread) {
            let error = SettingsError::new(
                "a server dials nobody, so it takes no address, `token`, `tls` or `spread`",
            );
            return Err(error
                .help("the `channel` listener that the requester dials has those")
                .under("server"));
        }
        check_name(&self.queue).map_err(|error| error.under("queue"))?;
        if !(100..=MAX_SEQUENCE).contains(&self.sequence_wrap) {
            return Err(
                SettingsError::new(format!("this must be from 100 to {MAX_SEQUENCE}")).under("sequence_wrap")
            );
        }
        Ok(SenderChannel {
            name: channel.clone(),
            manager: manager.clone(),
            sequence_wrap: self.sequence_wrap,
            speed: self.non_persistent_speed,
            node: home.node.into(),
            queue: self.queue.clone(),
            terms: terms(home.rules.batch.max_messages.get(), self.heartbeat, self.max_message_length)?,
            spreads: self.spread,
            dialler: (!self.server).then_some(dialler),
            offered: Mutex::default(),
            offers: watch::Sender::default(),
            no_attributes: AttributeSettings::default(),
        })
    }
}

impl SenderChannel {
    /// Whether it waits to be dialled.
    pub fn is_server(&self) -> bool {
        self.dialler.is_none()
    }

    pub(super) fn offer(&self, connection: Connection) {
        let mut offered = self.offered.lock();
        *offered = Some(connection);
        self.offers.send_replace(());
    }

    async fn open(
        &self,
        address: usize,
        stages: &mut Stages,
    ) -> Result<(Connection, watch::Receiver<()>), Failure> {
        let Some(dialler) = &self.dialler else {
            let mut offered = self.offered.lock();
            let absent = || Failure::new(FailureKind::LinkDown, "no requester is connected");
            return Ok((offered.take().ok_or_else(absent)?, self.offers.subscribe()));
        };
        let (connection, Control::Accept) = dialler.dial(address, stages).await? else {
            return Err(link_down(Breach::Unexpected("an acceptance")));
        };
        stages.pass(format!("queue manager {} has channel {}", self.manager, self.name));
        Ok((connection, self.offers.subscribe()))
    }
}

#[async_trait]
impl Destination for SenderChannel {
    fn addresses(&self) -> Vec<String> {
        match &self.dialler {
            Some(dialler) => {
                dialler.endpoints.iter().map(|each| format!("{} on {}", self.queue, each.address)).collect()
            }
            None => vec![format!("{} on the requester", self.queue)],
        }
    }

    fn on_doubt(&self) -> OnDoubt {
        OnDoubt::Ask
    }

    fn takes_pairs(&self) -> bool {
        true
    }

    fn spreads(&self) -> bool {
        self.spreads
    }

    fn needs_no_confirmation(&self, messages: &[Message]) -> bool {
        let is_mark = |(name, value): &(String, String)| name == "persistence" && value == "non_persistent";
        self.speed == Speed::Fast
            && messages.iter().all(|message| message.attributes().headers.iter().any(is_mark))
    }

    fn channel(&self) -> Option<&SenderChannel> {
        Some(self)
    }

    fn attributes(&self) -> Option<&AttributeSettings> {
        Some(&self.no_attributes)
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), String> {
        let Attribute::Constant(value) = attribute else { return Ok(()) };
        self.check_message(&[], Content::Bytes, &[(name.into(), value.clone())])
    }

    fn can_quote(&self) -> bool {
        false
    }

    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), &'static str> {
        let fits = payload.len() as u64 <= self.terms.max_message_length;
        if fits { Ok(()) } else { Err("it is longer than the channel's `max_message_length`") }
    }

    fn check_message(&self, _: &[u8], content: Content, headers: &[(String, String)]) -> Result<(), String> {
        if headers.is_empty() {
            return Ok(());
        }
        let attributes = Attributes { headers: headers.into(), ..Attributes::default() };
        Parcel { attributes, ..Parcel::new(MessageId(0), 0, content, &[]) }.lift_headers()
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let (mut connection, superseded) = self.open(address, stages).await?;
        stages.begin("destination");
        let (node, manager, queue) = (self.node.clone(), self.manager.clone(), self.queue.clone());
        connection.send(&Control::Propose { node, manager, queue, terms: self.terms });
        let Control::Agree { terms } = connection.read_control().await.map_err(link_down)? else {
            return Err(link_down(Breach::Unexpected("an agreement")));
        };
        let terms = self.terms.meet(terms);
        connection.establish(terms);
        stages.pass(format!("the channel may write to {}", self.queue));
        Ok(Box::new(ChannelLink::new(connection, terms, superseded)))
    }
}
