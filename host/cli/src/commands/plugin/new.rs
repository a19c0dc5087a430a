//! `towline plugin new`. The SDK travels inside this program, so a project needs no registry for it.

use std::io::Write;
use std::path::Path;

use super::Language;
use crate::error::{Error, Result};
use crate::scaffold::write_files;

/// Pairs each file's place in a project with its content, from a path below the repository's root.
macro_rules! files {
    ($folder:literal => $prefix:literal: $($name:literal),+) => {
        &[$((concat!($prefix, $name), include_str!(concat!("../../../../../", $folder, $name)))),+]
    };
}

type Files = &'static [(&'static str, &'static str)];

const CASES: Files = files!("host/cli/templates/plugin/" => "": "cases/torque.yaml", "cases/torque.jsonl", "cases/torque.expected");
const RUST: [Files; 2] = [
    files!("host/cli/templates/plugin/rust/" => "": "Cargo.toml.in", "src/lib.rs"),
    files!("plugin-sdk/rust/" => "sdk/": "Cargo.toml", "src/lib.rs", "src/context.rs", "src/fields.rs", "src/output.rs",
        "src/runtime.rs", "src/wire.rs"),
];
const C: [Files; 2] = [
    files!("host/cli/templates/plugin/c/" => "": "plugin.c"),
    files!("plugin-sdk/c/" => "": "towline_plugin.h"),
];
const GO: [Files; 2] = [
    files!("host/cli/templates/plugin/go/" => "": "go.mod.in", "main.go"),
    files!("plugin-sdk/go/" => "sdk/": "go.mod", "towline.go"),
];

pub fn new(directory: &Path, language: Language) -> Result {
    let name = super::build::project_name(directory)?;
    if directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Failed(format!("{} is not empty, so nothing was written", directory.display())));
    }
    let [project, sdk] = match language {
        Language::Rust => RUST,
        Language::C => C,
        Language::Go => GO,
    };
    let ignored = [(".gitignore", "/target\n*.wasm\n*.so\n")];
    let file = |(path, content): &(&str, &str)| {
        (directory.join(path.trim_end_matches(".in")), content.replace("PLUGIN_NAME", &name))
    };
    write_files(&[project, sdk, CASES, &ignored].concat().iter().map(file).collect::<Vec<_>>())?;

    let folder = directory.display();
    let source = project.last().map_or("", |(path, _)| path);
    Ok(writeln!(
        std::io::stdout(),
        "made the plugin {name} in {folder}; its transform `record` is in {source}\n\n\
         In that folder:\n  towline plugin test\n  towline plugin build --out ../staging\n\n\
         Then, on a transport:\n  custom_payload: {{plugin: {name}.wasm, transform: record}}"
    )?)
}
