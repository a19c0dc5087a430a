//! `towline plugin`. None of these needs a `towline.yaml`.

mod bench;
mod build;
mod case;
mod connector;
mod new;
mod test;
mod watch;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use towline_mapping_log::logs::log_to_terminal;
use towline_node::Project;
use towline_plugins::{PluginSettings, Plugins};
use towline_settings::{FilePath, SettingsError, Tree};

use crate::error::{Error, Result};
use crate::output::{Report, word};

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Start a plugin project, with the SDK and a test case in it
    New {
        /// A new or empty folder; the plugin takes its name
        directory: PathBuf,
        /// The language [default: rust for a transform, python for a connector]
        #[arg(long)]
        lang: Option<Language>,
        /// What the plugin does
        #[arg(long, default_value = "transform")]
        kind: Purpose,
    },
    /// Build the project in this folder; a script is only copied
    Build {
        /// Build a native library, not a WASM module
        #[arg(long)]
        native: bool,
        /// The folder to put it in, such as `--out ../staging` for a node to find it [default: this one]
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
    /// Build the project, and run its cases; a connector's are the conformance suite
    Test {
        #[command(flatten)]
        subject: Subject,
        /// Write the output as what is expected
        #[arg(long)]
        update: bool,
        /// Run again whenever a file changes
        #[arg(long, conflicts_with = "update")]
        watch: bool,
        /// For a connector: how many times to kill the node or the plugin while messages flow
        #[arg(long, default_value = "10", value_name = "NUMBER")]
        kills: u32,
    },
    /// Show a plugin's hash, contract version, exports and imports
    Inspect {
        /// A file, or the name of one in the staging folder [default: build the project in this folder]
        file: Option<PathBuf>,
        /// For a Python script: an interpreter, or a virtual environment's folder
        #[arg(long, value_name = "PATH")]
        python: Option<PathBuf>,
        #[command(flatten)]
        report: Report,
    },
    /// Build the project, and time it on its cases' events
    Bench {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        report: Report,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Language {
    Rust,
    C,
    Go,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "py")]
    Python,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Purpose {
    /// It makes payloads of events
    Transform,
    /// It delivers messages
    Destination,
    /// It gives events
    Source,
}

/// A plugin, and the cases to run it on.
#[derive(Args)]
pub struct Subject {
    /// A plugin that is already built, in place of the project's
    file: Option<PathBuf>,
    /// Build a native library, not a WASM module
    #[arg(long, conflicts_with = "file")]
    native: bool,
    /// The folder of cases
    #[arg(long, default_value = "cases", value_name = "FOLDER")]
    cases: PathBuf,
}

impl Subject {
    fn plugin(&self) -> Result<PathBuf> {
        self.file.clone().map_or_else(|| build::build(self.native, None), Ok)
    }

    /// The path and the content of each case's file, in order.
    fn case_files(&self) -> Result<Vec<(PathBuf, Tree)>> {
        let entries = self.cases.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
        paths.sort();
        if paths.is_empty() {
            return Err(Error::Usage(format!(
                "there is no case in {}/; `towline plugin new DIR` makes an example",
                self.cases.display()
            )));
        }
        paths.into_iter().map(|path| Ok((path.clone(), Tree::load(&path)?))).collect()
    }
}

/// `project` is called only to find a plugin in the staging folder.
pub fn run(
    command: PluginCommand,
    project: impl Fn() -> std::result::Result<Project, SettingsError>,
) -> Result {
    log_to_terminal();
    match command {
        PluginCommand::New { directory, lang, kind } => new::new(&directory, lang, kind),
        PluginCommand::Build { native, out } => build::build(native, out.as_deref()).map(drop),
        PluginCommand::Test { subject, update, watch: false, kills } => test::test(&subject, update, kills),
        PluginCommand::Test { subject, kills, .. } => {
            let plugin = subject.file.as_deref().unwrap_or(Path::new("."));
            watch::watch(&[plugin, &subject.cases], || test::test(&subject, false, kills))
        }
        PluginCommand::Inspect { file, python, report } => {
            let path = match file {
                Some(file) if !file.exists() => {
                    let staged = project().ok().map(|project| project.staging_dir.join(&file));
                    staged.filter(|path| path.exists()).unwrap_or(file)
                }
                Some(file) => file,
                None => build::build(false, None)?,
            };
            inspect(&path, python, report)
        }
        PluginCommand::Bench { subject, report } => bench::bench(&subject, report),
    }
}

/// A loader for the plugin at `path`, and the settings that name it.
fn loader(path: &Path) -> (Plugins, PluginSettings) {
    let plugin = path.file_name().map(|name| name.to_string_lossy().into_owned());
    (
        Plugins::new(path.parent().unwrap_or(path), None),
        PluginSettings { plugin, ..PluginSettings::default() },
    )
}

fn inspect(path: &Path, python: Option<PathBuf>, report: Report) -> Result {
    let (mut plugins, settings) = loader(path);
    let settings = PluginSettings { python: python.map(FilePath), ..settings };
    let description = plugins.inspect(&settings).map_err(|error| Error::Failed(error.message().into()))?;
    Ok(report.print(&description, |out, plugin| {
        writeln!(out, "file        {} ({}, {} bytes)", plugin.file, word(plugin.kind), plugin.bytes)?;
        writeln!(out, "sha256      {}\ncontract    {}", plugin.sha256, plugin.contract)?;
        let roles = [(plugin.exports.destination, "destination"), (plugin.exports.source, "source")];
        let connectors =
            Vec::from_iter(roles.into_iter().filter(|(is_there, _)| *is_there).map(|(_, role)| role));
        let lists = [
            ("transforms", plugin.exports.transforms.join(", ")),
            ("connectors", connectors.join(", ")),
            ("imports", plugin.imports.join(", ")),
        ];
        for (label, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
            writeln!(out, "{label:<11} {list}")?;
        }
        Ok(())
    })?)
}
