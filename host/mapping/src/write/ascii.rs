//! The `ascii` payload: a record of delimited or fixed-width fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::{Marker, SettingsError};

use super::scope::FieldList;
use super::{Field, Macros, Scope, escape};
use crate::{Event, Fault, Value};

/// Values in a row, between delimiters or in fixed widths.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AsciiSettings {
    /// What to write, in order. Without this, every input.
    fields: FieldList,
    /// What stands between values. Without this, a comma, or nothing if the fields have widths.
    delimiter: Option<Marker>,
    /// What stands between an array's items. Without this, `|`, or nothing if the fields have widths.
    array_delimiter: Option<Marker>,
    quote: Quote,
    /// What follows the record, if its destination's framing is not enough.
    terminator: Option<Marker>,
}

/// Which values are put in quotes, as in CSV.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Quote {
    /// Those that hold a delimiter, a quote or a line break.
    #[default]
    Needed,
    /// Those, and every string.
    Strings,
    /// All of them.
    Always,
    /// None. A value that holds a delimiter or a control character is an error.
    Never,
}

#[derive(Debug)]
pub(crate) struct Ascii {
    fields: Vec<Field>,
    delimiter: Vec<u8>,
    array_delimiter: Vec<u8>,
    terminator: Vec<u8>,
    quote: Quote,
    /// The bytes that make a value need quotes. Any byte of a longer delimiter does, since part of one
    /// at a value's edge could join the real one.
    special: Box<[bool; 256]>,
    /// Whether the delimiter is one that even a number or a time could contain.
    clashes_with_plain_values: bool,
}

impl Ascii {
    pub fn compile(settings: &AsciiSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let fields = scope.fields(&settings.fields)?;
        fields.iter().try_for_each(|field| field.check_not_list(scope))?;
        let is_fixed = settings.delimiter.is_none() && fields.iter().any(|field| field.style.has_width());
        if let Some(loose) = fields.iter().find(|field| is_fixed && !field.is_fixed) {
            let error = SettingsError::new(format!(
                "`{}` needs a `width`, and an array also needs `items`",
                loose.name
            ));
            return Err(error
                .help("or give a `delimiter`, for padded values with that between them")
                .under("fields"));
        }
        let marker = |key, marker: &Option<Marker>, usual: &str| match marker {
            Some(Marker(bytes)) if str::from_utf8(bytes).is_err() || bytes.contains(&b'"') => {
                Err(SettingsError::new("this must be text, with no quote in it").under(key))
            }
            Some(Marker(bytes)) => Ok(bytes.clone()),
            None => Ok(if is_fixed { Vec::new() } else { usual.into() }),
        };
        let delimiter = marker("delimiter", &settings.delimiter, ",")?;
        let array_delimiter = marker("array_delimiter", &settings.array_delimiter, "|")?;
        let terminator = marker("terminator", &settings.terminator, "")?;
        let has_arrays = fields.iter().any(|field| field.is_array);
        if has_arrays && array_delimiter.iter().any(|byte| delimiter.contains(byte)) {
            return Err(SettingsError::new("`array_delimiter` and `delimiter` must differ"));
        }
        if settings.array_delimiter.is_some() && !has_arrays {
            return Err(
                SettingsError::new("this has no effect, as no field is an array").under("array_delimiter")
            );
        } else if is_fixed && matches!(settings.quote, Quote::Strings | Quote::Always) {
            let error = SettingsError::new("fields of fixed widths are never quoted");
            return Err(error.help("give a `delimiter`, for padded values in quotes").under("quote"));
        }
        scope.check_encoding(&String::from_utf8_lossy(
            &[&delimiter[..], &array_delimiter, &terminator].concat(),
        ))?;
        let quote = if is_fixed { Quote::Never } else { settings.quote };
        let breaks =
            [&delimiter[..], &terminator, if quote == Quote::Never { b"" } else { b"\"\r\n" }].concat();
        Ok(Self {
            special: Box::new(std::array::from_fn(|byte| breaks.contains(&(byte as u8)))),
            clashes_with_plain_values: breaks
                .iter()
                .any(|byte| byte.is_ascii_alphanumeric() || b"+-.:/=".contains(byte)),
            fields,
            delimiter,
            array_delimiter,
            terminator,
            quote,
        })
    }

    pub fn render(&self, event: &Event, macros: &Macros, out: &mut Vec<u8>) -> Result<(), Fault> {
        for (index, field) in self.fields.iter().enumerate() {
            match self.delimiter[..] {
                _ if index == 0 => {}
                [byte] => out.push(byte),
                _ => out.extend_from_slice(&self.delimiter),
            }
            let start = out.len();
            let value = field.value(event, macros);
            field.write_items(value, &self.array_delimiter, out, |_, _, _| Ok(()))?;
            let is_text = matches!(value, Value::Text(_) | Value::List(_));
            let may_clash = is_text || self.clashes_with_plain_values || !field.is_plain;
            let clashes = may_clash && out[start..].iter().any(|byte| self.special[usize::from(*byte)]);
            match self.quote {
                Quote::Needed | Quote::Strings | Quote::Always if clashes => escape::quote(out, start),
                Quote::Needed => {}
                Quote::Strings if !matches!(value, Value::Text(_)) => {}
                Quote::Strings | Quote::Always => escape::quote(out, start),
                Quote::Never if field.is_constant() => {}
                Quote::Never if clashes => {
                    return Err(field.unfit(value, "has a delimiter in it, and cannot be quoted"));
                }
                Quote::Never if is_text && escape::find_control(&out[start..]).is_some() => {
                    return Err(field.unfit(
                        value,
                        "has a line break or a control character in it, and cannot be quoted",
                    ));
                }
                Quote::Never => {}
            }
        }
        // An empty line would read as no row at all.
        if out.is_empty() && self.quote != Quote::Never {
            escape::quote(out, 0);
        }
        out.extend_from_slice(&self.terminator);
        Ok(())
    }
}
