//! Writes the settings page from the schema.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};

use super::{anchor, left_out};
use crate::support::*;

const INTRODUCTION: &str = "# Settings

Every key of `towline.yaml`, generated from the program's own types. [Configuration](configuration.md) explains the
kinds of value. Where a key says \"one of\", it takes exactly one of the keys or words below it. Keys that several
settings take are listed once, under [Shared keys](#shared-keys).
";
const TABLE_HEAD: &str = "\n| Key | Default | Meaning |\n|---|---|---|\n";

/// The types that are listed once, with their headings.
const SHARED: [(&str, &str); 11] = [
    ("TlsSettings", "Client TLS keys"),
    ("ServerTlsSettings", "Server TLS keys"),
    ("WmqTls", "IBM MQ TLS keys"),
    ("Auth", "HTTP login keys"),
    ("PluginSettings", "Plugin keys"),
    ("MappingLogSettings", "Mapping log keys"),
    ("OutcomeSettings", "Outcome keys"),
    ("ReceiveSettings", "Channel receiver keys"),
    ("FramingFields", "Framing keys"),
    ("TagSettings", "Modbus tag keys"),
    ("LocalQueue", "Local queue keys"),
];
/// Many connectors have these keys among their own.
const SERVER_KEYS: [&str; 7] =
    ["host", "port", "connections", "user", "password", "password_in_clear", "tls"];
const SERVER_HEADING: &str = "Server and login keys";

struct Page<'a> {
    schema: &'a Value,
    /// The properties of [`SERVER_KEYS`].
    server: Value,
    text: String,
}

fn link(heading: &str) -> String {
    format!("[{heading}](#{})", anchor(heading))
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl<'a> Page<'a> {
    /// The forms that a property can take, each with the name of its type if it has one. A list counts as its items.
    fn forms(&self, property: &'a Value) -> Vec<(&'a str, &'a Value)> {
        if let Some(path) = property["$ref"].as_str() {
            let name = path.rsplit('/').next().unwrap();
            let forms = self.forms(self.schema.pointer(&path[1..]).unwrap()).into_iter();
            return forms.map(|(inner, form)| (if inner.is_empty() { name } else { inner }, form)).collect();
        }
        let inner = items(&property["allOf"]).chain(items(&property["anyOf"])).chain(property.get("items"));
        let mut forms = Vec::new();
        for form in inner.flat_map(|each| self.forms(each)).chain([("", property)]) {
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
        forms
    }

    fn has_server_keys(&self, form: &Value) -> bool {
        SERVER_KEYS.iter().all(|key| form["properties"][key] == self.server[key])
    }

    fn row(&mut self, key: &str, property: &'a Value, description: Option<&str>, is_required: bool) {
        let mut forms = self.forms(property);
        let described = [property].into_iter().chain(forms.iter().map(|(_, form)| *form));
        let own = described.filter_map(|each| each["description"].as_str()).next();
        let mut meaning = description.or(own).unwrap_or_default().replace('\n', " ").replace('|', "\\|");
        for (name, heading) in SHARED {
            if forms.extract_if(.., |(form, _)| *form == name).count() > 0 {
                meaning += &format!(" See {}.", link(heading));
            }
        }
        for (_, form) in &forms {
            let words = Vec::from_iter(items(&form["enum"]).filter_map(Value::as_str));
            if !words.is_empty() {
                meaning += &format!(" One of `{}`.", words.join("`, `"));
            } else if form["oneOf"].is_array() {
                meaning += " One of:";
            } else if self.has_server_keys(form) {
                meaning += &format!(" For its other keys, see {}.", link(SERVER_HEADING));
            }
        }
        let default = match &property["default"] {
            _ if is_required => "required".into(),
            Value::String(text) if !text.is_empty() => format!("`{text}`"),
            default @ (Value::Bool(_) | Value::Number(_)) => format!("`{default}`"),
            _ => String::new(),
        };
        writeln!(self.text, "| `{key}` | {default} | {} |", meaning.trim()).unwrap();
        for (_, form) in forms {
            self.rows(key, form);
        }
    }

    /// Lists the keys and the words that one form of `parent` takes.
    fn rows(&mut self, parent: &str, form: &'a Value) {
        let under = |name: &str| if parent.is_empty() { name.into() } else { format!("{parent}.{name}") };
        for choice in items(&form["oneOf"]) {
            match (choice["const"].as_str(), members(&choice["properties"]).next()) {
                (Some(word), _) => {
                    self.row(format!("{parent}: {word}").trim_start_matches(": "), choice, None, false)
                }
                (_, Some((name, settings))) => {
                    self.row(&under(name), settings, choice["description"].as_str(), false)
                }
                _ => {}
            }
        }
        let omits_server_keys = !parent.is_empty() && self.has_server_keys(form);
        for (name, property) in members(&form["properties"]) {
            if !(omits_server_keys && SERVER_KEYS.contains(&name.as_str())) {
                self.row(&under(name), property, None, items(&form["required"]).any(|each| each == name));
            }
        }
        let named = &form["additionalProperties"];
        if self.forms(named).iter().any(|(_, form)| form["properties"].is_object()) {
            self.row(&under("NAME"), named, None, false);
        }
    }

    fn section(&mut self, name: &str, property: &'a Value) {
        let description = property["description"].as_str().unwrap().replace('\n', " ");
        writeln!(self.text, "\n## {name}\n\n{description}").unwrap();
        if !["include", "override", "defaults"].contains(&name) {
            self.text.push_str(TABLE_HEAD);
            for (_, form) in self.forms(property.get("additionalProperties").unwrap_or(property)) {
                self.rows("", form);
            }
        }
    }

    fn shared(&mut self, heading: &str, form: &'a Value) {
        write!(self.text, "\n### {heading}\n{TABLE_HEAD}").unwrap();
        self.rows("", form);
    }
}

#[test]
fn the_settings_page_matches_the_schema() {
    let schema: Value = serde_json::from_str(&Site::empty().ok("schema")).unwrap();
    let types = &schema["definitions"];
    let properties = SERVER_KEYS.map(|key| (key, types["PostgresSettings"]["properties"][key].clone()));
    let server = json!({"properties": Value::from_iter(properties)});
    let mut page = Page { schema: &schema, server: server["properties"].clone(), text: INTRODUCTION.into() };
    for (name, property) in members(&schema["properties"]) {
        page.section(name, property);
    }
    page.text.push_str("\n## Shared keys\n");
    page.shared(SERVER_HEADING, &server);
    for (name, heading) in SHARED {
        page.shared(heading, &types[name]);
    }

    let path = repository().join("docs/settings.md");
    if left_out().next().is_none() && std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page.text).unwrap();
    }
    let in_this_build = |page: &str| -> Vec<String> {
        let is_built = |line: &&str| !left_out().any(|name| line.contains(&format!(".{name}")));
        page.lines().filter(is_built).map(Into::into).collect()
    };
    let is_current = in_this_build(&fs::read_to_string(path).unwrap()) == in_this_build(&page.text);
    assert!(is_current, "run `UPDATE_DOCS=1 cargo test --all-features` to rewrite it");
}
