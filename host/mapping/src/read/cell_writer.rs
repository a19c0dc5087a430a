//! Turns the untyped text of a table or an XML document into cells, by the types that its maps declare.

use super::InputSchema;
use super::flat::{FlatEvents, Kind};
use super::schema::{Column, Group, Shape};
use crate::Fault;
use crate::error::Ambiguity;
use crate::number::DecimalMark;
use crate::scalar::boolean;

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
    #[inline(always)]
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
    #[inline(always)]
    fn value(&mut self, column: Column, key: usize, text: &str, out: &mut FlatEvents) -> Result<(), Fault> {
        // Most values need no change, and testing for that costs much less than making one.
        let is_bare = matches!(text.as_bytes(), [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~']);
        match column.shape {
            Shape::Text | Shape::Encoded if is_bare => out.push(key, Kind::Text, text),
            Shape::Number if is_json_number(text, column.decimal_mark.or(self.mark)) => {
                out.push(key, Kind::Number, text)
            }
            Shape::Bool if matches!(text, "true" | "false") => out.push(key, Kind::Bool, text),
            _ => return self.convert(column, key, text, out),
        }
        Ok(())
    }

    fn convert(&mut self, column: Column, key: usize, text: &str, out: &mut FlatEvents) -> Result<(), Fault> {
        let text = text.trim_end_matches('\0');
        let text = if column.shape == Shape::Text { text } else { text.trim() };
        let path = &self.schema.keys[key].path;
        let ambiguous = |ambiguity: Ambiguity| Fault::unfit(path, text.as_bytes(), ambiguity.to_string());
        let (kind, text) = match column.shape {
            _ if text.is_empty() && column.takes_null => (Kind::Null, "null"),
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

/// Whether a number with this decimal mark is in JSON's notation as it stands, and has no exponent.
#[inline(always)]
fn is_json_number(text: &str, mark: Option<DecimalMark>) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (whole, rest) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    matches!(whole, [_] | [b'1'..=b'9', ..])
        && match rest {
            [] => true,
            [b'.', decimals @ ..] if mark == Some(DecimalMark::Point) => {
                !decimals.is_empty() && decimals.iter().all(u8::is_ascii_digit)
            }
            _ => false,
        }
}
