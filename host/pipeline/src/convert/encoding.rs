//! Puts payloads into their map's encoding, and labels them.

use std::borrow::Cow;

use towline_connector::{Charset, Content, Rejection, RejectionKind};
use towline_mapping::{Map, PayloadKind};

/// A map's own payload in its encoding.
#[inline]
pub(super) fn encode_payload<'t>(map: &Map, text: &'t [u8]) -> Result<(Cow<'t, [u8]>, Content), Rejection> {
    if map.charset() != Charset::Utf8 {
        return Ok((encode(map.charset(), text)?, Content::Bytes));
    }
    let content = match map.kind {
        PayloadKind::Text | PayloadKind::Xml => Content::Text,
        PayloadKind::Json => Content::Json,
        PayloadKind::Pairs => Content::Fields,
    };
    Ok((text.into(), content))
}

/// UTF-8 text in another encoding.
pub(super) fn encode(charset: Charset, text: &[u8]) -> Result<Cow<'_, [u8]>, Rejection> {
    charset.encode(str::from_utf8(text).unwrap_or_default()).map_err(|character| {
        let error = format!("the payload has {character:?}, and {} does not", charset.name());
        Rejection::new(RejectionKind::Invalid, error)
    })
}

/// The content type of a map's own payloads, where their kind of content does not say enough.
pub(super) fn content_type(map: &Map) -> Option<String> {
    let kind = match map.kind {
        PayloadKind::Xml => "application/xml",
        _ if map.charset() == Charset::Utf8 => return None,
        PayloadKind::Json | PayloadKind::Pairs => "application/json",
        PayloadKind::Text => "text/plain",
    };
    Some(with_charset(kind, map.charset()))
}

/// A content type with this encoding, in place of any parameters that it has.
pub(super) fn with_charset(content_type: &str, charset: Charset) -> String {
    let kind = content_type.split(';').next().unwrap_or_default();
    format!("{kind}; charset={}", charset.name())
}
