//! One module for each command that is more than a few lines.

mod init;
pub mod log;
pub mod plugin;
mod run;
mod send;
mod status;
mod validate;

use std::io::Write;
use std::path::Path;

use serde_json::json;
use towline_node::admin::Request;
use towline_node::{Converters, Project};
use towline_transports::{Control, State};

use crate::arguments::{Action, Arguments, Command, LogCommand, Report};
use crate::error::{Error, Result};
use crate::output::{count, word};
use crate::session::Session;

pub async fn run(Arguments { config, command }: Arguments) -> Result {
    let project = || Project::open(&config);
    match command {
        Command::Init { directory } => init::init(&directory.unwrap_or_default().join(&config)),
        Command::Check(report) => check(&project()?, &config, report),
        Command::Schema => Ok(writeln!(std::io::stdout(), "{:#}", towline_node::schema())?),
        Command::Run => run::run(&project()?).await,
        Command::Validate { transport, report } => validate::validate(&project()?, transport, report).await,
        Command::Send(arguments) => send::send(&project()?, arguments).await,
        Command::Status(report) => status::status(&project()?, report).await,
        Command::Transport { action, name, report } => control(&project()?, action, name, report).await,
        Command::Plugin(command) => plugin::run(command, &config),
        Command::Worker { .. } => Err(Error::Usage("there is no such worker".into())),
        Command::Log(LogCommand::Show(arguments)) => log::show(&project()?, arguments),
    }
}

fn check(project: &Project, path: &Path, report: Report) -> Result {
    Converters::all(project, &project.compile()?)?;
    let [listeners, maps, transports] =
        ["listeners", "maps", "transports"].map(|section| project.names(section));
    let summary = json!({"ok": true, "listeners": listeners, "maps": maps, "transports": transports});
    let counts = [(listeners, "listener"), (maps, "map"), (transports, "transport")];
    let counts = counts.map(|(names, noun)| count(names.len() as u64, noun));
    Ok(report
        .print(&summary, |out, _| writeln!(out, "{} is valid: {}", path.display(), counts.join(", ")))?)
}

async fn control(project: &Project, action: Action, name: String, report: Report) -> Result {
    let control = match action {
        Action::Start | Action::Resume => Control::Started,
        Action::Stop => Control::Stopped,
        Action::Suspend => Control::Suspended,
    };
    let state: State = Session::ask_once(project, Request::Control(name.clone(), control)).await?;
    let told = if control == Control::Started { word(control) } else { word(state) };
    Ok(report
        .print(&json!({"transport": name, "state": state}), |out, _| writeln!(out, "{name} is {told}"))?)
}
