//! The listener's `ack` setting, and the answers that it gives.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{Accepted, Rejection, RejectionKind, excerpt};
use towline_settings::{Marker, SettingsError};

use crate::framing::Framing;

/// How each frame is answered, once it is synced. Without this, `reply`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Answering {
    /// With a frame that starts with one of these words. A reason, or the map's outputs, follows a space.
    Reply(Answers),
    /// With just one of these words, unframed, such as the single byte `0x06`.
    Bytes(Answers),
    /// Not at all. A bad frame goes to DEAD.LETTER, and a full queue stops the reading.
    None,
}

impl Default for Answering {
    fn default() -> Self {
        Self::Reply(Answers::default())
    }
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
    pub fn check(&self) -> Result<(), SettingsError> {
        if let Self::Reply(words) | Self::Bytes(words) = self
            && [&words.refused, &words.not_now].contains(&&words.confirmed)
        {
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
    pub fn write(&self, framing: &Framing, result: &Result<Accepted, Rejection>, out: &mut Vec<u8>) {
        let (Self::Reply(words) | Self::Bytes(words)) = self else { return };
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
        let full = Some([word, detail.as_bytes()].concat())
            .filter(|full| detail.is_empty() || framing.check_payload(full).is_ok());
        framing.write(full.as_ref().unwrap_or(word), out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_with_the_terminator_in_it_is_left_out() {
        let framing = Framing::Terminator(Marker(b"$".into()));
        let mut out = Vec::new();
        for reason in ["bad", "costs 5$ too much"] {
            let rejection = Rejection::new(RejectionKind::Invalid, reason);
            Answering::default().write(&framing, &Err(rejection), &mut out);
        }
        assert_eq!(out, b"NAK bad$NAK$");
    }
}
