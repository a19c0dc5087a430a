//! The `json` payload, and `pairs`, which is held as a flat JSON object.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Document;
use towline_settings::SettingsError;

use super::field::{FieldList, Part, check_constant};
use super::{Field, Macros, Scope, escape, json_string};
use crate::{Event, Fault, InputType, Value};

/// A JSON object with a member for each field, or a document of any shape.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JsonSettings {
    /// What to write, in order. Without this, every input. Each is as in `ascii`.
    #[schemars(with = "Option<Vec<Document>>")]
    fields: FieldList,
    /// In place of `fields`, the document with placeholders. A string that is just `"{{ name }}"` takes that value's type.
    document: Option<Document>,
}

/// Name-value pairs: a form over HTTP, a JMS map message, or a row of a table.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PairsSettings {
    /// Each name, with text or a placeholder for its value. Without this, every input.
    values: Option<IndexMap<String, String>>,
}

impl PairsSettings {
    /// Each name, the type of its value, and whether that can be null.
    pub(crate) fn describe(&self, scope: &Scope) -> Result<Vec<(String, InputType, bool)>, SettingsError> {
        let every = || scope.inputs.names().map(|name| (name.into(), format!("{{{{ {name} }}}}"))).collect();
        let describe = |(name, text): (String, String)| {
            let input = match &scope.parts(&text)?[..] {
                [Part::Field(field)] => {
                    scope.inputs.by_name.get(&field.name).map(|input| (input, field.is_plain))
                }
                _ => None,
            };
            let kind = input
                .filter(|(_, is_plain)| *is_plain)
                .map_or(InputType::String, |(input, _)| input.settings.kind);
            Ok((
                name,
                kind,
                input.is_some_and(|(input, _)| input.settings.optional && input.default.is_none()),
            ))
        };
        self.values.clone().unwrap_or_else(every).into_iter().map(describe).collect()
    }
}

#[derive(Debug)]
enum Step {
    Syntax(Vec<u8>),
    /// A JSON value of its own.
    Value(Box<Field>),
    /// Part of a string.
    Text(Box<Field>),
}

#[derive(Debug, Default)]
pub(crate) struct Json(Vec<Step>);

impl Json {
    pub fn compile(settings: &JsonSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let mut json = Self::default();
        match (&settings.document, &settings.fields) {
            (Some(_), Some(_)) => return Err(SettingsError::new("give either `fields` or `document`")),
            (Some(document), None) => json.add(document, scope).map_err(|error| error.under("document"))?,
            (None, fields) => {
                json.add_members(scope.fields(fields)?).map_err(|error| error.under("fields"))?
            }
        }
        Ok(json)
    }

    pub fn pairs(settings: &PairsSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let values = settings.values.clone().map(|values| values.into_iter().collect());
        let json = Self::compile(&JsonSettings { fields: None, document: values }, scope)?;
        json.0.iter().try_for_each(|step| {
            if let Step::Value(field) = step { field.clone().single().map(drop) } else { Ok(()) }
        })?;
        Ok(json)
    }

    fn syntax(&mut self) -> &mut Vec<u8> {
        if !matches!(self.0.last(), Some(Step::Syntax(_))) {
            self.0.push(Step::Syntax(Vec::new()));
        }
        let Some(Step::Syntax(bytes)) = self.0.last_mut() else { unreachable!("one has just been added") };
        bytes
    }

    fn add_key(&mut self, index: usize, name: &str) {
        let out = self.syntax();
        out.extend((index > 0).then_some(b','));
        json_string(name.as_bytes(), out);
        out.push(b':');
    }

    fn add_members(&mut self, fields: Vec<Field>) -> Result<(), SettingsError> {
        self.syntax().push(b'{');
        for (index, field) in fields.iter().enumerate() {
            let name = field.name.trim_start_matches('$');
            if field.name.contains(' ') && field.is_constant() {
                return Err(SettingsError::new("a constant has no name here").help("use `document`"));
            } else if fields[..index].iter().any(|other| other.name.trim_start_matches('$') == name) {
                return Err(SettingsError::new(format!("\"{name}\" is listed twice")));
            }
            self.add_key(index, name);
            self.0.push(Step::Value(Box::new(field.clone())));
        }
        self.syntax().push(b'}');
        Ok(())
    }

    fn add(&mut self, document: &Document, scope: &Scope) -> Result<(), SettingsError> {
        match document {
            Document::Object(members) => {
                self.syntax().push(b'{');
                for (index, (name, member)) in members.iter().enumerate() {
                    check_constant(name)
                        .and(scope.check_encoding(name))
                        .map_err(|error| error.under(name))?;
                    self.add_key(index, name);
                    self.add(member, scope).map_err(|error| error.under(name))?;
                }
                self.syntax().push(b'}');
            }
            Document::Array(items) => {
                self.syntax().push(b'[');
                for (index, item) in items.iter().enumerate() {
                    self.syntax().extend((index > 0).then_some(b','));
                    self.add(item, scope).map_err(|error| error.under(index.to_string()))?;
                }
                self.syntax().push(b']');
            }
            Document::String(text) => self.add_string(&scope.parts(text)?)?,
            constant => self.syntax().extend(constant.to_string().bytes()),
        }
        Ok(())
    }

    fn add_string(&mut self, parts: &[Part]) -> Result<(), SettingsError> {
        if let [Part::Field(field)] = parts {
            self.0.push(Step::Value(field.clone()));
            return Ok(());
        }
        self.syntax().push(b'"');
        for part in parts {
            match part {
                Part::Field(field) => self.0.push(Step::Text(Box::new(field.clone().single()?))),
                Part::Literal(text) => {
                    let out = self.syntax();
                    out.extend(text.bytes());
                    escape::json(out, out.len() - text.len());
                }
            }
        }
        self.syntax().push(b'"');
        Ok(())
    }

    pub fn render(&self, event: &Event, macros: &Macros, out: &mut Vec<u8>) -> Result<(), Fault> {
        for step in &self.0 {
            match step {
                Step::Syntax(bytes) => out.extend_from_slice(bytes),
                Step::Value(field) => write_value(field, field.value(event, macros), out)?,
                Step::Text(field) => write_text(field, field.value(event, macros), out)?,
            }
        }
        Ok(())
    }
}

#[inline]
fn write_text(field: &Field, value: Value, out: &mut Vec<u8>) -> Result<(), Fault> {
    let start = out.len();
    field.write(value, out).map(|()| escape::json(out, start))
}

fn write_value(field: &Field, value: Value, out: &mut Vec<u8>) -> Result<(), Fault> {
    match value {
        Value::Absent => out.extend_from_slice(b"null"),
        Value::List(list) => {
            out.push(b'[');
            for (index, item) in list.items().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_value(field, item, out)?;
            }
            out.push(b']');
        }
        // A float keeps its `.0`, which tells a reader its type.
        Value::Float32(number) if field.is_plain => {
            out.extend(zmij::Buffer::new().format_finite(number).bytes())
        }
        Value::Float64(number) if field.is_plain => {
            out.extend(zmij::Buffer::new().format_finite(number).bytes())
        }
        _ if field.style.is_bare_json(value) => field.write(value, out)?,
        _ => {
            out.push(b'"');
            write_text(field, value, out)?;
            out.push(b'"');
        }
    }
    Ok(())
}
