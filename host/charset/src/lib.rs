//! The character sets that plant and enterprise systems use. A character that does not fit is an error, never a `?`.

mod catalog;
mod decoding;
mod ebcdic;
mod multi_byte;
mod names;
mod single_byte;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use encoding_rs::{UTF_16BE, UTF_16LE};

pub use self::decoding::Decoding;
pub use self::multi_byte::MultiByte;
pub use self::single_byte::SingleByte;

/// A character set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Charset {
    /// UTF-8.
    #[default]
    Utf8,
    /// UTF-16, big-endian unless a byte order mark says otherwise.
    Utf16,
    /// UTF-16, little-endian.
    Utf16Le,
    /// ASCII, or a code page that extends it by up to 128 characters.
    SingleByte(&'static SingleByte),
    /// An EBCDIC code page.
    Ebcdic(&'static SingleByte),
    /// A Chinese, Japanese or Korean encoding.
    MultiByte(&'static MultiByte),
}

impl Charset {
    /// The text's bytes, or a character that the set lacks.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, char> {
        match self {
            Self::Utf8 => Ok(text.as_bytes().into()),
            Self::Utf16 => Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Self::Utf16Le => Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Self::SingleByte(_) if text.is_ascii() => Ok(text.as_bytes().into()),
            Self::SingleByte(page) | Self::Ebcdic(page) => page.encode(text).map(Into::into),
            Self::MultiByte(set) => set.encode(text),
        }
    }

    /// The bytes' text, unless they are malformed.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).ok().map(Into::into),
            Self::Utf16 => {
                let (text, _, is_malformed) = UTF_16BE.decode(bytes);
                (!is_malformed).then_some(text)
            }
            Self::Utf16Le => UTF_16LE.decode_without_bom_handling_and_without_replacement(bytes),
            Self::SingleByte(_) if bytes.is_ascii() => Self::Utf8.decode(bytes),
            Self::SingleByte(page) | Self::Ebcdic(page) => page.decode(bytes).map(Into::into),
            Self::MultiByte(set) => set.decode(bytes),
        }
    }

    /// Like [`Self::decode`], for the start of a longer text. It leaves out a last character that is cut short.
    pub fn decode_start(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        // No character or escape sequence has more than four bytes.
        (0..4).find_map(|cut| self.decode(&bytes[..bytes.len().checked_sub(cut)?]))
    }

    /// The character that a hex dump shows for a byte. Unless each character has one byte, only ASCII is shown.
    pub fn shown(self, byte: u8) -> char {
        let charset = if self.is_single_byte() { self } else { Self::Utf8 };
        let character = charset.decode(&[byte]).and_then(|text| text.chars().next());
        character.filter(|character| !character.is_control()).unwrap_or('.')
    }

    /// How many bytes or UTF-16 code units the text takes, or a character that the set lacks.
    pub fn length(self, text: &str) -> Result<usize, char> {
        match self {
            Self::Utf8 => Ok(text.len()),
            Self::MultiByte(set) => set.encode(text).map(|bytes| bytes.len()),
            _ if text.is_ascii() => Ok(text.len()),
            Self::Utf16 | Self::Utf16Le => Ok(text.encode_utf16().count()),
            Self::SingleByte(page) | Self::Ebcdic(page) => page.length(text),
        }
    }

    /// Whether each character takes one byte.
    pub fn is_single_byte(self) -> bool {
        matches!(self, Self::SingleByte(_) | Self::Ebcdic(_))
    }

    /// Whether ASCII text has the same bytes in it as in ASCII. Those bytes may also be parts of other characters.
    pub fn is_ascii_compatible(self) -> bool {
        !matches!(self, Self::Utf16 | Self::Utf16Le | Self::Ebcdic(_))
    }

    /// Whether a character's bytes depend on the text before it, so that the lengths of parts do not add up.
    pub fn is_stateful(self) -> bool {
        matches!(self, Self::MultiByte(set) if set.is_stateful())
    }
}
