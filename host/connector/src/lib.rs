//! The contract between a node and its connectors.
//!
//! A connector adds one protocol. It implements any of these, and adds its settings to the [`Registry`]:
//!
//! | To | Implement | The node then does |
//! |---|---|---|
//! | deliver messages | [`DestinationSettings`], [`Destination`] and [`Link`] | batching, time limits, retries and dead letters |
//! | take records from a broker or a machine | [`SourceSettings`], [`Source`] and [`Subscription`] | reconnection, back-pressure, positions and dead letters |
//! | answer callers | [`ListenerSettings`] and [`Listener`] | mapping and storing, through an [`Intake`] |
//!
//! A connector never retries and never touches the store. It sorts each error into a [`FailureKind`], and the node decides
//! what follows.

mod attributes;
pub mod channel;
mod code;
pub mod content_type;
mod destination;
mod envelope;
mod failure;
pub mod files;
mod folders;
mod intake;
mod length_prefix;
pub mod lines;
mod listener;
mod names;
pub mod pattern;
pub mod queues;
mod registry;
mod source;
mod tag;
mod text_search;
mod trace;

pub use async_trait::async_trait;
pub use attributes::{Attribute, AttributeSettings};
pub use bytes::Bytes;
pub use code::Code;
pub use destination::*;
pub use envelope::{DEAD_LETTER_HEADER, DEAD_LETTER_QUEUE, Envelope};
pub use failure::{Failure, FailureKind, Shortfall, Status, Unfit, excerpt};
pub use folders::NodeFolders;
pub use intake::*;
pub use length_prefix::LengthPrefix;
pub use listener::*;
pub use names::{ClientId, ServerAddress, check_defined, check_name, check_token};
pub use registry::Registry;
pub use source::*;
pub use tag::Tag;
pub use text_search::{BadSearch, TextSearch};
pub use towline_charset::Charset;
pub use towline_message::{Attributes, Content, Draft, IdSource, MAX_PRIORITY, Message, MessageId, Messages};
pub use trace::{Stage, Trace, Validation};
