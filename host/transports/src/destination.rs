//! What a protocol must provide. It never retries, and it sets no time limits: the engine does both.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use towline_charset::Charset;
use towline_store::{Content, Message};

use crate::stages::Stages;
use crate::{Attribute, AttributeSettings, Failure, FailureKind, LinkReport, Rules, SenderChannel};

/// What to do with a batch that may or may not have arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnDoubt {
    /// Send it again, under the same ids.
    Resend,
    /// Ask the destination, which commits each batch's [`Mark`] with its data.
    Ask,
    /// Stop until an operator says.
    Hold,
}

/// A unit of work: one attempt to send a batch. The default stands for "none yet".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    /// From 1 up, and never used again by this store and transport.
    pub number: u64,
    /// Random, so that a clone's unit of the same number is not taken for this one.
    pub id: u32,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{:08x}", self.number, self.id)
    }
}

/// Tells a batch from every other, anywhere. Under [`OnDoubt::Resend`] it names only the sender.
#[derive(Debug, Clone)]
pub struct Mark {
    /// The store's random id.
    pub store: u128,
    /// The transport's name.
    pub transport: String,
    /// The batch's numbers.
    pub stamp: Stamp,
}

/// A batch's place among those sent to one receiver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The batch.
    pub unit: Unit,
    /// The batch that must have been committed just before it.
    pub previous: Unit,
    /// The sequence number of its last message.
    pub sequence: u64,
}

/// What a destination has committed for one store and transport.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The id of the destination's own store. With 0 it has none, and keeps only a unit's number.
    pub keeper: u128,
    /// The last batch.
    pub last: Unit,
}

/// What a destination may need to know of the transport that it serves.
pub struct Home<'a> {
    /// The node's name.
    pub node: &'a str,
    /// The transport's rules.
    pub rules: &'a Rules,
}

/// One of the name-value pairs that a map makes.
#[derive(Debug, Clone)]
pub struct Pair {
    /// Its name.
    pub name: String,
    /// What its value is.
    pub kind: PairKind,
    /// Whether it can be null.
    pub is_optional: bool,
}

/// What a pair's value is. One that the map has given a style of its own counts as text.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum PairKind {
    Text,
    Integer,
    Number,
    Boolean,
    Time,
    Bytes,
}

/// Somewhere that messages can go.
#[async_trait]
pub trait Destination: Send + Sync {
    /// Its addresses in order of preference, as operators should see them. There is at least one.
    fn addresses(&self) -> Vec<String>;

    /// Whether the destination confirms messages one by one, so that a batch must hold just one.
    fn takes_one_at_a_time(&self) -> bool {
        false
    }

    /// Whether it takes nothing but JSON.
    fn needs_json(&self) -> bool {
        false
    }

    /// Says why a payload would break the framing around it, if it would.
    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), &'static str>;

    /// Whether it has a form for name-value pairs.
    fn takes_pairs(&self) -> bool {
        false
    }

    /// What stands in the placeholders of its address. Each message carries their values as headers.
    fn placeholders(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Says what it needs before it can give a reply to each message, if it needs anything.
    fn check_replies(&self) -> Result<(), &'static str> {
        Err("only `http`, `tcp` and `wmq` give replies")
    }

    /// Whether its replies and errors can have parts of a message in them.
    fn can_quote(&self) -> bool {
        true
    }

    /// What to do with a batch in doubt.
    fn on_doubt(&self) -> OnDoubt {
        OnDoubt::Resend
    }

    /// Whether all of its addresses share the work, rather than standing in for each other.
    fn spreads(&self) -> bool {
        false
    }

    /// Whether these messages count as delivered once they are on their way.
    fn needs_no_confirmation(&self, _messages: &[Message]) -> bool {
        false
    }

    /// Gives, once, any sign that messages which already count as delivered did not arrive.
    fn take_possible_loss(&self) -> Option<Failure> {
        None
    }

    /// The channel that it is the sending end of, if it is one. Messages may then name their own queue.
    fn channel(&self) -> Option<&SenderChannel> {
        None
    }

    /// Its own extended attributes, if it takes any. It applies the constants itself; the rest, and a
    /// map's, reach it as each message's headers.
    fn attributes(&self) -> Option<&AttributeSettings> {
        None
    }

    /// Says what is wrong with one of a map's attributes, if anything is.
    fn check_attribute(&self, _name: &str, _attribute: &Attribute) -> Result<(), String> {
        Ok(())
    }

    /// Says why a payload could not be sent with these headers, if it could not.
    fn check_message(
        &self,
        _payload: &[u8],
        _content: Content,
        _headers: &[(String, String)],
    ) -> Result<(), String> {
        Ok(())
    }

    /// Connects to one of its addresses.
    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure>;
}

/// A connection to a destination. Dropping it closes it.
#[async_trait]
pub trait Link: Send {
    /// Sends a batch. Success means that the destination has confirmed all of it, and carries its reply.
    async fn send(&mut self, messages: &[Message], mark: &Mark) -> Result<String, Failure>;

    /// Says how long the engine will wait for the next call, for a link that passes a time limit on to its server.
    fn set_time_limit(&mut self, _limit: Duration) {}

    /// Sends one message, and gives what `send` would along with the whole of the destination's reply.
    async fn request(&mut self, _message: &Message) -> Result<(String, Vec<u8>), Failure> {
        Err(Failure::new(FailureKind::Misconfigured, "this destination gives no replies"))
    }

    /// The way to send batches behind one another, if the link has one. It is then used in place of `send`.
    fn pipeline(&mut self) -> Option<&mut dyn Pipeline> {
        None
    }

    /// What it has committed for `mark`'s store and transport. Under [`OnDoubt::Ask`] this is called once,
    /// before any send, and no batch from an earlier link may be committed after it.
    async fn last_batch(&mut self, _mark: &Mark) -> Result<Record, Failure> {
        Err(Failure::new(FailureKind::Misconfigured, "this destination keeps no record of batches"))
    }

    /// Proves the whole path with a message of its own, on a queue that the user has set aside.
    async fn round_trip(&mut self, _queue: &str, _stages: &mut Stages) -> Result<(), Failure> {
        Err(Failure::new(FailureKind::Misconfigured, "a round trip is possible only with `wmq`"))
    }

    /// Checks that a map's pairs fit the destination, if it has a schema.
    async fn compare(&mut self, _map: &str, _pairs: &[Pair], _stages: &mut Stages) -> Result<(), Failure> {
        Ok(())
    }

    /// Ends the connection in good order, where merely dropping it would do harm.
    async fn close(&mut self) {}

    /// Checks the login and the destination as far as that can be done without sending a message.
    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure>;
}

/// A link that carries several batches at once, and answers them in order. Once a batch has failed, none
/// that was behind it is answered. Those share its doubt if it is in doubt, and otherwise did not arrive.
#[async_trait]
pub trait Pipeline: Send {
    /// What the two ends have agreed, and the traffic so far.
    fn report(&self) -> LinkReport;

    /// Says why a batch cannot be sent, if that is known without trying.
    fn check(&self, messages: &[Message]) -> Result<(), Failure>;

    /// Starts a batch on its way. One without a mark is confirmed as soon as it has left.
    fn push(&mut self, messages: &[Message], mark: Option<&Mark>);

    /// Waits for news of the oldest unanswered batch. With none, it ends only if the link fails.
    /// Dropping the future loses nothing.
    async fn hear(&mut self) -> Result<News, Failure>;
}

/// Good news of a batch.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    /// It is still travelling, so its time limit starts again.
    Progress,
    /// It is confirmed, with this reply.
    Confirmed(String),
}
