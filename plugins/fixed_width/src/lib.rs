//! A fixed-width EBCDIC record with packed decimals, as COBOL programs read. The layout is in the config.

mod ebcdic;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use towline_plugin::Context;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    fields: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Field {
    input: String,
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
#[serde(rename_all = "lowercase")]
enum Form {
    /// `PIC X(n)`
    Text,
    /// `PIC 9(n)`
    Zoned,
    /// `PIC S9(n) COMP-3`
    Packed,
}

fn record(event: BTreeMap<&str, Value>, context: &Context<Layout>) -> Result<Vec<u8>, String> {
    let mut record = Vec::new();
    for field in &context.config.fields {
        let value = event.get(field.input.as_str()).ok_or("the map has no such input".into());
        value
            .and_then(|value| field.write(value, &mut record))
            .map_err(|cause| format!("`{}`: {cause}", field.input))?;
    }
    Ok(record)
}

impl Field {
    fn write(&self, value: &Value, record: &mut Vec<u8>) -> Result<(), String> {
        match (self.form, value) {
            (Form::Text, Value::String(text)) => self.write_text(text, record)?,
            (Form::Text, Value::Bool(yes)) => self.write_text(if *yes { "Y" } else { "N" }, record)?,
            (Form::Text, other) => self.write_text(&other.to_string(), record)?,
            (Form::Zoned, _) => match self.digits(value)? {
                (true, _) => return Err("a zoned number cannot be negative".into()),
                (false, digits) => record.extend(digits.iter().map(|digit| 0xf0 | digit)),
            },
            (Form::Packed, _) => {
                let (negative, mut nibbles) = self.digits(value)?;
                nibbles.push(if negative { 0xd } else { 0xc });
                let pairs = nibbles.rchunks(2).rev();
                record.extend(pairs.map(|pair| pair.iter().fold(0, |byte, nibble| byte << 4 | nibble)));
            }
        }
        Ok(())
    }

    fn write_text(&self, text: &str, record: &mut Vec<u8>) -> Result<(), String> {
        let end = record.len() + usize::from(self.width);
        for character in text.chars() {
            record.push(
                ebcdic::encode(character).ok_or_else(|| format!("code page 037 has no {character:?}"))?,
            );
        }
        if record.len() > end {
            return Err(format!("it is longer than {} characters", self.width));
        }
        record.resize(end, ebcdic::SPACE);
        Ok(())
    }

    /// Whether a number is negative, and its digits. They come from its shortest text, so 1.005 is not 1.00499.
    fn digits(&self, value: &Value) -> Result<(bool, Vec<u8>), String> {
        let number = value.as_number().ok_or("it is not a number")?;
        let text =
            number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), |float| float.to_string());
        let (whole, fraction) =
            text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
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

towline_plugin::export!(record);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn write(form: Form, width: u16, decimals: u8, value: Value) -> Result<Vec<u8>, String> {
        let layout = Layout { fields: vec![Field { input: "v".into(), form, width, decimals, round: true }] };
        record(BTreeMap::from([("v", value)]), &Context::new(&layout))
    }

    #[test]
    fn numbers_are_laid_out_as_cobol_reads_them() {
        assert_eq!(write(Form::Packed, 5, 2, json!(123.45)), Ok(vec![0x12, 0x34, 0x5c]));
        assert_eq!(write(Form::Packed, 4, 0, json!(-12)), Ok(vec![0x00, 0x01, 0x2d]));
        assert_eq!(write(Form::Packed, 3, 2, json!(1.005)), Ok(vec![0x10, 0x1c]));
        assert_eq!(write(Form::Packed, 1, 0, json!(-0.4)), Ok(vec![0x0c]));
        assert_eq!(write(Form::Zoned, 3, 0, json!(42)), Ok(vec![0xf0, 0xf4, 0xf2]));
    }

    #[test]
    fn nothing_is_cut_to_fit() {
        assert!(write(Form::Packed, 3, 2, json!(9.995)).is_err());
        assert!(write(Form::Zoned, 3, 0, json!(-1)).is_err());
        assert!(write(Form::Text, 2, 0, json!("abc")).is_err());
        assert_eq!(write(Form::Text, 3, 0, json!("Aü")), Ok(vec![0xc1, 0xdc, 0x40]));
    }
}
