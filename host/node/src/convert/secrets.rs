//! Keeps the values of secret inputs out of errors and logs. A router's events have the secrets of all of its maps.

use towline_transports::Rejection;

use super::Converter;

impl Converter {
    fn secrets(&self) -> impl Iterator<Item = (&str, String)> {
        self.mappers.iter().flat_map(|mapper| mapper.map.inputs().secrets())
    }

    pub(crate) fn has_secrets(&self) -> bool {
        self.secrets().next().is_some()
    }

    /// A JSON event, with stars for those values.
    pub(crate) fn masked(&self, event: &[u8]) -> Vec<u8> {
        self.mappers.iter().fold(event.into(), |event, mapper| mapper.map.inputs().masked(&event))
    }

    /// An error about a value quotes it, so one about a secret is put in other words.
    pub(crate) fn conceal(&self, rejection: Rejection) -> Rejection {
        let field = rejection.field.as_deref().unwrap_or_default();
        // A payload names an item of an array as `NAME[0]`.
        let is_meant = |name: &str| {
            field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '.']))
        };
        let Some((name, expected)) = self.secrets().find(|(name, _)| is_meant(name)) else {
            return rejection;
        };
        let line = rejection.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        let error = format!(
            "{line}the secret field `{name}` must be given once, be {expected}, and suit the payload"
        );
        Rejection { error, ..rejection }
    }
}
