//! Payloads as rows of text, which the server parses into its own types.

use std::borrow::Cow;
use std::error::Error;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use jiter::{Jiter, JiterError, Peek};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

/// What must be known of a column to send it a value that it stores unchanged.
#[derive(Clone, Copy)]
pub(super) enum Care {
    None,
    Bytes,
    /// It would round away more decimals than these.
    Scale(i64),
    /// A string keeps its quotes, or `"1"` would become a number.
    Json,
}

/// A value in text, or null.
#[derive(Debug)]
pub(super) struct Cell(Option<String>);

impl Care {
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

    fn apply(self, text: &str) -> Result<Cow<'_, str>, String> {
        match self {
            Self::Bytes => {
                Ok(format!("\\x{}", hex::encode(BASE64_STANDARD.decode(text).or(Err("is not base64"))?))
                    .into())
            }
            Self::Scale(scale) if decimals(text) > scale => {
                Err(format!("has more than its column's {scale} decimals"))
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

fn malformed(error: JiterError) -> String {
    format!("the payload is not a JSON object: {}", error.error_type)
}

/// The names of a payload's pairs.
pub(super) fn names(payload: &[u8]) -> Result<Vec<String>, String> {
    let (mut json, mut names) = (Jiter::new(payload), Vec::<String>::new());
    let mut next = json.next_object().map_err(malformed)?.map(String::from);
    while let Some(name) = next {
        if names.contains(&name)
            || name.contains('\0')
            || !(1..64).contains(&name.len())
            || names.len() >= 1600
        {
            return Err("a row has up to 1,600 different names, of 1 to 63 bytes".into());
        }
        names.push(name);
        json.next_skip().map_err(malformed)?;
        next = json.next_key().map_err(malformed)?.map(String::from);
    }
    json.finish().map_err(malformed)?;
    if names.is_empty() { Err("the payload has no pairs".into()) } else { Ok(names) }
}

/// Gives `take` each value in turn. Says whether the payload has just these names, in this order.
pub(super) fn values(
    payload: &[u8],
    names: &[String],
    cares: &[Care],
    mut take: impl FnMut(Option<&str>),
) -> Result<bool, String> {
    let mut json = Jiter::new(payload);
    for (index, (name, care)) in names.iter().zip(cares).enumerate() {
        if if index == 0 { json.next_object() } else { json.next_key() }.map_err(malformed)? != Some(name) {
            return Ok(false);
        }
        let (peek, start) = (json.peek().map_err(malformed)?, json.current_index());
        let text = match peek {
            Peek::String if !matches!(care, Care::Json) => json.known_str().map_err(malformed)?,
            _ => {
                json.known_skip(peek).map_err(malformed)?;
                str::from_utf8(json.slice_to_current(start)).or(Err("the payload is not UTF-8"))?
            }
        };
        match peek {
            Peek::Null => take(None),
            _ => take(Some(&care.apply(text).map_err(|problem| format!("`{name}` {problem}"))?)),
        }
    }
    Ok(json.next_key().map_err(malformed)?.is_none() && json.finish().is_ok())
}

/// Adds a value and a tab, in COPY's text format.
pub(super) fn write_for_copy(value: Option<&str>, out: &mut Vec<u8>) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    match value.map(str::as_bytes) {
        None => out.extend_from_slice(b"\\N"),
        Some(text) if !text.iter().any(is_special) => out.extend_from_slice(text),
        Some(text) => text.iter().for_each(|byte| {
            if is_special(byte) { out.extend(byte.escape_ascii()) } else { out.push(*byte) }
        }),
    }
    out.push(b'\t');
}

impl Cell {
    pub fn new(value: Option<&str>) -> Self {
        Self(value.map(Into::into))
    }
}

impl ToSql for Cell {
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
