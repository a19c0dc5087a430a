//! `towline transport`

use std::num::NonZeroU64;

use serde_json::json;
use towline_api::{Client, ResetOptions, ResolveOptions};
use towline_delivery::{Arrived, Control};
use towline_node::Project;

use crate::arguments::{Named, TransportCommand};
use crate::error::Result;
use crate::output::{count, word};
use crate::session::call_once;

pub async fn run(project: &Project, command: TransportCommand) -> Result {
    match command {
        TransportCommand::Start(transport) | TransportCommand::Resume(transport) => {
            control(project, transport, Control::Started).await
        }
        TransportCommand::Stop(transport) => control(project, transport, Control::Stopped).await,
        TransportCommand::Suspend(transport) => control(project, transport, Control::Suspended).await,
        TransportCommand::Reset { transport, address, sequence } => {
            reset(project, transport, address, sequence).await
        }
        TransportCommand::Resolve { transport, commit, through, address, .. } => {
            let arrived = if commit { through.map_or(Arrived::All, Arrived::Through) } else { Arrived::None };
            resolve(project, transport, address, arrived).await
        }
    }
}

async fn control(project: &Project, transport: Named, control: Control) -> Result {
    let Named { name, report } = transport;
    let call = async |client: &mut Client| match control {
        Control::Started => client.start(&name).await,
        Control::Stopped => client.stop(&name).await,
        Control::Suspended => client.suspend(&name).await,
    };
    let state = call_once(project, call).await?;
    let shown = if control == Control::Started { word(control) } else { word(state) };
    Ok(report
        .print(&json!({"transport": name, "state": state}), |out, _| writeln!(out, "{name} is {shown}"))?)
}

async fn reset(project: &Project, transport: Named, address: Option<String>, sequence: NonZeroU64) -> Result {
    let Named { name, report } = transport;
    let options = ResetOptions { address, sequence };
    call_once(project, async |client| client.reset(&name, options.clone()).await).await?;
    let summary = json!({"transport": name, "next_sequence": sequence});
    Ok(report
        .print(&summary, |out, _| writeln!(out, "{name} is reset; its next sequence number is {sequence}"))?)
}

async fn resolve(project: &Project, transport: Named, address: Option<String>, arrived: Arrived) -> Result {
    let Named { name, report } = transport;
    let options = ResolveOptions { address, arrived };
    let resolved = call_once(project, async |client| client.resolve(&name, options.clone()).await).await?;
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
