//! What the node asks of its MQ worker: a list of MQI calls, made in order until one fails.

use libmqm_sys as mq;
use serde::{Deserialize, Serialize};

pub(super) type Id = [u8; 24];
pub(super) const NO_ID: Id = [0; 24];

/// The fields of an MQMD that an application sets or reads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Descriptor {
    pub report: i32,
    pub message_type: i32,
    /// In tenths of a second.
    pub expiry: i32,
    pub feedback: i32,
    pub encoding: i32,
    pub ccsid: i32,
    pub format: String,
    pub priority: i32,
    pub persistence: i32,
    pub message_id: Id,
    pub correlation_id: Id,
    pub backout_count: i32,
    pub reply_to_queue: String,
    pub reply_to_manager: String,
    pub put_time: String,
    pub group_id: Id,
    pub group_sequence: i32,
    pub flags: i32,
}

impl Default for Descriptor {
    /// A persistent datagram. Queues default to non-persistent, so this is always stated.
    fn default() -> Self {
        Self {
            report: mq::MQRO_NONE,
            message_type: mq::MQMT_DATAGRAM,
            expiry: mq::MQEI_UNLIMITED,
            feedback: mq::MQFB_NONE,
            encoding: mq::MQENC_NATIVE,
            ccsid: mq::MQCCSI_Q_MGR,
            format: String::new(),
            priority: mq::MQPRI_PRIORITY_AS_Q_DEF,
            persistence: mq::MQPER_PERSISTENT,
            message_id: NO_ID,
            correlation_id: NO_ID,
            backout_count: 0,
            reply_to_queue: String::new(),
            reply_to_manager: String::new(),
            put_time: String::new(),
            group_id: NO_ID,
            group_sequence: 1,
            flags: mq::MQMF_NONE,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct MqMessage {
    pub descriptor: Descriptor,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

/// Everything that MQCONNX takes. It holds secrets, so it cannot be printed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Login {
    pub manager: String,
    /// A channel and its `host(port)`, or else the URL of a CCDT.
    pub channel: Option<(String, String)>,
    pub ccdt: String,
    pub user: String,
    pub password: String,
    pub cipher: String,
    pub key_repository: String,
    pub key_repository_password: String,
    pub label: String,
    pub peer_name: String,
    pub heartbeat_seconds: i32,
    pub max_message_length: i32,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly every call in a batch is a put")]
pub(super) enum Call {
    /// Loads the first of these libraries that will load.
    Load(Vec<String>),
    Connect(Box<Login>),
    /// Opens a queue, or with no name the queue manager.
    Open {
        name: String,
        options: i32,
    },
    Put {
        queue: i32,
        options: i32,
        message: MqMessage,
    },
    /// Under syncpoint, waiting this long for one. Finding none is a failure only if it is `needed`.
    Get {
        queue: i32,
        options: i32,
        wait_ms: i32,
        correlation_id: Option<Id>,
        needed: bool,
    },
    /// Some integer attributes, then perhaps one name.
    Inquire {
        object: i32,
        selectors: Vec<i32>,
    },
    /// Fails with the first error of the asynchronous puts so far.
    CheckPuts,
    Commit,
    BackOut,
    Disconnect,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) enum Value {
    #[default]
    None,
    /// The library that was loaded, or why none was.
    Text(String),
    Handle(i32),
    Message(Box<MqMessage>),
    Attributes(Vec<i32>, String),
    /// How many asynchronous puts succeeded.
    Count(i32),
}

/// The value of each call that was made. If the last one failed, its reason code too.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Answer {
    pub values: Vec<Value>,
    pub failure: Option<i32>,
}
