//! Why an event was turned away.

use crate::{InputType, MAX_NESTING};

/// A bad event, and where it is.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct EventError {
    /// The line of the input, counted from 1.
    pub line: u64,
    /// What is wrong there.
    pub fault: Fault,
}

/// What is wrong with an event.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// It is not JSON.
    #[error("malformed JSON: {0}")]
    Syntax(String),
    /// Its bytes are not text.
    #[error("this is not UTF-8 text")]
    NotUtf8,
    /// It is JSON, but no object.
    #[error("an event must be a JSON object, such as {{\"name\": 1}}")]
    NotAnObject,
    /// It nests too deeply.
    #[error("arrays and objects nest deeper than the limit of {MAX_NESTING}")]
    TooDeep,
    /// It lacks an input.
    #[error("field `{0}` is missing")]
    Missing(String),
    /// It gives an input twice, so that either value would be a guess.
    #[error("field `{0}` appears twice")]
    Repeated(String),
    /// A value is not of its input's type, or does not fit it.
    #[error("field `{field}` must be {}, but is {found}", expected.description())]
    Mistyped {
        /// The input.
        field: String,
        /// Its type.
        expected: InputType,
        /// The start of the value, as JSON.
        found: String,
    },
}

impl Fault {
    /// The input at fault, if it is about one.
    pub fn field(&self) -> Option<&str> {
        match self {
            Self::Missing(field) | Self::Repeated(field) | Self::Mistyped { field, .. } => Some(field),
            _ => None,
        }
    }
}
