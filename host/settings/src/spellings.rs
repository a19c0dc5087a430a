//! Finds a secret in a text that quotes it. JSON, XML, URLs and programming languages each escape some characters, and
//! which ones depends on the library, so any character may be escaped in any of those ways.

/// The characters that can start an escape.
pub(crate) const ESCAPE_STARTS: [char; 4] = ['\\', '%', '&', '+'];
/// No entity or `\u{…}` is longer than this.
const MAX_ESCAPE_LENGTH: usize = 12;

/// Replaces each spelling of `secret` with `***`.
pub fn star_out(text: &str, secret: &str) -> String {
    replace_each(text, |rest| Some(("***", spelled_length(rest, secret)?)))
}

/// Copies a text. Wherever `find` gives a replacement and a length, that takes the place of so many bytes.
pub(crate) fn replace_each<'a>(text: &str, find: impl Fn(&str) -> Option<(&'a str, usize)>) -> String {
    let (mut replaced, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(next) = rest.chars().next() {
        let (shown, length) = find(rest).unwrap_or((&rest[..next.len_utf8()], next.len_utf8()));
        replaced.push_str(shown);
        rest = &rest[length..];
    }
    replaced
}

/// How many bytes at the start of `text` spell `secret`, if any do.
pub(crate) fn spelled_length(text: &str, secret: &str) -> Option<usize> {
    let (mut at, mut wanted) = (0, secret.as_bytes());
    let mut buffer = [0; 4];
    while let [next, later @ ..] = wanted {
        let escape = text.get(at..).and_then(|rest| read_escape(rest, &mut buffer));
        match escape.and_then(|(bytes, length)| Some((wanted.strip_prefix(bytes)?, length))) {
            Some((later, length)) => (at, wanted) = (at + length, later),
            None if text.as_bytes().get(at) == Some(next) => (at, wanted) = (at + 1, later),
            // A secret that stands as it is can have what looks like an escape.
            None => return text.starts_with(secret).then_some(secret.len()),
        }
    }
    (at > 0).then_some(at)
}

/// The bytes that an escape at the start of `text` stands for, and the escape's length.
fn read_escape<'a>(text: &str, buffer: &'a mut [u8; 4]) -> Option<(&'a [u8], usize)> {
    let hex = |start, end| u32::from_str_radix(text.get(start..end)?, 16).ok();
    let end_at = |mark| text.bytes().take(MAX_ESCAPE_LENGTH).position(|byte| byte == mark);
    let (code, length) = match text.as_bytes() {
        [b'%', ..] | [b'\\', b'x', ..] => {
            let length = if text.starts_with('%') { 3 } else { 4 };
            buffer[0] = hex(length - 2, length)? as u8;
            return Some((&buffer[..1], length));
        }
        [b'\\', b'u', b'{', ..] => (hex(3, end_at(b'}')?)?, end_at(b'}')? + 1),
        [b'\\', b'u', ..] => match hex(2, 6)? {
            high @ 0xd800..0xdc00 => {
                (char::decode_utf16([high as u16, hex(8, 12)? as u16]).next()?.ok()?.into(), 12)
            }
            code => (code, 6),
        },
        [b'\\', b'n', ..] => ('\n'.into(), 2),
        [b'\\', b'r', ..] => ('\r'.into(), 2),
        [b'\\', b't', ..] => ('\t'.into(), 2),
        [b'\\', mark, ..] if mark.is_ascii_punctuation() => ((*mark).into(), 2),
        [b'&', ..] => (read_entity(&text[1..end_at(b';')?])?, end_at(b';')? + 1),
        [b'+', ..] => (' '.into(), 1),
        _ => return None,
    };
    Some((char::from_u32(code)?.encode_utf8(buffer).as_bytes(), length))
}

fn read_entity(name: &str) -> Option<u32> {
    match name.as_bytes() {
        b"amp" => Some('&'.into()),
        b"lt" => Some('<'.into()),
        b"gt" => Some('>'.into()),
        b"quot" => Some('"'.into()),
        b"apos" => Some('\''.into()),
        [b'#', b'x', ..] => u32::from_str_radix(&name[2..], 16).ok(),
        _ => name.strip_prefix('#')?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_starred_out_however_it_is_quoted() {
        let secret = "ö <'a/\\+😀";
        for spelling in [
            secret,
            r"\u00f6 <'a/\\+\ud83d\ude00",
            r"\u00F6 \u003C\u0027a\/\\\u002B\uD83D\uDE00",
            r"\xc3\xb6 <\'a/\\+\xf0\x9f\x98\x80",
            r"\u{f6} <'a/\\+\u{1f600}",
            "%C3%B6+%3C%27a%2f%5C%2B%F0%9F%98%80",
            "&#246; &lt;&#039;a&#x2F;\\+😀",
        ] {
            assert_eq!(star_out(&format!("é{spelling}é, {spelling}"), secret), "é***é, ***");
        }
        assert_eq!(star_out(r"a\\b%41 a\\\\b%41", r"a\\b%41"), "*** ***");
    }

    #[test]
    fn broken_escapes_stay_as_they_are() {
        let text = r"\u \u{ \u{é} \ud83d \ud83d\u0041 \xé %é %c3 &; &#; &#xé; &#99999999; pass\";
        for secret in ["password", "ö123", "", "é é"] {
            assert_eq!(star_out(text, secret), text);
        }
    }
}
