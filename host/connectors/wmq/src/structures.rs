//! Fills in and reads IBM's C structures.

use std::ffi::c_char;

use libmqm_default as initial;
use libmqm_sys as mq;

use crate::call::{Descriptor, Id, Login, Object};
use crate::headers::UTF_8;

/// Lays out the structures that an MQCNO points to, for as long as `connect` runs. Each states the lowest
/// version that has the fields in use, since the library ignores any beyond it.
pub(crate) fn with_connect_options<T>(login: &Login, connect: impl FnOnce(&mut mq::MQCNO) -> T) -> T {
    let pointer = |text: &String| text.as_ptr().cast_mut();
    let length = |text: &String| text.len() as i32;
    let mut options = mq::MQCNO {
        Version: mq::MQCNO_VERSION_7,
        // The node does the retrying, and must know when a unit of work has been lost.
        Options: mq::MQCNO_CLIENT_BINDING | mq::MQCNO_RECONNECT_DISABLED,
        ApplName: padded(&login.application),
        ..initial::MQCNO_DEFAULT
    };
    let mut channel = mq::MQCD {
        Version: mq::MQCD_VERSION_11,
        StrucLength: mq::MQCD_LENGTH_11 as i32,
        MaxMsgLength: login.max_message_length,
        HeartbeatInterval: login.heartbeat_seconds,
        SSLCipherSpec: padded(&login.cipher),
        CertificateLabel: padded(&login.label),
        ..initial::MQCD_CLIENT_CONN_DEFAULT
    };
    if !login.peer_name.is_empty() {
        channel.SSLPeerNamePtr = pointer(&login.peer_name).cast();
        channel.SSLPeerNameLength = length(&login.peer_name);
    }
    match &login.channel {
        Some((name, address)) => {
            channel.ChannelName = padded(name);
            channel.ConnectionName = padded(address);
            options.ClientConnPtr = (&raw mut channel).cast();
        }
        None => {
            options.CCDTUrlPtr = pointer(&login.ccdt).cast();
            options.CCDTUrlLength = length(&login.ccdt);
        }
    }
    let mut security =
        mq::MQCSP { AuthenticationType: mq::MQCSP_AUTH_USER_ID_AND_PWD, ..initial::MQCSP_DEFAULT };
    if !login.user.is_empty() {
        security.CSPUserIdPtr = pointer(&login.user).cast();
        security.CSPUserIdLength = length(&login.user);
        security.CSPPasswordPtr = pointer(&login.password).cast();
        security.CSPPasswordLength = length(&login.password);
        options.SecurityParmsPtr = &raw mut security;
    }
    let mut tls = mq::MQSCO {
        Version: mq::MQSCO_VERSION_5,
        KeyRepository: padded(&login.key_repository),
        CertificateLabel: padded(&login.label),
        ..initial::MQSCO_DEFAULT
    };
    if !login.key_repository_password.is_empty() {
        tls.Version = mq::MQSCO_VERSION_6;
        tls.KeyRepoPasswordPtr = pointer(&login.key_repository_password).cast();
        tls.KeyRepoPasswordLength = length(&login.key_repository_password);
    }
    if !login.key_repository.is_empty() || !login.label.is_empty() {
        options.SSLConfigPtr = &raw mut tls;
    }
    connect(&mut options)
}

/// A text of any length. It points into `text`, which must outlive its use.
fn long_text(text: &str) -> mq::MQCHARV {
    mq::MQCHARV {
        VSPtr: text.as_ptr().cast_mut().cast(),
        VSLength: text.len() as i32,
        VSCCSID: UTF_8,
        ..initial::MQCHARV_DEFAULT
    }
}

/// It points into `object`. Version 3 has the resolved names, and version 4 a topic.
pub(crate) fn to_mqod(object: &Object) -> mq::MQOD {
    let od = mq::MQOD { Version: mq::MQOD_VERSION_4, ..initial::MQOD_DEFAULT };
    match object {
        Object::Manager => mq::MQOD { ObjectType: mq::MQOT_Q_MGR, ..od },
        Object::Queue { name, manager } => {
            mq::MQOD { ObjectName: padded(name), ObjectQMgrName: padded(manager), ..od }
        }
        Object::Topic(topic) => mq::MQOD { ObjectType: mq::MQOT_TOPIC, ObjectString: long_text(topic), ..od },
    }
}

/// It points into `topic` and `name`.
pub(crate) fn to_mqsd(topic: &str, name: &str, options: i32) -> mq::MQSD {
    let mut sd = mq::MQSD {
        Options: options | mq::MQSO_MANAGED | mq::MQSO_WILDCARD_TOPIC | mq::MQSO_FAIL_IF_QUIESCING,
        ObjectString: long_text(topic),
        ..initial::MQSD_DEFAULT
    };
    if !name.is_empty() {
        sd.SubName = long_text(name);
    }
    sd
}

pub(crate) fn get_options(options: i32, wait_ms: i32, correlation_id: Option<Id>) -> (mq::MQMD, mq::MQGMO) {
    let wanted = Descriptor {
        ccsid: UTF_8,
        correlation_id: correlation_id.unwrap_or_default(),
        ..Descriptor::default()
    };
    let gmo = mq::MQGMO {
        Version: mq::MQGMO_VERSION_2,
        Options: options | mq::MQGMO_SYNCPOINT | mq::MQGMO_FAIL_IF_QUIESCING | mq::MQGMO_WAIT,
        WaitInterval: wait_ms,
        MatchOptions: if correlation_id.is_some() { mq::MQMO_MATCH_CORREL_ID } else { mq::MQMO_NONE },
        ..initial::MQGMO_DEFAULT
    };
    (to_mqmd(&wanted), gmo)
}

pub(crate) fn to_mqmd(descriptor: &Descriptor) -> mq::MQMD {
    mq::MQMD {
        Version: mq::MQMD_VERSION_2,
        Report: descriptor.report,
        MsgType: descriptor.message_type,
        Expiry: descriptor.expiry,
        Feedback: descriptor.feedback,
        Encoding: descriptor.encoding,
        CodedCharSetId: descriptor.ccsid,
        Format: padded(&descriptor.format),
        Priority: descriptor.priority,
        Persistence: descriptor.persistence,
        MsgId: descriptor.message_id,
        CorrelId: descriptor.correlation_id,
        ReplyToQ: padded(&descriptor.reply_to_queue),
        ReplyToQMgr: padded(&descriptor.reply_to_manager),
        GroupId: descriptor.group_id,
        MsgSeqNumber: descriptor.group_sequence,
        MsgFlags: descriptor.flags,
        ..initial::MQMD_DEFAULT
    }
}

pub(crate) fn from_mqmd(md: &mq::MQMD) -> Descriptor {
    Descriptor {
        report: md.Report,
        message_type: md.MsgType,
        expiry: md.Expiry,
        feedback: md.Feedback,
        encoding: md.Encoding,
        ccsid: md.CodedCharSetId,
        format: trimmed(&md.Format),
        priority: md.Priority,
        persistence: md.Persistence,
        message_id: md.MsgId,
        correlation_id: md.CorrelId,
        backout_count: md.BackoutCount,
        reply_to_queue: trimmed(&md.ReplyToQ),
        reply_to_manager: trimmed(&md.ReplyToQMgr),
        put_time: trimmed(&md.PutDate) + &trimmed(&md.PutTime),
        user: trimmed(&md.UserIdentifier),
        application: trimmed(&md.PutApplName),
        group_id: md.GroupId,
        group_sequence: md.MsgSeqNumber,
        // Segments are joined, so what is put again is a whole message.
        flags: md.MsgFlags & !(mq::MQMF_SEGMENT | mq::MQMF_LAST_SEGMENT),
        application_type: md.PutApplType,
        identity_data: trimmed(&md.ApplIdentityData),
        origin_data: trimmed(&md.ApplOriginData),
        accounting_token: md.AccountingToken,
        is_partial: false,
    }
}

/// A field of IBM's, filled up with spaces. The length of `text` has been checked with the settings.
pub(crate) fn padded<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(b' ') as c_char)
}

pub(crate) fn trimmed(field: &[c_char]) -> String {
    let bytes: Vec<u8> =
        field.iter().map(|character| *character as u8).take_while(|byte| *byte != 0).collect();
    String::from_utf8_lossy(&bytes).trim_end().to_owned()
}
