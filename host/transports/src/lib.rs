//! Moves messages in and out of a node.
//!
//! The `engine` decides when to connect, send, retry and give up; it does no I/O and knows no protocol.
//! A [`Transport`] runs one engine over one queue and one [`Destination`]. Each protocol has a module
//! with its settings, its destination and its listener. A destination also has a line in `registry.rs`.

#[cfg(feature = "amqp")]
mod amqp;
mod attributes;
mod channel;
mod content_type;
mod destination;
mod engine;
mod failure;
mod file;
mod http;
mod intake;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod manager;
#[cfg(feature = "mqtt")]
mod mqtt;
mod names;
mod net;
mod optional;
mod parcel;
mod pattern;
#[cfg(feature = "postgres")]
mod postgres;
mod receipts;
mod registry;
mod rules;
#[cfg(any(feature = "amqp", feature = "kafka", feature = "mqtt", feature = "postgres"))]
mod server;
mod stages;
#[cfg(any(feature = "amqp", feature = "kafka", feature = "mqtt"))]
mod subscription;
mod tcp;
mod transport;
mod wmq;

optional::placeholder!("amqp", amqp: AmqpSettings, AmqpListenerSettings);
optional::placeholder!("kafka", kafka: KafkaSettings, KafkaListenerSettings);
optional::placeholder!("mqtt", mqtt: MqttSettings, MqttListenerSettings);
optional::placeholder!("postgres", postgres: PostgresSettings);

pub use amqp::AmqpListenerSettings;
pub use attributes::{Attribute, AttributeSettings};
pub use channel::{
    ChannelListenerSettings, LinkReport, ReceiverStatus, Receivers, RequesterSettings, SenderChannel, Speed,
    Terms, Traffic,
};
pub use content_type::{CONTENT_TYPE, charset_in, charset_named};
pub use destination::{
    Destination, Home, Link, Mark, News, OnDoubt, Pair, PairKind, Pipeline, Record, Stamp, Unit,
};
pub use engine::{Arrived, Control, State};
pub use failure::{Failure, FailureKind, Shortfall};
pub use http::HttpListenerSettings;
pub use intake::{
    Accepted, FRAGMENT_MARK, Intake, Position, Rejection, RejectionKind, Sent, Submission, Target,
};
pub use kafka::KafkaListenerSettings;
pub use manager::{
    Browse, Consignment, Ending, Format, Get, Obstacle, Put, QueueCall, QueueManager, Reply, TEMPORARY_MARK,
    definition_of,
};
pub use mqtt::MqttListenerSettings;
pub use names::{ClientId, Known, check_defined, check_name, check_token};
pub use net::{Bind, ServerTls, ServerTlsSettings};
pub use parcel::{DEAD_LETTER_HEADER, Parcel, Removal};
pub use pattern::{SECRET_MARK, has_secret, is_placeholder_header, placeholder_header};
pub use registry::DestinationSettings;
pub use rules::{Backout, BatchLimits, DEAD_LETTER_QUEUE, OnRefused, Retry, Rules, Timeouts};
pub use stages::{Stage, Validation, validate};
pub use tcp::TcpListenerSettings;
pub use transport::{
    Attempt, ChannelStatus, ControlError, Fate, Happening, Journal, LastError, Observer, SavedBatch,
    Transport, TransportSpec, TransportStatus, Undelivered,
};
pub use wmq::{WORKER_ROLE, WmqListenerSettings, serve_worker};

/// What an HTTP server is made of.
pub mod web {
    pub use crate::http::queues::{Consumer, Lease};
    pub use crate::http::response::{Refusal, Response, bears, json, read_query, respond};
    pub use crate::http::server::{Service, serve};
    pub use crate::net::Visitor;
}
