//! The ways in which a server or a program may write a character of a secret that it quotes.

/// Gives the character that an escape at the start of a text stands for, and the escape's length.
pub(crate) type ReadEscape = fn(&str) -> Option<(char, usize)>;

/// An escaped byte gives its character in Latin-1, and `utf8_as_latin_1` then joins those that are UTF-8.
pub(crate) const ESCAPES: [ReadEscape; 4] = [with_backslash, in_url, entity, utf8_as_latin_1];

/// No entity or `\u{…}` is longer than this.
const MAX_LENGTH: usize = 12;

fn hex(text: &str, start: usize, end: usize) -> Option<u32> {
    u32::from_str_radix(text.get(start..end)?, 16).ok()
}

fn position_of(mark: u8, text: &str) -> Option<usize> {
    text.bytes().take(MAX_LENGTH).position(|byte| byte == mark)
}

/// The escapes of JSON, Python and Rust.
fn with_backslash(text: &str) -> Option<(char, usize)> {
    let (code, length) = match text.strip_prefix('\\')?.as_bytes() {
        [b'x', ..] => (hex(text, 2, 4)?, 4),
        [b'u', b'{', ..] => position_of(b'}', text).and_then(|end| Some((hex(text, 3, end)?, end + 1)))?,
        [b'u', ..] => match hex(text, 2, 6)? {
            high @ 0xd800..0xdc00 => {
                let pair = [high as u16, hex(text, 8, 12)? as u16];
                (char::decode_utf16(pair).next()?.ok()?.into(), 12)
            }
            code => (code, 6),
        },
        [b'n', ..] => ('\n'.into(), 2),
        [b'r', ..] => ('\r'.into(), 2),
        [b't', ..] => ('\t'.into(), 2),
        [mark, ..] if mark.is_ascii_punctuation() => ((*mark).into(), 2),
        _ => return None,
    };
    Some((char::from_u32(code)?, length))
}

fn in_url(text: &str) -> Option<(char, usize)> {
    match text.as_bytes() {
        [b'%', ..] => Some((char::from_u32(hex(text, 1, 3)?)?, 3)),
        [b'+', ..] => Some((' ', 1)),
        _ => None,
    }
}

/// HTML's names for letters, such as `uuml`, all give the replacement character.
fn entity(text: &str) -> Option<(char, usize)> {
    let rest = text.strip_prefix('&')?;
    let name = &rest[..position_of(b';', rest)?];
    let character = match name.as_bytes() {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x', ..] => char::from_u32(hex(name, 2, name.len())?)?,
        [b'#', ..] => char::from_u32(name[1..].parse().ok()?)?,
        letters => letters.iter().all(u8::is_ascii_alphanumeric).then_some(char::REPLACEMENT_CHARACTER)?,
    };
    Some((character, name.len() + 2))
}

/// Reads UTF-8 that a server has taken for Latin-1, such as `Ã¼` for `ü`.
fn utf8_as_latin_1(text: &str) -> Option<(char, usize)> {
    text.strip_prefix(|first| ('Â'..='ô').contains(&first))?;
    let bytes = Vec::from_iter(text.chars().take(4).map_while(|each| u8::try_from(each).ok()));
    let character = bytes.utf8_chunks().next()?.valid().chars().next()?;
    Some((character, 2 * character.len_utf8()))
}
