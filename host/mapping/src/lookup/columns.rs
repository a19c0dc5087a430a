//! Tells the type of a lookup's column. It has numbers only if reading them as such loses nothing.

use super::table::{Column, Table};
use crate::InputType;
use crate::error::excerpt;
use crate::expression::{Class, Kind, Number, Value};
use crate::number::DecimalMark;
use crate::scalar::boolean;

#[derive(Debug, Clone, Copy)]
pub(super) struct ColumnType {
    pub kind: Kind,
    mark: DecimalMark,
    /// True if some of its cells are empty.
    pub has_gaps: bool,
}

impl ColumnType {
    /// A cell's value. That is absent if the cell is empty, or is not of this type.
    #[inline]
    pub fn value(self, cell: Option<&str>) -> Value<'_> {
        let Some(cell) = cell else { return Value::Absent };
        let number = || read_number(cell, self.mark);
        let value = match self.kind {
            Kind::Bool => boolean(cell).map(Value::Bool),
            Kind::Integer => number().and_then(Number::to_integer).map(Value::integer),
            Kind::Decimal => number().map(Value::Number),
            Kind::Float => number().map(|number| Value::Number(number.with_class(Class::Float))),
            _ => Some(Value::Text(cell.into())),
        };
        value.unwrap_or_default()
    }
}

#[inline]
pub(super) fn read_number(cell: &str, mark: DecimalMark) -> Option<Number> {
    let plain = if mark == DecimalMark::Point || !cell.contains('.') { Number::parse(cell) } else { None };
    plain.or_else(|| {
        let mut digits = String::new();
        mark.normalize(cell, &mut digits).then(|| Number::parse(&digits))?
    })
}

/// Whether a cell is written as a quantity is, unlike a code such as `007`, `+49 30` or `12E3`.
fn is_quantity(cell: &str) -> bool {
    let unsigned = cell.strip_prefix('-').unwrap_or(cell);
    let is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
        || unsigned.ends_with(['.', ','])
        || (unsigned.contains([' ', 'e', 'E']) && !unsigned.contains(['.', ',', '-', '+']));
    !is_code && [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| read_number(cell, *mark).is_some())
}

/// What a column's numbers show of their decimal mark.
#[derive(Default)]
struct Marks {
    has_point: bool,
    has_comma: bool,
    /// The first row such as `1.234`, which can be read in two ways, and the first such as `1,234`.
    doubtful_point: Option<usize>,
    doubtful_comma: Option<usize>,
}

impl Marks {
    fn add(&mut self, column: &Column) {
        for (row, cell) in column.values().filter(|(_, cell)| cell.contains(['.', ','])) {
            match DecimalMark::readings(cell) {
                (true, true) if cell.contains(',') => _ = self.doubtful_comma.get_or_insert(row),
                (true, true) => _ = self.doubtful_point.get_or_insert(row),
                (true, false) => self.has_point |= cell.contains('.'),
                (false, true) => self.has_comma |= cell.contains(','),
                (false, false) => {}
            }
        }
    }

    fn shown(&self) -> Option<DecimalMark> {
        (self.has_point != self.has_comma).then_some(if self.has_point {
            DecimalMark::Point
        } else {
            DecimalMark::Comma
        })
    }
}

impl Table {
    pub(super) fn type_of(&self, column: &Column) -> Result<ColumnType, String> {
        let cells = || column.values().map(|(_, cell)| cell);
        let count = cells().count();
        let mut of =
            ColumnType { kind: Kind::Text, mark: DecimalMark::Point, has_gaps: count < column.len() };
        if let Some(declared) = column.declared {
            of.kind = Kind::of(declared);
            if declared.is_number() {
                of.mark = self.decimal_mark_of(column)?;
            }
            return self.check_values(column, declared, of).map(|()| of);
        }
        if count == 0 {
            return Ok(of);
        } else if cells().all(|cell| cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false"))
        {
            of.kind = Kind::Bool;
        } else if cells().all(is_quantity) {
            of.mark = self.decimal_mark_of(column)?;
            let mark = if of.mark == DecimalMark::Point { '.' } else { ',' };
            let whole =
                |cell: &str| read_number(cell, of.mark)?.to_integer().filter(|_| !cell.contains(mark));
            if cells().all(|cell| whole(cell).is_some_and(|number| i64::try_from(number).is_ok())) {
                of.kind = Kind::Integer;
            } else if cells().all(|cell| read_number(cell, of.mark).is_some()) {
                of.kind = Kind::Decimal;
            }
        }
        Ok(of)
    }

    /// Why a column that looks like one of numbers has text, if it does.
    pub(super) fn why_text(&self, column: &Column) -> Option<String> {
        let name = &column.name;
        let Some((row, cell)) = column.values().find(|(_, cell)| !is_quantity(cell)) else {
            return (column.declared.is_none())
                .then(|| format!("give `{name}` a type in the lookup's `columns`"));
        };
        let has_numbers = column.declared.is_none() && column.values().any(|(_, cell)| is_quantity(cell));
        has_numbers.then(|| {
            format!("`{name}` has text, since {} has \"{}\"", self.place(row), excerpt(cell.as_bytes()))
        })
    }

    fn check_values(&self, column: &Column, declared: InputType, of: ColumnType) -> Result<(), String> {
        let range = declared.integer_range();
        for (row, cell) in column.values() {
            let value = of.value(Some(cell));
            let is_within = |range: &std::ops::RangeInclusive<i128>| {
                value.whole_number().is_ok_and(|n| range.contains(&n))
            };
            if value.is_absent() || !range.as_ref().is_none_or(is_within) {
                let (place, cell) = (self.place(row), excerpt(cell.as_bytes()));
                let declared = format!("{declared:?}").to_lowercase();
                return Err(format!(
                    "{place}: \"{cell}\" does not suit `{}`, whose type is {declared}",
                    column.name
                ));
            }
        }
        Ok(())
    }

    /// The mark that the settings name, or that the column shows, or else that the table's other numbers show.
    pub(super) fn decimal_mark_of(&self, column: &Column) -> Result<DecimalMark, String> {
        if let Some(mark) = self.source.decimal_mark {
            return Ok(mark);
        }
        let mut own = Marks::default();
        own.add(column);
        let (None, Some(doubtful)) = (own.shown(), own.doubtful_comma.or(own.doubtful_point)) else {
            return Ok(own.shown().unwrap_or(DecimalMark::Point));
        };
        let mut all = Marks::default();
        for other in self.columns.iter().filter(|other| other.values().all(|(_, cell)| is_quantity(cell))) {
            all.add(other);
        }
        let may_assume_point =
            self.source.usually_has_points && !all.has_comma && own.doubtful_comma.is_none();
        all.shown().or(may_assume_point.then_some(DecimalMark::Point)).ok_or_else(|| {
            format!(
                "{}: `{}` could have decimals or thousands; say which mark decimals have in the lookup's `decimal_mark`",
                self.place(doubtful),
                column.name
            )
        })
    }
}
