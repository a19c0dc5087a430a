//! Writes a record of untyped text as a JSON event, by the types that its maps declare.

use super::Source;
use super::source::{Column, Group, Shape};
use crate::Fault;
use crate::number::DecimalMark;
use crate::write::json_string;

const TRUE: [&str; 10] = ["true", "1", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "vero"];
const FALSE: [&str; 10] = ["false", "0", "no", "n", "f", "off", "falsch", "faux", "falso", "falso"];

/// The boolean that a word stands for.
#[inline]
pub(super) fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 10]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_among(TRUE) { Some(true) } else { is_among(FALSE).then_some(false) }
}

/// What the numbers seen so far say of the decimal mark.
#[derive(Default)]
pub(super) struct Evidence {
    point: bool,
    comma: bool,
}

impl Evidence {
    pub fn add(&mut self, number: &str) {
        if number.contains(['.', ',']) {
            let (point, comma) = DecimalMark::that_read(number.trim());
            (self.point, self.comma) = (self.point | (point && !comma), self.comma | (comma && !point));
        }
    }
}

pub(super) struct Writer<'a> {
    source: &'a Source,
    /// The decimal mark that the input has shown.
    mark: Option<DecimalMark>,
    /// With no mark known, whether `1.234` may still be read as it would be in English.
    trusts_points: bool,
    /// Whether one has been read so.
    has_trusted: bool,
    /// The line that the output has reached.
    line: u64,
    is_first_member: bool,
}

impl<'a> Writer<'a> {
    pub fn new(source: &'a Source, evidence: &Evidence, usually_has_points: bool) -> Self {
        let shown = match (evidence.point, evidence.comma) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            _ => None,
        };
        Self {
            source,
            mark: shown,
            trusts_points: usually_has_points && !evidence.comma,
            has_trusted: false,
            line: 1,
            is_first_member: true,
        }
    }

    pub fn begin(&mut self, line: u64, out: &mut Vec<u8>) {
        out.extend(std::iter::repeat_n(b'\n', line.saturating_sub(self.line) as usize));
        out.push(b'{');
        (self.line, self.is_first_member) = (self.line.max(line), true);
    }

    pub fn end(&self, out: &mut Vec<u8>) {
        out.push(b'}');
    }

    /// `lead` is a member's name with its colon.
    #[inline]
    pub fn lead(&mut self, lead: &[u8], out: &mut Vec<u8>) {
        if !std::mem::take(&mut self.is_first_member) {
            out.push(b',');
        }
        out.extend_from_slice(lead);
    }

    /// Adds a field from one cell, in which an array has delimiters.
    #[inline]
    pub fn cell(&mut self, group: &Group, key: usize, text: &str, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(column) = group.columns[key] else { return Ok(()) };
        if column.is_array && !(text.is_empty() && column.may_be_missing) {
            return self.array(column, key, self.source.items(text).map(Some), out);
        }
        self.lead(&self.source.keys[key].lead, out);
        self.value(column, key, text, out)
    }

    pub fn array<'t>(
        &mut self,
        column: Column,
        key: usize,
        items: impl Iterator<Item = Option<&'t str>>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        self.lead(&self.source.keys[key].lead, out);
        out.push(b'[');
        for (index, item) in items.enumerate() {
            out.extend((index > 0).then_some(b','));
            match item {
                Some(text) => self.value(column, key, text, out)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        out.push(b']');
        Ok(())
    }

    /// What is not of its type stays a string, which the map then refuses in its own words.
    #[inline]
    fn value(&mut self, column: Column, key: usize, text: &str, out: &mut Vec<u8>) -> Result<(), Fault> {
        let text = text.trim_end_matches('\0');
        let text = if column.shape == Shape::Text { text } else { text.trim() };
        match column.shape {
            _ if text.is_empty() && column.may_be_missing => out.extend_from_slice(b"null"),
            Shape::Bool if let Some(value) = boolean(text) => {
                out.extend_from_slice(if value { b"true" } else { b"false" })
            }
            Shape::Number
                if self.number(text, column, out).map_err(|problem| {
                    Fault::unfit(&self.source.keys[key].path, text.as_bytes(), problem)
                })? => {}
            _ => json_string(text.as_bytes(), out),
        }
        Ok(())
    }

    /// Says whether it is a number at all.
    #[inline]
    fn number(&mut self, text: &str, column: Column, out: &mut Vec<u8>) -> Result<bool, &'static str> {
        let known = column.decimal_mark.or(self.mark);
        let is_open = known.is_none() && text.contains([',', '.']);
        if !is_open && known.unwrap_or(DecimalMark::Point).to_json(text, out) {
            return Ok(true);
        }
        let mark = match (known, DecimalMark::that_read(text)) {
            (_, (false, false)) => return Ok(false),
            (None, (true, false)) => *self.mark.insert(DecimalMark::Point),
            (None, (false, true)) if !self.has_trusted => *self.mark.insert(DecimalMark::Comma),
            (None, (true, true)) if self.trusts_points && !column.is_whole && !text.contains(',') => {
                self.has_trusted = true;
                DecimalMark::Point
            }
            (None, (true, true)) => {
                return Err(
                    "could have decimals or thousands; say which mark decimals have in `read.decimal_mark`",
                );
            }
            _ => {
                return Err(
                    "has another decimal mark than `read.decimal_mark` says, or than earlier numbers have",
                );
            }
        };
        Ok(mark.to_json(text, out))
    }
}
