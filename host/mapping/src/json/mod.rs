//! Reads JSON straight into an event's slots, with no tree between.

mod cursor;
mod non_finite;
mod object;
mod shape;

use jiter::{JiterError, JiterErrorType, JsonErrorType};

pub(crate) use self::cursor::{JsonCursor, JsonText};
pub(crate) use self::non_finite::{LONGEST_WORD, replace_non_finite};
pub(crate) use self::object::{read_default, read_default_item, read_metadata, read_object};
use crate::Fault;

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Why a JSON object could not be read.
pub(crate) enum JsonError {
    Syntax(JiterError),
    /// The JSON is well formed, but does not suit the inputs at this offset.
    Content(usize, Fault),
}

impl From<JiterError> for JsonError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl JsonError {
    /// The offset in `object` that is to blame, and the fault there.
    pub fn locate(self, object: &[u8]) -> (usize, Fault) {
        let JiterError { index, error_type } = match self {
            Self::Content(at, fault) => return (at, fault),
            Self::Syntax(error) => error,
        };
        let fault = match error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => Fault::TooDeep,
            JiterErrorType::JsonError(JsonErrorType::InvalidUnicodeCodePoint) => Fault::NotUtf8,
            other => Fault::Syntax("JSON", other.to_string()),
        };
        // The parser notices an unfinished line only on the next one, so the blame goes to the text before.
        if object.get(index).is_none_or(|byte| *byte == b'{') {
            let before = object[..index.min(object.len())].trim_ascii_end();
            return (before.len().saturating_sub(1), fault);
        }
        (index, fault)
    }
}
