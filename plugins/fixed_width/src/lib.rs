//! A fixed-width EBCDIC record with packed decimals, as COBOL programs read. The layout is in the config.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use towline_charset::Charset;
use towline_plugin::Context;

/// The space has this byte in every EBCDIC code page.
const SPACE: u8 = 0x40;
const UNSIGNED: u8 = 0xf;
const POSITIVE: u8 = 0xc;
const NEGATIVE: u8 = 0xd;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    #[serde(default = "code_page_37", deserialize_with = "code_page")]
    encoding: Charset,
    #[serde(deserialize_with = "checked_fields")]
    fields: Vec<Field>,
}

fn code_page_37() -> Charset {
    Charset::from_ccsid(37).unwrap_or_default()
}

fn code_page<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Charset, D::Error> {
    let name = Value::deserialize(deserializer)?;
    let charset = Charset::from_name(name.as_str().unwrap_or(&name.to_string()));
    charset
        .filter(|charset| matches!(charset, Charset::Ebcdic(_)))
        .ok_or_else(|| de::Error::custom("`encoding` is not an EBCDIC code page, such as ibm500"))
}

fn checked_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Field>, D::Error> {
    let fields = Vec::<Field>::deserialize(deserializer)?;
    for (field, number) in fields.iter().zip(1..) {
        let problem = match field.form {
            // A number reaches the plugin without its written form, so 1.10 would become 1.1.
            Form::Text if field.value.is_f64() => {
                "put its `value` in quotes, so that it stays as it is written"
            }
            Form::Text => continue,
            _ if field.input.is_none() && field.value.is_null() => "a number needs an `input` or a `value`",
            _ => continue,
        };
        return Err(de::Error::custom(format!("field {number}: {problem}")));
    }
    Ok(fields)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Field {
    input: Option<String>,
    /// What is written if there is no `input`, or if that is missing from an event.
    #[serde(default)]
    value: Value,
    #[serde(rename = "as")]
    form: Form,
    /// In characters or digits, with any decimals.
    width: u16,
    #[serde(default)]
    decimals: u8,
    /// Whether further decimals are rounded off, half away from zero, rather than being an error.
    #[serde(default)]
    round: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    /// `PIC X(n)`
    Text,
    /// `PIC 9(n)`
    Zoned,
    /// `PIC S9(n)`
    SignedZoned,
    /// `PIC S9(n) COMP-3`
    Packed,
    /// `PIC 9(n) COMP-3`
    UnsignedPacked,
}

fn record(event: BTreeMap<&str, Value>, context: &Context<Layout>) -> Result<Vec<u8>, String> {
    let Layout { encoding, fields } = context.config;
    let mut record = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        let written = field.value_in(&event).and_then(|value| field.write(value, *encoding, &mut record));
        written.map_err(|cause| match &field.input {
            Some(input) => format!("`{input}`: {cause}"),
            None => format!("field {}: {cause}", index + 1),
        })?;
    }
    Ok(record)
}

impl Field {
    fn value_in<'a>(&'a self, event: &'a BTreeMap<&str, Value>) -> Result<&'a Value, String> {
        let Some(input) = &self.input else { return Ok(&self.value) };
        let value = event.get(input.as_str()).ok_or("the map has no such input")?;
        Ok(if value.is_null() { &self.value } else { value })
    }

    fn write(&self, value: &Value, encoding: Charset, record: &mut Vec<u8>) -> Result<(), String> {
        if let Form::Text = self.form {
            return self.write_text(value, encoding, record);
        }
        let (is_negative, mut digits) = self.digits(value)?;
        let sign = match (self.form, is_negative) {
            (Form::SignedZoned | Form::Packed, true) => NEGATIVE,
            (Form::SignedZoned | Form::Packed, false) => POSITIVE,
            (_, true) => {
                return Err("it is negative, and only `signed_zoned` and `packed` have a sign".into());
            }
            (_, false) => UNSIGNED,
        };
        if let Form::Zoned | Form::SignedZoned = self.form {
            let last = digits.pop();
            record.extend(digits.iter().map(|digit| UNSIGNED << 4 | digit));
            record.extend(last.map(|digit| sign << 4 | digit));
        } else {
            digits.push(sign);
            let pairs = digits.rchunks(2).rev();
            record.extend(pairs.map(|pair| pair.iter().fold(0, |byte, nibble| byte << 4 | nibble)));
        }
        Ok(())
    }

    fn write_text(&self, value: &Value, encoding: Charset, record: &mut Vec<u8>) -> Result<(), String> {
        let text = match value {
            Value::Null => "",
            Value::String(text) => text,
            Value::Bool(true) => "Y",
            Value::Bool(false) => "N",
            Value::Number(number) => &number.to_string(),
            Value::Array(_) | Value::Object(_) => return Err("it is not a single value".into()),
        };
        let bytes =
            encoding.encode(text).map_err(|lacking| format!("{} has no {lacking:?}", encoding.name()))?;
        if bytes.len() > self.width.into() {
            return Err(format!("it is longer than {} characters", self.width));
        }
        record.extend(bytes.iter().copied().chain(std::iter::repeat(SPACE)).take(self.width.into()));
        Ok(())
    }

    /// Whether a number is negative, and its digits.
    fn digits(&self, value: &Value) -> Result<(bool, Vec<u8>), String> {
        let text = number_text(value)?;
        let unsigned = text.strip_prefix('-').unwrap_or(&text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Err("it is not a number".into());
        }
        let fraction = fraction.trim_end_matches('0');
        let (kept, dropped) = fraction.split_at(fraction.len().min(self.decimals.into()));
        if !dropped.is_empty() && !self.round {
            return Err(format!(
                "{text} has more than {} decimals; `round: true` allows that",
                self.decimals
            ));
        }
        let too_wide = || format!("{text} does not fit in {} digits", self.width);
        let scaled: u128 =
            format!("{whole}{kept:0<0$}", self.decimals.into()).parse().map_err(|_| too_wide())?;
        let scaled = scaled.saturating_add(u128::from(dropped >= "5"));
        let digits: Vec<u8> =
            format!("{scaled:00$}", self.width.into()).bytes().map(|digit| digit - b'0').collect();
        if digits.len() > self.width.into() {
            Err(too_wide())
        } else {
            Ok((text.starts_with('-') && scaled > 0, digits))
        }
    }
}

/// A `decimal` input comes as text. A float gives its shortest text, so that 1.005 is not 1.00499.
fn number_text(value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Err("it is missing; a `value` says what to write then".into()),
        Value::String(text) => Ok(text.clone()),
        _ => {
            Ok(value.as_f64().filter(|_| value.is_f64()).map_or(value.to_string(), |float| float.to_string()))
        }
    }
}

towline_plugin::export!(record);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn write(form: Form, width: u16, decimals: u8, value: Value) -> Result<Vec<u8>, String> {
        let field = Field { input: Some("v".into()), value: Value::Null, form, width, decimals, round: true };
        let layout = Layout { encoding: code_page_37(), fields: vec![field] };
        record(BTreeMap::from([("v", value)]), &Context::new(&layout))
    }

    #[test]
    fn numbers_are_laid_out_as_cobol_reads_them() {
        assert_eq!(write(Form::Packed, 5, 2, json!(123.45)), Ok(vec![0x12, 0x34, 0x5c]));
        assert_eq!(write(Form::Packed, 5, 2, json!("123.4500")), Ok(vec![0x12, 0x34, 0x5c]));
        assert_eq!(write(Form::Packed, 4, 0, json!(-12)), Ok(vec![0x00, 0x01, 0x2d]));
        assert_eq!(write(Form::Packed, 3, 2, json!(1.005)), Ok(vec![0x10, 0x1c]));
        assert_eq!(write(Form::Packed, 1, 0, json!(-0.4)), Ok(vec![0x0c]));
        assert_eq!(write(Form::UnsignedPacked, 3, 0, json!(42)), Ok(vec![0x04, 0x2f]));
        assert_eq!(write(Form::Zoned, 3, 0, json!(42)), Ok(vec![0xf0, 0xf4, 0xf2]));
        assert_eq!(write(Form::SignedZoned, 3, 1, json!("-4.2")), Ok(vec![0xf0, 0xf4, 0xd2]));
        assert_eq!(write(Form::SignedZoned, 2, 0, json!(40)), Ok(vec![0xf4, 0xc0]));
    }

    #[test]
    fn a_layout_that_cannot_work_is_refused() {
        let read = |layout| serde_json::from_value::<Layout>(layout).map(|layout| layout.encoding.name());
        assert_eq!(read(json!({"encoding": 500, "fields": [{"as": "text", "width": 1}]})).unwrap(), "IBM500");
        assert!(read(json!({"encoding": "utf-8", "fields": []})).is_err());
        assert!(read(json!({"fields": [{"as": "zoned", "width": 1}]})).is_err());
        assert!(read(json!({"fields": [{"as": "text", "value": 1.1, "width": 4}]})).is_err());
    }

    #[test]
    fn nothing_is_cut_to_fit() {
        assert!(write(Form::Packed, 3, 2, json!(9.995)).is_err());
        assert!(write(Form::Zoned, 3, 0, json!(-1)).is_err());
        assert!(write(Form::Text, 2, 0, json!("abc")).is_err());
        assert_eq!(write(Form::Text, 3, 0, json!("Aü")), Ok(vec![0xc1, 0xdc, 0x40]));
    }

    #[test]
    fn a_missing_text_is_blank_and_what_is_no_number_is_an_error() {
        assert_eq!(write(Form::Text, 4, 0, Value::Null), Ok(vec![SPACE; 4]));
        for value in
            [Value::Null, json!(""), json!("1.é"), json!("+1"), json!("1e3"), json!(true), json!([1])]
        {
            assert!(write(Form::Packed, 9, 1, value).is_err());
        }
    }
}
