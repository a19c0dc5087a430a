//! Formats `message` lines. This is on every event's path, so it writes straight into one buffer.

use std::io::Write;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use towline_connector::Charset;
use towline_connector::content_type::charset_in;
use towline_connector::pattern::has_secret;
use towline_message::MessageId;

use crate::{LoggedPlugin, LoggedRefusal, MESSAGE_START, Original};

pub(crate) const REPLAY_OF: &str = r#","replay_of":""#;
const MASKED: &[u8] = br#","masked":true"#;

/// The lines for one request's messages.
pub struct Lines {
    /// What every line starts with.
    prefix: Vec<u8>,
    /// The length of the part of `prefix` that is the same for every map.
    time_end: usize,
    /// How much of an input or a payload is kept.
    limit: usize,
    keeps_originals: bool,
    pub(crate) text: Vec<u8>,
}

/// The event that a message was made of.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// The event, in JSON.
    pub json: &'a [u8],
    /// What it saw as `previous`, in JSON on one line.
    pub previous: Option<&'a [u8]>,
    /// Its number, or 0 if its map does not number events.
    pub sequence: u64,
    /// Its number among the events that its map has remembered, or 0.
    pub ordinal: u64,
    /// Whether a plugin has made an earlier payload of it.
    pub is_further: bool,
    /// Whether its secrets have been starred out.
    pub is_masked: bool,
    /// Where it came from.
    pub lineage: Lineage,
}

/// What an event was read from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lineage {
    /// The id of its [`Original`], and how many events of that came before it.
    pub original: Option<(MessageId, u64)>,
    /// For a replay, the id and the time of the event's first message.
    pub replay_of: Option<(MessageId, Timestamp)>,
}

// Writing to a vector cannot fail, so those results are dropped throughout.
impl Lines {
    pub(crate) fn new(time: Timestamp, limit: usize, keeps_originals: bool, input_size: usize) -> Self {
        let mut prefix = Vec::with_capacity(128);
        _ = write!(prefix, r#"{MESSAGE_START}"time":"{time:.6}","#);
        Self {
            time_end: prefix.len(),
            prefix,
            limit,
            keeps_originals,
            text: Vec::with_capacity(input_size.min(1 << 20) * 5 / 2 + 128),
        }
    }

    /// How many bytes the lines take.
    #[inline]
    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// Says which map and plugin the next messages come from.
    pub fn set_map(&mut self, map: &str, plugin: Option<&LoggedPlugin>) {
        self.prefix.truncate(self.time_end);
        // A map's name has nothing in it that JSON would escape.
        _ = write!(self.prefix, r#""map":"{map}","#);
        if let Some(plugin) = plugin {
            self.prefix.extend_from_slice(br#""plugin":"#);
            _ = serde_json::to_writer(&mut self.prefix, plugin);
            self.prefix.push(b',');
        }
    }

    /// Adds a message, and any event that it came from.
    pub fn add(&mut self, id: MessageId, input: Option<Input>, payload: &[u8], headers: &[(String, String)]) {
        let is_secret = has_secret(headers);
        self.begin(id, input);
        if is_secret && !input.is_some_and(|input| input.is_masked) {
            self.text.extend_from_slice(MASKED);
        }
        if let Some(Input { is_further: true, .. }) = input {
            self.text.extend_from_slice(br#","further":true"#);
        }
        if let Some(Input { sequence: sequence @ 1.., .. }) = input {
            _ = write!(self.text, r#","sequence":{sequence}"#);
        }
        if is_secret {
            _ = write!(self.text, r#","payload_size":{}"#, payload.len());
        } else {
            self.add_bytes("payload", payload, charset_in(headers));
        }
        if !headers.is_empty() && !is_secret {
            self.text.extend_from_slice(br#","headers":"#);
            _ = serde_json::to_writer(&mut self.text, headers);
        }
        self.text.extend_from_slice(b"}\n");
    }

    /// Adds an event that a condition or a plugin has filtered out.
    pub fn add_filtered(&mut self, id: MessageId, input: Input) {
        self.begin(id, Some(input));
        self.text.extend_from_slice(b",\"status\":\"filtered\"}\n");
    }

    /// Adds a submission that the node has rejected. If it may hold a secret, only its size is kept.
    pub fn add_rejection(&mut self, id: MessageId, rejection: &LoggedRefusal, body: &[u8], is_secret: bool) {
        self.begin(id, None);
        let kept = if is_secret { &[] } else { &body[..body.len().min(self.limit)] };
        if !kept.is_empty() {
            _ = write!(self.text, r#","input":{}"#, serde_json::Value::from(String::from_utf8_lossy(kept)));
        }
        if kept.len() < body.len() {
            _ = write!(self.text, r#","input_size":{}"#, body.len());
        }
        if is_secret {
            self.text.extend_from_slice(MASKED);
        }
        _ = writeln!(self.text, r#","status":"refused","refusal":{}}}"#, serde_json::json!(rejection));
    }

    /// Adds the bytes of an original from `offset` on, unless the log keeps none.
    pub fn add_original(&mut self, original: &Original, offset: u64, bytes: &[u8]) {
        if self.keeps_originals {
            original.write_lines(offset, bytes, &mut self.text);
        }
    }

    /// `replay_of` must come straight after the id, where the index looks for it.
    #[inline]
    fn add_lineage(&mut self, lineage: &Lineage) {
        if let Some((id, time)) = lineage.replay_of {
            _ = write!(self.text, r#"{REPLAY_OF}{id}","first_time":"{time:.6}""#);
        }
        if let Some((id, event)) = lineage.original.filter(|_| self.keeps_originals) {
            self.text.extend_from_slice(br#","original":""#);
            self.text.extend_from_slice(&id.hex());
            _ = write!(self.text, r#"","event":{event}"#);
        }
    }

    fn begin(&mut self, id: MessageId, input: Option<Input>) {
        self.text.extend_from_slice(&self.prefix);
        self.text.extend_from_slice(br#""id":""#);
        self.text.extend_from_slice(&id.hex());
        self.text.push(b'"');
        if let Some(input) = &input {
            self.add_lineage(&input.lineage);
        }
        if let Some(Input { ordinal: ordinal @ 1.., .. }) = input {
            _ = write!(self.text, r#","ordinal":{ordinal}"#);
        }
        if input.is_some_and(|input| input.is_masked) {
            self.text.extend_from_slice(MASKED);
        }
        match input.map(|input| input.json) {
            Some(json) if json.len() <= self.limit => {
                self.text.extend_from_slice(br#","input":"#);
                let start = self.text.len();
                self.text.extend_from_slice(json);
                // In valid JSON a line break can only be white space.
                for at in memchr::memchr2_iter(b'\n', b'\r', json) {
                    self.text[start + at] = b' ';
                }
            }
            Some(json) => self.add_bytes("input", json, Charset::Utf8),
            None => {}
        }
        match input.and_then(|input| input.previous) {
            Some(json) if json.len() <= self.limit => {
                self.text.extend_from_slice(br#","previous":"#);
                self.text.extend_from_slice(json);
            }
            Some(json) => self.add_bytes("previous", json, Charset::Utf8),
            None => {}
        }
    }

    /// Adds `NAME` as text or else `NAME_base64`, and `NAME_size` if only the start is kept.
    fn add_bytes(&mut self, name: &str, bytes: &[u8], charset: Charset) {
        let kept = &bytes[..bytes.len().min(self.limit)];
        // Text in another encoding can pass for UTF-8 and say something else. A search decodes only what is in base64.
        let reads_alike =
            |text: &&str| charset == Charset::Utf8 || charset.decode(bytes).is_some_and(|own| own == *text);
        match str::from_utf8(bytes).ok().filter(reads_alike) {
            Some(text) => {
                for part in [",\"", name, "\":"] {
                    self.text.extend_from_slice(part.as_bytes());
                }
                _ = serde_json::to_writer(&mut self.text, &text[..text.floor_char_boundary(kept.len())]);
            }
            None => _ = write!(self.text, r#","{name}_base64":"{}""#, BASE64_STANDARD.encode(kept)),
        }
        if kept.len() < bytes.len() {
            _ = write!(self.text, r#","{name}_size":{}"#, bytes.len());
        }
    }
}
