//! How a `tcp` destination's receiver confirms a message.

use std::io;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_connector::{Confirmation, Failure, FailureKind, excerpt};
use towline_settings::{Marker, SettingsError};

use crate::framing::{FrameReader, Framing};
use crate::hl7;

const MAX_REPLY_BYTES: usize = 16_000_000;

/// How a receiver confirms a message.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Ack {
    /// It does not. Messages count as delivered once written, and those in transit when the link breaks are lost; `status` reports such a break.
    None,
    /// It answers each message with a framed reply, which starts with one of these words.
    Reply(Words),
    /// It answers each message with a framed reply, and any reply confirms it. This suits a map with `outputs`.
    AnyReply,
    /// It answers each message with one of these words, unframed, such as the single byte `0x06`.
    Bytes(Words),
    /// It answers each message with HL7's ACK. `AA` confirms it, `AE` refuses it, and after `AR` it is tried again.
    Hl7,
}

/// A receiver's answers. Any other holds the queue as misconfigured.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Words {
    /// The message was taken.
    confirmed: Marker,
    /// The message is bad.
    refused: Option<Marker>,
    /// The receiver is busy.
    not_now: Option<Marker>,
}

impl Ack {
    /// Refuses words that could never be heard, or told apart.
    pub fn check(&self, framing: &Framing) -> Result<(), SettingsError> {
        let (Self::Reply(words) | Self::Bytes(words)) = self else { return Ok(()) };
        let is_unframed = matches!(self, Self::Bytes(_));
        for (word, kind) in words.meanings() {
            let hides = |other: &[u8]| other == word || (is_unframed && other.starts_with(word));
            if words.meanings().any(|(other, other_kind)| other_kind != kind && hides(other)) {
                return Err(SettingsError::new("two of these answers cannot be told apart")
                    .help("they must differ, and with `bytes` none may be the start of another"));
            }
            if let Framing::Marked { terminator, .. } = framing
                && !is_unframed
                && memchr::memmem::find(word, terminator).is_some()
            {
                return Err(SettingsError::new(
                    "a reply ends at the terminator, so its word cannot have one",
                ));
            }
        }
        Ok(())
    }

    /// Reads the answer to one message.
    pub async fn read(
        &self,
        framing: &Framing,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(Vec::new()),
            Self::Reply(_) | Self::AnyReply | Self::Hl7 => {
                FrameReader::new(framing, MAX_REPLY_BYTES).read(stream).await
            }
            Self::Bytes(words) => words.read_unframed(stream).await,
        }
    }

    /// What a reply means for its message.
    pub fn outcome(&self, reply: &[u8]) -> Result<Confirmation, Failure> {
        match self {
            Self::Reply(words) | Self::Bytes(words) => words.outcome(reply),
            Self::Hl7 => hl7::outcome(reply),
            Self::None | Self::AnyReply => Ok(Confirmation::new(excerpt(reply))),
        }
    }
}

impl Words {
    /// Each word, with the kind of failure that it stands for.
    fn meanings(&self) -> impl Iterator<Item = (&[u8], Option<FailureKind>)> {
        let words = [
            (self.refused.as_ref(), Some(FailureKind::Refused)),
            (self.not_now.as_ref(), Some(FailureKind::NotNow)),
            (Some(&self.confirmed), None),
        ];
        words.into_iter().filter_map(|(word, kind)| Some((&word?.0[..], kind)))
    }

    fn outcome(&self, reply: &[u8]) -> Result<Confirmation, Failure> {
        let starts_with_word = |word: &[u8]| {
            reply.strip_prefix(word).is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
        };
        let said = format!("the receiver answered \"{}\"", reply[..reply.len().min(200)].escape_ascii());
        match self.meanings().filter(|(word, _)| starts_with_word(word)).max_by_key(|(word, _)| word.len()) {
            Some((_, None)) => Ok(Confirmation::new(excerpt(reply))),
            Some((_, Some(kind))) => Err(Failure::new(kind, said)),
            None => Err(Failure::new(FailureKind::Misconfigured, said).hint("`ack` lists no such answer")),
        }
    }

    /// Reads until what has come is one of the words, or can no longer become one.
    async fn read_unframed(&self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let mut reply = Vec::new();
        while self.meanings().all(|(word, _)| word != reply)
            && self.meanings().any(|(word, _)| word.starts_with(&reply))
        {
            reply.push(stream.read_u8().await?);
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_counts_only_if_it_starts_with_a_whole_word() {
        let words =
            Words { confirmed: Marker(b"OK".into()), refused: Some(Marker(b"NAK".into())), not_now: None };
        let kind = |reply: &str| words.outcome(reply.as_bytes()).err().map(|failure| failure.kind);
        assert_eq!(kind("OK 17"), None);
        assert_eq!(kind("NAK: bad"), Some(FailureKind::Refused));
        assert_eq!(kind("OKAY"), Some(FailureKind::Misconfigured));
    }
}
