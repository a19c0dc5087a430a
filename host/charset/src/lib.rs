//! The character sets that enterprise systems use. A character that does not fit is an error, never a `?`.

mod ebcdic;

use std::borrow::Cow;

use encoding_rs::{UTF_16BE, WINDOWS_1252};

/// A character set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    /// UTF-8.
    Utf8,
    /// UTF-16, big-endian unless a byte order mark says otherwise.
    Utf16,
    /// 7-bit ASCII.
    Ascii,
    /// ISO 8859-1.
    Latin1,
    /// Windows-1252.
    Windows1252,
    /// An EBCDIC code page, as its bytes for the characters of Latin-1.
    Ebcdic(&'static [u8; 256]),
}

impl Charset {
    /// The CCSIDs that [`Self::from_ccsid`] knows.
    pub const CCSIDS: &str = "1208, 1200, 367, 819, 1252, 37, 500 and 1047";

    /// The set with this number of IBM's.
    pub fn from_ccsid(ccsid: i32) -> Option<Self> {
        Some(match ccsid {
            1208 => Self::Utf8,
            1200 => Self::Utf16,
            367 => Self::Ascii,
            819 => Self::Latin1,
            1252 => Self::Windows1252,
            37 => Self::Ebcdic(&ebcdic::IBM037),
            500 => Self::Ebcdic(&ebcdic::IBM500),
            1047 => Self::Ebcdic(&ebcdic::IBM1047),
            _ => return None,
        })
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
            _ => text.chars().map(|character| byte(character).ok_or(character)).collect(),
        }
    }

    /// The bytes' text, unless they are malformed.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).ok().map(Into::into),
            Self::Ascii => str::from_utf8(bytes).ok().filter(|text| text.is_ascii()).map(Into::into),
            Self::Utf16 => {
                Some(UTF_16BE.decode(bytes)).filter(|(.., malformed)| !malformed).map(|(text, ..)| text)
            }
            Self::Latin1 => Some(encoding_rs::mem::decode_latin1(bytes)),
            Self::Windows1252 => WINDOWS_1252.decode_without_bom_handling_and_without_replacement(bytes),
            Self::Ebcdic(table) => {
                let mut characters = ['\0'; 256];
                (0..=255).for_each(|latin1: u8| {
                    characters[usize::from(table[usize::from(latin1)])] = latin1.into()
                });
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
