//! `towline log replay`. The node first tries all of the chosen events out, and sends them only after the question.

use std::io::{self, Write};

use clap::Args;
use towline_api::{Client, ReplayRequest};
use towline_mapping_log::Query;
use towline_node::Project;
use towline_replay::Options;

use super::{FilterArguments, check_name, compile};
use crate::error::{Error, Result};
use crate::output::{Report, confirm, count, printable};
use crate::session::Session;

#[derive(Args)]
pub struct ReplayArguments {
    #[command(flatten)]
    filter: FilterArguments,
    /// Send only the events whose payloads would differ from the last ones that were made of them
    #[arg(long)]
    changed: bool,
    /// Take their earlier messages off the queue, if those are still waiting
    #[arg(long)]
    replace_queued: bool,
    /// Leave out the events that cannot be replayed or have left the log, and send the others
    #[arg(long)]
    skip_errors: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    report: Report,
}

pub async fn replay(project: &Project, arguments: ReplayArguments) -> Result {
    let ReplayArguments { filter, changed, replace_queued, skip_errors, yes, report } = arguments;
    let query = Query::from(filter);
    compile(project, &query)?;
    let options = Options { changed, replace_queued, skip_errors };
    let mut request = ReplayRequest { query: query.clone(), options, rehearsed_to: None };
    let rehearse = async |client: &mut Client| {
        if project.check_resolved().is_ok() && client.status().await?.config_hash != project.hash() {
            _ = writeln!(
                io::stderr(),
                "warning: the node has not read the files as they are now; `towline reload` has it do so"
            );
        }
        Ok(client.replay(request.clone()).await?)
    };
    let (mut done, end) = Session::for_maps(project).await?.run(rehearse).await?;
    if done.replayed
        + done.mended_before
        + done.unchanged
        + done.not_compared
        + done.impossible
        + done.skipped
        == 0
    {
        check_name(project, &query)?;
        let help = "only what a map has accepted, for a transport with `mapping_log`, can be replayed";
        return Err(Error::Failed(format!("no such event matches, and nothing was replayed; {help}")));
    }
    if done.replayed > 0 {
        if !yes {
            print_details(&mut io::stderr(), &done, options)?;
            let events = count(done.replayed, "event");
            confirm(&format!("Send {events} again? Their destinations cannot tell them from new ones."))?;
        }
        request.rehearsed_to = Some(end);
        (done, _) =
            Session::for_maps(project).await?.run(async |client| Ok(client.replay(request).await?)).await?;
    }
    // The events are accepted by now, so a closed output is no failure.
    _ = report.print(&done, |out, done| {
        writeln!(out, "replayed {}, with {} filtered out", count(done.replayed, "event"), done.filtered)?;
        print_details(out, done, options)
    });
    if done.impossible > 0 && !skip_errors {
        return Err(Error::Failed(format!("{} could not be replayed", count(done.impossible, "message"))));
    } else if query.since.is_some() && !done.logs_start.is_empty() && !skip_errors {
        return Err(Error::Failed(
            "the first part of that period has left the log, and was not replayed".into(),
        ));
    }
    Ok(())
}

fn print_details(out: &mut dyn Write, report: &towline_replay::Report, options: Options) -> io::Result<()> {
    let still_queued = if options.replace_queued {
        "not taken off the queue: in flight, in doubt or gone"
    } else {
        "still queued beside the replay; `--replace-queued` takes such off"
    };
    let details = [
        (
            report.delivered_before,
            "event",
            "delivered before, and so sent twice; `--status` can choose only the others",
        ),
        (report.dead_lettered_before, "dead letter", "not removed by the replay; `queue purge` does that"),
        (report.mended_before, "event", "sent by an earlier replay, and left out"),
        (report.unchanged, "event", "unchanged, and left out"),
        (
            report.unchanged_and_lost,
            "event",
            "among those never arrived; `--status purged`, `expired` or `evicted` sends such",
        ),
        (
            report.not_compared,
            "filtered event",
            "left out, as `on_change` has nothing earlier in the period to compare with",
        ),
        (report.missing, "event", "missing from the log, as after a crash, and so not mended"),
        (report.replaced, "earlier message", "taken off the queue"),
        (report.still_queued, "earlier message", still_queued),
        (report.without_original, "event", "taken from the logged input, as the original has left the log"),
        (report.impossible + report.skipped, "event", "left out, such as:"),
    ];
    for (number, noun, what) in details.into_iter().filter(|(number, ..)| *number > 0) {
        writeln!(out, "  {} {what}", count(number, noun))?;
    }
    for (id, reason) in &report.reasons {
        writeln!(out, "    {id}  {}", printable(reason))?;
    }
    for (transport, start) in &report.logs_start {
        writeln!(
            out,
            "  the log of {transport} goes back only to {start:.3}; earlier messages stay as they are, even if they are queued"
        )?;
    }
    Ok(())
}
