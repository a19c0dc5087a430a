//! Converts one value to its input's type. A value that does not fit is an error, and is never rounded.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use crate::error::{Ambiguity, ValueError};
use crate::event::Slot;
use crate::inputs::Input;
use crate::number::{DecimalMark, drop_exponent, set_decimals};
use crate::time::{Calendar, from_unix, is_in_other_unit};
use crate::{Event, InputType, Value};

/// More digits than these tell no two floats apart.
const MAX_FLOAT_DIGITS: usize = 17;
const TRUE: [&str; 10] = ["true", "1", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "vero"];
const FALSE: [&str; 9] = ["false", "0", "no", "n", "f", "off", "falsch", "faux", "falso"];

/// How a map's values are written, as its `read` settings say.
#[derive(Debug, Default)]
pub(crate) struct Notation {
    pub calendar: Calendar,
    decimal_mark: Option<DecimalMark>,
    /// The words for no reading.
    missing_words: Vec<String>,
    /// Those of them that are numbers, so that `-999` also stands for `-999.0`.
    missing_numbers: Vec<f64>,
}

impl Notation {
    pub fn new(calendar: Calendar, decimal_mark: Option<DecimalMark>, missing: &[String]) -> Self {
        let number = |word: &String| {
            let mut digits = String::new();
            let marks = [decimal_mark.unwrap_or(DecimalMark::Point), DecimalMark::Point, DecimalMark::Comma];
            marks.iter().find(|mark| mark.normalize(word, &mut digits))?;
            digits.parse::<f64>().ok()
        };
        let missing_numbers = missing.iter().filter_map(number).collect();
        Self { calendar, decimal_mark, missing_words: missing.into(), missing_numbers }
    }

    #[inline(always)]
    fn is_missing_word(&self, text: &str) -> bool {
        self.missing_words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
    }

    #[inline(always)]
    fn is_missing_number(&self, digits: &[u8]) -> bool {
        let number = || str::from_utf8(digits).ok()?.parse::<f64>().ok();
        !self.missing_numbers.is_empty()
            && number().is_some_and(|number| self.missing_numbers.contains(&number))
    }

    /// A number that is written as text, in JSON's notation. Nothing beside it shows its decimal mark.
    fn digits_of(&self, text: &str, input: &Input, digits: &mut String) -> Result<(), ValueError> {
        let has_comma = text.contains(',');
        let mark = match self.decimal_mark {
            Some(DecimalMark::Comma) if has_comma => DecimalMark::Comma,
            _ => DecimalMark::Point,
        };
        let may_be_thousands = match self.decimal_mark {
            Some(mark) => mark == DecimalMark::Comma && !has_comma,
            None => has_comma || input.settings.kind.integer_range().is_some(),
        };
        if may_be_thousands && text.contains([',', '.']) {
            let (as_point, as_comma) = DecimalMark::readings(text);
            if as_comma || (as_point && has_comma) {
                return Err(ValueError::Ambiguous(Ambiguity::DecimalsOrThousands));
            }
        }
        if mark.normalize(text, digits) { Ok(()) } else { Err(ValueError::Unreadable) }
    }
}

/// The boolean that a word stands for.
#[inline]
pub(crate) fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_among(&TRUE) { Some(true) } else { is_among(&FALSE).then_some(false) }
}

#[inline(always)]
pub(crate) fn from_null(input: &Input) -> Result<Slot, ValueError> {
    if input.takes_null() { Ok(Slot::Plain(Value::Absent)) } else { Err(ValueError::NoReading) }
}

#[inline(always)]
pub(crate) fn from_bool(value: bool, input: &Input, event: &mut Event) -> Result<Slot, ValueError> {
    match input.settings.kind {
        InputType::Bool => Ok(Slot::Plain(Value::Bool(value))),
        InputType::String => string(if value { "true" } else { "false" }, input, event),
        _ => Err(ValueError::Unreadable),
    }
}

#[inline(always)]
pub(crate) fn from_text(
    written: &str,
    input: &Input,
    notation: &Notation,
    event: &mut Event,
) -> Result<Slot, ValueError> {
    // Controllers pad their strings of fixed length with NULs.
    let written = if written.ends_with('\0') { written.trim_end_matches('\0') } else { written };
    let is_string = input.settings.kind == InputType::String;
    if notation.is_missing_word(written) && (!is_string || input.takes_null()) {
        from_null(input)
    } else if is_string {
        string(written, input, event)
    } else {
        parse(written.trim_ascii(), input, notation, event)
    }
}

#[inline(always)]
fn string(text: &str, input: &Input, event: &mut Event) -> Result<Slot, ValueError> {
    if input.settings.max_length.is_some_and(|limit| text.chars().count() > limit as usize) {
        return Err(ValueError::Unreadable);
    }
    Ok(Slot::Text(append(text, &mut event.text)))
}

/// Reads the text of a value that is not a string.
fn parse(text: &str, input: &Input, notation: &Notation, event: &mut Event) -> Result<Slot, ValueError> {
    let settings = &input.settings;
    match settings.kind {
        InputType::Bytes => {
            let is_hex = settings.format.as_deref() == Some("hex");
            let bytes = if is_hex { hex::decode(text).ok() } else { BASE64_STANDARD.decode(text).ok() };
            let fits =
                |bytes: &Vec<u8>| settings.max_length.is_none_or(|limit| bytes.len() <= limit as usize);
            let start = event.bytes.len();
            event.bytes.extend_from_slice(&bytes.filter(fits).ok_or(ValueError::Unreadable)?);
            Ok(Slot::Bytes(start..event.bytes.len()))
        }
        _ if text.is_empty() || is_nan(text) => from_null(input),
        InputType::Timestamp if input.unix_digits().is_none() => {
            let format = settings.format.as_deref();
            let clock = input.clock_note.map(|note| event.clock(note));
            let time = notation.calendar.read(text, format, clock)?;
            Ok(timestamp(time, text, format.is_some(), &mut event.text))
        }
        InputType::Bool => {
            boolean(text).map(|value| Slot::Plain(Value::Bool(value))).ok_or(ValueError::Unreadable)
        }
        _ => {
            let mut digits = String::new();
            notation.digits_of(text, input, &mut digits)?;
            from_digits(&digits, input, notation, event)
        }
    }
}

#[inline]
fn is_nan(text: &str) -> bool {
    text.strip_prefix(['-', '+']).unwrap_or(text).eq_ignore_ascii_case("nan")
}

/// Converts a number in JSON's notation.
#[inline(always)]
pub(crate) fn from_digits(
    digits: &str,
    input: &Input,
    notation: &Notation,
    event: &mut Event,
) -> Result<Slot, ValueError> {
    if input.settings.kind.is_float() {
        from_float(digits.parse().or(Err(ValueError::Unreadable))?, digits.as_bytes(), input, notation)
    } else {
        from_number(digits.as_bytes(), input, notation, event)
    }
}

/// Converts a number in JSON's notation, for an input that is not a float.
#[inline]
pub(crate) fn from_number(
    digits: &[u8],
    input: &Input,
    notation: &Notation,
    event: &mut Event,
) -> Result<Slot, ValueError> {
    let as_text = || str::from_utf8(digits).or(Err(ValueError::Unreadable));
    let slot = match input.settings.kind {
        InputType::String => return from_text(as_text()?, input, notation, event),
        _ if notation.is_missing_number(digits) => return from_null(input),
        InputType::Decimal => decimal(digits, input, &mut event.text),
        InputType::Timestamp => match input.unix_digits() {
            Some(decimals) if is_in_other_unit(digits, decimals) => {
                return Err(ValueError::Ambiguous(Ambiguity::OtherUnit));
            }
            Some(decimals) => {
                from_unix(digits, decimals).map(|time| print_time(time, decimals as u8, &mut event.text))
            }
            None => None,
        },
        InputType::Bool => integer(digits)
            .filter(|number| matches!(number, 0 | 1))
            .map(|number| Slot::Plain(Value::Bool(number == 1))),
        kind => kind
            .integer_range()
            .and_then(|range| integer(digits).filter(|number| range.contains(number)))
            .map(|number| Slot::Plain(Value::Integer(number))),
    };
    slot.ok_or(ValueError::Unreadable)
}

/// Converts a number for an input that is a float. `number` is what `digits` were parsed as.
#[inline]
pub(crate) fn from_float(
    number: f64,
    digits: &[u8],
    input: &Input,
    notation: &Notation,
) -> Result<Slot, ValueError> {
    if notation.missing_numbers.contains(&number) {
        return from_null(input);
    }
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
    // The sender of a `float32` may have widened it, or written it in its shortest form or with a fixed count of digits.
    let narrow = number as f32;
    let is_printed = || {
        let mantissa =
            digits.iter().take_while(|byte| *byte | 32 != b'e').filter(|byte| byte.is_ascii_digit());
        let decimals = mantissa.skip_while(|digit| **digit == b'0').count().clamp(1, MAX_FLOAT_DIGITS) - 1;
        format!("{:.decimals$e}", f64::from(narrow)).parse() == Ok(number)
    };
    let is_same = f64::from(narrow) == number
        || zmij::Buffer::new().format(narrow).parse() == Ok(number)
        || is_printed();
    if is_same { Ok(Slot::Plain(Value::Float32(narrow))) } else { Err(ValueError::Unreadable) }
}

#[inline]
fn append(written: &str, text: &mut String) -> Range<usize> {
    text.push_str(written);
    text.len() - written.len()..text.len()
}

/// A whole number, which may be written `12`, `12.0` or `1.2e1`.
#[inline]
fn integer(digits: &[u8]) -> Option<i128> {
    let (sign, unsigned) = if let [b'-', rest @ ..] = digits { (-1, rest) } else { (1, digits) };
    let add = |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| 10 * sum + i64::from(digit - b'0'));
    // Any 18 digits fit 64 bits.
    if unsigned.len() <= 18
        && let Some(number) = unsigned.iter().try_fold(0, add)
    {
        return Some((sign * number).into());
    }
    let mut plain = digits.to_vec();
    (drop_exponent(&mut plain, 0) && set_decimals(&mut plain, 0, 0, false)).then_some(())?;
    str::from_utf8(&plain).ok()?.parse().ok()
}

fn decimal(digits: &[u8], input: &Input, text: &mut String) -> Option<Slot> {
    let mut plain = Cow::Borrowed(digits);
    if digits.iter().any(|byte| byte | 32 == b'e') {
        drop_exponent(plain.to_mut(), 0).then_some(())?;
    }
    if let Some(decimals) = input.settings.decimals {
        set_decimals(plain.to_mut(), 0, decimals.into(), false).then_some(())?;
    }
    let plain = str::from_utf8(&plain).ok()?;
    let count = || plain.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
    let fits = input.settings.digits.is_none_or(|limit| count() <= limit.into());
    fits.then(|| Slot::Decimal(append(plain, text)))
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
pub(crate) fn print_time(time: Timestamp, decimals: u8, text: &mut String) -> Slot {
    let start = text.len();
    let is_enough = time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(decimals)) == 0;
    // Printing to a string cannot fail.
    _ = DateTimePrinter::new().precision(is_enough.then_some(decimals)).print_timestamp(&time, &mut *text);
    Slot::Time(time, start..text.len())
}
