//! A URL, a header, a topic or a file name with placeholders. Each message carries their values as headers, named with
//! their braces, and they are made safe for their place only here.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use towline_settings::{Piece, SettingsError, pieces};

const NOT_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const NOT_IN_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'\\').add(b'%');

/// The name of the header that has a placeholder's value.
pub fn placeholder_header(expression: &str) -> String {
    format!("{{{{ {expression} }}}}")
}

/// The header of a message that has a secret in it. Like a placeholder's, it goes on only to another node.
pub const SECRET_MARK: &str = "{{secret}}";

/// Whether some headers have that.
pub fn has_secret(headers: &[(String, String)]) -> bool {
    headers.iter().any(|(name, _)| name == SECRET_MARK)
}

/// Whether a header is a placeholder's, or that mark.
pub fn is_placeholder_header(name: &str) -> bool {
    name.starts_with("{{")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Url,
    Header,
    FileName,
    #[cfg(feature = "mqtt")]
    Topic,
    /// A field with a length of its own, which can hold anything.
    #[cfg(feature = "kafka")]
    Field,
}

#[derive(Clone)]
pub(crate) struct Pattern {
    pieces: Vec<Piece>,
    place: Place,
}

impl Pattern {
    pub fn new(text: &str, place: Place) -> Result<Self, SettingsError> {
        Ok(Self { pieces: pieces(text)?, place })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| {
            if let Piece::Placeholder(expression) = piece { Some(expression.as_str()) } else { None }
        })
    }

    pub fn is_fixed(&self) -> bool {
        self.placeholders().next().is_none()
    }

    /// The text, with a plain word for each placeholder.
    pub fn example(&self) -> String {
        self.pieces.iter().map(|piece| if let Piece::Literal(text) = piece { text } else { "x" }).collect()
    }

    pub fn fill(&self, headers: &[(String, String)]) -> Result<String, String> {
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
                .ok_or_else(|| format!("it has no value for {name}"))?;
            // Even escaped, such a step of a path could lead elsewhere.
            let is_no_name = value.bytes().all(|byte| byte == b'.');
            match self.place {
                Place::Header if value.contains(char::is_control) => {
                    return Err(format!("{name} has a control character, which no header can hold"));
                }
                Place::Header => filled.push_str(value),
                // A topic that starts with `$` is the broker's own.
                #[cfg(feature = "mqtt")]
                Place::Topic
                    if value.contains(['/', '+', '#']) || (filled.is_empty() && value.starts_with('$')) =>
                {
                    return Err(format!(
                        "{name} has `/`, `+`, `#` or a first `$`, which would change the topic's structure"
                    ));
                }
                #[cfg(feature = "mqtt")]
                Place::Topic => filled.push_str(value),
                #[cfg(feature = "kafka")]
                Place::Field => filled.push_str(value),
                Place::Url | Place::FileName
                    if is_no_name && !(self.place == Place::Url && filled.contains('?')) =>
                {
                    return Err(format!("{name} is empty or all dots, which cannot be part of a path"));
                }
                Place::Url => filled.extend(utf8_percent_encode(value, NOT_IN_URL)),
                Place::FileName => value.chars().for_each(|each| match each {
                    each if each.is_ascii() || each.is_control() => {
                        filled.extend(utf8_percent_encode(each.encode_utf8(&mut [0; 4]), NOT_IN_FILE_NAME))
                    }
                    letter => filled.push(letter),
                }),
            }
        }
        Ok(filled)
    }
}
