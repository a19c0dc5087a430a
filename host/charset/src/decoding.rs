//! Reads a stream in some character set as UTF-8.

use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::Charset;

const PIECE_SIZE: usize = 64 * 1024;
/// No UTF-8 has this byte.
const MALFORMED: u8 = 0xff;

/// A reader that decodes its input to UTF-8. Where the input is malformed so is the output, which lets the parser say
/// on which line.
pub struct Decoding<R> {
    input: R,
    charset: Charset,
    /// A byte order mark overrides what this starts with.
    decoder: Decoder,
    piece: Vec<u8>,
    decoded: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Charset {
    /// The text of `input`, in UTF-8 and with no byte order mark.
    pub fn decoding<R: Read>(self, input: R) -> Decoding<R> {
        let encoding = match self {
            Self::Utf16 => UTF_16BE,
            Self::Utf16Le => UTF_16LE,
            // Files that are called Latin-1 have Windows' characters far more often than its control codes.
            Self::Latin1 | Self::Windows1252 => WINDOWS_1252,
            Self::Utf8 | Self::Ascii | Self::Ebcdic(_) => UTF_8,
        };
        // With this capacity, a short input needs no further allocation.
        let piece = Vec::with_capacity(512);
        let decoded = io::Cursor::default();
        Decoding { input, charset: self, decoder: encoding.new_decoder(), piece, decoded, has_ended: false }
    }
}

impl<R: Read> Decoding<R> {
    fn refill(&mut self) -> io::Result<()> {
        self.piece.clear();
        self.has_ended =
            self.input.by_ref().take(PIECE_SIZE as u64).read_to_end(&mut self.piece)? < PIECE_SIZE;
        self.decoded.set_position(0);
        let decoded = self.decoded.get_mut();
        let mut rest = &self.piece[..];
        decoded.clear();
        if let Charset::Ebcdic(_) = self.charset {
            // Mainframes end a line with NEL.
            decoded.extend(self.charset.decode(rest).unwrap_or_default().replace('\u{85}', "\n").bytes());
            return Ok(());
        }
        let mut length = 0;
        loop {
            decoded.resize(decoded.len().max(length + rest.len() + 16), 0);
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(rest, &mut decoded[length..], self.has_ended);
            rest = &rest[read..];
            length += written;
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => {
                    decoded.truncate(length);
                    decoded.push(MALFORMED);
                    length += 1;
                }
            }
        }
        decoded.truncate(length);
        Ok(())
    }
}

impl<R: Read> Read for Decoding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.position() == self.decoded.get_ref().len() as u64 && !self.has_ended {
            self.refill()?;
        }
        self.decoded.read(buffer)
    }
}
