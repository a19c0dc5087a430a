//! The listener's `ack` setting, and the answers that it gives.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{Accepted, Rejection, RejectionKind, excerpt};
use towline_settings::{Marker, SettingsError};

use crate::framing::Framing;
use crate::hl7;

/// How each frame is answered, once it is synced. Without this, `reply`, or `hl7` with `framing: mllp`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Answering {
    /// With a frame that starts with one of these words. A reason, or the map's outputs, follows a space.
    Reply(Answers),
    /// With just one of these words, unframed, such as the single byte `0x06`.
    Bytes(Answers),
    /// With HL7's ACK: `AA` if it was accepted, `AE` if it is bad, and `AR` if it may be accepted later.
    Hl7,
    /// Not at all. A bad frame goes to DEAD.LETTER, and a full queue stops the reading.
    None,
}

/// The words.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Answers {
    /// The frame was accepted.
    confirmed: Marker,
    /// It is bad.
    refused: Marker,
    /// It was not accepted, but may be later.
    not_now: Marker,
}

impl Default for Answers {
    fn default() -> Self {
        Self {
            confirmed: Marker(b"OK".into()),
            refused: Marker(b"NAK".into()),
            not_now: Marker(b"BUSY".into()),
        }
    }
}

impl Answering {
    /// The answers that senders of this framing expect.
    pub fn usual(framing: &Framing) -> Self {
        if *framing == Framing::mllp() { Self::Hl7 } else { Self::Reply(Answers::default()) }
    }

    pub fn check(&self, framing: &Framing) -> Result<(), SettingsError> {
        let (Self::Reply(words) | Self::Bytes(words)) = self else { return Ok(()) };
        if let (Self::Reply(_), Framing::FixedLength(length)) = (self, framing)
            && [&words.confirmed, &words.refused, &words.not_now].iter().any(|word| word.0.len() > *length)
        {
            return Err(
                SettingsError::new("a reply's word is longer than `fixed_length`").help("use `ack.bytes`")
            );
        }
        if [&words.refused, &words.not_now].contains(&&words.confirmed) {
            let error = SettingsError::new("a caller could not tell a refusal from a confirmation");
            return Err(error.help("give `confirmed` a word of its own"));
        }
        Ok(())
    }

    /// True with `ack: none`, where a caller cannot tell what has been accepted.
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Adds the answer to one frame to `out`.
    pub fn write(
        &self,
        framing: &Framing,
        frame: &[u8],
        result: &Result<Accepted, Rejection>,
        out: &mut Vec<u8>,
    ) {
        let words = match self {
            Self::Reply(words) | Self::Bytes(words) => words,
            Self::Hl7 => return framing.write(&hl7::acknowledgement(frame, result), out),
            Self::None => return,
        };
        let (Marker(word), detail) = match result {
            Ok(accepted) => {
                (&words.confirmed, accepted.outputs.iter().map(|outputs| format!(" {outputs}")).collect())
            }
            Err(rejection) if rejection.kind == RejectionKind::Unavailable => {
                (&words.not_now, format!(" {}", excerpt(rejection.error.as_bytes())))
            }
            Err(rejection) => (&words.refused, format!(" {}", excerpt(rejection.error.as_bytes()))),
        };
        if let Self::Bytes(_) = self {
            return out.extend_from_slice(word);
        }
        // A reason repeats what the caller sent, which could have the terminator in it.
        let fits = |full: &Vec<u8>| match framing {
            Framing::FixedLength(length) => result.is_err() || full.len() <= *length,
            _ => detail.is_empty() || framing.check_payload(full).is_ok(),
        };
        let full = Some([word, detail.as_bytes()].concat()).filter(fits);
        framing.write(full.as_ref().unwrap_or(word), out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_with_the_terminator_in_it_is_left_out() {
        let framing = Framing::ended_by(b"$");
        let mut out = Vec::new();
        for reason in ["bad", "costs 5$ too much"] {
            let rejection = Rejection::new(RejectionKind::Invalid, reason);
            Answering::usual(&framing).write(&framing, b"", &Err(rejection), &mut out);
        }
        assert_eq!(out, b"NAK bad$NAK$");
    }
}
