//! Metadata that a user gives in place of a listener: with `--metadata`, or in a test case.

use std::path::Path;

use serde_json::{Map, Value};
use towline_connector::Metadata;
use towline_settings::{SettingsError, Tree};

/// One fact, such as `http.headers.x-plant`, with its value.
#[derive(Clone)]
pub struct Fact {
    source: String,
    field: String,
    /// For a field such as `headers`, the name of the value within it.
    name: Option<String>,
    value: Value,
}

impl Fact {
    fn new(path: &str, value: Value) -> Result<Self, SettingsError> {
        let mut steps = path.splitn(3, '.').map(String::from);
        match (steps.next(), steps.next(), steps.next()) {
            (Some(source), Some(field), name) if !source.is_empty() && !field.is_empty() => {
                if field.contains('[') {
                    return Err(
                        SettingsError::new(format!("`{path}` has an index")).help("give the whole list")
                    );
                }
                Ok(Self { source, field, name, value })
            }
            _ => Err(SettingsError::new(format!(
                "`{path}` is not a source and its field, such as `mqtt.topic`"
            ))),
        }
    }

    /// Reads `PATH=VALUE`. The value is text, unless it is `null` or a JSON array.
    pub fn parse(argument: &str) -> Result<Self, SettingsError> {
        let (path, text) =
            argument.split_once('=').ok_or_else(|| SettingsError::new("expected PATH=VALUE"))?;
        let json = serde_json::from_str(text).ok().filter(|json: &Value| json.is_array() || json.is_null());
        Self::new(path, json.unwrap_or_else(|| text.into()))
    }

    /// The facts in a case. A key is a whole path, or a source's name with its fields under it.
    pub fn all_in(given: Map<String, Value>) -> Result<Vec<Self>, SettingsError> {
        let mut facts = Vec::new();
        for (key, value) in given {
            match value {
                Value::Object(fields) if !key.contains('.') => {
                    for (field, value) in fields {
                        facts.push(Self::new(&format!("{key}.{field}"), value)?);
                    }
                }
                value => facts.push(Self::new(&key, value)?),
            }
        }
        Ok(facts)
    }

    /// The facts in a YAML file.
    pub fn load(path: &Path) -> Result<Vec<Self>, SettingsError> {
        let tree = Tree::load(path)?;
        Self::all_in(tree.read()?).map_err(|error| tree.locate(error))
    }
}

/// Adds `given` to some metadata, in place of any facts with the same paths.
pub fn with_facts(metadata: &Metadata, given: &[Fact]) -> Metadata {
    let mut facts = metadata.facts().cloned().unwrap_or_default();
    for Fact { source, field, name, value } in given {
        // Indexing makes an object of a null, and these places hold nothing else but objects.
        let field = &mut facts.entry(source).or_insert(Value::Null)[field];
        match name {
            Some(name) if field.is_object() => field[name] = value.clone(),
            Some(name) => *field = Value::from_iter([(name, value.clone())]),
            None => *field = value.clone(),
        }
    }
    add_topic_levels(&mut facts);
    facts.into()
}

/// An MQTT topic implies its levels, so nobody should have to give both.
fn add_topic_levels(facts: &mut Map<String, Value>) {
    if let Some(Value::Object(mqtt)) = facts.get_mut("mqtt")
        && let Some(Value::String(topic)) = mqtt.get("topic")
    {
        let levels = Value::from_iter(topic.split('/'));
        mqtt.entry("levels").or_insert(levels);
    }
}
