//! What a protocol must provide. It never retries, and it sets no time limits: the engine does both.

use async_trait::async_trait;
use towline_queue::{Content, Message};

use crate::stages::Stages;
use crate::{Attribute, AttributeSettings, Failure, FailureKind};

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

/// Tells a batch from every other, anywhere.
#[derive(Debug, Clone)]
pub struct Mark {
    /// The store's random id.
    pub store: u128,
    /// The transport's name.
    pub transport: String,
    /// The batch's number, from 1 up. It stays 0 under [`OnDoubt::Resend`].
    pub batch: u64,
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
    fn check_payload(&self, payload: &[u8]) -> Result<(), &'static str>;

    /// What to do with a batch in doubt.
    fn on_doubt(&self) -> OnDoubt {
        OnDoubt::Resend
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

    /// The number of the last batch that it committed for `mark`'s store and transport, or 0. Under
    /// [`OnDoubt::Ask`] this is called once, before any send.
    async fn last_batch(&mut self, _mark: &Mark) -> Result<u64, Failure> {
        Err(Failure::new(FailureKind::Misconfigured, "this destination keeps no record of batches"))
    }

    /// Proves the whole path with a message of its own, on a queue that the user has set aside.
    async fn round_trip(&mut self, _queue: &str, _stages: &mut Stages) -> Result<(), Failure> {
        Err(Failure::new(FailureKind::Misconfigured, "a round trip is possible only with `wmq`"))
    }

    /// Ends the connection in good order, where merely dropping it would do harm.
    async fn close(&mut self) {}

    /// Checks the login and the destination as far as that can be done without sending a message.
    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure>;
}
