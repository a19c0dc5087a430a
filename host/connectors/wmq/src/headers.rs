//! What the headers at the start of a message's data have in common.

use libmqm_sys as mq;

use crate::call::{Descriptor, MqMessage};

pub(crate) const STRING_FORMAT: &str = "MQSTR";
pub(crate) const RFH2_FORMAT: &str = "MQHRF2";
pub(crate) const RFH2_FIXED_SIZE: usize = 36;
/// We write headers in this encoding whatever the machine, and say so in the descriptor.
pub(crate) const BIG_ENDIAN: i32 = 273;
pub(crate) const UTF_8: i32 = 1208;

/// Puts a header in front of a message's data. The header describes that data, and the descriptor the header.
pub(crate) fn prefix(message: &mut MqMessage, format: &str, mut header: Vec<u8>) {
    header.append(&mut message.body);
    message.body = header;
    message.descriptor.format = format.into();
    message.descriptor.ccsid = UTF_8;
    message.descriptor.encoding = BIG_ENDIAN;
}

/// The three fields with which every header describes the data after it.
pub(crate) fn description(Descriptor { encoding, ccsid, format, .. }: &Descriptor) -> Vec<u8> {
    let ccsid = if *ccsid == mq::MQCCSI_Q_MGR { UTF_8 } else { *ccsid };
    [&encoding.to_be_bytes()[..], &ccsid.to_be_bytes(), format!("{format:8.8}").as_bytes()].concat()
}

/// Adds an MQDLH, which the queue manager never does for an application.
pub(crate) fn add_dead_letter_header(message: &mut MqMessage, queue: &str, manager: &str) {
    let [version, reason, application] =
        [1, mq::MQRC_BACKOUT_THRESHOLD_REACHED, mq::MQAT_UNIX].map(i32::to_be_bytes);
    let names = format!("{queue:48.48}{manager:48.48}");
    let now = jiff::Timestamp::now();
    let put_by =
        format!("{:28}{}{:02}", "towline", now.strftime("%Y%m%d%H%M%S"), now.subsec_millisecond() / 10);
    let header = [
        &b"DLH "[..],
        &version,
        &reason,
        names.as_bytes(),
        &description(&message.descriptor),
        &application,
        put_by.as_bytes(),
    ]
    .concat();
    prefix(message, "MQDEAD", header);
}
