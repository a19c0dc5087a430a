//! One payload a line, as in a file or a `lines` body.

use towline_queue::Message;

/// Refuses a payload that would read as two records. A line break inside double quotes does not, to a
/// reader of CSV, and that is how an `ascii` payload carries one.
pub(crate) fn check(payload: &[u8]) -> Result<(), &'static str> {
    let payload = payload.strip_suffix(b"\n").unwrap_or(payload);
    let outside_quotes = || payload.split(|byte| *byte == b'"').step_by(2);
    if memchr::memchr(b'\n', payload).is_some() && outside_quotes().any(|part| part.contains(&b'\n')) {
        return Err("the payload has a line break in it, and the transport puts one payload on each line");
    }
    Ok(())
}

pub(crate) fn join(messages: &[Message]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(messages.iter().map(|message| message.payload().len() + 1).sum());
    for payload in messages.iter().map(Message::payload) {
        joined.extend_from_slice(payload);
        if !payload.ends_with(b"\n") {
            joined.push(b'\n');
        }
    }
    joined
}
