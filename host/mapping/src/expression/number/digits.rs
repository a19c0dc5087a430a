//! Converts numbers to and from text, floats and integers.

use super::{Class, MAX_EXPONENT, Number, POWERS_OF_TEN, Rounding, shifted};
use crate::expression::Stop;

/// A float holds every whole number up to this.
const MAX_EXACT_FLOAT: u128 = 1 << 53;

impl Number {
    /// Reads the likes of `-1.50` and `1e3` as a decimal. Gives `None` for other text, and for too many digits.
    #[inline(always)]
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_short(text).or_else(|| Self::parse_long(text))
    }

    /// Reads a decimal of up to 18 digits, which fit 64 bits, with no exponent.
    #[inline(always)]
    pub fn parse_short(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        if !(1..=18).contains(&unsigned.len()) {
            return None;
        }
        let mut digits = 0_i64;
        let mut exponent = 0;
        for (index, byte) in unsigned.bytes().enumerate() {
            match byte {
                b'0'..=b'9' => digits = 10 * digits + i64::from(byte - b'0'),
                b'.' if exponent == 0 && index + 1 < unsigned.len() => {
                    exponent = index as i32 + 1 - unsigned.len() as i32
                }
                _ => return None,
            }
        }
        let digits = if unsigned.len() < text.len() { -digits } else { digits };
        Some(Self { digits: digits.into(), divisor: 1, exponent, class: Class::Decimal })
    }

    fn parse_long(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, decimals) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - decimals.len() as i64;
        let mut digits = 0_i128;
        let mut is_full = false;
        for byte in whole.bytes().chain(decimals.bytes()) {
            let digit = char::from(byte).to_digit(10)?;
            is_full |= digits >= POWERS_OF_TEN[37];
            match (is_full, digit) {
                (false, _) => digits = 10 * digits + i128::from(digit),
                (true, 0) => exponent += 1,
                (true, _) => return None,
            }
        }
        let is_number = whole.len() + decimals.len() > 0 && exponent.unsigned_abs() <= MAX_EXPONENT.into();
        let digits = if mantissa.starts_with('-') { -digits } else { digits };
        is_number.then_some(Self { digits, divisor: 1, exponent: exponent as i32, class: Class::Decimal })
    }

    /// Adds its digits, with no exponent.
    #[inline]
    pub fn write(self, out: &mut String) {
        let Self { digits, exponent, .. } = self.settled();
        let mut buffer = itoa::Buffer::new();
        let text = match u64::try_from(digits.unsigned_abs()) {
            Ok(short) => buffer.format(short),
            Err(_) => buffer.format(digits.unsigned_abs()),
        };
        if digits < 0 {
            out.push('-');
        }
        let places = exponent.unsigned_abs() as usize;
        if exponent >= 0 {
            out.push_str(text);
            out.extend(std::iter::repeat_n('0', if digits == 0 { 0 } else { places }));
        } else if text.len() > places {
            let (whole, decimals) = text.split_at(text.len() - places);
            out.push_str(whole);
            out.push('.');
            out.push_str(decimals);
        } else {
            out.push_str("0.");
            out.extend(std::iter::repeat_n('0', places - text.len()));
            out.push_str(text);
        }
    }

    /// The shortest digits that stand for a float.
    #[inline]
    pub fn from_float(float: f64) -> Result<Self, Stop> {
        if let Some(short) = Self::from_short_float(float) {
            return Ok(short);
        } else if float.is_nan() {
            return Err(Stop::Invalid("its result is not a real number"));
        }
        let parsed = Self::parse(zmij::Buffer::new().format(float)).ok_or(Stop::FloatOverflow)?;
        Ok(parsed.trimmed(0).with_class(Class::Float))
    }

    /// The digits of a float that has up to nine before its point and six after it, as most readings do.
    #[inline(always)]
    pub fn from_short_float(float: f64) -> Option<Self> {
        // No two numbers of up to 15 digits are the same float, so digits that give the float back are the right ones.
        let mut digits = (float * 1e6 + 0.5_f64.copysign(float)) as i64;
        if float.abs() >= 1e9 || digits as f64 / 1e6 != float {
            return None;
        }
        let mut exponent = -6;
        for (places, power) in [(3, 1000), (2, 100), (1, 10)] {
            if digits % power == 0 {
                digits /= power;
                exponent += places;
            }
        }
        Some(Self { digits: digits.into(), divisor: 1, exponent, class: Class::Float })
    }

    /// The nearest float, which is infinite for a number that is too large.
    #[inline]
    pub fn to_float(self) -> f64 {
        let dividend = shifted(self.digits, self.exponent.max(0));
        let divisor = shifted(self.divisor.into(), (-self.exponent).max(0));
        match dividend.zip(divisor) {
            // Both are exact as floats, so the result is rounded only once.
            Some((dividend, divisor)) if dividend.unsigned_abs().max(divisor as u128) <= MAX_EXACT_FLOAT => {
                dividend as i64 as f64 / divisor as i64 as f64
            }
            _ => self.to_float_through_text(),
        }
    }

    fn to_float_through_text(self) -> f64 {
        let room = || (36 - self.digits.unsigned_abs().max(1).ilog10() as i32).max(0);
        let long =
            if self.divisor == 1 { self } else { self.round(room() - self.exponent, Rounding::Nearest) };
        let mut text = [0; 64];
        let mut length = 0;
        for part in [itoa::Buffer::new().format(long.digits), "e", itoa::Buffer::new().format(long.exponent)]
        {
            text[length..length + part.len()].copy_from_slice(part.as_bytes());
            length += part.len();
        }
        str::from_utf8(&text[..length]).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::INFINITY)
    }

    /// The number, if it is whole.
    #[inline]
    pub fn to_integer(self) -> Option<i128> {
        if self.divisor == 1 && self.exponent == 0 {
            return Some(self.digits);
        }
        let whole = self.ended()?.trimmed(0);
        if whole.exponent < 0 { None } else { shifted(whole.digits, whole.exponent) }
    }

    /// Digits and an exponent that are the same for all equal decimals.
    #[inline(always)]
    pub fn canonical(self) -> (i128, i32) {
        if self.divisor == 1 && self.exponent == 0 {
            return (self.digits, 0);
        }
        let reduced = self.settled().reduced();
        reduced.to_integer().map_or((reduced.digits, reduced.exponent), |whole| (whole, 0))
    }

    /// The seconds that so many nanoseconds are.
    pub fn from_nanoseconds(nanoseconds: i128) -> Self {
        Self { digits: nanoseconds, divisor: 1, exponent: -9, class: Class::Decimal }.trimmed(0)
    }

    /// So many seconds, in the nearest number of nanoseconds.
    pub fn to_nanoseconds(self) -> Option<i128> {
        Self { exponent: self.exponent + 9, ..self }.round(0, Rounding::Nearest).to_integer()
    }
}
