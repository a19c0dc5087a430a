//! AMQP values as JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::encoding::{DecodeError, Item, NULL, number};

const MAX_DEPTH: usize = 100;
/// An array of nulls can claim billions of elements in a few bytes, so the JSON may be only this many times the message.
const MAX_GROWTH: usize = 16;
const SPARE_BYTES: usize = 1 << 16;

/// Writes the values of one message, within one allowance.
pub(crate) struct JsonWriter {
    allowance: usize,
}

impl JsonWriter {
    pub fn for_message(size: usize) -> Self {
        Self { allowance: size.saturating_mul(MAX_GROWTH).saturating_add(SPARE_BYTES) }
    }

    /// Adds a value to `out`.
    pub fn write(&mut self, item: Item, out: &mut String) -> Result<(), DecodeError> {
        self.write_at(item, 0, out)
    }

    /// A value as plain text: its JSON, but with no quotes around a string.
    pub fn text(&mut self, item: Item) -> Result<String, DecodeError> {
        self.text_at(item, 0)
    }

    fn text_at(&mut self, item: Item, depth: usize) -> Result<String, DecodeError> {
        let mut json = String::new();
        self.write_at(item, depth, &mut json)?;
        Ok(serde_json::from_str(&json).unwrap_or(json))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.allowance = self.allowance.checked_sub(bytes).ok_or(DecodeError::TooLarge)?;
        Ok(())
    }

    fn write_at(&mut self, item: Item, depth: usize, out: &mut String) -> Result<(), DecodeError> {
        if let Some(json) = scalar(item)? {
            out.push_str(&json);
            return self.spend(json.len() + 1);
        }
        if depth == MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        self.spend(3)?;
        let mut elements = item.elements()?;
        let mut separator = "";
        if item.is_map() {
            out.push('{');
            while let Some((key, value)) = elements.next_pair()? {
                let key = quoted(&self.text_at(key, depth + 1)?);
                self.spend(key.len())?;
                out.extend([std::mem::replace(&mut separator, ","), &key, ":"]);
                self.write_at(value, depth + 1, out)?;
            }
            out.push('}');
        } else {
            out.push('[');
            for element in elements {
                out.push_str(std::mem::replace(&mut separator, ","));
                self.write_at(element?, depth + 1, out)?;
            }
            out.push(']');
        }
        Ok(())
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The JSON of any value but a list, a map or an array.
fn scalar(item: Item) -> Result<Option<String>, DecodeError> {
    if let Some(text) = item.text() {
        return Ok(Some(quoted(str::from_utf8(text).map_err(|_| DecodeError::NotUtf8)?)));
    } else if let Some(bytes) = item.binary() {
        return Ok(Some(quoted(&BASE64_STANDARD.encode(bytes))));
    } else if let Some(whole) = item.unsigned().map(i128::from).or(item.signed().map(i128::from)) {
        return Ok(Some(whole.to_string()));
    } else if let Some(flag) = item.boolean() {
        return Ok(Some(flag.to_string()));
    }
    Ok(Some(match item.code {
        NULL => "null".into(),
        0x72 => match f32::from_bits(number(item.data) as u32) {
            float if float.is_finite() => zmij::Buffer::new().format_finite(float).into(),
            float => quoted(&float.to_string()),
        },
        0x82 => match f64::from_bits(number(item.data)) {
            float if float.is_finite() => zmij::Buffer::new().format_finite(float).into(),
            float => quoted(&float.to_string()),
        },
        0x73 => quoted(&char::from_u32(number(item.data) as u32).ok_or(DecodeError::NotUtf8)?.to_string()),
        0x83 => {
            let milliseconds = number(item.data).cast_signed();
            let time = jiff::Timestamp::from_millisecond(milliseconds);
            time.map_or(milliseconds.to_string(), |time| quoted(&time.to_string()))
        }
        0x98 => {
            let digits = format!("{:032x}", wide_number(item.data));
            quoted(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
        }
        0x74 => decimal(item.data, 8, 101, 7),
        0x84 => decimal(item.data, 10, 398, 16),
        0x94 => decimal(item.data, 14, 6176, 34),
        _ => return Ok(None),
    }))
}

fn wide_number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, byte| number << 8 | u128::from(*byte))
}

/// An IEEE 754 decimal in its binary integer encoding, digit for digit.
fn decimal(bytes: &[u8], exponent_bits: usize, bias: i32, max_digits: u32) -> String {
    let bits = wide_number(bytes);
    let width = 8 * bytes.len();
    let field = |from: usize, count: usize| bits >> from & ((1 << count) - 1);
    let sign = if field(width - 1, 1) == 1 { "-" } else { "" };
    // A large coefficient has its first three bits, 100, left out.
    let (coefficient_bits, implied) = match field(width - 6, 5) {
        0b11111 => return quoted("NaN"),
        0b11110 => return quoted(&format!("{sign}inf")),
        0b11000.. => (width - 3 - exponent_bits, 0b100),
        _ => (width - 1 - exponent_bits, 0),
    };
    let coefficient = implied << coefficient_bits | field(0, coefficient_bits);
    let coefficient = if coefficient < 10_u128.pow(max_digits) { coefficient } else { 0 };
    match field(coefficient_bits, exponent_bits) as i32 - bias {
        0 => format!("{sign}{coefficient}"),
        exponent @ -38..0 => {
            let places = exponent.unsigned_abs();
            let scale = 10_u128.pow(places);
            format!("{sign}{}.{:02$}", coefficient / scale, coefficient % scale, places as usize)
        }
        exponent => format!("{sign}{coefficient}e{exponent}"),
    }
}
