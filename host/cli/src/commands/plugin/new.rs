//! `towline plugin new`. The SDK travels inside this program, so a project needs no registry for it.

use std::io::Write;
use std::path::Path;

use super::{Language, Purpose};
use crate::error::{Error, Result};
use crate::scaffold::write_files;

/// Pairs each file's place in a project with its content, from a path below the repository's root.
macro_rules! files {
    ($folder:literal => $prefix:literal: $($name:literal),+) => {
        &[$((concat!($prefix, $name), include_str!(concat!("../../../../../", $folder, $name)))),+]
    };
}

type Files = &'static [(&'static str, &'static str)];

const TRANSFORM_CASES: Files = files!("host/cli/templates/plugin/" => "": "cases/torque.yaml", "cases/torque.jsonl", "cases/torque.expected");
const DESTINATION_CASES: Files = files!("host/cli/templates/destination/" => "": "cases/conformance.yaml");
const SOURCE_CASES: Files = files!("host/cli/templates/source/" => "": "cases/conformance.yaml");

const RUST_MANIFEST: Files = files!("host/cli/templates/plugin/rust/" => "": "Cargo.toml.in");
const RUST_SDK: Files = files!("plugin-sdk/rust/" => "sdk/": "Cargo.toml", "src/lib.rs", "src/context.rs", "src/fields.rs",
    "src/output.rs", "src/runtime.rs", "src/wire.rs", "src/connector/mod.rs", "src/connector/runtime.rs");
const PYTHON_SDK: Files = files!("plugin-sdk/python/" => "": "towline.py");

/// A project's files, with the one that its author edits first; and the ending of the plugin that it gives.
fn template(language: Language, purpose: Purpose) -> Result<(Vec<Files>, &'static str)> {
    use Language::{C, Go, Js, Python, Rust};
    use Purpose::{Destination, Source, Transform};
    let rust = |source: Files| vec![source, RUST_MANIFEST, RUST_SDK];
    Ok(match (purpose, language) {
        (Transform, Rust) => (rust(files!("host/cli/templates/plugin/rust/" => "": "src/lib.rs")), "wasm"),
        (Destination, Rust) => (rust(files!("host/cli/templates/destination/" => "": "src/lib.rs")), "so"),
        (Source, Rust) => (rust(files!("host/cli/templates/source/" => "": "src/lib.rs")), "so"),
        (Transform, Python) => {
            (vec![files!("host/cli/templates/plugin/" => "": "PLUGIN_NAME.py"), PYTHON_SDK], "py")
        }
        (Destination, Python) => {
            (vec![files!("host/cli/templates/destination/" => "": "PLUGIN_NAME.py"), PYTHON_SDK], "py")
        }
        (Source, Python) => {
            (vec![files!("host/cli/templates/source/" => "": "PLUGIN_NAME.py"), PYTHON_SDK], "py")
        }
        (Transform, Js) => (vec![files!("host/cli/templates/plugin/" => "": "PLUGIN_NAME.js")], "js"),
        (Transform, C) => {
            let source = files!("host/cli/templates/plugin/c/" => "": "plugin.c");
            (vec![source, files!("plugin-sdk/c/" => "": "towline_plugin.h")], "wasm")
        }
        (Transform, Go) => {
            let source = files!("host/cli/templates/plugin/go/" => "": "main.go", "go.mod.in");
            (vec![source, files!("plugin-sdk/go/" => "sdk/": "go.mod", "towline.go")], "wasm")
        }
        (Destination | Source, C | Go | Js) => {
            return Err(Error::Usage("a connector is written in Python or Rust".into()));
        }
    })
}

pub fn new(directory: &Path, language: Option<Language>, purpose: Purpose) -> Result {
    let name = super::build::project_name(directory)?;
    if directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Failed(format!("{} is not empty, so nothing was written", directory.display())));
    }
    let usual = if purpose == Purpose::Transform { Language::Rust } else { Language::Python };
    let (project, ending) = template(language.unwrap_or(usual), purpose)?;
    let plugin = format!("{name}.{ending}");
    if plugin == "towline.py" {
        return Err(Error::Usage("the SDK is named towline.py, so the plugin needs another name".into()));
    }
    let (cases, part, usage) = match purpose {
        Purpose::Transform => (
            TRANSFORM_CASES,
            "transform `record`",
            format!("on a transport:\n  custom_payload: {{plugin: {plugin}, transform: record}}"),
        ),
        Purpose::Destination => (
            DESTINATION_CASES,
            "destination",
            format!("on a transport:\n  to: {{custom: {{plugin: {plugin}, config: {{path: out.txt}}}}}}"),
        ),
        Purpose::Source => (
            SOURCE_CASES,
            "source",
            format!(
                "on a listener:\n  from: {{custom: {{plugin: {plugin}, config: {{path: in.jsonl}}, map: torque}}}}"
            ),
        ),
    };
    let named = |text: &str| text.replace("PLUGIN_NAME", &name);
    let ignored = [(".gitignore", "/target\n__pycache__\n*.wasm\n*.so\n")];
    let files = project.concat();
    let file = |(path, content): &(&str, &str)| {
        (directory.join(named(path.trim_end_matches(".in"))), named(content))
    };
    write_files(&files.iter().chain(cases).chain(&ignored).map(file).collect::<Vec<_>>())?;

    let folder = directory.display();
    let source = named(files[0].0);
    Ok(writeln!(
        std::io::stdout(),
        "made the plugin {name} in {folder}; its {part} is in {source}\n\n\
         In that folder:\n  towline plugin test\n  towline plugin build --out ../staging\n\nThen, {usage}"
    )?)
}
