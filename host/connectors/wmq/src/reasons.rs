//! What IBM MQ's reason codes mean for a link and for a message, and what to do about each.

use libmqm_constants::lookup::HasMqNames;
use libmqm_constants::types::MQRC;
use libmqm_sys::*;
use towline_connector::FailureKind::{InDoubt, LinkDown, Misconfigured, NotNow, Refused};
use towline_connector::{Failure, FailureKind};

const LOOK_IT_UP: &str = "look this code up with IBM's `mqrc` command";

/// The failure of any call but a commit. A code that is not listed holds the queue, and blames no message.
pub(crate) fn failure(doing: &str, reason: i32) -> Failure {
    let name = MQRC(reason).mq_primary_name().unwrap_or("(unknown)");
    let (kind, remedy) = meaning(reason);
    let failure = Failure::new(kind, format!("{doing}: reason {reason} {name}")).hint(remedy);
    let may_be_too_large = matches!(
        reason,
        MQRC_BACKED_OUT | MQRC_Q_SPACE_NOT_AVAILABLE | MQRC_STORAGE_MEDIUM_FULL | MQRC_STORAGE_NOT_AVAILABLE
    );
    Failure { may_be_too_large, ..failure }
}

pub(crate) fn is_known(reason: i32) -> bool {
    meaning(reason).1 != LOOK_IT_UP
}

/// Whether the connection is of no more use, rather than one object.
pub(crate) fn ends_connection(reason: i32) -> bool {
    meaning(reason).0 == LinkDown && !matches!(reason, MQRC_OBJECT_CHANGED | MQRC_Q_DELETED)
}

/// Only "backed out" says for certain that a commit did not happen.
pub(crate) fn commit_failure(reason: i32) -> Failure {
    let failure = failure("MQCMIT", reason);
    if reason == MQRC_BACKED_OUT { failure } else { Failure { kind: InDoubt, ..failure } }
}

#[expect(clippy::too_many_lines, reason = "it is one table")]
fn meaning(reason: i32) -> (FailureKind, &'static str) {
    match reason {
        MQRC_HOST_NOT_AVAILABLE => {
            (LinkDown, "nothing answers at that host and port; check them, and the MQ listener")
        }
        MQRC_Q_MGR_NOT_AVAILABLE | MQRC_STANDBY_Q_MGR => {
            (LinkDown, "the queue manager is stopped, or is a standby")
        }
        MQRC_Q_MGR_QUIESCING | MQRC_Q_MGR_STOPPING | MQRC_CONNECTION_QUIESCING | MQRC_CONNECTION_STOPPING => {
            (LinkDown, "the queue manager or the channel is shutting down")
        }
        MQRC_CHANNEL_NOT_AVAILABLE | MQRC_MAX_CONNS_LIMIT_REACHED => {
            (LinkDown, "the channel is stopped, or has all the connections that it may")
        }
        MQRC_CONNECTION_BROKEN
        | MQRC_HCONN_ERROR
        | MQRC_RECONNECT_FAILED
        | MQRC_RECONNECT_TIMED_OUT
        | MQRC_CALL_INTERRUPTED => (LinkDown, "the connection was lost"),
        MQRC_UNEXPECTED_ERROR => (LinkDown, "see the error logs of IBM's client and of the queue manager"),
        MQRC_HOBJ_ERROR | MQRC_OBJECT_CHANGED | MQRC_Q_DELETED => {
            (LinkDown, "the queue was changed, and must be opened again")
        }

        MQRC_BACKED_OUT => (NotNow, "the queue manager rolled the batch back, perhaps for lack of log space"),
        MQRC_Q_FULL => (NotNow, "the queue is at its MAXDEPTH; is its consumer running?"),
        MQRC_PUT_INHIBITED | MQRC_GET_INHIBITED => (NotNow, "an administrator has disabled the queue"),
        MQRC_Q_SPACE_NOT_AVAILABLE
        | MQRC_STORAGE_MEDIUM_FULL
        | MQRC_STORAGE_NOT_AVAILABLE
        | MQRC_RESOURCE_PROBLEM => (NotNow, "the queue manager is short of disk or memory"),
        MQRC_OBJECT_IN_USE => {
            (NotNow, "another connection has the queue to itself; a lost one lets go after its heartbeat")
        }
        MQRC_CLUSTER_RESOLUTION_ERROR => (NotNow, "the cluster's repository has not answered yet"),
        MQRC_CLUSTER_PUT_INHIBITED => {
            (NotNow, "an administrator has disabled every instance of the cluster queue")
        }
        MQRC_PUBLICATION_FAILURE => (NotNow, "a subscriber's queue is full or disabled"),
        MQRC_SUBSCRIPTION_IN_USE => {
            (NotNow, "another connection has that `subscription`; a lost one lets go after its heartbeat")
        }

        MQRC_MSG_TOO_BIG_FOR_Q | MQRC_MSG_TOO_BIG_FOR_Q_MGR => {
            (Refused, "raise MAXMSGL on the queue and the queue manager")
        }
        MQRC_DATA_LENGTH_ERROR | MQRC_MSG_TOO_BIG_FOR_CHANNEL | MQRC_TRUNCATED_MSG_FAILED => {
            (Refused, "raise `max_message_length`, and MAXMSGL on the channel")
        }
        MQRC_EXPIRY_ERROR
        | MQRC_MD_ERROR
        | MQRC_MISSING_REPLY_TO_Q
        | MQRC_MSG_TYPE_ERROR
        | MQRC_FEEDBACK_ERROR
        | MQRC_REPORT_OPTIONS_ERROR
        | MQRC_PERSISTENCE_ERROR
        | MQRC_PRIORITY_ERROR
        | MQRC_HEADER_ERROR
        | MQRC_MSG_FLAGS_ERROR
        | MQRC_MSG_SEQ_NUMBER_ERROR
        | MQRC_GROUP_ID_ERROR
        | MQRC_DLH_ERROR
        | MQRC_MDE_ERROR
        | MQRC_XQH_ERROR
        | MQRC_CFH_ERROR
        | MQRC_PROPERTY_NAME_ERROR
        | MQRC_RFH_FORMAT_ERROR
        | MQRC_RFH_ERROR => (Refused, "check the message's attributes"),

        MQRC_NOT_AUTHORIZED | MQRC_SECURITY_ERROR => (
            Misconfigured,
            "check `user` and `password`, the channel's CHLAUTH rules, and the user's authority on the queue or topic",
        ),
        MQRC_Q_MGR_NAME_ERROR => {
            (Misconfigured, "the queue manager there has another name; case matters in `manager`")
        }
        MQRC_UNKNOWN_OBJECT_NAME => {
            (Misconfigured, "there is no such queue; case matters, and MQSC makes unquoted names capitals")
        }
        MQRC_UNKNOWN_ALIAS_BASE_Q | MQRC_UNKNOWN_REMOTE_Q_MGR => {
            (Misconfigured, "the queue is an alias or a remote queue that leads nowhere")
        }
        MQRC_UNKNOWN_CHANNEL_NAME => (Misconfigured, "there is no such channel; case matters in `channel`"),
        MQRC_CHANNEL_CONFIG_ERROR => (
            Misconfigured,
            "`channel` must name a server-connection channel, CHLTYPE(SVRCONN), not a sender or a receiver",
        ),
        MQRC_PERSISTENT_NOT_ALLOWED => {
            (Misconfigured, "a temporary queue takes only `persistence: non_persistent`")
        }
        MQRC_SYNCPOINT_LIMIT_REACHED => {
            (Misconfigured, "the queue manager's MAXUMSGS is too low for even one message")
        }
        MQRC_KEY_REPOSITORY_ERROR => {
            (Misconfigured, "check `tls.key_repository` and its password or stash file")
        }
        MQRC_SSL_INITIALIZATION_ERROR | MQRC_JSSE_ERROR => (
            Misconfigured,
            "`tls.cipher` must suit the channel's SSLCIPH, and each end must trust the other's certificate",
        ),
        MQRC_SSL_PEER_NAME_MISMATCH => {
            (Misconfigured, "the queue manager's certificate does not match `tls.peer_name`")
        }
        MQRC_UNSUPPORTED_CIPHER_SUITE => (
            Misconfigured,
            "IBM's client does not know `tls.cipher`; give a CipherSpec's name, such as ANY_TLS12_OR_HIGHER",
        ),
        MQRC_CCDT_URL_ERROR => {
            (Misconfigured, "IBM's client cannot read the table; see `ccdt` or `ccdt_url`")
        }
        MQRC_ENVIRONMENT_ERROR => (
            Misconfigured,
            "IBM's client is incomplete or of mixed versions; unpack all of it in one folder, and use that one's library",
        ),
        MQRC_OPTION_NOT_VALID_FOR_TYPE => {
            (Misconfigured, "only a local queue can be read, and this is a remote or a cluster queue")
        }
        MQRC_TOPIC_STRING_ERROR => (Misconfigured, "the queue manager does not allow that `topic`"),
        MQRC_TOPIC_NOT_ALTERABLE => (
            Misconfigured,
            "that `subscription` is to another topic; let it drain, and give the new topic a new name",
        ),
        MQRC_DURABILITY_NOT_ALLOWED => (Misconfigured, "the topic has DURSUB(NO)"),
        MQRC_PASSWORD_PROTECTION_ERROR => (Misconfigured, "the queue manager takes a password only over TLS"),
        _ => (Misconfigured, LOOK_IT_UP),
    }
}
