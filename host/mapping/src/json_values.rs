//! Reads one JSON object into an event's slots. A value that does not fit is an error, never rounded.

use jiff::Timestamp;
use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};

use crate::event::Slot;
use crate::inputs::Inputs;
use crate::{Event, Fault, InputType, Value};

/// How much of a wrong value an error repeats.
const MAX_QUOTED_CHARS: usize = 40;

/// Why reading stopped. A fault comes with the offset that it lies at.
pub(crate) enum Stop {
    Syntax(JiterError),
    Fault(usize, Fault),
}

impl From<JiterError> for Stop {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Reads the object that `json` stands at. Fields that are no inputs are passed over.
pub(crate) fn read_object(json: &mut Jiter, inputs: &Inputs, event: &mut Event) -> Result<(), Stop> {
    let object_at = json.current_index();
    event.reset(inputs.0.len());
    let mut likely = 0;
    let mut key = json.known_object()?.map(|name| inputs.find(name, likely));
    while let Some(slot) = key {
        match slot.and_then(|slot| Some((slot, inputs.0.get_index(slot)?))) {
            None => json.next_skip()?,
            Some((slot, (field, &expected))) => {
                let peek = json.peek()?;
                let at = json.current_index();
                let Some(value) = read_value(json, peek, expected, &mut event.text)? else {
                    let found = quote(json.slice_to_current(at));
                    return Err(Stop::Fault(at, Fault::Mistyped { field: field.clone(), expected, found }));
                };
                if event.slots[slot].replace(value).is_some() {
                    return Err(Stop::Fault(at, Fault::Repeated(field.clone())));
                }
                likely = slot + 1;
            }
        }
        key = json.next_key()?.map(|name| inputs.find(name, likely));
    }
    match event.slots.iter().zip(inputs.0.keys()).find(|(slot, _)| slot.is_none()) {
        Some((_, field)) => Err(Stop::Fault(object_at, Fault::Missing(field.clone()))),
        None => Ok(()),
    }
}

/// Reads past one value, and gives it if it is of the expected type.
#[inline]
fn read_value(
    json: &mut Jiter,
    peek: Peek,
    expected: InputType,
    text: &mut String,
) -> Result<Option<Slot>, JiterError> {
    let value = match expected {
        InputType::String if peek == Peek::String => {
            let start = text.len();
            text.push_str(json.known_str()?);
            return Ok(Some(Slot::Text(start..text.len())));
        }
        InputType::Timestamp if peek == Peek::String => return Ok(timestamp(json.known_str()?, text)),
        InputType::Bool if peek == Peek::True || peek == Peek::False => {
            Some(Value::Bool(json.known_bool(peek)?))
        }
        InputType::Float32 | InputType::Float64 if peek.is_num() => {
            let at = json.current_index();
            let number = json.known_float(peek)?;
            let exact = number.is_finite() && !is_rounded_integer(number, json.slice_to_current(at));
            if expected == InputType::Float32 { narrow(number) } else { Some(Value::Float64(number)) }
                .filter(|_| exact)
        }
        _ => match expected.integer_range().filter(|_| peek.is_num()) {
            Some(range) => {
                integer(json.known_number_bytes(peek)?).filter(|n| range.contains(n)).map(Value::Integer)
            }
            None => json.known_skip(peek).map(|()| None)?,
        },
    };
    Ok(value.map(Slot::Plain))
}

/// A whole number, which may be written `12`, `12.0` or `1.2e1`.
fn integer(digits: &[u8]) -> Option<i128> {
    match Jiter::new(digits).next_number() {
        Ok(NumberAny::Int(NumberInt::Int(number))) => Some(number.into()),
        _ => {
            let text = str::from_utf8(digits).ok()?;
            if text.contains(['e', 'E']) {
                let number: f64 = text.parse().ok()?;
                return (number.fract() == 0.0 && (1.0..9e15).contains(&number.abs()))
                    .then_some(number as i128);
            }
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
        }
    }
}

/// Whether `digits` is a whole number too large for the float to keep every digit of.
fn is_rounded_integer(number: f64, digits: &[u8]) -> bool {
    number.abs() >= 9e15 && integer(digits).is_some_and(|whole| number as i128 != whole)
}

/// Takes a `float32` widened by its sender, or written in its own shortest form.
fn narrow(number: f64) -> Option<Value<'static>> {
    let narrow = number as f32;
    let same = f64::from(narrow) == number || zmij::Buffer::new().format(narrow).parse() == Ok(number);
    same.then_some(Value::Float32(narrow))
}

/// Adds the time to `text` in UTC, with as many decimals as it was written with.
fn timestamp(written: &str, text: &mut String) -> Option<Slot> {
    let time: Timestamp = DateTimeParser::new().parse_timestamp(written).ok()?;
    let start = text.len();
    match written.as_bytes() {
        // Most times come in that form already. A leap second does not stay as it is.
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', b'0'..=b'5', _, rest @ ..]
            if rest == b"Z" || (rest.starts_with(b".") && rest.ends_with(b"Z")) =>
        {
            text.push_str(written);
        }
        bytes => {
            let fraction = bytes.iter().skip_while(|byte| !matches!(byte, b'.' | b',')).skip(1);
            let decimals = fraction.take_while(|byte| byte.is_ascii_digit()).count() as u8;
            DateTimePrinter::new().precision(Some(decimals)).print_timestamp(&time, &mut *text).ok()?;
        }
    }
    Some(Slot::Time(time, start..text.len()))
}

fn quote(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * MAX_QUOTED_CHARS + 1)]);
    let mut quoted: String = text.chars().take(MAX_QUOTED_CHARS).filter(|each| !each.is_control()).collect();
    if text.chars().count() > MAX_QUOTED_CHARS {
        quoted.push('…');
    }
    quoted
}
