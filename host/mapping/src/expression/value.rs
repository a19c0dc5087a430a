//! The values that expressions work on. They borrow from the event wherever they can.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;

use super::{Class, Number, Stop, engine};
use crate::List;

pub(crate) type Outcome<'a> = Result<Value<'a>, Stop>;

// Copying a value whose tag is less than a whole word stalls the processor.
#[derive(Debug, Clone, Default)]
#[repr(u64)]
pub(crate) enum Value<'a> {
    #[default]
    Absent,
    Bool(bool),
    Number(Number),
    /// A decimal with too many digits to calculate with. It can still be compared and passed on.
    LongDecimal(Cow<'a, str>),
    /// A time, and the fewest decimals that it is written with.
    Time(Timestamp, u8),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Array(Array<'a>),
    /// A constant argument, which was looked up once.
    Zone(TimeZone),
    /// What only the engine has a type for: a mapping, or `none`.
    Foreign(minijinja::Value),
}

/// An array. An item that could not be calculated keeps its error, so that a `default` can still replace it.
#[derive(Debug, Clone)]
pub(crate) enum Array<'a> {
    Slot(List<'a>),
    Borrowed(&'a [Outcome<'a>]),
    Owned(Vec<Outcome<'a>>),
}

impl<'a> Array<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Slot(list) => list.items().len(),
            Self::Borrowed(items) => items.len(),
            Self::Owned(items) => items.len(),
        }
    }

    /// The item at an index below [`Self::len`].
    #[inline]
    pub fn get(&self, index: usize) -> Outcome<'_> {
        match self {
            Self::Slot(list) => Ok(Value::of(list.item(index))),
            Self::Borrowed(items) => borrow(&items[index]),
            Self::Owned(items) => borrow(&items[index]),
        }
    }

    /// Like [`Self::get`], but the item outlives the array. Each index can be taken once.
    pub fn take(&mut self, index: usize) -> Outcome<'a> {
        match self {
            Self::Slot(list) => Ok(Value::of(list.item(index))),
            Self::Borrowed(items) => borrow(&items[index]),
            Self::Owned(items) => std::mem::replace(&mut items[index], Ok(Value::Absent)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Outcome<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

pub(super) fn borrow<'a>(outcome: &'a Outcome) -> Outcome<'a> {
    outcome.as_ref().map(Value::borrowed).map_err(Stop::clone)
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn of(value: crate::Value<'a>) -> Self {
        match value {
            crate::Value::Absent => Self::Absent,
            crate::Value::Text(text) => Self::Text(text.into()),
            crate::Value::Bool(value) => Self::Bool(value),
            crate::Value::Integer(number) => Self::integer(number),
            crate::Value::Float64(float) if let Some(number) = Number::from_short_float(float) => {
                Self::Number(number)
            }
            crate::Value::Float32(_) | crate::Value::Float64(_) => value
                .to_float()
                .and_then(|float| Number::from_float(float).ok())
                .map_or(Self::Absent, Self::Number),
            crate::Value::Decimal(digits) => {
                Number::parse(digits).map_or_else(|| Self::LongDecimal(digits.into()), Self::Number)
            }
            crate::Value::Time(time, text) => {
                Self::Time(time, text.len().saturating_sub("2027-01-01T00:00:00.Z".len()).min(9) as u8)
            }
            crate::Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            crate::Value::List(list) => Self::Array(Array::Slot(list)),
        }
    }

    pub fn integer(number: impl Into<i128>) -> Self {
        Self::Number(Number::integer(number.into()))
    }

    #[inline(always)]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Absent => Value::Absent,
            Self::Number(number) => Value::Number(*number),
            Self::LongDecimal(digits) => Value::LongDecimal(Cow::Borrowed(digits)),
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Value::Bytes(Cow::Borrowed(bytes)),
            Self::Array(Array::Owned(items)) => Value::Array(Array::Borrowed(items)),
            other => other.clone(),
        }
    }

    #[inline]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Absent => Value::Absent,
            Self::Bool(value) => Value::Bool(value),
            Self::Number(number) => Value::Number(number),
            Self::LongDecimal(digits) => Value::LongDecimal(digits.into_owned().into()),
            Self::Time(time, decimals) => Value::Time(time, decimals),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Array(mut array) => {
                let items = (0..array.len()).map(|index| array.take(index).map(Value::into_owned));
                Value::Array(Array::Owned(items.collect()))
            }
            Self::Zone(zone) => Value::Zone(zone),
            Self::Foreign(value) => Value::Foreign(value),
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// Whether a condition takes it for true: it is there, and is not zero or empty.
    #[inline]
    pub fn is_true(&self) -> bool {
        match self {
            Self::Absent => false,
            Self::Bool(value) => *value,
            Self::Number(number) => !number.is_zero(),
            Self::Time(time, _) => *time != Timestamp::UNIX_EPOCH,
            Self::Text(text) => !text.is_empty(),
            Self::Bytes(bytes) => !bytes.is_empty(),
            Self::Array(array) => array.len() > 0,
            Self::LongDecimal(_) | Self::Zone(_) => true,
            Self::Foreign(value) => value.is_true(),
        }
    }

    /// The bytes of a text, or of bytes. Other values have none that count.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) | Self::LongDecimal(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// The value as a number. A time is its seconds since 1970, and a boolean is 1 or 0.
    #[inline(always)]
    pub fn number(&self) -> Result<Number, Stop> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Bool(value) => Ok(Number::integer((*value).into())),
            Self::Time(time, _) => Ok(Number::from_nanoseconds(time.as_nanosecond())),
            Self::LongDecimal(_) => Err(Stop::Overflow),
            other => Err(other.unsuitable("it calculates with a value that is not a number")),
        }
    }

    #[inline]
    pub fn whole_number(&self) -> Result<i128, Stop> {
        self.number()?.to_integer().ok_or(Stop::Invalid("it needs a whole number, and has one with decimals"))
    }

    /// The value as a payload would write it, but for bytes, which are read as UTF-8.
    pub fn into_text(self) -> Result<Cow<'a, str>, Stop> {
        let mut text = String::new();
        match self {
            Self::Absent => return Err(Stop::Absent(None)),
            Self::Text(text) | Self::LongDecimal(text) => return Ok(text),
            Self::Bool(value) => return Ok(if value { "true" } else { "false" }.into()),
            Self::Number(number) if number.class == Class::Float => {
                let mut buffer = zmij::Buffer::new();
                let digits = buffer.format(number.to_float());
                text.push_str(digits.strip_suffix(".0").unwrap_or(digits));
            }
            Self::Number(number) => number.write(&mut text),
            Self::Time(time, decimals) => write_time(time, decimals, &mut text),
            Self::Bytes(bytes) => {
                text =
                    String::from_utf8(bytes.into()).or(Err(Stop::Invalid("its bytes are not UTF-8 text")))?
            }
            other => text = engine::export(&other)?.to_string(),
        }
        Ok(text.into())
    }

    pub fn into_array(self) -> Result<Array<'a>, Stop> {
        match self {
            Self::Array(array) => Ok(array),
            other => Err(other.unsuitable("it needs an array, and has a single value")),
        }
    }

    /// The error for a value of the wrong type, unless it is just absent.
    pub fn unsuitable(&self, problem: &'static str) -> Stop {
        if self.is_absent() { Stop::Absent(None) } else { Stop::Invalid(problem) }
    }

    #[inline]
    pub fn compare(&self, other: &Value) -> Result<Ordering, Stop> {
        match (self, other) {
            (Self::Number(left), Value::Number(right)) => Ok(left.compare(*right)),
            (Self::Text(left), Value::Text(right)) => Ok(str::cmp(left, right)),
            (Self::Time(left, _), Value::Time(right, _)) => Ok(left.cmp(right)),
            (Self::Bool(left), Value::Bool(right)) => Ok(left.cmp(right)),
            _ => self.compare_others(other),
        }
    }

    fn compare_others(&self, other: &Value) -> Result<Ordering, Stop> {
        if let (Self::Array(left), Value::Array(right)) = (self, other) {
            for (left, right) in left.iter().zip(right.iter()) {
                let ordering = left?.compare(&right?)?;
                if ordering.is_ne() {
                    return Ok(ordering);
                }
            }
            return Ok(left.len().cmp(&right.len()));
        }
        if let (Ok(left), Ok(right)) = (self.number(), other.number()) {
            return Ok(left.compare(right));
        }
        match self.digits().zip(other.digits()) {
            Some((left, right)) => Ok(compare_digits(&left, &right)),
            None => Ok(engine::export(self)?.cmp(&engine::export(other)?)),
        }
    }

    fn digits(&self) -> Option<String> {
        if let Self::LongDecimal(digits) = self {
            return Some(digits.to_string());
        }
        let mut digits = String::new();
        self.number().ok()?.write(&mut digits);
        Some(digits)
    }
}

/// Compares decimals of any length, which have no exponent and no leading zeros.
fn compare_digits(left: &str, right: &str) -> Ordering {
    fn magnitude(digits: &str) -> (usize, &str, &str) {
        let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
        (whole.len(), whole, decimals.trim_end_matches('0'))
    }
    match (left.strip_prefix('-'), right.strip_prefix('-')) {
        (None, None) => magnitude(left).cmp(&magnitude(right)),
        (Some(left), Some(right)) => magnitude(right).cmp(&magnitude(left)),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
    }
}

/// Adds a time in RFC 3339 and UTC, with more decimals than these only if it needs them.
pub(crate) fn write_time(time: Timestamp, decimals: u8, out: &mut String) {
    let is_enough = |count: &u8| time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(*count)) == 0;
    let decimals = [decimals, 3, 6, 9].into_iter().find(is_enough);
    // Printing to a string cannot fail.
    _ = DateTimePrinter::new().precision(decimals).print_timestamp(&time, out);
}
