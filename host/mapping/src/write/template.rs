//! The `template` payload: free text with placeholders.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_settings::{Marker, SettingsError};

use super::field::Part;
use super::{Field, Macros, Scope, escape};
use crate::{Event, Fault, Value};

/// These characters count as structure only where nothing else stands between two values.
const SEPARATORS: &str = " .-_";
/// These characters count as structure wherever a template has them.
const STRUCTURAL: &str = "\"'\\<>&,;|={}[]";

/// Free text with placeholders such as `{{ serial }}`: the text itself, or these keys.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateSettings {
    /// The text.
    text: String,
    #[serde(default)]
    escape: Escape,
    /// What stands between an array's items. Without this, `|`.
    array_delimiter: Option<Marker>,
}

impl From<String> for TemplateSettings {
    fn from(text: String) -> Self {
        Self { text, escape: Escape::default(), array_delimiter: None }
    }
}

/// How a value is kept from changing the text around it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Escape {
    /// A value is an error if it has a control character, or punctuation that the template itself uses as structure.
    #[default]
    Strict,
    /// For prose: only a line break or a control character is an error.
    Text,
    /// As inside a JSON string. The template has the quotes.
    Json,
    /// As XML text or an attribute.
    Xml,
    /// As a CSV field, with quotes where needed.
    Csv,
    /// With percent signs, as in a URL or a form.
    Url,
}

#[derive(Debug)]
pub(crate) struct Template {
    parts: Vec<Part>,
    escape: Escape,
    array_delimiter: Vec<u8>,
    structure: Vec<char>,
}

impl Template {
    pub fn compile(settings: &TemplateSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let parts = scope.text_parts(&settings.text)?;
        let array_delimiter =
            settings.array_delimiter.as_ref().map_or(b"|".into(), |marker| marker.0.clone());
        if parts.is_empty() || str::from_utf8(&array_delimiter).is_err() {
            return Err(SettingsError::new("the text cannot be empty, and `array_delimiter` must be text"));
        }
        let has_arrays = parts.iter().any(|part| matches!(part, Part::Field(field) if field.is_array));
        if settings.array_delimiter.is_some() && !has_arrays {
            let error = SettingsError::new("this has no effect, as no placeholder is an array");
            return Err(error.under("array_delimiter"));
        }
        let mut structure = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let Part::Literal(text) = part else { continue };
            let edges = [
                text.chars().next().filter(|_| index > 0),
                text.chars().next_back().filter(|_| index + 1 < parts.len()),
            ];
            structure.extend(
                edges
                    .into_iter()
                    .flatten()
                    .filter(|each| !each.is_alphanumeric() && !SEPARATORS.contains(*each)),
            );
            let parts_two_values = edges.iter().all(Option::is_some);
            structure.extend(text.chars().filter(|_| {
                parts_two_values && text.trim_matches(|each| SEPARATORS.contains(each)).is_empty()
            }));
            if settings.escape == Escape::Csv && edges.contains(&Some('"')) {
                return Err(SettingsError::new(
                    "with `escape: csv`, a value brings its own quotes; leave out those around it",
                ));
            }
            structure.extend(text.chars().filter(|each| STRUCTURAL.contains(*each)));
            structure.extend(
                text.contains(['"', '\''])
                    .then_some('\\')
                    .into_iter()
                    .chain(text.contains('<').then_some('&')),
            );
        }
        structure.sort();
        structure.dedup();
        Ok(Self { parts, escape: settings.escape, array_delimiter, structure })
    }

    pub fn render(&self, event: &Event, macros: &Macros, out: &mut Vec<u8>) -> Result<(), Fault> {
        for part in &self.parts {
            match part {
                Part::Literal(text) => out.extend_from_slice(text.as_bytes()),
                Part::Field(field) => {
                    let start = out.len();
                    let protect =
                        |value: Value, out: &mut Vec<u8>, start| self.protect(field, value, out, start);
                    field.write_items(field.value(event, macros), &self.array_delimiter, out, protect)?;
                    let needs_quotes =
                        |each: char| "\",\t\r\n".contains(each) || self.structure.contains(&each);
                    if self.escape == Escape::Csv
                        && String::from_utf8_lossy(&out[start..]).contains(needs_quotes)
                    {
                        escape::quote(out, start);
                    }
                }
            }
        }
        Ok(())
    }

    fn protect(&self, field: &Field, value: Value, out: &mut Vec<u8>, start: usize) -> Result<(), Fault> {
        match self.escape {
            Escape::Strict | Escape::Text => {
                let text = match value {
                    Value::Text(text) => text,
                    // A time or a boolean has a fixed form, which an event cannot choose.
                    Value::Time(..) | Value::Bool(_) => "",
                    _ => str::from_utf8(&out[start..]).unwrap_or_default().trim(),
                };
                let structural = || {
                    text.chars().find(|each| self.escape == Escape::Strict && self.structure.contains(each))
                };
                if let Some(found) = escape::find_control(text.as_bytes()).or_else(structural) {
                    let problem = format!(
                        "has {found:?} in it and could change the template's structure; see its `escape`"
                    );
                    return Err(field
                        .unfit(value, problem)
                        .or_discreetly("could change the template's structure"));
                }
            }
            Escape::Json => escape::json(out, start),
            Escape::Xml if escape::xml(out, start) => {}
            Escape::Xml => return Err(field.unfit(value, "has a character that XML cannot hold")),
            Escape::Url => escape::url(out, start),
            Escape::Csv => {}
        }
        Ok(())
    }
}
