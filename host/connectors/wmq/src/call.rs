//! What the node asks of its MQ worker: a list of MQI calls, made in order until one fails.

use std::fmt;

use libmqm_sys as mq;
use serde::{Deserialize, Serialize};

/// A MsgId, a CorrelId or a GroupId.
pub(crate) type Id = [u8; 24];
pub(crate) const NO_ID: Id = [0; 24];

/// The options that every put has.
pub(crate) const PUT_OPTIONS: i32 = mq::MQPMO_SYNCPOINT | mq::MQPMO_FAIL_IF_QUIESCING;
/// The options of a get for an application's message: its segments are joined, its text is converted, and its properties
/// come as an MQRFH2.
pub(crate) const GET_OPTIONS: i32 =
    mq::MQGMO_COMPLETE_MSG | mq::MQGMO_CONVERT | mq::MQGMO_PROPERTIES_FORCE_MQRFH2;

/// Something to open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Object {
    Manager,
    /// A blank `manager` is the one that we are connected to.
    Queue {
        name: String,
        manager: String,
    },
    Topic(String),
}

impl Object {
    pub fn queue(name: &str) -> Self {
        Self::Queue { name: name.into(), manager: String::new() }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Manager => f.write_str("the queue manager"),
            Self::Queue { name, .. } => f.write_str(name),
            Self::Topic(topic) => write!(f, "topic {topic}"),
        }
    }
}

/// An open object.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Opened {
    pub handle: i32,
    /// The queue that its name leads to, past any alias, and that queue's manager.
    pub queue: String,
    pub manager: String,
}

/// The fields of an MQMD that an application sets or reads.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Descriptor {
    pub report: i32,
    pub message_type: i32,
    /// The time that it has left, in tenths of a second.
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
    /// The user and the program that put it, which only the queue manager sets.
    pub user: String,
    pub application: String,
    pub group_id: Id,
    pub group_sequence: i32,
    pub flags: i32,
    /// The fields of its origin, which only the queue manager or a trusted program sets.
    pub application_type: i32,
    pub identity_data: String,
    pub origin_data: String,
    pub accounting_token: [u8; 32],
    /// True if it is only some segments of a message, since the queue manager could not join them all.
    pub is_partial: bool,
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
            user: String::new(),
            application: String::new(),
            group_id: NO_ID,
            group_sequence: 1,
            flags: mq::MQMF_NONE,
            application_type: mq::MQAT_NO_CONTEXT,
            identity_data: String::new(),
            origin_data: String::new(),
            accounting_token: [0; 32],
            is_partial: false,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MqMessage {
    pub descriptor: Descriptor,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

/// Everything that MQCONNX takes. It holds secrets, so it cannot be printed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Login {
    pub manager: String,
    /// A channel and its `host(port)`, or else the URL of a CCDT.
    pub channel: Option<(String, String)>,
    pub ccdt: String,
    pub application: String,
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
pub(crate) enum Call {
    /// Loads the first of these libraries that will load.
    Load(Vec<String>),
    Connect(Box<Login>),
    Open {
        object: Object,
        options: i32,
    },
    /// Subscribes to a topic, and opens the queue that the queue manager keeps for that.
    Subscribe {
        topic: String,
        name: String,
        options: i32,
    },
    Put {
        queue: i32,
        options: i32,
        message: MqMessage,
    },
    /// Opens an object, puts a message under syncpoint, and closes it again.
    PutOne {
        object: Object,
        message: MqMessage,
    },
    /// Gets a message under syncpoint, waiting up to `wait_ms`. Finding none is a failure only if one is `needed`.
    Get {
        queue: i32,
        options: i32,
        wait_ms: i32,
        correlation_id: Option<Id>,
        needed: bool,
    },
    /// Asks for some integer attributes, and then for some names.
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

/// What a call gives back.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) enum Value {
    #[default]
    None,
    /// The library that was loaded, or why none was.
    Text(String),
    Opened(Opened),
    Message(Box<MqMessage>),
    Attributes(Vec<i32>, Vec<String>),
    /// How many asynchronous puts succeeded.
    Count(i32),
}

impl Value {
    pub fn into_opened(self) -> Opened {
        if let Self::Opened(opened) = self { opened } else { Opened::default() }
    }

    pub fn into_message(self) -> Option<MqMessage> {
        if let Self::Message(message) = self { Some(*message) } else { None }
    }
}

/// The value of each call that was made, and the reason code of the last one if that failed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub values: Vec<Value>,
    pub failure: Option<i32>,
}
