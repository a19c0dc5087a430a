//! One module for each command that is more than a few lines.

mod arguments;
mod backup;
mod channel;
mod init;
mod log;
mod map;
mod plugin;
mod position;
mod queue;
mod run;
mod send;
mod status;
mod tags;
mod transport;
mod validate;

use std::io::Write;
use std::path::Path;

use clap::CommandFactory;
use serde_json::json;
use towline_connector::Registry;
use towline_node::Project;

pub use self::arguments::{Arguments, Command};
use crate::error::{Error, Result};
use crate::output::{Report, count};

pub async fn run(arguments: Arguments, registry: &Registry) -> Result {
    let Arguments { config, command } = arguments;
    let project = || Project::open(&config, registry);
    match command {
        Command::Init { directory, example } => {
            init::init(&directory.unwrap_or_default().join(&config), example, registry)
        }
        Command::Check(report) => check(&project()?, &config, report),
        Command::Schema { openapi } => {
            let schema =
                if openapi { crate::connectors::api().openapi() } else { towline_node::schema(registry) };
            Ok(writeln!(std::io::stdout(), "{schema:#}")?)
        }
        Command::Reload(report) => run::reload(&project()?, report).await,
        Command::Config { hash, report } => print_config(&project()?, hash, report),
        Command::Console { read_only } => run::console(&project()?, read_only).await,
        Command::Channel(command) => channel::run(&project()?, command).await,
        Command::Backup(arguments) => backup::backup(&project()?, arguments).await,
        Command::Restore(arguments) => backup::restore(&project()?, arguments),
        Command::Run => run::run(&project()?).await,
        Command::Validate { name, round_trip, report } => {
            validate::validate(&project()?, name, round_trip, report).await
        }
        Command::Tags { name, under, report } => {
            tags::tags(&project()?, &name, under.as_deref(), report).await
        }
        Command::Send(arguments) => send::send(&project()?, arguments).await,
        Command::Status(arguments) => status::status(&project()?, arguments).await,
        Command::Transport(command) => transport::run(&project()?, command).await,
        Command::Position(command) => position::run(&project()?, command).await,
        Command::Queue(command) => queue::run(&project()?, command).await,
        Command::Map(command) => map::run(&project()?, command).await,
        Command::Plugin(command) => plugin::run(command, project),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "towline", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Manual { folder } => Ok(clap_mangen::generate_to(Arguments::command(), folder)?),
        Command::Worker { .. } => Err(Error::Usage("there is no such worker".into())),
        Command::Log(command) => log::run(&project()?, command).await,
    }
}

fn check(project: &Project, path: &Path, report: Report) -> Result {
    let config = project.compile()?;
    project.converters(&config)?;
    project.check_code(&config)?;
    let [listeners, maps, transports] =
        ["listeners", "maps", "transports"].map(|section| project.names(section));
    let summary = json!({"ok": true, "listeners": listeners, "maps": maps, "transports": transports});
    let counts = [(listeners, "listener"), (maps, "map"), (transports, "transport")];
    let counts = counts.map(|(names, noun)| count(names.len() as u64, noun));
    Ok(report
        .print(&summary, |out, _| writeln!(out, "{} is valid: {}", path.display(), counts.join(", ")))?)
}

fn print_config(project: &Project, only_hash: bool, report: Report) -> Result {
    let shown = project.shown()?;
    if only_hash {
        return Ok(writeln!(std::io::stdout(), "{}", project.hash())?);
    }
    Ok(report.print(&shown, |out, shown| {
        out.write_all(serde_saphyr::to_string(shown).map_err(std::io::Error::other)?.as_bytes())
    })?)
}
