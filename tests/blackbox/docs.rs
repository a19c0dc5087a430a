//! Keeps the documentation true: the settings page comes from the schema, and every example loads.

use std::fmt::Write;
use std::fs;

use serde_json::Value;

use crate::support::*;

const INTRODUCTION: &str = "# Settings

Every key of `towline.yaml`, generated from the program's own types. [Configuration](configuration.md) explains the
kinds of value. Where a key says \"one of\", it takes exactly one of the keys or words below it.
";

/// The connectors that only some builds have, and whether this one has.
const FEATURES: [(&str, bool); 2] = [("kafka", cfg!(feature = "kafka")), ("opcua", cfg!(feature = "opcua"))];

fn left_out() -> impl Iterator<Item = &'static str> {
    FEATURES.into_iter().filter(|(_, is_there)| !is_there).map(|(name, _)| name)
}

struct Page {
    schema: Value,
    text: String,
}

impl Page {
    /// The type that a property refers to, without its "or null".
    fn resolve(&self, property: &Value) -> Value {
        let inner = [&property["allOf"][0], &property["anyOf"][0], property]
            .into_iter()
            .find(|each| each.is_object())
            .unwrap_or(property);
        match inner["$ref"].as_str() {
            Some(path) => self.schema.pointer(&path[1..]).unwrap().clone(),
            None if inner.get("anyOf").is_some() => self.resolve(inner),
            None => inner.clone(),
        }
    }

    fn row(&mut self, key: &str, property: &Value, required: bool) {
        let kind = self.resolve(property);
        let description =
            [property, &kind].iter().find_map(|each| each["description"].as_str()).unwrap_or_default();
        let choices = kind["oneOf"].as_array().cloned().unwrap_or_default();
        let words = kind["enum"]
            .as_array()
            .map(|words| words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("`, `"));
        let offer = words.map_or(if choices.is_empty() { "" } else { " One of:" }.into(), |words| {
            format!(" One of `{words}`.")
        });
        let default = match &property["default"] {
            _ if required => "required".into(),
            Value::String(text) => format!("`{text}`"),
            default @ (Value::Bool(_) | Value::Number(_)) => format!("`{default}`"),
            _ => String::new(),
        };
        writeln!(
            self.text,
            "| `{key}` | {default} | {} |",
            format!("{}{offer}", description.replace('\n', " ")).trim()
        )
        .unwrap();
        for choice in &choices {
            match choice["const"].as_str() {
                Some(word) => self.row(&format!("{key}: {word}"), choice, false),
                None => {
                    let (name, settings) = choice["properties"].as_object().unwrap().iter().next().unwrap();
                    let mut settings = settings.clone();
                    choice.get("description").inspect(|text| settings["description"] = (*text).clone());
                    self.row(&format!("{key}.{name}"), &settings, false);
                }
            }
        }
        // An optional setting that can be a word in place of its keys.
        for word in self.resolve(&property["anyOf"][0]["anyOf"][1])["oneOf"].as_array().into_iter().flatten()
        {
            self.row(&format!("{key}: {}", word["const"].as_str().unwrap()), word, false);
        }
        self.rows(&format!("{key}."), &kind);
    }

    fn rows(&mut self, prefix: &str, kind: &Value) {
        for (name, property) in kind["properties"].as_object().into_iter().flatten() {
            let required =
                kind["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
            self.row(&format!("{prefix}{name}"), property, required);
        }
        if kind["additionalProperties"].get("$ref").is_some() {
            self.row(&format!("{prefix}NAME"), &kind["additionalProperties"], false);
        }
    }

    fn section(&mut self, name: &str, property: &Value) {
        writeln!(
            self.text,
            "\n## {name}\n\n{}",
            property["description"].as_str().unwrap().replace('\n', " ")
        )
        .unwrap();
        if ["include", "defaults"].contains(&name) {
            return;
        }
        self.text.push_str("\n| Key | Default | Meaning |\n|---|---|---|\n");
        let kind = self.resolve(
            Some(&property["additionalProperties"]).filter(|each| each.is_object()).unwrap_or(property),
        );
        self.rows("", &kind);
        for choice in kind["oneOf"].as_array().into_iter().flatten() {
            let settings = choice["properties"].as_object().unwrap();
            settings.iter().for_each(|(name, settings)| self.row(name, settings, false));
        }
    }
}

#[test]
fn the_settings_page_matches_the_schema() {
    let schema: Value = serde_json::from_str(&Site::empty().ok("schema")).unwrap();
    let mut page = Page { schema: schema.clone(), text: INTRODUCTION.into() };
    schema["properties"]
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, property)| page.section(name, property));
    let path = repository().join("docs/settings.md");
    if left_out().next().is_none() && std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page.text).unwrap();
    }
    let in_this_build = |page: &str| -> Vec<String> {
        page.lines()
            .filter(|line| !left_out().any(|name| line.contains(&format!(".{name}"))))
            .map(Into::into)
            .collect()
    };
    let is_current = in_this_build(&fs::read_to_string(path).unwrap()) == in_this_build(&page.text);
    assert!(is_current, "run `UPDATE_DOCS=1 cargo test --all-features` to rewrite it");
}

#[test]
fn every_yaml_example_passes_check() {
    let mut site = Site::empty();
    ["MES_TOKEN", "MES_PASSWORD", "MQ_PASSWORD"].iter().for_each(|name| site.set_env(name, "x"));
    site.stage_shipped();
    Authority::new().install_server(&site, free_address());
    let pages = fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("md".as_ref()));
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    let examples: Vec<&str> =
        text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        site.write("towline.yaml", example);
        if let Some(name) = left_out().find(|name| example.contains(&format!("{name}:"))) {
            assert_has(&site.fails(2, "check"), &[&format!("--features {name}")]);
        } else {
            site.ok("check");
        }
    }
}

#[test]
fn the_page_for_users_of_other_products_names_only_real_settings_and_commands() {
    let [page, settings] = ["coming-from", "settings"]
        .map(|name| fs::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap());
    let cells =
        page.lines().filter(|line| line.starts_with('|')).flat_map(|line| line.split('`').skip(1).step_by(2));
    for name in cells.filter(|name| !name.starts_with('$') && !name.contains('/')) {
        match name.strip_prefix("towline ") {
            Some(command) => _ = Site::empty().ok(&format!("{command} --help")),
            None => assert!(
                settings.contains(&format!("| `{name}` |")) || settings.contains(&format!("## {name}\n")),
                "{name}"
            ),
        }
    }
}
