//! One payload a line, as in a file or a `lines` body.

use std::borrow::Cow;

use towline_charset::Charset;
use towline_message::Message;

use crate::Unfit;
use crate::content_type::charset_of;

/// Refuses a payload that would read as two records. A line break inside double quotes does not, to a
/// reader of CSV, and that is how an `ascii` payload carries one.
pub fn check(payload: &[u8], charset: Charset) -> Result<(), Unfit> {
    // In each encoding, a line end has one byte that is not zero.
    let feed = charset.encode("\n").ok().and_then(|end| end.iter().copied().max()).unwrap_or(b'\n');
    if memchr::memchr(feed, payload).is_none() {
        return Ok(());
    }
    let text =
        Some(charset).filter(|charset| *charset != Charset::Utf8).and_then(|charset| charset.decode(payload));
    let payload = text.as_deref().map_or(payload, str::as_bytes);
    let payload = payload.strip_suffix(b"\n").unwrap_or(payload);
    // A stray quote, as in `5" pipe`, quotes nothing.
    let step = if memchr::memchr_iter(b'"', payload).count().is_multiple_of(2) { 2 } else { 1 };
    if payload.split(|byte| *byte == b'"').step_by(step).any(|part| part.contains(&b'\n')) {
        return Err(Unfit::new(
            "the payload has a line break in it, and the transport puts one payload on each line",
        ));
    }
    Ok(())
}

/// What ends a message's line, in its own encoding.
pub fn end(message: &Message) -> Cow<'static, [u8]> {
    charset_of(message).encode("\n").unwrap_or_default()
}

/// Puts each payload on a line.
pub fn join<'a>(messages: impl Iterator<Item = &'a Message> + Clone) -> Vec<u8> {
    join_with(messages, |message| message.payload().into())
}

/// Puts what `payload_of` makes of each message on a line.
pub fn join_with<'a>(
    messages: impl Iterator<Item = &'a Message> + Clone,
    payload_of: impl Fn(&'a Message) -> Cow<'a, [u8]>,
) -> Vec<u8> {
    let mut joined = Vec::with_capacity(messages.clone().map(|message| message.payload().len() + 2).sum());
    for message in messages {
        let (payload, end) = (payload_of(message), end(message));
        joined.extend_from_slice(&payload);
        if !payload.ends_with(&end) {
            joined.extend_from_slice(&end);
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_break_passes_only_at_the_end_or_between_quotes() {
        let passes = |payload: &str| check(payload.as_bytes(), Charset::Utf8).is_ok();
        assert_eq!(["a\n", "a,\"b\nc\"", "5\" pipe\n"].map(passes), [true; 3]);
        assert_eq!(["a\nb", "\"a\"\nb", "5\" pipe\nb"].map(passes), [false; 3]);
    }
}
