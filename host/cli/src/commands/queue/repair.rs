//! `towline queue retry` and `purge`

use std::io::{self, Write};
use std::num::NonZeroU32;

use clap::Args;
use serde_json::json;
use towline_api::Client;
use towline_connector::DEAD_LETTER_QUEUE;
use towline_connector::queues::Browse;
use towline_node::Project;
use towline_queue_manager::{Retried, Scope};

use super::Filter;
use crate::error::{Error, Result};
use crate::output::{Report, confirm, count, printable};
use crate::session::{Session, call_once};

#[derive(Args)]
pub struct RetryArguments {
    /// The queue that they are on
    #[arg(default_value = DEAD_LETTER_QUEUE)]
    name: String,
    /// Send them to this transport or queue instead, or for an unmapped input to this map
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    report: Report,
}

#[derive(Args)]
pub struct PurgeArguments {
    /// The queue, or a transport for its own queue
    name: String,
    /// Only messages of this map, as the mapping log knows them
    #[arg(long)]
    map: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    report: Report,
}

pub async fn retry(project: &Project, arguments: RetryArguments) -> Result {
    let RetryArguments { name, to, filter, report } = arguments;
    let id = filter.id;
    let retry =
        async |client: &mut Client| Ok(client.retry(&name, filter, Scope { to, ..Scope::default() }).await?);
    let tally = Session::for_maps(project).await?.run(retry).await?;
    if let Some(id) = id.filter(|_| tally.retried + tally.failed == 0) {
        let help = if name == DEAD_LETTER_QUEUE {
            ""
        } else {
            "; with no queue named, `retry` looks among the dead letters"
        };
        return Err(Error::Failed(format!("{name} has no message {id} to retry{help}")));
    }
    let printed = report.print(&tally, |out, Retried { retried, reasons, .. }| {
        writeln!(out, "retried {}", count(*retried, "message"))?;
        for (id, reason) in reasons {
            writeln!(out, "  {id}  {}", printable(reason))?;
        }
        Ok(())
    });
    match tally.failed {
        0 => Ok(printed?),
        failed => {
            Err(Error::Failed(format!("{} could not go, and stayed on {name}", count(failed, "message"))))
        }
    }
}

pub async fn purge(project: &Project, arguments: PurgeArguments) -> Result {
    let PurgeArguments { name, map, filter, yes, report } = arguments;
    let filter = Browse::from(filter);
    let scope = Scope { map, ..Scope::default() };
    let chosen =
        call_once(project, async |client| client.count(&name, filter.clone(), scope.clone()).await).await?;
    if chosen.unlogged > 0 {
        let unlogged = count(chosen.unlogged, "message");
        _ = writeln!(io::stderr(), "{unlogged} will stay, since no mapping log says which map made them");
    }
    let messages = chosen.messages;
    if messages > 0 && !yes {
        confirm(&format!("Remove {} from {name} for good?", count(messages, "message")))?;
    }
    // With `--older-than`, more may match by now than the operator was asked about.
    let agreed = Browse { max: u32::try_from(messages).map_or(filter.max, NonZeroU32::new), ..filter };
    let purge = async |client: &mut Client| {
        Ok(client.purge(&name, agreed, Scope { end: Some(chosen.end), ..scope }).await?)
    };
    let purged = if messages > 0 { Session::for_queues(project).await?.run(purge).await? } else { 0 };
    let spared = messages.saturating_sub(purged);
    Ok(report.print(&json!({"purged": purged, "spared": spared}), |out, _| {
        let rest = if spared > 0 {
            format!("; {spared} had left, or are in flight, in doubt or under lease")
        } else {
            String::new()
        };
        writeln!(out, "purged {} from {name}{rest}", count(purged, "message"))
    })?)
}
