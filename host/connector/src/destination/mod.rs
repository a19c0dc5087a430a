//! The contract for delivering messages. A destination neither retries nor sets time limits, since the node does both.

mod batch;
mod capabilities;
mod exactly_once;
mod link;
mod validate;

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use towline_charset::Charset;
use towline_message::Content;
use towline_settings::SettingsError;

pub use self::batch::{Batch, Confirmation};
pub use self::capabilities::{Capabilities, OnDoubt, Replies};
pub use self::exactly_once::{BatchMark, BatchStamp, ExactlyOnce, LastCommit, UnitOfWork};
pub use self::link::{Link, Pipelined, Progress, RequestReply};
pub use self::validate::{MapPairs, Pair, PairKind, Probe, validate_destination};
use crate::{Attribute, Code, Failure, Metadata, NodeFolders, Trace, Unfit};

/// The settings under a transport's `to`. Their doc comments become the reference and the editor's help.
pub trait DestinationSettings: DeserializeOwned + JsonSchema {
    /// Checks the settings and reads the files that they name. It connects to nothing.
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError>;
}

/// What a destination may need to know about the transport that it serves.
#[derive(Debug, Clone, Copy)]
pub struct TransportInfo<'a> {
    /// The node's name.
    pub node: &'a str,
    /// The node's folders.
    pub folders: NodeFolders<'a>,
    /// True under `on_refused: hold`, where no message may pass one that is still unconfirmed.
    pub is_strictly_ordered: bool,
    /// How many links may be open at once.
    pub concurrency: u16,
    /// The most messages in a batch.
    pub max_batch_messages: u32,
    /// The transport's `timeouts.execution`.
    pub execution_timeout: Duration,
}

/// A place that messages can be delivered to.
#[async_trait]
pub trait Destination: Any + Send + Sync {
    /// Its addresses in order of preference, as operators should see them. There is at least one.
    fn addresses(&self) -> Vec<String>;

    /// Connects to the address at this index.
    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure>;

    /// What it can do beyond taking batches of any payloads.
    fn capabilities(&self) -> &Capabilities {
        static PLAIN: Capabilities = Capabilities::PLAIN;
        &PLAIN
    }

    /// Refuses a payload that would break the framing around it. The node asks at intake, and again before each send.
    fn check_payload(&self, _payload: &[u8], _charset: Charset) -> Result<(), Unfit> {
        Ok(())
    }

    /// Refuses a message that cannot be sent with these headers. The node asks at intake, so that the sender hears of it.
    fn check_message(
        &self,
        _payload: &[u8],
        _content: Content,
        _headers: &[(String, String)],
    ) -> Result<(), Unfit> {
        Ok(())
    }

    /// Whether it delivers a header of this name, which a plugin has set on a payload.
    fn takes_header(&self, _name: &str) -> bool {
        false
    }

    /// The headers for a ready payload, from its record's metadata. A protocol keeps its own fields this way.
    fn carried_headers(&self, _metadata: &Metadata) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The file of code that it runs, if it is given one.
    fn code(&self) -> Option<&dyn Code> {
        None
    }

    /// Refuses the encoding of a map's payloads, when the configuration is checked.
    fn check_encoding(&self, _charset: Charset) -> Result<(), Unfit> {
        Ok(())
    }

    /// Refuses one of a map's extended attributes, when the configuration is checked.
    fn check_attribute(&self, _name: &str, _attribute: &Attribute) -> Result<(), Unfit> {
        Ok(())
    }

    /// For a protocol with no confirmations: gives, once, any sign that messages counted as delivered did not arrive.
    fn take_possible_loss(&self) -> Option<Failure> {
        None
    }
}
