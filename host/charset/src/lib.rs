//! The character sets that enterprise systems use. A character that does not fit is an error, never a `?`.

mod decoding;
mod ebcdic;

use std::borrow::Cow;

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};

pub use self::decoding::Decoding;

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
    /// 7-bit ASCII.
    Ascii,
    /// ISO 8859-1.
    Latin1,
    /// Windows-1252.
    Windows1252,
    /// An EBCDIC code page, as its bytes for the characters of Latin-1.
    Ebcdic(&'static [u8; 256]),
}

/// Each set, its CCSID, its name, and the ways in which that is spelt.
const SETS: [(Charset, i32, &str, &str); 9] = [
    (Charset::Utf8, 1208, "UTF-8", "utf8"),
    (Charset::Utf16, 1200, "UTF-16BE", "utf16be utf16"),
    (Charset::Utf16Le, 1202, "UTF-16LE", "utf16le"),
    (Charset::Ascii, 367, "US-ASCII", "ascii usascii"),
    (Charset::Latin1, 819, "ISO-8859-1", "latin1 iso88591"),
    (Charset::Windows1252, 1252, "windows-1252", "windows1252 cp1252"),
    (Charset::Ebcdic(&ebcdic::IBM037), 37, "IBM037", "ibm037 cp037 ebcdic037"),
    (Charset::Ebcdic(&ebcdic::IBM500), 500, "IBM500", "ibm500 cp500 ebcdic500"),
    (Charset::Ebcdic(&ebcdic::IBM1047), 1047, "IBM1047", "ibm1047 cp1047 ebcdic1047"),
];

impl Charset {
    /// The CCSIDs that [`Self::from_ccsid`] knows.
    pub const CCSIDS: &str = "1208, 1200, 1202, 367, 819, 1252, 37, 500 and 1047";
    /// The names that [`Self::from_name`] knows, among other spellings.
    pub const NAMES: &str =
        "utf-8, utf-16be, utf-16le, ascii, latin-1, windows-1252, ibm037, ibm500 and ibm1047";

    /// The set with this CCSID, which is IBM's number for a character set.
    pub fn from_ccsid(ccsid: i32) -> Option<Self> {
        SETS.iter().find(|set| set.1 == ccsid).map(|set| set.0)
    }

    /// The set of this name, in any case and with any dashes.
    pub fn from_name(name: &str) -> Option<Self> {
        let spelt = || {
            let name = name.to_ascii_lowercase().replace(['-', '_', ' '], "");
            SETS.iter().find(|set| set.3.split(' ').any(|spelling| spelling == name))
        };
        // Each encoded message carries its set's exact name, so that is tried first and needs no allocation.
        SETS.iter().find(|set| set.2 == name).or_else(spelt).map(|set| set.0)
    }

    /// Its CCSID.
    pub fn ccsid(self) -> i32 {
        SETS.iter().find(|set| set.0 == self).map_or(0, |set| set.1)
    }

    /// Its name in HTTP and XML.
    pub fn name(self) -> &'static str {
        SETS.iter().find(|set| set.0 == self).map_or("", |set| set.2)
    }

    /// The text's bytes, or the first character that the set lacks.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, char> {
        let byte = |character: char| match self {
            Self::Ebcdic(table) => table.get(character as usize).copied(),
            Self::Windows1252 => match WINDOWS_1252.encode(character.encode_utf8(&mut [0; 4])) {
                (bytes, _, false) => bytes.first().copied(),
                _ => None,
            },
            _ => u8::try_from(character).ok().filter(|byte| self == Self::Latin1 || byte.is_ascii()),
        };
        match self {
            Self::Utf8 => Ok(text.as_bytes().into()),
            Self::Utf16 => Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Self::Utf16Le => Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            Self::Ebcdic(table) if text.is_ascii() => {
                Ok(text.bytes().map(|byte| table[usize::from(byte)]).collect())
            }
            _ if text.is_ascii() => Ok(text.as_bytes().into()),
            _ => text.chars().map(|character| byte(character).ok_or(character)).collect(),
        }
    }

    /// How many bytes or UTF-16 code units the text takes, or the first character that the set lacks.
    pub fn length(self, text: &str) -> Result<usize, char> {
        match self {
            _ if text.is_ascii() => Ok(text.len()),
            Self::Utf16 | Self::Utf16Le => Ok(text.encode_utf16().count()),
            _ => self.encode(text).map(|bytes| bytes.len()),
        }
    }

    /// Whether each character takes one byte.
    pub fn is_single_byte(self) -> bool {
        !matches!(self, Self::Utf8 | Self::Utf16 | Self::Utf16Le)
    }

    /// Whether ASCII text has the same bytes in it as in ASCII.
    pub fn is_ascii_compatible(self) -> bool {
        !matches!(self, Self::Utf16 | Self::Utf16Le | Self::Ebcdic(_))
    }

    /// The bytes' text, unless they are malformed.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).ok().map(Into::into),
            Self::Ascii => str::from_utf8(bytes).ok().filter(|text| text.is_ascii()).map(Into::into),
            Self::Utf16 => {
                Some(UTF_16BE.decode(bytes)).filter(|(.., malformed)| !malformed).map(|(text, ..)| text)
            }
            Self::Utf16Le => UTF_16LE.decode_without_bom_handling_and_without_replacement(bytes),
            Self::Latin1 => Some(encoding_rs::mem::decode_latin1(bytes)),
            Self::Windows1252 => WINDOWS_1252.decode_without_bom_handling_and_without_replacement(bytes),
            Self::Ebcdic(table) => {
                let mut characters = ['\0'; 256];
                for latin1 in 0..=u8::MAX {
                    characters[usize::from(table[usize::from(latin1)])] = latin1.into();
                }
                Some(bytes.iter().map(|byte| characters[usize::from(*byte)]).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_goes_there_and_back_or_names_the_character_that_cannot() {
        let cases: [(i32, &[u8]); 7] = [
            (1208, b"\xc3\xbc[A"),
            (1200, b"\0\xfc\0[\0A"),
            (819, b"\xfc[A"),
            (1252, b"\xfc[A"),
            (37, b"\xdc\xba\xc1"),
            (500, b"\xdc\x4a\xc1"),
            (1047, b"\xdc\xad\xc1"),
        ];
        for (ccsid, bytes) in cases {
            let charset = Charset::from_ccsid(ccsid).unwrap();
            assert_eq!(
                (charset.encode("ü[A").unwrap(), charset.decode(bytes).unwrap()),
                (bytes.into(), "ü[A".into())
            );
        }
        let lacks = [367, 819, 1252, 500]
            .map(|ccsid| Charset::from_ccsid(ccsid).unwrap().encode("aü€你").unwrap_err());
        assert_eq!(lacks, ['ü', '€', '你', '€']);
    }
}
