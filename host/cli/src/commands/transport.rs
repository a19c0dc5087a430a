//! `towline transport`

use serde_json::json;
use towline_node::Project;
use towline_node::admin::Request;
use towline_transports::{Control, State};

use crate::arguments::{Named, TransportCommand};
use crate::error::Result;
use crate::output::{count, word};
use crate::session::Session;

pub async fn run(project: &Project, command: TransportCommand) -> Result {
    let (Named { name, report }, control) = match command {
        TransportCommand::Start(named) | TransportCommand::Resume(named) => (named, Control::Started),
        TransportCommand::Stop(named) => (named, Control::Stopped),
        TransportCommand::Suspend(named) => (named, Control::Suspended),
        TransportCommand::Reset { transport: Named { name, report }, sequence } => {
            Session::ask_once::<()>(project, Request::Reset(name.clone(), sequence)).await?;
            let summary = json!({"transport": name, "next_sequence": sequence});
            return Ok(report.print(&summary, |out, _| {
                writeln!(out, "{name} is reset; its next sequence number is {sequence}")
            })?);
        }
        TransportCommand::Resolve { transport, commit, .. } => {
            return resolve(project, transport, commit).await;
        }
    };
    let state: State = Session::ask_once(project, Request::Control(name.clone(), control)).await?;
    let told = if control == Control::Started { word(control) } else { word(state) };
    Ok(report
        .print(&json!({"transport": name, "state": state}), |out, _| writeln!(out, "{name} is {told}"))?)
}

async fn resolve(project: &Project, Named { name, report }: Named, arrived: bool) -> Result {
    let resolved: u64 = Session::ask_once(project, Request::Resolve(name.clone(), arrived)).await?;
    let fate = if arrived { "counted as delivered" } else { "to be sent again" };
    let summary = json!({"transport": name, "resolved": resolved, "arrived": arrived});
    Ok(report
        .print(&summary, |out, _| writeln!(out, "{name}: {} in doubt, {fate}", count(resolved, "message")))?)
}
