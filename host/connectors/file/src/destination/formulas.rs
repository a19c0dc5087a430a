//! Keeps a spreadsheet from taking text in a file for a formula, with an apostrophe in front of it.

use std::borrow::Cow;
use std::path::Path;

use towline_connector::Charset;

/// A spreadsheet may part cells at any of these, as its locale or its user says, regardless of what the payload uses.
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whether a spreadsheet opens a file of this name.
pub(super) fn is_spreadsheet(path: &Path) -> bool {
    matches!(
        path.as_os_str().as_encoded_bytes().to_ascii_lowercase()[..],
        [.., b'.', b'c' | b't', b's', b'v']
    )
}

/// The payload, with an apostrophe before each cell that would be a formula.
pub(super) fn escape(payload: &[u8], charset: Charset) -> Cow<'_, [u8]> {
    if charset == Charset::Utf8 {
        return escape_text(payload);
    }
    let Some(text) = charset.decode(payload) else { return escape_text(payload) };
    let Cow::Owned(escaped) = escape_text(text.as_bytes()) else { return payload.into() };
    match charset.encode(&String::from_utf8_lossy(&escaped)) {
        Ok(bytes) => bytes.into_owned().into(),
        // A payload that no map wrote can have vendors' characters, which are read but never written.
        Err(_) => escape_text(payload),
    }
}

/// Escapes text in an encoding that extends ASCII.
fn escape_text(text: &[u8]) -> Cow<'_, [u8]> {
    // In most payloads every sign is within a word, as in a date, or there is none.
    let mut signs =
        memchr::memchr3_iter(b'=', b'+', b'-', text).chain(memchr::memchr2_iter(b'@', 0xef, text));
    if signs.all(|at| at > 0 && text[at - 1].is_ascii_alphanumeric()) {
        return text.into();
    }
    let mut starts = Vec::new();
    for delimiter in DELIMITERS {
        let is_used = text.contains(&delimiter);
        let mut at = 0;
        while at < text.len() {
            let cell = &text[at..at + cell_length(&text[at..], delimiter)];
            starts.extend(formula_start(cell, is_used).map(|start| at + start));
            at += cell.len() + 1;
        }
    }
    if starts.is_empty() {
        return text.into();
    }
    starts.sort_unstable();
    starts.dedup();
    let mut escaped = Vec::with_capacity(text.len() + starts.len());
    let mut copied = 0;
    for start in starts {
        escaped.extend_from_slice(&text[copied..start]);
        escaped.push(b'\'');
        copied = start;
    }
    escaped.extend_from_slice(&text[copied..]);
    escaped.into()
}

/// The length of the cell that `text` starts with. Quotes count only if the cell starts with one, and they are closed.
fn cell_length(text: &[u8], delimiter: u8) -> usize {
    let mut at = 0;
    while text.get(at) == Some(&b'"') {
        let Some(length) = memchr::memchr(b'"', &text[at + 1..]) else { break };
        at += length + 2;
    }
    at + memchr::memchr3(delimiter, b'\r', b'\n', &text[at..]).unwrap_or(text.len() - at)
}

/// Where the formula starts, if the cell is one. Unless the payload `has_delimiter`, the cell is a whole line.
fn formula_start(cell: &[u8], has_delimiter: bool) -> Option<usize> {
    let text = cell.strip_prefix(BYTE_ORDER_MARK).unwrap_or(cell);
    let text = &text[text.iter().position(|byte| *byte > b' ' && *byte != b'"')?..];
    let is_formula = match text {
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', rest @ ..] => !is_number(rest, has_delimiter || cell.starts_with(b"\"")),
        // The full-width forms of the same four signs.
        [0xef, 0xbc, 0x9d | 0x8b | 0x8d | 0xa0, ..] => true,
        _ => false,
    };
    is_formula.then_some(cell.len() - text.len())
}

/// True if the `text` after a sign is a number, or nothing, up to where the payload's value may end.
fn is_number(text: &[u8], may_have_decimal_comma: bool) -> bool {
    let end = text.iter().position(|byte| b",;\t|]}".contains(byte)).unwrap_or(text.len());
    let (number, rest) = text.split_at(end);
    let number = str::from_utf8(number).unwrap_or("?").trim_end_matches([' ', '"']);
    let is_plain = number.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && number.parse::<f64>().is_ok();
    // Where the comma is the decimal mark, `-1,5+HYPERLINK(…)` is a formula.
    let goes_on = may_have_decimal_comma
        && rest.strip_prefix(b",").is_some_and(|decimals| {
            let after = decimals.iter().find(|byte| !byte.is_ascii_digit() && !b" eE%".contains(byte));
            after.is_some_and(|byte| b"+-*/^&=<>".contains(byte))
                && decimals.iter().any(|byte| b"(|".contains(byte))
        });
    (is_plain || number.is_empty()) && !goes_on
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escaped(text: &str) -> String {
        String::from_utf8(escape(text.as_bytes(), Charset::Utf8).into()).unwrap()
    }

    #[test]
    fn a_formula_gets_an_apostrophe_under_each_delimiter() {
        for expected in [
            "'=1+1",
            "a,'+b,'-c,'@d,'＝e",
            "1;'=A1;'-2+3",
            "1\t'=A1",
            "1,\"'=HYPERLINK(\"\"a\"\")\"",
            "1,\"a;'=b\"",
            "1;\"a,'=b\"",
            "1,\" \t'=b\"",
            "a\r'=b",
            "\u{feff}'=b",
            "\"unclosed,'=b",
            "'-1,5+SUM(A1);b",
            "\"'-1,5+SUM(A1)\"",
            "'-inf",
            "[\"a\",\"'=b\"]",
        ] {
            assert_eq!(escaped(&expected.replace('\'', "")), expected);
        }
    }

    #[test]
    fn numbers_and_plain_text_stay_as_they_are() {
        for text in [
            "-4.5,+7,-1e-7,-004.5   ,-,a-b,x=y",
            "-4,5;-0,25;\"-4,5\"",
            "-4,2027-01-01T08:00:00Z,bolt (M8)",
            "-1|-2\t-3",
            "1,\"Smith, -a\"",
            "{\"a\":-4.5,\"b\":[1,-2],\"c\":\"=d\"}",
        ] {
            assert_eq!(escaped(text), text);
        }
    }

    #[test]
    fn other_encodings_get_their_own_apostrophe() {
        for charset in
            ["utf-16le", "utf-16be", "latin-1", "ibm037"].map(|name| Charset::from_name(name).unwrap())
        {
            let payload = charset.encode("ü,=a,-1").unwrap();
            assert_eq!(escape(&payload, charset), charset.encode("ü,'=a,-1").unwrap());
        }
    }

    #[test]
    fn full_width_signs_count_and_bytes_within_a_character_do_not() {
        // In ISO-2022-JP, ガ and 初 side by side have the bytes of `,=`.
        for name in ["shift_jis", "euc-jp", "iso-2022-jp"] {
            let charset = Charset::from_name(name).unwrap();
            let payload = charset.encode("ガ初,＝a").unwrap();
            assert_eq!(escape(&payload, charset), charset.encode("ガ初,'＝a").unwrap());
        }
        assert_eq!(escape(b"\x87\x40,=a", Charset::from_name("shift_jis").unwrap())[..], *b"\x87\x40,'=a");
    }
}
