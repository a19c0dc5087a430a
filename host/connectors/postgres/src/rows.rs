//! Payloads as rows of text, which the server parses into its own types.

use std::borrow::Cow;
use std::error::Error;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use jiter::{Jiter, JiterError, Peek};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use towline_connector::Unfit;

/// PostgreSQL's own limits.
const MAX_COLUMNS: usize = 1600;
const MAX_NAME_BYTES: usize = 63;

/// What is done to a value so that its column stores it unchanged.
#[derive(Clone, Copy)]
pub(crate) enum Conversion {
    None,
    /// Base64 becomes the hex form that `bytea` reads.
    Bytes,
    /// A number with more decimals than these is refused, since the column would round it.
    Scale(i64),
    /// A string keeps its quotes, or `"1"` would become a number.
    Json,
}

/// A value in text, or null.
#[derive(Debug)]
pub(crate) struct TextValue(pub Option<String>);

impl Conversion {
    pub fn of(kind: &Type, modifier: i32) -> Self {
        match *kind {
            Type::JSON | Type::JSONB => Self::Json,
            Type::BYTEA => Self::Bytes,
            // The low 11 bits are the scale, which is negative for rounding to tens.
            Type::NUMERIC if modifier >= 4 => {
                Self::Scale(i64::from((((modifier - 4) & 0x7ff) ^ 0x400) - 0x400))
            }
            _ => Self::None,
        }
    }

    fn apply<'a>(self, name: &str, text: &'a str) -> Result<Cow<'a, str>, Unfit> {
        match self {
            Self::Bytes => {
                let bytes = BASE64_STANDARD
                    .decode(text)
                    .map_err(|_| Unfit::new(format!("`{name}` is not base64")))?;
                Ok(format!("\\x{}", hex::encode(bytes)).into())
            }
            Self::Scale(scale) if decimals(text) > scale => {
                Err(Unfit::new(format!("`{name}` has more than its column's {scale} decimals")))
            }
            _ => Ok(text.into()),
        }
    }
}

/// How many decimals a number needs. For 1200 that is -2.
fn decimals(number: &str) -> i64 {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let needed = match (whole.trim_end_matches('0'), fraction.trim_end_matches('0').len()) {
        ("" | "-", 0) => return i64::MIN,
        (significant, 0) => significant.len() as i64 - whole.len() as i64,
        (_, count) => count as i64,
    };
    needed.saturating_sub(exponent.parse().unwrap_or(0))
}

fn malformed(error: JiterError) -> Unfit {
    Unfit::new(format!("the payload is not a JSON object: {}", error.error_type))
}

/// The names of a payload's pairs.
pub(crate) fn names(payload: &[u8]) -> Result<Vec<String>, Unfit> {
    let mut json = Jiter::new(payload);
    let mut names = Vec::new();
    let mut next = json.next_object().map_err(malformed)?.map(String::from);
    while let Some(name) = next {
        if names.contains(&name)
            || name.contains('\0')
            || !(1..=MAX_NAME_BYTES).contains(&name.len())
            || names.len() >= MAX_COLUMNS
        {
            return Err(Unfit::new("a row has up to 1,600 different names, of 1 to 63 bytes"));
        }
        names.push(name);
        json.next_skip().map_err(malformed)?;
        next = json.next_key().map_err(malformed)?.map(String::from);
    }
    json.finish().map_err(malformed)?;
    if names.is_empty() { Err(Unfit::new("the payload has no pairs")) } else { Ok(names) }
}

/// Gives `take` each value in turn. Says whether the payload has just these names, in this order.
pub(crate) fn values(
    payload: &[u8],
    names: &[String],
    conversions: &[Conversion],
    mut take: impl FnMut(Option<&str>),
) -> Result<bool, Unfit> {
    let mut json = Jiter::new(payload);
    for (index, (name, conversion)) in names.iter().zip(conversions).enumerate() {
        let key = if index == 0 { json.next_object() } else { json.next_key() };
        if key.map_err(malformed)? != Some(name) {
            return Ok(false);
        }
        let peek = json.peek().map_err(malformed)?;
        let start = json.current_index();
        let text = match peek {
            Peek::String if !matches!(conversion, Conversion::Json) => json.known_str().map_err(malformed)?,
            _ => {
                json.known_skip(peek).map_err(malformed)?;
                str::from_utf8(json.slice_to_current(start))
                    .map_err(|_| Unfit::new("the payload is not UTF-8"))?
            }
        };
        match peek {
            Peek::Null => take(None),
            _ => take(Some(&conversion.apply(name, text)?)),
        }
    }
    Ok(json.next_key().map_err(malformed)?.is_none() && json.finish().is_ok())
}

/// Adds a value and a tab, in COPY's text format.
pub(crate) fn write_for_copy(value: Option<&str>, out: &mut Vec<u8>) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    match value.map(str::as_bytes) {
        None => out.extend_from_slice(b"\\N"),
        Some(text) if !text.iter().any(is_special) => out.extend_from_slice(text),
        Some(text) => {
            for byte in text {
                if is_special(byte) { out.extend(byte.escape_ascii()) } else { out.push(*byte) }
            }
        }
    }
    out.push(b'\t');
}

impl TextValue {
    pub fn new(value: Option<&str>) -> Self {
        Self(value.map(Into::into))
    }
}

impl ToSql for TextValue {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(payload: &str, conversions: &[Conversion]) -> Result<String, Unfit> {
        let mut row = Vec::new();
        let names = names(payload.as_bytes())?;
        assert!(values(payload.as_bytes(), &names, conversions, |value| write_for_copy(value, &mut row))?);
        Ok(String::from_utf8(row).unwrap())
    }

    #[test]
    fn values_are_converted_and_escaped_for_copy() {
        let conversions = [Conversion::None, Conversion::None, Conversion::Bytes, Conversion::Json];
        let row = copied(r#"{"a": "x\ty", "b": null, "c": "/w==", "d": "1"}"#, &conversions);
        assert_eq!(row.unwrap(), "x\\ty\t\\N\t\\\\xff\t\"1\"\t");
    }

    #[test]
    fn a_number_that_its_column_would_round_is_refused() {
        assert!(copied(r#"{"a": 1.250}"#, &[Conversion::Scale(2)]).is_ok());
        assert!(copied(r#"{"a": 1255e-3}"#, &[Conversion::Scale(2)]).is_err());
    }
}
