//! The Chinese, Japanese and Korean encodings.
//!
//! encoding_rs writes them as browsers do. It uses vendors' extensions that a strict receiver lacks, and it puts a
//! look-alike in the place of some characters. Both are refused here.

use std::borrow::Cow;
use std::fmt;

use encoding_rs::{EncoderResult, Encoding};

use crate::names::Names;

/// An encoding in which a character takes one to four bytes.
pub struct MultiByte {
    pub(crate) names: Names,
    pub(crate) encoding: &'static Encoding,
    /// Whether the bytes of a character beyond ASCII belong to this set, and not just to `encoding`.
    pub(crate) has: fn(&[u8]) -> bool,
}

impl MultiByte {
    pub(crate) fn encode<'t>(&self, text: &'t str) -> Result<Cow<'t, [u8]>, char> {
        if text.is_ascii() && !self.is_stateful() {
            return Ok(text.as_bytes().into());
        }
        let mut encoder = self.encoding.new_encoder();
        let mut bytes = Vec::with_capacity(text.len());
        let mut buffer = [0; 16];
        for character in text.chars() {
            let (result, _, length) = encoder.encode_from_utf8_without_replacement(
                character.encode_utf8(&mut [0; 4]),
                &mut buffer,
                false,
            );
            let code = &buffer[..length];
            if result != EncoderResult::InputEmpty || !self.allows(character, code) {
                return Err(character);
            }
            bytes.extend_from_slice(code);
        }
        // A stateful encoding goes back to ASCII at the end.
        let (_, _, length) = encoder.encode_from_utf8_without_replacement("", &mut buffer, true);
        bytes.extend_from_slice(&buffer[..length]);

        // A look-alike, such as a backslash for a yen sign, shows only when the bytes are read back.
        let (read_back, _) = self.encoding.decode_without_bom_handling(&bytes);
        match text.chars().zip(read_back.chars()).find(|(given, read)| given != read) {
            Some((changed, _)) => Err(changed),
            None => Ok(bytes.into()),
        }
    }

    fn allows(&self, character: char, code: &[u8]) -> bool {
        match character {
            _ if character.is_ascii() => true,
            // encoding_rs fills GBK's unassigned codes with private-use characters, as only GB 18030 does.
            '\u{e000}'..='\u{f8ff}' => self.encoding == encoding_rs::GB18030,
            _ => (self.has)(code),
        }
    }

    pub(crate) fn decode<'b>(&self, bytes: &'b [u8]) -> Option<Cow<'b, str>> {
        self.encoding.decode_without_bom_handling_and_without_replacement(bytes)
    }

    pub(crate) fn is_stateful(&self) -> bool {
        self.encoding == encoding_rs::ISO_2022_JP
    }
}

impl PartialEq for MultiByte {
    fn eq(&self, other: &Self) -> bool {
        self.names.name == other.names.name
    }
}

impl Eq for MultiByte {}

impl fmt::Debug for MultiByte {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.names.name)
    }
}
