//! The header that says what a payload is, where its bytes alone do not.

use indexmap::IndexMap;
use serde_json::value::RawValue;
use towline_charset::Charset;
use towline_message::{Content, Message};

use crate::Unfit;

/// The header's name. A map sets it on XML, and on text in another encoding than UTF-8.
pub const CONTENT_TYPE: &str = "content-type";

/// The encoding that some headers name.
pub fn charset_named(headers: &[(String, String)]) -> Option<Charset> {
    let (_, value) = headers.iter().rfind(|(name, _)| name == CONTENT_TYPE)?;
    let key = b"charset=";
    let start = value.as_bytes().windows(key.len()).position(|part| part.eq_ignore_ascii_case(key))?;
    Charset::from_name(value[start + key.len()..].split(';').next()?.trim_matches(['"', ' ']))
}

/// The encoding that some headers name, or else UTF-8.
pub fn charset_in(headers: &[(String, String)]) -> Charset {
    charset_named(headers).unwrap_or_default()
}

/// The encoding of a message's payload.
#[inline]
pub fn charset_of(message: &Message) -> Charset {
    if message.content() == Content::Bytes {
        charset_in(&message.attributes().headers)
    } else {
        Charset::Utf8
    }
}

/// The pairs in a [`Content::Fields`] payload, but for those with no value. Each value is as it stands in JSON.
pub fn pairs(payload: &[u8]) -> Result<Vec<(String, &RawValue)>, Unfit> {
    let pairs: IndexMap<String, &RawValue> =
        serde_json::from_slice(payload).map_err(|_| Unfit::new("the payload is not name-value pairs"))?;
    Ok(pairs.into_iter().filter(|(_, value)| value.get() != "null").collect())
}

/// The value of a pair, as text.
pub fn pair_text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().into())
}
