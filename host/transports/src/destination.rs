//! What a protocol must provide. It never retries, and it sets no time limits: the engine does both.

use async_trait::async_trait;
use towline_queue::Message;

use crate::Failure;
use crate::stages::Stages;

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

    /// Connects to one of its addresses.
    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure>;
}

/// A connection to a destination. Dropping it closes it.
#[async_trait]
pub trait Link: Send {
    /// Sends a batch. Success means that the destination has confirmed all of it, and carries its reply.
    async fn send(&mut self, messages: &[Message]) -> Result<String, Failure>;

    /// Ends the connection in good order, where merely dropping it would do harm.
    async fn close(&mut self) {}

    /// Checks the login and the destination as far as that can be done without sending a message.
    async fn probe(&mut self, stages: &mut Stages) -> Result<(), Failure>;
}
