//! What a plugin says back. None of it is trusted until [`Reply::check`] has been through it.

use serde::de::IgnoredAny;
use towline_message::Content;
use towline_plugin::wire::{Item, Items, kind};

use crate::{Fault, Log, script};

const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_HEADER_BYTES: usize = 32 * 1024;

/// One payload from a plugin.
#[derive(Debug)]
pub struct Payload<'a> {
    /// What it is.
    pub content: Content,
    /// Its bytes.
    pub bytes: &'a [u8],
    /// Its headers.
    pub headers: Vec<(String, String)>,
}

/// The payloads for one event. There are none if the event was filtered out.
#[derive(Debug, Clone, Copy)]
pub struct Reply<'a>(Items<'a>);

impl<'a> Reply<'a> {
    /// Checks a reply's form, and passes its log lines on.
    #[inline]
    pub(crate) fn check(bytes: &'a [u8], log: &Log) -> Result<Self, Fault> {
        let mut items = Items(bytes);
        let mut fault = None;
        let mut header_bytes = 0;
        let mut stack: &[u8] = &[];
        for item in items.by_ref() {
            let problem = match item.kind {
                kind::TEXT | kind::JSON if str::from_utf8(item.data).is_err() => {
                    Fault::contract("it gave text that is not UTF-8")
                }
                kind::JSON if serde_json::from_slice::<IgnoredAny>(item.data).is_err() => {
                    Fault::contract("it gave JSON that is malformed")
                }
                kind::TEXT | kind::JSON | kind::BYTES => {
                    header_bytes = 0;
                    continue;
                }
                kind::HEADER => {
                    header_bytes += item.name.len() + item.data.len();
                    match check_header(item, header_bytes) {
                        Ok(()) => continue,
                        Err(fault) => fault,
                    }
                }
                kind::LOG => {
                    log.line(&one_line(item.data));
                    continue;
                }
                kind::STACK => {
                    stack = item.data;
                    continue;
                }
                kind::ERROR => Fault::Rejected(log.with_stack(one_line(item.data), &one_line(stack))),
                kind::PANIC => Fault::Crashed(log.with_stack(one_line(item.data), &one_line(stack))),
                script::EXCEPTION => Fault::Exception(log.with_stack(one_line(item.data), &one_line(stack))),
                other => Fault::contract(format!("its reply has an item of the unknown kind {other}")),
            };
            fault.get_or_insert(problem);
        }
        match fault {
            None if !items.0.is_empty() => Err(Fault::contract("its reply ends in the middle of an item")),
            None => Ok(Self(Items(bytes))),
            Some(fault) => Err(fault),
        }
    }
}

impl<'a> Iterator for Reply<'a> {
    type Item = Payload<'a>;

    #[inline]
    fn next(&mut self) -> Option<Payload<'a>> {
        let mut headers = Vec::new();
        loop {
            let item = self.0.next()?;
            let content = match item.kind {
                kind::TEXT => Content::Text,
                kind::BYTES => Content::Bytes,
                kind::JSON => Content::Json,
                kind::HEADER => {
                    headers.push((
                        String::from_utf8_lossy(item.name).into(),
                        String::from_utf8_lossy(item.data).into(),
                    ));
                    continue;
                }
                _ => continue,
            };
            return Some(Payload { content, bytes: item.data, headers });
        }
    }
}

/// Checks a header's name and value, so that one made from an event's text cannot add another header.
fn check_header(header: Item, total_bytes: usize) -> Result<(), Fault> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let problem = if header.name.is_empty() || !header.name.iter().all(is_plain) {
        "has a name with more than letters, digits, `-`, `_` and `.`"
    } else if !str::from_utf8(header.data).is_ok_and(|value| !value.contains(char::is_control)) {
        "has a control character in it, or is not UTF-8"
    } else if total_bytes > MAX_HEADER_BYTES {
        "takes the payload's headers past 32 KiB"
    } else {
        return Ok(());
    };
    Err(Fault::contract(format!("its header `{}` {problem}", one_line(header.name))))
}

/// What a plugin said, fit for one line of a log. Masking comes before the cut, which could leave half of a secret.
pub fn one_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(8 * MAX_MESSAGE_BYTES)]);
    let text = towline_settings::mask(&text);
    text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use towline_plugin::wire::put;

    use super::*;

    #[test]
    fn whatever_passes_the_check_is_what_it_claims_to_be() {
        let mut sample = Vec::new();
        let log = Log::new("fuzzed");
        let items = [
            (kind::HEADER, "name", "välue"),
            (kind::TEXT, "", "ü"),
            (kind::LOG, "", "a"),
            (kind::JSON, "", "[1]"),
            (kind::BYTES, "", "\0"),
        ];
        for (kind, name, data) in items.iter() {
            put(&mut sample, *kind, name.as_bytes(), data.as_bytes());
        }
        towline_fuzzing::fuzz("plugin-reply", 50_000, &[sample], |bytes, _| {
            let Ok(reply) = Reply::check(bytes, &log) else { return false };
            for Payload { content, bytes, headers } in reply {
                assert!(content == Content::Bytes || str::from_utf8(bytes).is_ok());
                assert!(content != Content::Json || serde_json::from_slice::<IgnoredAny>(bytes).is_ok());
                assert!(
                    headers.iter().all(|(name, value)| !name.is_empty()
                        && !format!("{name}{value}").contains(char::is_control))
                );
            }
            true
        });
    }
}
