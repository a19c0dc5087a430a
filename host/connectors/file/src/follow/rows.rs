//! Finds where a row ends, in the file's own encoding.

use std::ops::Range;

use towline_connector::Charset;
use towline_connector::files::Layout;

/// A value in quotes that goes on for more lines than this is taken for a row that its writer left torn.
const MAX_QUOTED_LINES: usize = 100;

pub(super) const ORDER_MARKS: [(&[u8], Charset); 3] =
    [(b"\xef\xbb\xbf", Charset::Utf8), (b"\xff\xfe", Charset::Utf16Le), (b"\xfe\xff", Charset::Utf16)];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Row {
    /// Its text, with no NULs before it.
    pub text: Range<usize>,
    /// The end of its line end.
    pub end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Nul,
    Space,
    Return,
    Feed,
    Quote,
    Delimiter,
    Other,
}

pub(super) struct Cutter {
    /// The class of each code unit below 256.
    classes: [Class; 256],
    charset: Charset,
    /// The bytes of a code unit.
    width: usize,
    pub line_feed: Vec<u8>,
}

impl Cutter {
    pub fn new(layout: &Layout, order_mark: &[u8]) -> Self {
        let marked = ORDER_MARKS.iter().find(|(mark, _)| *mark == order_mark);
        let charset = marked.map_or(layout.charset, |(_, charset)| *charset);
        let mut characters =
            vec![('\0', Class::Nul), (' ', Class::Space), ('\r', Class::Return), ('\n', Class::Feed)];
        if matches!(charset, Charset::Ebcdic(_)) {
            characters.push(('\u{85}', Class::Feed));
        }
        if layout.is_table {
            let delimiters = layout.delimiter.map_or(b",;\t|".to_vec(), |delimiter| vec![delimiter]);
            characters.extend(delimiters.into_iter().map(|byte| (char::from(byte), Class::Delimiter)));
            characters.push(('"', Class::Quote));
        }
        let encode = |text: &str| charset.encode(text).map(Vec::from).unwrap_or_default();
        let mut classes = [Class::Other; 256];
        for (character, class) in characters {
            if let [unit] | [unit, 0] | [0, unit] = encode(&character.to_string())[..] {
                classes[usize::from(unit)] = class;
            }
        }
        let line_feed = encode("\n");
        Self { classes, charset, width: line_feed.len().max(1), line_feed }
    }

    fn classes(&self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = Class> + ExactSizeIterator {
        bytes.chunks_exact(self.width).map(|unit| match (unit, self.charset) {
            ([low], _) | ([low, 0], Charset::Utf16Le) | ([0, low], Charset::Utf16) => {
                self.classes[usize::from(*low)]
            }
            _ => Class::Other,
        })
    }

    /// The bytes between any NULs, which are room that a writer or a share has yet to fill.
    pub fn written(&self, bytes: &[u8]) -> Range<usize> {
        let is_written = |class| class != Class::Nul;
        let end = self.classes(bytes).rposition(is_written).map_or(0, |index| index + 1);
        self.classes(bytes).position(is_written).unwrap_or(0) * self.width..end * self.width
    }

    pub fn is_blank(&self, bytes: &[u8]) -> bool {
        self.classes(bytes)
            .all(|class| matches!(class, Class::Nul | Class::Space | Class::Return | Class::Feed))
    }

    /// The first row, if all of it is there. With `is_overdue`, a quote that is still open will never be closed.
    pub fn first_row(&self, bytes: &[u8], is_overdue: bool) -> Option<Row> {
        let mut classes =
            self.classes(bytes).zip(0..).skip_while(|(class, _)| *class == Class::Nul).peekable();
        let start = classes.peek()?.1 * self.width;
        let mut first_line = None;
        let mut lines = 0;
        let (mut is_quoted, mut is_at_value) = (false, true);
        while let Some((class, index)) = classes.next() {
            match class {
                Class::Return | Class::Feed => {
                    let feed = classes.next_if(|(next, _)| class == Class::Return && *next == Class::Feed);
                    let last = feed.map_or(index, |(_, index)| index);
                    let row = Row { text: start..index * self.width, end: (last + 1) * self.width };
                    if !is_quoted {
                        return Some(row);
                    }
                    first_line.get_or_insert(row);
                    lines += 1;
                    if lines > MAX_QUOTED_LINES {
                        return first_line;
                    }
                }
                Class::Quote if !is_quoted => is_quoted = is_at_value,
                Class::Quote if classes.next_if(|(next, _)| *next == Class::Quote).is_none() => {
                    is_quoted = false;
                    // This quote opens a value of a later row.
                    if first_line.is_some() && classes.peek().is_some_and(|(next, _)| *next == Class::Other) {
                        return first_line;
                    }
                }
                _ => {}
            }
            is_at_value = class == Class::Delimiter || (is_at_value && class == Class::Space);
        }
        first_line.filter(|_| is_overdue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_ends_in_the_same_place_in_each_encoding() {
        let cases = [
            ("a,b\r\nc", Some("a,b")),
            ("\0\0a\rb", Some("a")),
            ("a,\"b\n\"\"c\"\"\",d\ne", Some("a,\"b\n\"\"c\"\"\",d")),
            ("5\" pipe,b\nc", Some("5\" pipe,b")),
            ("a,\"torn\nb,\"c\"\n", Some("a,\"torn")),
            ("a,\"b\nc", None),
            ("a,b\0\0", None),
        ];
        for charset in ["utf-8", "utf-16le", "utf-16", "ibm037"].map(|name| Charset::from_name(name).unwrap())
        {
            let cutter = Cutter::new(&Layout { charset, is_table: true, ..Layout::default() }, &[]);
            for (text, expected) in cases {
                let bytes = charset.encode(text).unwrap();
                let row =
                    cutter.first_row(&bytes, false).map(|row| charset.decode(&bytes[row.text]).unwrap());
                assert_eq!(row.as_deref(), expected, "{text:?} in {charset:?}");
            }
        }
    }
}
