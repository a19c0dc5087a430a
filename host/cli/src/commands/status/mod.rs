//! `towline status`

mod channel;

use std::io::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use towline_node::admin::Request;
use towline_node::{Project, QueueReport, Status, TransportReport};
use towline_queue::Ledger;
use towline_settings::Count;

use self::channel::{print_receiver, print_sender};
use crate::arguments::Report;
use crate::error::Result;
use crate::output::{count, word};
use crate::session::Session;

pub async fn status(project: &Project, report: Report) -> Result {
    let status: Status = Session::ask_once(project, Request::Status).await?;
    Ok(report.print(&status, print)?)
}

fn print(out: &mut dyn Write, status: &Status) -> io::Result<()> {
    writeln!(out, "node {} is {}", status.node, if status.running { "running" } else { "not running" })?;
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
    status.receivers.iter().try_for_each(|receiver| print_receiver(out, receiver))?;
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
    let storing = if status.storing_and_forwarding { ", storing and forwarding" } else { "" };
    writeln!(out, "\ntransport {name}: {}{storing}\n  to          {}", word(status.state), status.address)?;
    if let Some(error) = &status.last_error {
        writeln!(out, "  last error  {:.0} {}: {}", error.time, word(error.kind), error.message)?;
    }
    if status.stop_requested {
        writeln!(out, "  stop        requested; `towline transport start {name}` starts it")?;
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
        let time = |time: Option<Timestamp>| time.map_or("never".into(), |time| format!("{time:.0}"));
        let (short, long) = (Count(status.short_retries_left), Count(status.long_retries_left));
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

fn print_queue(out: &mut dyn Write, queue: &QueueReport) -> io::Result<()> {
    write!(out, "  depth       {}", queue.depth)?;
    if let Some(seconds) = queue.oldest_age_seconds {
        let age = humantime::format_duration(Duration::from_secs(seconds as u64));
        write!(out, " ({:.1} MB), the oldest for {age}", queue.stored_bytes as f64 / 1e6)?;
    }
    let Ledger { accepted, delivered, queued, dead_lettered, expired, evicted, purged, damaged, refused } =
        queue.ledger;
    write!(out, "\n  ledger      {accepted} accepted = {delivered} delivered + {queued} queued")?;
    let rare = [
        (dead_lettered, "dead-lettered"),
        (expired, "expired"),
        (evicted, "evicted"),
        (purged, "purged"),
        (damaged, "damaged"),
    ];
    rare.iter()
        .filter(|(number, _)| *number > 0)
        .try_for_each(|(number, name)| write!(out, " + {number} {name}"))?;
    if refused > 0 { writeln!(out, "; {refused} refused") } else { writeln!(out) }
}
