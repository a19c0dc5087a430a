//! Makes a sender's connections: by dialling the receiver, or by taking up the connection of a requester.

use parking_lot::Mutex;
use tokio::sync::watch;
use towline_connector::channel::Terms;
use towline_connector::{
    Attribute, Attributes, Capabilities, Charset, Content, Destination, Envelope, Failure, FailureKind, Link,
    MessageId, Trace, Unfit, async_trait,
};

use super::link::ChannelLink;
use crate::dial::Dialler;
use crate::protocol::{Connection, ConnectionError, Control, link_down, terms};

/// The sending end of a channel.
pub struct NodeDestination {
    pub(super) capabilities: Capabilities,
    pub(super) terms: Terms,
    /// This node's name.
    pub(super) node: String,
    pub(super) channel: String,
    /// The receiving node's name.
    pub(super) manager: String,
    pub(super) queue: String,
    /// Missing for a server.
    pub(super) dialler: Option<Dialler>,
    pub(super) requests: Requests,
}

/// The calls that a server gets from its requester.
#[derive(Default)]
pub(super) struct Requests {
    /// The latest one's connection, until the transport takes it up.
    waiting: Mutex<Option<Connection>>,
    /// Tells a link that its requester has dialled again, and so has given that link up.
    redials: watch::Sender<()>,
}

impl NodeDestination {
    /// True if it waits to be dialled.
    pub fn is_server(&self) -> bool {
        self.dialler.is_none()
    }

    /// Keeps a requester's connection for the transport's next attempt to connect, and ends any earlier one.
    pub fn offer(&self, connection: Connection) {
        // The lock is held over the signal, so that the link which takes this connection is not ended by it.
        let mut waiting = self.requests.waiting.lock();
        *waiting = Some(connection);
        self.requests.redials.send_replace(());
    }

    /// Gives a connection that is logged in, and the signal that a requester has replaced it.
    async fn open(
        &self,
        address: usize,
        trace: &mut Trace,
    ) -> Result<(Connection, watch::Receiver<()>), Failure> {
        let Some(dialler) = &self.dialler else {
            let mut waiting = self.requests.waiting.lock();
            let absent = || Failure::new(FailureKind::LinkDown, "no requester is connected");
            return Ok((waiting.take().ok_or_else(absent)?, self.requests.redials.subscribe()));
        };
        let (connection, Control::Accept) = dialler.log_in(address, trace).await? else {
            return Err(link_down(ConnectionError::unexpected("an acceptance")));
        };
        trace.pass(format!("queue manager {} has channel {}", self.manager, self.channel));
        Ok((connection, self.requests.redials.subscribe()))
    }
}

#[async_trait]
impl Destination for NodeDestination {
    fn addresses(&self) -> Vec<String> {
        let receivers =
            self.dialler.as_ref().map_or_else(|| vec!["the requester".into()], Dialler::addresses);
        receivers.iter().map(|receiver| format!("{} on {receiver}", self.queue)).collect()
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let (mut connection, superseded) = self.open(address, trace).await?;
        trace.begin("destination");
        connection.send(&Control::Propose {
            node: self.node.clone(),
            manager: self.manager.clone(),
            queue: self.queue.clone(),
            terms: self.terms,
        });
        let Control::Agree { terms } = connection.read_control().await.map_err(link_down)? else {
            return Err(link_down(ConnectionError::unexpected("an agreement")));
        };
        let terms = terms::agree(self.terms, terms);
        connection.establish(terms);
        trace.pass(format!("the channel may write to {}", self.queue));
        Ok(Box::new(ChannelLink::new(connection, terms, superseded)))
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), Unfit> {
        if payload.len() as u64 > self.terms.max_message_length {
            return Err(Unfit::new("it is longer than the channel's `max_message_length`"));
        }
        Ok(())
    }

    fn takes_header(&self, _: &str) -> bool {
        true
    }

    fn check_message(&self, _: &[u8], content: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        if headers.is_empty() {
            return Ok(());
        }
        let attributes = Attributes { headers: headers.into(), ..Attributes::default() };
        Envelope { attributes, ..Envelope::new(MessageId(0), 0, content, &[]) }.lift_headers()
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), Unfit> {
        let Attribute::Constant(value) = attribute else { return Ok(()) };
        self.check_message(&[], Content::Bytes, &[(name.into(), value.clone())])
    }
}
