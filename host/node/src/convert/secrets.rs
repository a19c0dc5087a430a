//! Keeps the values of secret inputs out of errors and logs. A router's events have the secrets of all of its maps.

use towline_transports::{Rejection, RejectionKind};

use super::Converter;

impl Converter {
    pub(crate) fn has_secrets(&self) -> bool {
        self.source.has_secrets()
    }

    /// A JSON event, with stars for every value that could be a secret.
    pub(crate) fn masked(&self, event: &[u8]) -> Vec<u8> {
        self.source.masked(event)
    }

    /// Errors quote the input, and a secret can turn up in any field of a bad event, so these are put in other words.
    pub(crate) fn conceal(&self, rejection: Rejection) -> Rejection {
        const NO_MORE: &str = "; no more is shown, as the map has a secret";
        let error = match &rejection.field {
            _ if !self.has_secrets() => return rejection,
            Some(field) => {
                let expected = self.mappers.iter().find_map(|mapper| mapper.map.inputs().expectation(field));
                let line = rejection.line.map(|line| format!("line {line}: ")).unwrap_or_default();
                format!(
                    "{line}field `{field}` must be given once, be {}, and suit the payload",
                    expected.as_deref().unwrap_or("of its type")
                )
            }
            None if rejection.kind == RejectionKind::Malformed => {
                rejection.error.split(": ").take(2).collect::<Vec<_>>().join(": ")
            }
            None => return rejection,
        };
        let is_whole = rejection.error == error;
        Rejection { error: if is_whole { error } else { error + NO_MORE }, ..rejection }
    }
}
