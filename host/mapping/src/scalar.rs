//! Converts one value to its input's type. A value that does not fit is an error, and is never rounded.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use jiter::{Jiter, NumberAny, NumberInt};

use crate::error::ValueError;
use crate::event::Slot;
use crate::inputs::Input;
use crate::number::{DecimalMark, drop_exponent, set_decimals};
use crate::time::{Calendar, from_unix};
use crate::{Event, InputType, Value};

#[inline(always)]
pub(crate) fn from_null(input: &Input) -> Result<Slot, ValueError> {
    if input.may_be_missing() { Ok(Slot::Plain(Value::Absent)) } else { Err(ValueError::Unreadable) }
}

#[inline(always)]
pub(crate) fn from_bool(value: bool, input: &Input, event: &mut Event) -> Result<Slot, ValueError> {
    if input.settings.kind == InputType::Bool {
        Ok(Slot::Plain(Value::Bool(value)))
    } else if input.takes_any_scalar {
        Ok(Slot::Text(append(if value { "true" } else { "false" }, &mut event.text)))
    } else {
        Err(ValueError::Unreadable)
    }
}

#[inline(always)]
pub(crate) fn from_text(
    written: &str,
    input: &Input,
    calendar: &Calendar,
    event: &mut Event,
) -> Result<Slot, ValueError> {
    let settings = &input.settings;
    // Controllers pad their strings of fixed length with NULs.
    let written = if written.ends_with('\0') { written.trim_end_matches('\0') } else { written };
    let fits =
        |length: &dyn Fn() -> usize| settings.max_length.is_none_or(|limit| length() <= limit as usize);
    match settings.kind {
        InputType::String if fits(&|| written.chars().count()) => {
            Ok(Slot::Text(append(written, &mut event.text)))
        }
        InputType::Timestamp if input.unix_digits().is_none() => {
            let format = settings.format.as_deref();
            Ok(timestamp(calendar.read(written, format)?, written, format.is_some(), &mut event.text))
        }
        InputType::Bytes => {
            let is_hex = settings.format.as_deref() == Some("hex");
            let bytes = if is_hex { hex::decode(written).ok() } else { BASE64_STANDARD.decode(written).ok() };
            let bytes = bytes.filter(|bytes| fits(&|| bytes.len())).ok_or(ValueError::Unreadable)?;
            let start = event.bytes.len();
            event.bytes.extend_from_slice(&bytes);
            Ok(Slot::Bytes(start..event.bytes.len()))
        }
        // Programs write exact numbers as strings, to keep them from being read as floats.
        InputType::Decimal | InputType::Timestamp if !written.contains(',') => {
            let mut number = String::new();
            if !DecimalMark::Point.normalize(written, &mut number) {
                return Err(ValueError::Unreadable);
            }
            from_number(number.as_bytes(), input, event)
        }
        _ => Err(ValueError::Unreadable),
    }
}

/// Converts a number in JSON's notation, for an input that is not a float.
#[inline]
pub(crate) fn from_number(digits: &[u8], input: &Input, event: &mut Event) -> Result<Slot, ValueError> {
    let text = &mut event.text;
    let slot = match input.settings.kind {
        InputType::Decimal => decimal(digits, input, text),
        InputType::Timestamp => input
            .unix_digits()
            .and_then(|decimals| Some(print_time(from_unix(digits, decimals)?, decimals as u8, text))),
        InputType::String if input.takes_any_scalar => {
            str::from_utf8(digits).ok().map(|digits| Slot::Text(append(digits, text)))
        }
        kind => kind
            .integer_range()
            .and_then(|range| integer(digits).filter(|number| range.contains(number)))
            .map(|number| Slot::Plain(Value::Integer(number))),
    };
    slot.ok_or(ValueError::Unreadable)
}

/// Converts a number for an input that is a float. `number` is what `digits` were parsed as.
#[inline]
pub(crate) fn from_float(number: f64, digits: &[u8], input: &Input) -> Result<Slot, ValueError> {
    // A whole number must keep every digit, and no number may shrink to nothing.
    let is_rounded = number.abs() >= 9e15
        && digits.iter().all(|byte| byte | 32 != b'e')
        && integer(digits).is_some_and(|whole| number as i128 != whole);
    let has_vanished =
        || digits.iter().take_while(|byte| *byte | 32 != b'e').any(|byte| (b'1'..=b'9').contains(byte));
    if !number.is_finite() || is_rounded || (number == 0.0 && has_vanished()) {
        return Err(ValueError::Unreadable);
    } else if input.settings.kind == InputType::Float64 {
        return Ok(Slot::Plain(Value::Float64(number)));
    }
    // The sender of a `float32` may have widened it, or written it in its own shortest form.
    let narrow = number as f32;
    let is_same = f64::from(narrow) == number || zmij::Buffer::new().format(narrow).parse() == Ok(number);
    if is_same { Ok(Slot::Plain(Value::Float32(narrow))) } else { Err(ValueError::Unreadable) }
}

#[inline]
fn append(written: &str, text: &mut String) -> Range<usize> {
    text.push_str(written);
    text.len() - written.len()..text.len()
}

/// A whole number, which may be written `12`, `12.0` or `1.2e1`.
fn integer(digits: &[u8]) -> Option<i128> {
    if let Ok(NumberAny::Int(NumberInt::Int(number))) = Jiter::new(digits).next_number() {
        return Some(number.into());
    }
    let mut plain = digits.to_vec();
    (drop_exponent(&mut plain, 0) && set_decimals(&mut plain, 0, 0, false)).then_some(())?;
    str::from_utf8(&plain).ok()?.parse().ok()
}

fn decimal(digits: &[u8], input: &Input, text: &mut String) -> Option<Slot> {
    let mut plain = digits.to_vec();
    let has_decimals = |plain: &mut _| {
        input.settings.decimals.is_none_or(|decimals| set_decimals(plain, 0, decimals.into(), false))
    };
    (drop_exponent(&mut plain, 0) && has_decimals(&mut plain)).then_some(())?;
    let plain = str::from_utf8(&plain).ok()?;
    let counted = plain.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
    input
        .settings
        .digits
        .is_none_or(|limit| counted <= limit.into())
        .then(|| Slot::Decimal(append(plain, text)))
}

/// Adds the time to `text` in UTC, with as many decimals as it was written with.
fn timestamp(time: Timestamp, written: &str, has_format: bool, text: &mut String) -> Slot {
    let start = text.len();
    // Most times come in that form already. A leap second does not stay as it is, and a `format` can give
    // such a text another meaning.
    if let [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', b'0'..=b'5', _, rest @ ..] =
        written.as_bytes()
        && matches!(rest, b"Z" | [b'.', .., b'0'..=b'9', b'Z'])
        && !has_format
    {
        text.push_str(written);
        return Slot::Time(time, start..text.len());
    }
    let after_colon = written.bytes().skip_while(|byte| *byte != b':');
    let fraction = after_colon.skip_while(|byte| !matches!(byte, b'.' | b',')).skip(1);
    print_time(time, fraction.take_while(u8::is_ascii_digit).count().min(9) as u8, text)
}

/// Adds the time to `text` in UTC, with more decimals than these only if it needs them.
fn print_time(time: Timestamp, decimals: u8, text: &mut String) -> Slot {
    let start = text.len();
    let is_enough = time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(decimals)) == 0;
    // Printing to a string cannot fail.
    _ = DateTimePrinter::new().precision(is_enough.then_some(decimals)).print_timestamp(&time, &mut *text);
    Slot::Time(time, start..text.len())
}
