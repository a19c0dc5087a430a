//! `towline plugin`. None of these needs a `towline.yaml`.

mod bench;
mod build;
mod case;
mod new;
mod test;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum};
use towline_mapping_log::logs::log_to_terminal;
use towline_node::Project;
use towline_plugins::{PluginSettings, Plugins};
use towline_settings::SettingsError;

use crate::error::{Error, Result};
use crate::output::{Report, word};

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Start a plugin project, with the SDK and a test case in it
    New {
        /// A new or empty folder; the plugin takes its name
        directory: PathBuf,
        #[arg(long, default_value = "rust")]
        lang: Language,
    },
    /// Build the project in this folder
    Build {
        /// Build a native library, not a WASM module
        #[arg(long)]
        native: bool,
        /// The folder to put it in, such as `--out ../staging` for a node to find it [default: this one]
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
    /// Build the project, and compare its output with what its cases expect
    Test {
        #[command(flatten)]
        subject: Subject,
        /// Write the output as what is expected
        #[arg(long)]
        update: bool,
    },
    /// Show a plugin's hash, contract version, transforms and imports
    Inspect {
        /// A file, or the name of one in the staging folder [default: build the project in this folder]
        file: Option<PathBuf>,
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
}

/// `project` is called only to find a plugin in the staging folder.
pub fn run(
    command: PluginCommand,
    project: impl Fn() -> std::result::Result<Project, SettingsError>,
) -> Result {
    log_to_terminal();
    match command {
        PluginCommand::New { directory, lang } => new::new(&directory, lang),
        PluginCommand::Build { native, out } => build::build(native, out.as_deref()).map(drop),
        PluginCommand::Test { subject, update } => test::test(&subject, update),
        PluginCommand::Inspect { file, report } => {
            let path = match file {
                Some(file) if !file.exists() => {
                    let staged = project().ok().map(|project| project.staging_dir.join(&file));
                    staged.filter(|path| path.exists()).unwrap_or(file)
                }
                Some(file) => file,
                None => build::build(false, None)?,
            };
            inspect(&path, report)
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

fn inspect(path: &Path, report: Report) -> Result {
    let (mut plugins, settings) = loader(path);
    let description = plugins.inspect(&settings).map_err(|error| Error::Failed(error.message().into()))?;
    Ok(report.print(&description, |out, plugin| {
        writeln!(out, "file        {} ({}, {} bytes)", plugin.file, word(plugin.kind), plugin.bytes)?;
        writeln!(out, "sha256      {}\ncontract    {}", plugin.sha256, plugin.contract)?;
        writeln!(out, "transforms  {}", plugin.transforms.join(", "))?;
        if plugin.imports.is_empty() {
            Ok(())
        } else {
            writeln!(out, "imports     {}", plugin.imports.join(", "))
        }
    })?)
}
