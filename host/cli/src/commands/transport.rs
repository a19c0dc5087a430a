//! `towline transport`

use serde_json::json;
use towline_node::Project;
use towline_node::admin::{Mended, Request};
use towline_transports::{Arrived, Control, State};

use crate::arguments::{Named, TransportCommand};
use crate::error::Result;
use crate::output::{count, word};
use crate::session::Session;

pub async fn run(project: &Project, command: TransportCommand) -> Result {
    let (Named { name, report }, control) = match command {
        TransportCommand::Start(named) | TransportCommand::Resume(named) => (named, Control::Started),
        TransportCommand::Stop(named) => (named, Control::Stopped),
        TransportCommand::Suspend(named) => (named, Control::Suspended),
        TransportCommand::Reset { transport: Named { name, report }, address, sequence } => {
            Session::ask_once::<()>(
                project,
                Request::Reset(Mended { name: name.clone(), address }, sequence),
            )
            .await?;
            let summary = json!({"transport": name, "next_sequence": sequence});
            return Ok(report.print(&summary, |out, _| {
                writeln!(out, "{name} is reset; its next sequence number is {sequence}")
            })?);
        }
        TransportCommand::Resolve { transport, commit, through, address, .. } => {
            let arrived = if commit { through.map_or(Arrived::All, Arrived::Through) } else { Arrived::None };
            return resolve(project, transport, address, arrived).await;
        }
    };
    let state: State = Session::ask_once(project, Request::Control(name.clone(), control)).await?;
    let told = if control == Control::Started { word(control) } else { word(state) };
    Ok(report
        .print(&json!({"transport": name, "state": state}), |out, _| writeln!(out, "{name} is {told}"))?)
}

async fn resolve(
    project: &Project,
    Named { name, report }: Named,
    address: Option<String>,
    arrived: Arrived,
) -> Result {
    let resolved: u64 =
        Session::ask_once(project, Request::Resolve(Mended { name: name.clone(), address }, arrived)).await?;
    let fate = match arrived {
        Arrived::All => "counted as delivered".into(),
        Arrived::Through(last) => {
            format!("counted as delivered up to batch {last}, and the rest to be sent again")
        }
        Arrived::None => "to be sent again".into(),
    };
    let summary = json!({"transport": name, "resolved": resolved, "arrived": arrived});
    Ok(report
        .print(&summary, |out, _| writeln!(out, "{name}: {} in doubt, {fate}", count(resolved, "message")))?)
}
