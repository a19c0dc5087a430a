//! A setting with placeholders, such as a URL, a topic or a file name. Each message carries their values as headers, named
//! with their braces. Only this module puts them in, so that each is escaped or checked for its place.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use towline_settings::{Piece, SettingsError, pieces};

use crate::Unfit;

const NOT_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const NOT_IN_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'\\').add(b'%');

/// The name of the header that has a placeholder's value.
pub fn placeholder_header(expression: &str) -> String {
    format!("{{{{ {expression} }}}}")
}

/// The header of a message that has a secret in it. Like a placeholder's, it goes on only to another node.
pub const SECRET_MARK: &str = "{{secret}}";

/// True if the headers mark their message as secret.
pub fn has_secret(headers: &[(String, String)]) -> bool {
    headers.iter().any(|(name, _)| name == SECRET_MARK)
}

/// True if a header holds a placeholder's value, or is [`SECRET_MARK`].
pub fn is_placeholder_header(name: &str) -> bool {
    name.starts_with("{{")
}

/// Refuses a placeholder in a setting that would send it as text.
pub fn check_no_placeholder(key: &str, value: &str) -> Result<(), SettingsError> {
    if value.contains("{{") {
        return Err(SettingsError::new("this cannot have a placeholder").under(key));
    }
    Ok(())
}

/// Where a placeholder's value goes, which decides how it is escaped or checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A URL's path or query.
    Url,
    /// A header's value, which cannot have control characters.
    Header,
    /// One step of a file's path.
    FileName,
    /// One level of a topic, whose levels are parted by `/`.
    Topic,
    /// A field with a length of its own, which can hold anything.
    Field,
}

/// Text with placeholders.
#[derive(Clone)]
pub struct Pattern {
    pieces: Vec<Piece>,
    place: Place,
}

impl Pattern {
    /// Parses a setting's text.
    pub fn new(text: &str, place: Place) -> Result<Self, SettingsError> {
        Ok(Self { pieces: pieces(text)?, place })
    }

    /// The expression in each placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| {
            if let Piece::Placeholder(expression) = piece { Some(expression.as_str()) } else { None }
        })
    }

    /// True if it has no placeholder.
    pub fn is_fixed(&self) -> bool {
        self.placeholders().next().is_none()
    }

    /// The text, with a plain word for each placeholder.
    pub fn example(&self) -> String {
        self.pieces.iter().map(|piece| if let Piece::Literal(text) = piece { text } else { "x" }).collect()
    }

    /// Puts in the values that a message's headers carry.
    pub fn fill(&self, headers: &[(String, String)]) -> Result<String, Unfit> {
        let mut filled = String::new();
        for piece in &self.pieces {
            let name = match piece {
                Piece::Literal(text) => {
                    filled.push_str(text);
                    continue;
                }
                Piece::Placeholder(expression) => placeholder_header(expression),
            };
            let (_, value) = headers
                .iter()
                .find(|(other, _)| *other == name)
                .ok_or_else(|| Unfit::new(format!("it has no value for {name}")))?;
            // Even escaped, such a step of a path could lead elsewhere.
            let is_no_name = value.bytes().all(|byte| byte == b'.');
            match self.place {
                Place::Header if value.contains(char::is_control) => {
                    return Err(Unfit::new(format!(
                        "{name} has a control character, which no header can hold"
                    )));
                }
                // A topic that starts with `$` is the broker's own.
                Place::Topic
                    if value.contains(['/', '+', '#']) || (filled.is_empty() && value.starts_with('$')) =>
                {
                    return Err(Unfit::new(format!(
                        "{name} has `/`, `+`, `#` or a first `$`, which would change the topic's structure"
                    )));
                }
                Place::Header | Place::Topic | Place::Field => filled.push_str(value),
                Place::Url | Place::FileName
                    if is_no_name && !(self.place == Place::Url && filled.contains('?')) =>
                {
                    return Err(Unfit::new(format!(
                        "{name} is empty or all dots, which cannot be part of a path"
                    )));
                }
                Place::Url => filled.extend(utf8_percent_encode(value, NOT_IN_URL)),
                Place::FileName => push_file_name(&mut filled, value),
            }
        }
        Ok(filled)
    }
}

/// Letters beyond ASCII stay as they are, since a file name can hold them.
fn push_file_name(filled: &mut String, value: &str) {
    for each in value.chars() {
        if each.is_ascii() || each.is_control() {
            filled.extend(utf8_percent_encode(each.encode_utf8(&mut [0; 4]), NOT_IN_FILE_NAME));
        } else {
            filled.push(each);
        }
    }
}
