//! The `json` payload, and `pairs`, which is held as a flat JSON object.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Document;
use towline_settings::SettingsError;

use super::field::Part;
use super::scope::{FieldList, check_constant};
use super::{Field, Macros, Scope, escape, json_string};
use crate::{Event, Fault, InputType, MAX_EVENT_BYTES, Value};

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
    /// An array's item that is written for each object of the list in a slot, each time with a comma after it.
    Repeat(usize, Json),
    /// The end of an array whose items all have a comma after them.
    CloseArray,
    /// A whole list, which is null if the event lacks it.
    List(usize, Json),
}

#[derive(Debug, Default)]
pub(crate) struct Json {
    steps: Vec<Step>,
    /// The slot of the list that it is written for, once for each object.
    list: Option<usize>,
}

impl Json {
    pub fn compile(settings: &JsonSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let mut json = Self::default();
        match (&settings.document, &settings.fields) {
            (Some(_), Some(_)) => return Err(SettingsError::new("give either `fields` or `document`")),
            (Some(document), None) => json.add(document, scope).map_err(|error| error.under("document"))?,
            (None, fields) => {
                json.add_members(scope.fields(fields)?, scope).map_err(|error| error.under("fields"))?
            }
        }
        Ok(json)
    }

    pub fn pairs(settings: &PairsSettings, scope: &Scope) -> Result<Self, SettingsError> {
        let values = settings.values.clone().map(|values| values.into_iter().collect());
        let json = Self::compile(&JsonSettings { fields: None, document: values }, scope)?;
        for step in &json.steps {
            match step {
                Step::Value(field) => _ = field.clone().single()?,
                Step::List(slot, _) => _ = scope.placeholder(&scope.inputs.name(*slot))?.single()?,
                _ => {}
            }
        }
        Ok(json)
    }

    fn syntax(&mut self) -> &mut Vec<u8> {
        if !matches!(self.steps.last(), Some(Step::Syntax(_))) {
            self.steps.push(Step::Syntax(Vec::new()));
        }
        let Some(Step::Syntax(bytes)) = self.steps.last_mut() else {
            unreachable!("one has just been added")
        };
        bytes
    }

    fn add_key(&mut self, index: usize, name: &str) {
        let out = self.syntax();
        out.extend((index > 0).then_some(b','));
        json_string(name.as_bytes(), out);
        out.push(b':');
    }

    fn add_members(&mut self, fields: Vec<Field>, scope: &Scope) -> Result<(), SettingsError> {
        self.syntax().push(b'{');
        for (index, field) in fields.iter().enumerate() {
            let name = field.name.trim_start_matches('$');
            if field.name.contains(' ') && field.is_constant() {
                return Err(SettingsError::new("a constant has no name here").help("use `document`"));
            } else if fields[..index].iter().any(|other| other.name.trim_start_matches('$') == name) {
                return Err(SettingsError::new(format!("\"{name}\" is listed twice")));
            }
            self.add_key(index, name);
            self.add_value(field, scope)?;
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
                    self.add_item(item, scope).map_err(|error| error.under(index.to_string()))?;
                }
                self.steps.push(Step::CloseArray);
            }
            Document::String(text) => self.add_string(&scope.parts(text)?, scope)?,
            constant => self.syntax().extend(constant.to_string().bytes()),
        }
        Ok(())
    }

    /// Adds an array's item. One that names a list's field is written for each of that list's objects.
    fn add_item(&mut self, item: &Document, scope: &Scope) -> Result<(), SettingsError> {
        let Some(list) = list_in(item, scope).filter(|_| self.list.is_none()) else {
            self.add(item, scope)?;
            self.syntax().push(b',');
            return Ok(());
        };
        let mut each = Self { steps: Vec::new(), list: Some(list) };
        each.add(item, scope)?;
        self.steps.push(Step::Repeat(list, each));
        Ok(())
    }

    fn add_value(&mut self, field: &Field, scope: &Scope) -> Result<(), SettingsError> {
        self.check_list(field, scope)?;
        let Some(list) = field.as_list(scope) else {
            self.steps.push(Step::Value(Box::new(field.clone())));
            return Ok(());
        };
        let mut each = Self { steps: Vec::new(), list: Some(list) };
        each.syntax().push(b'{');
        for (index, (slot, name)) in scope.inputs.fields_of(list).enumerate() {
            each.add_key(index, name);
            each.add_value(&scope.field(&scope.inputs.name(slot).into())?, scope)?;
        }
        each.syntax().push(b'}');
        self.steps.push(Step::List(list, each));
        Ok(())
    }

    /// Rejects another list within a repeated item, which would be written whole for each object.
    fn check_list(&self, field: &Field, scope: &Scope) -> Result<(), SettingsError> {
        let Some(list) = self.list else { return Ok(()) };
        if field.as_list(scope).is_some() || field.list.is_some_and(|other| other != list) {
            let list = scope.inputs.name(list);
            return Err(SettingsError::new(format!(
                "this item is repeated for `{list}`, so it cannot have `{}`",
                field.name
            )));
        }
        Ok(())
    }

    fn add_string(&mut self, parts: &[Part], scope: &Scope) -> Result<(), SettingsError> {
        if let [Part::Field(field)] = parts {
            return self.add_value(field, scope);
        }
        self.syntax().push(b'"');
        for part in parts {
            match part {
                Part::Field(field) if self.list.is_some() && field.list == self.list => {
                    self.steps.push(Step::Text(field.clone()));
                }
                Part::Field(field) => self.steps.push(Step::Text(Box::new(field.clone().single()?))),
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
        self.write(event, macros, 0, out)
    }

    /// `index` is that of the object that it is written for, if it is repeated.
    fn write(&self, event: &Event, macros: &Macros, index: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        for step in &self.steps {
            match step {
                Step::Syntax(bytes) => out.extend_from_slice(bytes),
                Step::Value(field) => write_value(field, self.value(field, event, macros, index), out)?,
                Step::Text(field) => write_text(field, self.value(field, event, macros, index), out)?,
                Step::Repeat(list, each) => each.write_each(event.value(*list), event, macros, out)?,
                Step::CloseArray => close_array(out),
                Step::List(list, _) if matches!(event.value(*list), Value::Absent) => {
                    out.extend_from_slice(b"null")
                }
                Step::List(list, each) => {
                    out.push(b'[');
                    each.write_each(event.value(*list), event, macros, out)?;
                    close_array(out);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value<'a>(&self, field: &'a Field, event: &'a Event, macros: &Macros<'a>, index: usize) -> Value<'a> {
        match field.value(event, macros) {
            Value::List(items) if self.list.is_some() && field.list == self.list => items.item(index),
            value => value,
        }
    }

    fn write_each(
        &self,
        list: Value,
        event: &Event,
        macros: &Macros,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let Value::List(objects) = list else { return Ok(()) };
        for index in 0..objects.items().len() {
            // An item's constant text is repeated too, so a modest event could make a vast payload.
            if out.len() > MAX_EVENT_BYTES {
                return Err(Fault::TooLarge);
            }
            self.write(event, macros, index, out)?;
            out.push(b',');
        }
        Ok(())
    }
}

/// The slot of the first list whose field a value names, outside any array within it.
fn list_in(value: &Document, scope: &Scope) -> Option<usize> {
    match value {
        Document::Object(members) => members.values().find_map(|member| list_in(member, scope)),
        Document::String(text) => {
            let parts = scope.parts(text).ok()?;
            parts.iter().find_map(|part| if let Part::Field(field) = part { field.list } else { None })
        }
        _ => None,
    }
}

fn close_array(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b']');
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
