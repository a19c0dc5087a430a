//! Puts plugins in a site's staging folder.

use std::fs;
use std::path::PathBuf;

use super::{Site, repository};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Build {
    Wasm,
    Native,
}

impl Site {
    /// Builds a project in the repository with `plugin build`, and gives the name of its plugin.
    pub fn stage(&self, project: &str, build: Build) -> String {
        let mut command = self.command(if build == Build::Native {
            "plugin build --native --out"
        } else {
            "plugin build --out"
        });
        let output = self.run_with(command.arg(self.path("staging")).current_dir(repository().join(project)));
        assert_eq!(output.code, 0, "{}", output.stderr);
        format!(
            "{}.{}",
            project.rsplit('/').next().unwrap(),
            if build == Build::Native { "so" } else { "wasm" }
        )
    }

    /// Stages a script, and gives its name.
    pub fn stage_script(&self, name: &str, source: &str) -> String {
        self.write(&format!("staging/{name}"), source);
        name.into()
    }

    /// Runs a command that must succeed in a folder of the site, and gives all that it has printed.
    #[track_caller]
    pub fn ok_in(&self, folder: &str, arguments: &str) -> String {
        let output = self.run_with(self.command(arguments).current_dir(self.path(folder)));
        assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
        output.stdout + &output.stderr
    }

    /// Stages `unruly.wat` as `unruly.wasm`, with some of its text replaced.
    pub fn stage_wat(&self, old: &str, new: &str) -> String {
        let text = fs::read_to_string(repository().join("tests/plugins/unruly.wat")).unwrap();
        self.write("staging/unruly.wasm", wat::parse_str(text.replacen(old, new, 1)).unwrap());
        "unruly.wasm".into()
    }

    /// Stages the module that the repository ships.
    pub fn stage_shipped(&self) -> String {
        self.write("staging/cloudevents.wasm", fs::read(shipped_module()).unwrap());
        "cloudevents.wasm".into()
    }
}

pub fn shipped_module() -> PathBuf {
    repository().join("staging/cloudevents.wasm")
}

/// An event for the map `m`, whose text tells an unruly plugin what to do.
pub fn order(n: u64, text: &str) -> String {
    format!("{{\"n\":{n},\"text\":\"{text}\"}}\n")
}
