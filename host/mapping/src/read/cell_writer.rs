//! Turns the untyped text of a table or an XML document into cells, by the types that its maps declare.

use super::InputSchema;
use super::flat::{FlatEvents, Kind};
use super::schema::{Column, Group, Shape};
use crate::Fault;
use crate::error::Ambiguity;
use crate::number::DecimalMark;

const TRUE: [&str; 10] = ["true", "1", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "vero"];
const FALSE: [&str; 9] = ["false", "0", "no", "n", "f", "off", "falsch", "faux", "falso"];

/// The boolean that a word stands for.
#[inline]
pub(super) fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_among(&TRUE) { Some(true) } else { is_among(&FALSE).then_some(false) }
}

/// The decimal marks that a sample of numbers can only be read with.
#[derive(Default)]
pub(super) struct MarksSeen {
    point: bool,
    comma: bool,
}

impl MarksSeen {
    pub fn add(&mut self, number: &str) {
        if number.contains(['.', ',']) {
            let (point, comma) = DecimalMark::readings(number.trim());
            self.point |= point && !comma;
            self.comma |= comma && !point;
        }
    }
}

/// Adds the fields of one input to [`FlatEvents`], and keeps its numbers to one decimal mark.
pub(super) struct CellWriter<'a> {
    schema: &'a InputSchema,
    /// The decimal mark that the input has shown.
    mark: Option<DecimalMark>,
    /// True if, with no mark known, `1.234` may still be read as having a decimal point.
    may_assume_point: bool,
    /// True once a number has been read on that assumption.
    has_assumed_point: bool,
    /// The latest number, in JSON's notation.
    digits: String,
}

impl<'a> CellWriter<'a> {
    pub fn new(schema: &'a InputSchema, seen: &MarksSeen, usually_has_points: bool) -> Self {
        let mark = match (seen.point, seen.comma) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            _ => None,
        };
        let may_assume_point = usually_has_points && !seen.comma;
        Self { schema, mark, may_assume_point, has_assumed_point: false, digits: String::new() }
    }

    /// Adds a field from one text, in which an array's items have delimiters between them.
    #[inline]
    pub fn field(
        &mut self,
        group: &Group,
        key: usize,
        text: &str,
        out: &mut FlatEvents,
    ) -> Result<(), Fault> {
        let Some(column) = group.columns[key] else { return Ok(()) };
        if column.is_array && !(text.is_empty() && column.may_be_missing) {
            return self.array(column, key, self.schema.items(text).map(Some), out);
        }
        self.value(column, key, text, out)
    }

    pub fn array<'t>(
        &mut self,
        column: Column,
        key: usize,
        items: impl Iterator<Item = Option<&'t str>>,
        out: &mut FlatEvents,
    ) -> Result<(), Fault> {
        out.push(key, Kind::ArrayStart, "");
        for item in items {
            match item {
                Some(text) => self.value(column, key, text, out)?,
                None => out.push(key, Kind::Null, "null"),
            }
        }
        out.push(key, Kind::ArrayEnd, "");
        Ok(())
    }

    /// A value that is not of its type stays text, so that the map rejects it as it would in JSON.
    #[inline]
    fn value(&mut self, column: Column, key: usize, text: &str, out: &mut FlatEvents) -> Result<(), Fault> {
        let text = text.trim_end_matches('\0');
        let text = if column.shape == Shape::Text { text } else { text.trim() };
        let path = &self.schema.keys[key].path;
        let ambiguous = |ambiguity: Ambiguity| Fault::unfit(path, text.as_bytes(), ambiguity.to_string());
        let (kind, text) = match column.shape {
            _ if text.is_empty() && column.may_be_missing => (Kind::Null, "null"),
            Shape::Bool if let Some(value) = boolean(text) => {
                (Kind::Bool, if value { "true" } else { "false" })
            }
            Shape::Number if self.read_number(text, column).map_err(ambiguous)? => {
                (Kind::Number, &*self.digits)
            }
            _ => (Kind::Text, text),
        };
        out.push(key, kind, text);
        Ok(())
    }

    /// Reads `text` into `self.digits`. Returns false if it is no number.
    #[inline]
    fn read_number(&mut self, text: &str, column: Column) -> Result<bool, Ambiguity> {
        self.digits.clear();
        let known = column.decimal_mark.or(self.mark);
        let needs_guess = known.is_none() && text.contains([',', '.']);
        if !needs_guess && known.unwrap_or(DecimalMark::Point).normalize(text, &mut self.digits) {
            return Ok(true);
        }
        let mark = match (known, DecimalMark::readings(text)) {
            (_, (false, false)) => return Ok(false),
            (None, (true, false)) => *self.mark.insert(DecimalMark::Point),
            (None, (false, true)) if !self.has_assumed_point => *self.mark.insert(DecimalMark::Comma),
            (None, (true, true)) if self.may_assume_point && !column.is_integer && !text.contains(',') => {
                self.has_assumed_point = true;
                DecimalMark::Point
            }
            (None, (true, true)) => return Err(Ambiguity::DecimalsOrThousands),
            _ => return Err(Ambiguity::OtherDecimalMark),
        };
        Ok(mark.normalize(text, &mut self.digits))
    }
}
