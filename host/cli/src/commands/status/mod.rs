//! `towline status`

mod channel;
mod queue;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;
use towline_delivery::RoundTripLimit;
use towline_node::{ListenerReport, Project, Rates, Status, TransportReport};
use towline_settings::Count;
use towline_store::Ledger;

use self::channel::{print_receiver, print_sender};
use self::queue::{print_queue, runway};
use crate::error::{Error, Result};
use crate::output::{Report, count, print_json, printable, span, word};
use crate::session::call_once;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A monitor must hear of a node that is frozen, and not wait with it.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct StatusArguments {
    /// Show it again every second, until Ctrl-C; with --json, as one object a line
    #[arg(long)]
    watch: bool,
    /// For monitors: print only the problems, and exit with 1 if there are any
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Clear the problems that report a past loss or gap, and print them
    #[arg(long, conflicts_with_all = ["watch", "check"])]
    acknowledge: bool,
    #[command(flatten)]
    report: Report,
}

pub async fn status(project: &Project, arguments: StatusArguments) -> Result {
    let StatusArguments { watch, check, acknowledge, report } = arguments;
    if acknowledge {
        return acknowledge_losses(project, report).await;
    }
    loop {
        let status = timeout(ANSWER_LIMIT, call_once(project, async |client| client.status().await)).await;
        let status = status
            .map_err(|_| Error::Failed(format!("the node has not answered for {ANSWER_LIMIT:?}")))??;
        let mut out = io::stdout();
        if check {
            return check_health(&status, report);
        } else if !watch {
            return Ok(report.print(&status, print)?);
        } else if report.json {
            print_json(&mut out, &status)?;
        } else {
            // One write, so that a terminal does not flicker.
            let mut screen = if out.is_terminal() { b"\x1b[H\x1b[2J".to_vec() } else { Vec::new() };
            print_table(&mut screen, &status)?;
            out.write_all(&screen)?;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

async fn acknowledge_losses(project: &Project, report: Report) -> Result {
    let cleared = call_once(project, async |client| client.acknowledge().await).await?;
    Ok(report.print(&json!({"acknowledged": cleared}), |out, _| {
        writeln!(out, "acknowledged {}", count(cleared.len() as u64, "problem"))?;
        print_problems(out, "  ", &cleared)
    })?)
}

fn check_health(status: &Status, report: Report) -> Result {
    let Status { node, problems, .. } = status;
    let printed =
        report.print(
            &json!({"ok": problems.is_empty(), "problems": problems}),
            |out, _| match &problems[..] {
                [] => writeln!(out, "node {node} is well"),
                _ => print_problems(out, "", problems),
            },
        );
    if problems.is_empty() {
        Ok(printed?)
    } else {
        Err(Error::Failed(format!("node {node} has {}", count(problems.len() as u64, "problem"))))
    }
}

fn print_head(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    writeln!(out, "node {} is {}", status.node, if status.running { "running" } else { "not running" })?;
    writeln!(out, "  version     {}, configuration {}", status.version, status.config_hash)?;
    if let Some(address) = &status.console {
        writeln!(out, "  console     {address}")?;
    }
    // If the node is not running, its first problem says so, and the line above has said that already.
    print_problems(out, "  problem     ", status.problems.iter().skip(usize::from(!status.running)))
}

fn print_problems<'a>(
    out: &mut dyn Write,
    prefix: &str,
    problems: impl IntoIterator<Item = &'a String>,
) -> io::Result<()> {
    for problem in problems {
        writeln!(out, "{prefix}{}", printable(problem))?;
    }
    Ok(())
}

/// Prints a line for each queue, for `--watch`.
fn print_table(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    print_head(out, status)?;
    let of_transports =
        status.transports.iter().map(|(name, each)| (name, word(each.status.state), &each.queue));
    let rows = Vec::from_iter(
        of_transports.chain(status.queues.iter().map(|(name, queue)| (name, "queue".into(), queue))),
    );
    let width = rows.iter().map(|(name, ..)| name.len()).max().unwrap_or(0);
    writeln!(
        out,
        "\n{:width$}  state           in/s     out/s      depth    accepted   delivered  dead-lettered",
        ""
    )?;
    for (name, state, queue) in rows {
        let Rates { accepted: inward, delivered: outward } =
            queue.rates.unwrap_or(Rates { accepted: 0.0, delivered: 0.0 });
        let Ledger { accepted, delivered, queued, dead_lettered, .. } = queue.ledger;
        let row = format!(
            "{name:width$}  {state:<10} {inward:>9.1} {outward:>9.1} {queued:>10} {accepted:>11} {delivered:>11} {dead_lettered:>14}  {}",
            runway(queue)
        );
        writeln!(out, "{}", row.trim_end())?;
    }
    writeln!(out)
}

fn print(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    print_head(out, status)?;
    for (name, ListenerReport { address, accepted, refused, .. }) in &status.listeners {
        if let Some(address) = address.as_ref().filter(|_| status.running) {
            writeln!(
                out,
                "\nlistener {name}: {address}\n  events      {accepted} accepted; {}",
                count(*refused, "refusal")
            )?;
        }
    }
    for (name, transport) in &status.transports {
        print_transport(out, name, transport, status.running)?;
    }
    for (name, queue) in &status.queues {
        writeln!(
            out,
            "\nqueue {name}{}",
            if queue.declared { "" } else { ": kept, but no longer in the configuration" }
        )?;
        print_queue(out, queue)?;
        if queue.open_gets > 0 {
            writeln!(out, "  gets        {} waiting or under lease", queue.open_gets)?;
        }
    }
    for receiver in &status.receivers {
        print_receiver(out, receiver)?;
    }
    for channel in &status.stopped_channels {
        writeln!(out, "\nchannel {channel}: stopped; `towline channel start {channel}` starts it")?;
    }
    for (name, map) in status.maps.iter().filter(|(_, map)| map.failed + map.filtered > 0) {
        writeln!(
            out,
            "\nmap {name}: {} turned away, {} filtered out",
            count(map.failed, "bad event"),
            map.filtered
        )?;
    }
    Ok(())
}

fn print_transport(
    out: &mut dyn Write,
    name: &str,
    report: &TransportReport,
    running: bool,
) -> io::Result<()> {
    let status = &report.status;
    let storing =
        if status.storing_and_forwarding && report.stores { ", storing and forwarding" } else { "" };
    writeln!(out, "\ntransport {name}: {}{storing}\n  to          {}", word(status.state), status.address)?;
    if let Some(error) = &status.last_error {
        writeln!(out, "  last error  {:.0} {}: {}", error.time, word(error.kind), error.message)?;
    }
    if let Some(time) = status.next_retry_at {
        let wait = span(time.duration_since(Timestamp::now()).as_secs_f64());
        writeln!(out, "  next retry  in {wait}; `towline transport retry {name}` tries now")?;
    }
    if status.stop_requested {
        writeln!(out, "  stop        requested; `towline transport start {name}` starts it")?;
    }
    if status.held_keys > 0 {
        writeln!(
            out,
            "  held        {}, each behind a message that has failed",
            count(status.held_keys, "key")
        )?;
    }
    if let Some(RoundTripLimit { milliseconds, at_once, messages_a_second }) = status.round_trip_limit {
        writeln!(
            out,
            "  limited     by the round trip: {at_once} at a time, {milliseconds} ms each, {messages_a_second:.1} a second; \
             more `concurrency` sends more at once, and `order_by` keeps each key in order"
        )?;
    }
    if status.in_doubt > 0 {
        writeln!(out, "  in doubt    {}", count(status.in_doubt, "message"))?;
    }
    print_queue(out, &report.queue)?;
    print_sender(out, status)?;
    for receiver in &status.receivers {
        writeln!(out, "  receiver    {}: {}", receiver.address, word(receiver.state))?;
        print_sender(out, receiver)?;
    }
    if running {
        let time = |time: Option<Timestamp>| {
            time.map_or("not since the node started".into(), |time| format!("{time:.0}"))
        };
        let short = Count(status.short_retries_left);
        let long = Count(status.long_retries_left);
        writeln!(out, "  retries     {short} short and {long} long remain")?;
        writeln!(
            out,
            "  sent        batches {}, messages {}, bytes {}",
            status.batches_sent, status.messages_sent, status.bytes_sent
        )?;
        writeln!(
            out,
            "  started     {}\n  last sent   {}",
            time(status.started_at),
            time(status.last_sent_at)
        )?;
    }
    match report.mapping_log_gaps {
        Some(gaps @ 1..) => writeln!(out, "  mapping log {} could not be written", count(gaps, "record")),
        _ => Ok(()),
    }
}
