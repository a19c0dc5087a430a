//! `towline transport`

use std::num::NonZeroU64;

use clap::{Args, Subcommand};
use serde_json::json;
use towline_api::{Client, ResetOptions, ResolveOptions};
use towline_delivery::{Arrived, Control};
use towline_node::Project;

use crate::error::Result;
use crate::output::{Report, count, word};
use crate::session::{call_once, require_running};

#[derive(Subcommand)]
pub enum TransportCommand {
    /// Deliver, with the retry counts reset
    Start(Named),
    /// Finish the batch in flight and disconnect; messages are still accepted
    Stop(Named),
    /// The same, as a hold that `resume` lifts
    Suspend(Named),
    /// Deliver again
    Resume(Named),
    /// Try again now, and not when the wait after a failure is over
    Retry(Named),
    /// Go on with a destination whose record of batches is not this node's, and restart the sequence numbers
    Reset {
        #[command(flatten)]
        transport: Named,
        /// With `spread`, the one receiver that is meant [default: those that have stopped, else all]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
        /// The next message's sequence number
        #[arg(long, default_value = "1", value_name = "NUMBER")]
        sequence: NonZeroU64,
    },
    /// Say what became of a batch in doubt, and go on
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        #[command(flatten)]
        transport: Named,
        /// It arrived, so count it as delivered
        #[arg(long, group = "outcome")]
        commit: bool,
        /// It did not, so send it again
        #[arg(long, group = "outcome")]
        backout: bool,
        /// With --commit: only the saved batches up to this unit of work arrived, and the rest are sent again
        #[arg(long, conflicts_with = "backout", value_name = "UNIT", value_parser = batch_number)]
        through: Option<u64>,
        /// With `spread`, the one receiver that is meant [default: those that have stopped, else all]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
    },
}

#[derive(Args)]
pub struct Named {
    /// The transport
    name: String,
    #[command(flatten)]
    report: Report,
}

/// Reads a unit of work, such as `12-0badcafe`, or its number alone.
fn batch_number(text: &str) -> std::result::Result<u64, std::num::ParseIntError> {
    text.split_once('-').map_or(text, |(number, _)| number).parse()
}

pub async fn run(project: &Project, command: TransportCommand) -> Result {
    match command {
        TransportCommand::Start(transport) | TransportCommand::Resume(transport) => {
            control(project, transport, Control::Started).await
        }
        TransportCommand::Stop(transport) => control(project, transport, Control::Stopped).await,
        TransportCommand::Suspend(transport) => control(project, transport, Control::Suspended).await,
        TransportCommand::Retry(Named { name, report }) => {
            require_running(project, "a retry needs").await?.retry_now(&name).await?;
            let told = "is trying again; `towline status` shows the outcome";
            Ok(report.print(&json!({"transport": name}), |out, _| writeln!(out, "{name} {told}"))?)
        }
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
