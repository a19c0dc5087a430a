//! Settings that are never printed, and the text that `${NAME}` and `${file:PATH}` have brought into any setting.
//!
//! That text is remembered for the whole process, so that a message can be masked wherever it was put together.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use schemars::JsonSchema;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};

use crate::spellings::replace;

/// The type name that asks the deserializer for a value in parts: text as written and substituted text, by turns.
pub(crate) const SECRET: &str = "Secret";

/// Shorter text is not masked, since starring out the likes of `1` would only garble a message.
pub(crate) const MIN_SECRET_LENGTH: usize = 4;

/// Settings that only say where or what something is. Operators need to see them, whatever they come from.
/// A `url` has both kinds of part, so its destination masks it.
const SHOWN: [&str; 23] = [
    "alias",
    "allow",
    "bind",
    "channel",
    "channels",
    "connections",
    "database",
    "host",
    "host_names",
    "include",
    "manager",
    "map",
    "maps",
    "name",
    "override",
    "procedure",
    "process",
    "queue",
    "state_queue",
    "state_table",
    "table",
    "transport",
    "url",
];

/// Settings whose keys are the user's own, and whose values may be secret.
pub(crate) const SECRET_SECTIONS: [&str; 4] = ["auth", "config", "env", "headers"];

/// Each substituted text, with the reference that it first came from.
static SUBSTITUTED: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());

/// Whether a setting with this key is printed even if its value was substituted.
pub(crate) fn is_shown(key: &str) -> bool {
    SHOWN.contains(&key)
}

pub(crate) fn remember(text: &str, reference: &str) {
    let mut known = SUBSTITUTED.write().unwrap_or_else(PoisonError::into_inner);
    if text.len() >= MIN_SECRET_LENGTH {
        known.entry(text.into()).or_insert_with(|| format!("${{{reference}}}"));
    }
}

/// Replaces any substituted text in a message with its reference, such as `${TOKEN}`.
pub fn mask(message: &str) -> Cow<'_, str> {
    let known = SUBSTITUTED.read().unwrap_or_else(PoisonError::into_inner);
    let pairs = known.iter().map(|(text, reference)| (text.as_str(), reference.as_str()));
    // A message may be masked twice, so a reference stands for itself, whatever is within it.
    let references = known.values().map(String::as_str).filter(|reference| message.contains(reference));
    replace(message, pairs.chain(references.map(|reference| (reference, reference))))
}

/// Text that is never printed.
#[derive(Clone, Default, PartialEq, Eq, JsonSchema)]
#[schemars(inline, with = "String")]
pub struct Secret {
    text: String,
    substituted: Vec<Range<usize>>,
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self { text, substituted: Vec::new() }
    }
}

impl Secret {
    /// The text itself, for the one place that must send it.
    pub fn reveal(&self) -> &str {
        &self.text
    }

    /// The parts of the text that came from a variable or a file.
    pub fn substituted(&self) -> &[Range<usize>] {
        &self.substituted
    }

    /// This text with a path after it, and one slash between them.
    #[must_use]
    pub fn joined(&self, path: &str) -> Self {
        let start = self.text.trim_end_matches('/');
        let clip = |part: &Range<usize>| part.start.min(start.len())..part.end.min(start.len());
        Self { text: format!("{start}/{path}"), substituted: self.substituted.iter().map(clip).collect() }
    }

    /// Whether `offered` is this text. The time taken does not tell how close it came.
    pub fn matches(&self, offered: &[u8]) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.text.as_bytes(), offered).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("(secret)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(SECRET, SecretVisitor)
    }
}

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Secret, A::Error> {
        let mut secret = Secret::default();
        let mut is_substituted = false;
        while let Some(part) = parts.next_element::<String>()? {
            let start = secret.text.len();
            secret.text.push_str(&part);
            if is_substituted {
                secret.substituted.push(start..secret.text.len());
            }
            is_substituted = !is_substituted;
        }
        Ok(secret)
    }
}
