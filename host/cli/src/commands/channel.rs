//! `towline channel`

use clap::{Args, Subcommand};
use serde_json::json;
use towline_api::Client;
use towline_node::Project;

use crate::error::Result;
use crate::output::Report;
use crate::session::call_once;

#[derive(Subcommand)]
pub enum ChannelCommand {
    /// Finish the batch that is being committed, and turn its senders away; they keep their messages and retry
    Stop(Named),
    /// Take batches again
    Start(Named),
}

#[derive(Args)]
pub struct Named {
    /// The channel
    name: String,
    #[command(flatten)]
    report: Report,
}

pub async fn run(project: &Project, command: ChannelCommand) -> Result {
    let is_stop = matches!(command, ChannelCommand::Stop(_));
    let (ChannelCommand::Stop(Named { name, report }) | ChannelCommand::Start(Named { name, report })) =
        command;
    let call = async |client: &mut Client| {
        if is_stop { client.stop_channel(&name).await } else { client.start_channel(&name).await }
    };
    call_once(project, call).await?;
    let state = if is_stop { "stopped" } else { "started" };
    Ok(report.print(&json!({"channel": name, "state": state}), |out, _| {
        writeln!(out, "channel {name} is {state}")
    })?)
}
