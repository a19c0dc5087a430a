//! Writes a record of untyped text as a JSON event, by the types that its maps declare.

use super::Source;
use super::source::{Column, Group, Shape};
use crate::Fault;
use crate::number::DecimalMark;
use crate::write::json_string;

const TRUE: [&str; 10] = ["true", "1", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "vero"];
const FALSE: [&str; 10] = ["false", "0", "no", "n", "f", "off", "falsch", "faux", "falso", "falso"];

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
    mark: Option<DecimalMark>,
    /// With no mark known, whether `1.234` may still be read as it would be in English.
    trusts_points: bool,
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
            mark: source.read.decimal_mark.or(shown),
            trusts_points: usually_has_points && !evidence.comma,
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
            let delimiter = self
                .source
                .read
                .array_delimiter
                .as_ref()
                .map_or("|".into(), |marker| String::from_utf8_lossy(&marker.0));
            return self.array(
                column,
                key,
                text.split(&*delimiter).filter(|_| !text.is_empty()).map(str::trim),
                out,
            );
        }
        self.lead(&self.source.keys[key].lead, out);
        self.value(column, key, text, out)
    }

    pub fn array<'t>(
        &mut self,
        column: Column,
        key: usize,
        items: impl Iterator<Item = &'t str>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        self.lead(&self.source.keys[key].lead, out);
        out.push(b'[');
        for (index, item) in items.enumerate() {
            out.extend((index > 0).then_some(b','));
            self.value(column, key, item, out)?;
        }
        out.push(b']');
        Ok(())
    }

    /// What is not of its type stays a string, which the map then refuses in its own words.
    #[inline]
    fn value(&self, column: Column, key: usize, text: &str, out: &mut Vec<u8>) -> Result<(), Fault> {
        let text = if column.shape == Shape::Text { text } else { text.trim() };
        let is_among = |words: [&str; 10]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match column.shape {
            _ if text.is_empty() && column.may_be_missing => out.extend_from_slice(b"null"),
            Shape::Bool if is_among(TRUE) => out.extend_from_slice(b"true"),
            Shape::Bool if is_among(FALSE) => out.extend_from_slice(b"false"),
            Shape::Number
                if self.number(text, out).map_err(|problem| {
                    Fault::unfit(&self.source.keys[key].path, text.as_bytes(), problem)
                })? => {}
            _ => json_string(text.as_bytes(), out),
        }
        Ok(())
    }

    /// Says whether it is a number at all.
    #[inline]
    fn number(&self, text: &str, out: &mut Vec<u8>) -> Result<bool, &'static str> {
        let usual = self.mark.unwrap_or(DecimalMark::Point);
        let is_open =
            self.mark.is_none() && text.contains(|each| each == ',' || (each == '.' && !self.trusts_points));
        if !is_open && usual.to_json(text, out) {
            return Ok(true);
        }
        match (self.mark, DecimalMark::that_read(text)) {
            (_, (false, false)) => Ok(false),
            (None, (true, false)) => Ok(DecimalMark::Point.to_json(text, out)),
            (None, (false, true)) => Ok(DecimalMark::Comma.to_json(text, out)),
            (None, (true, true)) => {
                Err("could have decimals or thousands; say which mark decimals have in `read.decimal_mark`")
            }
            (Some(_), _) => {
                Err("has another decimal mark than `read.decimal_mark` says, or than the first rows have")
            }
        }
    }
}
