//! What a broker's reason codes mean for a connection and for a message.

use std::fmt::{Debug, Display};

use rumqttc::mqttbytes::v4::ConnectReturnCode as V3Code;
use rumqttc::v5::mqttbytes::v5::ConnectReturnCode as V5Code;
use towline_connector::{Failure, FailureKind};

const NOT_AUTHORIZED: u8 = 0x87;
const SESSION_TAKEN_OVER: u8 = 0x8e;
const TOPIC_NAME_INVALID: u8 = 0x90;
const PACKET_TOO_LARGE: u8 = 0x95;
const QUOTA_EXCEEDED: u8 = 0x97;
const PAYLOAD_FORMAT_INVALID: u8 = 0x99;

const BAD_LOGIN: &str = "the login is missing or wrong; see `user` and `password`";
const BUSY: &str = "the broker is starting, stopping or busy";
const UNSUITED: &str = "the broker may need another `version`, such as v3.1.1, or another `client_id`";

/// The failure of a broker that does not keep to the protocol.
pub(crate) fn violation(problem: impl Display) -> Failure {
    Failure::new(FailureKind::InDoubt, problem).hint("that port may not speak this `version` of MQTT")
}

/// The failure that a PUBACK's code stands for. Codes below 128 are success, even with no subscriber.
/// A bad topic is the message's fault only if `has_own_topic`.
pub(crate) fn publish_failure(code: u8, has_own_topic: bool) -> Option<Failure> {
    let for_topic = if has_own_topic { FailureKind::Refused } else { FailureKind::Misconfigured };
    let (kind, meaning) = match code {
        ..0x80 => return None,
        NOT_AUTHORIZED => (for_topic, "not authorised for this topic"),
        TOPIC_NAME_INVALID => (for_topic, "topic name invalid"),
        PACKET_TOO_LARGE => (FailureKind::Refused, "packet too large"),
        PAYLOAD_FORMAT_INVALID => (FailureKind::Refused, "payload format invalid"),
        QUOTA_EXCEEDED => (FailureKind::NotNow, "quota exceeded"),
        _ => (FailureKind::NotNow, "not taken"),
    };
    Some(Failure::new(kind, format!("the broker answered {code:#04x}: {meaning}")))
}

/// The failure that a DISCONNECT's code stands for. A broker may refuse a message by hanging up.
pub(crate) fn disconnect_failure(code: u8) -> Failure {
    match publish_failure(code, code == TOPIC_NAME_INVALID) {
        Some(failure) if failure.kind == FailureKind::Refused => failure,
        _ => Failure {
            hint: (code == SESSION_TAKEN_OVER).then_some("another client has the same `client_id`"),
            ..Failure::new(FailureKind::InDoubt, format!("the broker disconnected, with reason {code:#04x}"))
        },
    }
}

pub(crate) fn v3_connect_failure(code: V3Code) -> Failure {
    let said = turned_down(code);
    match code {
        V3Code::BadUserNamePassword | V3Code::NotAuthorized => Failure::bad_login(said).hint(BAD_LOGIN),
        V3Code::ServiceUnavailable => Failure::new(FailureKind::LinkDown, said).hint(BUSY),
        _ => Failure::new(FailureKind::Misconfigured, said).hint(UNSUITED),
    }
}

pub(crate) fn v5_connect_failure(code: V5Code) -> Failure {
    let said = turned_down(code);
    match code {
        V5Code::BadUserNamePassword | V5Code::NotAuthorized | V5Code::Banned => {
            Failure::bad_login(said).hint(BAD_LOGIN)
        }
        V5Code::ServiceUnavailable
        | V5Code::ServerUnavailable
        | V5Code::ServerBusy
        | V5Code::QuotaExceeded
        | V5Code::ConnectionRateExceeded => Failure::new(FailureKind::LinkDown, said).hint(BUSY),
        _ => Failure::new(FailureKind::Misconfigured, said).hint(UNSUITED),
    }
}

fn turned_down(code: impl Debug) -> String {
    format!("the broker turned the connection down: {code:?}")
}
