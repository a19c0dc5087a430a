//! A request, a broker's message or a file as it came, which `original` lines keep in parts.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use towline_message::MessageId;

/// The most bytes of an original on one line.
pub const ORIGINAL_PART_BYTES: usize = 256 << 10;

/// All that it takes to read some input again, beside its bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Original {
    /// Its id, which its messages' lines repeat.
    pub id: MessageId,
    /// The map or router that it was for.
    pub map: String,
    /// Its length in bytes.
    pub size: u64,
    /// How many events were found in it.
    pub events: u64,
    /// The format in which a file was read, or that a listener insisted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The content type that it came with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// The metadata that its events were given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Map<String, Value>>,
    /// All of its metadata, if it is a file. A request's is not kept, since its headers can hold secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Map<String, Value>>,
}

/// One `original` line.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "original")]
pub(crate) struct OriginalLine<'a> {
    #[serde(flatten)]
    pub original: Cow<'a, Original>,
    pub offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Original {
    pub(crate) fn write_lines(&self, offset: u64, bytes: &[u8], out: &mut Vec<u8>) {
        for (part, offset) in bytes.chunks(ORIGINAL_PART_BYTES).zip((offset..).step_by(ORIGINAL_PART_BYTES)) {
            let body = str::from_utf8(part).ok().map(Cow::Borrowed);
            let body_base64 = body.is_none().then(|| BASE64_STANDARD.encode(part));
            let line = OriginalLine { original: Cow::Borrowed(self), offset, body, body_base64 };
            // Text and numbers always serialise.
            _ = serde_json::to_writer(&mut *out, &line);
            out.push(b'\n');
        }
    }
}

impl OriginalLine<'_> {
    /// The bytes of this part.
    pub fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        match &self.body {
            Some(text) => Some(text.as_bytes().into()),
            None => BASE64_STANDARD.decode(self.body_base64.as_ref()?).ok().map(Into::into),
        }
    }
}
