//! Reads a stream in some character set as UTF-8.

use std::io::{self, Chain, Cursor, Read, Take};
use std::ops::Range;

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::Charset;
use crate::single_byte::Utf8Table;

const PIECE_BYTES: usize = 32 * 1024;
/// The length of the longest byte order mark.
const MARK_BYTES: usize = 3;
/// No UTF-8 has this byte.
pub(crate) const MALFORMED: u8 = 0xff;

/// A reader that decodes its input to UTF-8. Where the input is malformed so is the output, which lets the parser say
/// on which line. Input in UTF-8 is passed on unchecked.
pub struct Decoding<R> {
    /// What was read in search of a byte order mark and is none, and then the rest.
    input: Chain<Take<Cursor<[u8; MARK_BYTES]>>, R>,
    stage: Stage,
}

enum Stage {
    /// The input is in this set, unless it starts with a byte order mark.
    Start(Charset),
    Utf8,
    Converting(Converter),
}

/// Converts input to UTF-8, a piece at a time.
struct Converter {
    decoder: Decoder,
    piece: Vec<u8>,
    /// This never shrinks, so that each of its bytes is zeroed only once.
    decoded: Vec<u8>,
    /// The part of `decoded` that is yet to be given out.
    unread: Range<usize>,
    has_ended: bool,
}

enum Decoder {
    Web(encoding_rs::Decoder),
    Table(&'static Utf8Table),
}

impl Charset {
    /// The text of `input`, in UTF-8 and with no byte order mark. Such a mark overrides this set.
    ///
    /// This takes more than [`Self::decode`] does. Files that are called Latin-1 have Windows' characters far more often
    /// than its control codes, so a set is read as the wider one that its name is often given to.
    pub fn decoding<R: Read>(self, input: R) -> Decoding<R> {
        Decoding { input: Cursor::new([0; MARK_BYTES]).take(0).chain(input), stage: Stage::Start(self) }
    }

    /// The encoding that encoding_rs reads this set with, if it has one.
    pub(crate) fn web_encoding(self) -> Option<&'static Encoding> {
        match self {
            Self::Utf8 => Some(UTF_8),
            Self::Utf16 => Some(UTF_16BE),
            Self::Utf16Le => Some(UTF_16LE),
            Self::SingleByte(page) | Self::Ebcdic(page) => page.web_encoding(),
            Self::MultiByte(set) => Some(set.encoding),
        }
    }
}

impl<R: Read> Decoding<R> {
    /// Passes over any byte order mark, and chooses how to read the rest.
    fn begin(&mut self, charset: Charset) -> io::Result<Stage> {
        let (start, rest) = self.input.get_mut();
        let mut length = start.limit() as usize;
        while length < MARK_BYTES {
            match rest.read(&mut start.get_mut().get_mut()[length..])? {
                0 => break,
                more => length += more,
            }
            // The caller may try again after an error, and must then lose nothing.
            start.set_limit(length as u64);
        }
        let mark = Encoding::for_bom(&start.get_ref().get_ref()[..length]);
        let mark_length = mark.map_or(0, |(_, length)| length);
        start.get_mut().set_position(mark_length as u64);
        start.set_limit((length - mark_length) as u64);

        let decoder = match (mark.map(|(encoding, _)| encoding).or(charset.web_encoding()), charset) {
            (Some(encoding), _) if encoding != UTF_8 => {
                Decoder::Web(encoding.new_decoder_without_bom_handling())
            }
            (None, Charset::SingleByte(page) | Charset::Ebcdic(page)) => Decoder::Table(page.utf8_table()),
            _ => return Ok(Stage::Utf8),
        };
        // With this capacity, a short input needs no further allocation.
        let piece = Vec::with_capacity(512);
        Ok(Stage::Converting(Converter {
            decoder,
            piece,
            decoded: Vec::new(),
            unread: 0..0,
            has_ended: false,
        }))
    }
}

impl<R: Read> Read for Decoding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Stage::Start(charset) = self.stage {
            self.stage = self.begin(charset)?;
        }
        match &mut self.stage {
            Stage::Converting(converter) => converter.read(&mut self.input, buffer),
            Stage::Start(_) | Stage::Utf8 => self.input.read(buffer),
        }
    }
}

impl Converter {
    fn read(&mut self, input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && !self.has_ended {
            input.take(PIECE_BYTES as u64).read_to_end(&mut self.piece)?;
            self.has_ended = self.piece.len() < PIECE_BYTES;
            let length = match &mut self.decoder {
                Decoder::Web(decoder) => run_decoder(decoder, &self.piece, self.has_ended, &mut self.decoded),
                Decoder::Table(table) => look_up(table, &self.piece, &mut self.decoded),
            };
            self.unread = 0..length;
            self.piece.clear();
        }
        let length = (&self.decoded[self.unread.clone()]).read(buffer)?;
        self.unread.start += length;
        Ok(length)
    }
}

/// Decodes a piece into the start of `out`, and gives the length of its text.
fn run_decoder(
    decoder: &mut encoding_rs::Decoder,
    mut piece: &[u8],
    is_last: bool,
    out: &mut Vec<u8>,
) -> usize {
    let mut length = 0;
    loop {
        grow(out, length + piece.len() + 16);
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(piece, &mut out[length..], is_last);
        piece = &piece[read..];
        length += written;
        match result {
            DecoderResult::InputEmpty => return length,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => {
                grow(out, length + 1);
                out[length] = MALFORMED;
                length += 1;
            }
        }
    }
}

/// Like [`run_decoder`], with a code page's table.
fn look_up(table: &Utf8Table, piece: &[u8], out: &mut Vec<u8>) -> usize {
    grow(out, piece.len() * 3 + 1);
    let mut length = 0;
    for byte in piece {
        // Copying the whole entry needs no branch, and the next character overwrites what is too much.
        let entry = &table[usize::from(*byte)];
        out[length..length + 4].copy_from_slice(entry);
        length += usize::from(entry[3]);
    }
    length
}

fn grow(bytes: &mut Vec<u8>, length: usize) {
    bytes.resize(bytes.len().max(length), 0);
}
