//! Makes the text at the end of a buffer, from `start` on, safe for where it stands.

use std::io::Write;

/// Replaces each byte that `is_special` with what `write` makes of it.
#[inline]
fn replace(
    out: &mut Vec<u8>,
    start: usize,
    is_special: impl Fn(u8) -> bool,
    write: impl Fn(u8, &mut Vec<u8>),
) {
    // Most text has none, and a search with no early end can look at many bytes at once.
    if !out[start..].iter().fold(false, |found, byte| found | is_special(*byte)) {
        return;
    }
    for byte in out.split_off(start) {
        if is_special(byte) { write(byte, out) } else { out.push(byte) }
    }
}

// Writing to a vector cannot fail, so those results are dropped throughout.

/// Escapes the text for the inside of a JSON string.
#[inline]
pub(super) fn json(out: &mut Vec<u8>, start: usize) {
    replace(
        out,
        start,
        |byte| byte < 0x20 || byte == b'"' || byte == b'\\',
        |byte, out| match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            _ => _ = write!(out, "\\u{byte:04x}"),
        },
    );
}

/// Adds a whole JSON string.
#[inline]
pub(crate) fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    json(out, out.len() - text.len());
    out.push(b'"');
}

/// Escapes the text for XML content or an attribute. Returns false if XML cannot hold it.
#[inline]
pub(super) fn xml(out: &mut Vec<u8>, start: usize) -> bool {
    let text = &out[start..];
    if !text.iter().any(|byte| matches!(byte, ..0x20 | b'<' | b'>' | b'&' | b'"' | b'\'' | 0xef)) {
        return true;
    } else if text.iter().any(|byte| *byte < 0x20 && !b"\t\n\r".contains(byte))
        || text.windows(3).any(|each| matches!(each, [0xef, 0xbf, 0xbe | 0xbf]))
    {
        return false;
    }
    replace(
        out,
        start,
        |byte| byte < 0x20 || b"<>&\"'".contains(&byte),
        |byte, out| match byte {
            b'<' => out.extend(b"&lt;"),
            b'>' => out.extend(b"&gt;"),
            b'&' => out.extend(b"&amp;"),
            b'"' => out.extend(b"&quot;"),
            _ => _ = write!(out, "&#{byte};"),
        },
    );
    true
}

pub(super) fn url(out: &mut Vec<u8>, start: usize) {
    replace(
        out,
        start,
        |byte| !byte.is_ascii_alphanumeric() && !b"-._~".contains(&byte),
        |byte, out| _ = write!(out, "%{byte:02X}"),
    );
}

/// Puts the text in quotes, as CSV does.
pub(super) fn quote(out: &mut Vec<u8>, start: usize) {
    replace(out, start, |byte| byte == b'"', |_, out| out.extend(b"\"\""));
    out.insert(start, b'"');
    out.push(b'"');
}

/// The first control character or line break in UTF-8 text.
pub(super) fn find_control(text: &[u8]) -> Option<char> {
    let may_have = text.iter().any(|byte| matches!(byte, ..0x20 | 0x7f | 0xc2 | 0xe2));
    str::from_utf8(text)
        .ok()
        .filter(|_| may_have)?
        .chars()
        .find(|each| each.is_control() || ['\u{2028}', '\u{2029}'].contains(each))
}
