//! `towline queue retry` and `purge`

use bytes::Bytes;
use clap::Args;
use serde_json::json;
use towline_node::admin::Request;
use towline_node::{Chosen, Project, Retried};
use towline_transports::{Browse, DEAD_LETTER_QUEUE};

use super::Filter;
use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::output::{confirm, count, printable};
use crate::session::Session;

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
    #[command(flatten)]
    filter: Filter,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    report: Report,
}

pub async fn retry(project: &Project, RetryArguments { name, to, filter, report }: RetryArguments) -> Result {
    let filter = Browse::from(filter);
    let (id, request) = (filter.id, Request::Retry(name.clone(), filter, to));
    let tally: Retried = Session::for_maps(project)
        .await?
        .run(async |session| session.ask(request, Bytes::new()).await)
        .await?;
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
        reasons.iter().try_for_each(|(id, reason)| writeln!(out, "  {id}  {}", printable(reason)))
    });
    match tally.failed {
        0 => Ok(printed?),
        failed => {
            Err(Error::Failed(format!("{} could not go, and stayed on {name}", count(failed, "message"))))
        }
    }
}

pub async fn purge(
    project: &Project,
    PurgeArguments { name, filter, yes, report }: PurgeArguments,
) -> Result {
    let (filter, ask) = (Browse::from(filter), async |request| {
        Session::for_queues(project)
            .await?
            .run(async |session| session.ask(request, Bytes::new()).await)
            .await
    });
    let count_matches = async |filter: &Browse| -> Result<Chosen> {
        Session::ask_once(project, Request::Count(name.clone(), filter.clone())).await
    };
    let Chosen { messages, end } = count_matches(&filter).await?;
    if messages > 0 && !yes {
        confirm(&format!("Remove {} from {name} for good?", count(messages, "message")))?;
    }
    // With `--older-than`, more may match by now than the operator was asked about.
    let agreed =
        Browse { max: u32::try_from(messages).map_or(filter.max, std::num::NonZeroU32::new), ..filter };
    let purged: u64 =
        if messages > 0 { ask(Request::Purge(name.clone(), agreed, Some(end))).await? } else { 0 };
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
