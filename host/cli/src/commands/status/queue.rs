//! The lines of `status` for a queue.

use std::io::{self, Write};

use indicatif::DecimalBytes;
use towline_node::{Losses, QueueReport, Rates};
use towline_store::Ledger;

use crate::output::{count, span};

/// When a queue will be full or empty, and when its first message will expire.
pub fn runway(queue: &QueueReport) -> String {
    let times = [
        ("full", queue.full_in_seconds),
        ("empty", queue.empty_in_seconds),
        ("first expiry", queue.first_expiry_in_seconds),
    ];
    Vec::from_iter(
        times.iter().filter_map(|(what, seconds)| Some(format!("{what} in {}", span((*seconds)?)))),
    )
    .join(", ")
}

pub fn print_queue(out: &mut dyn Write, queue: &QueueReport) -> io::Result<()> {
    write!(out, "  depth       {}", queue.depth)?;
    if let Some(seconds) = queue.oldest_age_seconds {
        write!(out, " ({}), the oldest for {}", DecimalBytes(queue.stored_bytes), span(seconds))?;
    }
    if let Some(limit) = queue.max_storage.filter(|_| queue.depth > 0) {
        let depth =
            queue.max_depth.map(|depth| format!(", or {}", count(depth, "message"))).unwrap_or_default();
        let now = if queue.is_full { "it is full, and" } else { "when full it" };
        write!(
            out,
            "\n  room        {:.1}% used of {}{depth}; {now} {}",
            queue.used * 100.0,
            DecimalBytes(limit),
            queue.when_full.describe()
        )?;
    }
    let Losses { refused, evicted, expired } = queue.last_minute;
    if refused + evicted + expired > 0 {
        write!(out, "\n  last minute {refused} refused, {evicted} evicted, {expired} expired")?;
    }
    if let Some(Rates { accepted, delivered }) =
        queue.rates.filter(|rates| rates.accepted + rates.delivered > 0.0)
    {
        write!(out, "\n  rate        {accepted:.1} in and {delivered:.1} out a second")?;
    }
    if !runway(queue).is_empty() {
        write!(out, "\n  runway      {}", runway(queue))?;
    }
    print_ledger(out, queue.ledger)
}

fn print_ledger(out: &mut dyn Write, ledger: Ledger) -> io::Result<()> {
    let Ledger {
        accepted,
        delivered,
        queued,
        dead_lettered,
        expired,
        evicted,
        purged,
        damaged,
        refused,
        moved,
    } = ledger;
    write!(out, "\n  ledger      {accepted} accepted = {delivered} delivered + {queued} queued")?;
    let rare = [
        (dead_lettered, "dead-lettered"),
        (expired, "expired"),
        (evicted, "evicted"),
        (purged, "purged"),
        (moved, "moved"),
        (damaged, "damaged"),
    ];
    for (number, name) in rare.into_iter().filter(|(number, _)| *number > 0) {
        write!(out, " + {number} {name}")?;
    }
    if refused > 0 { writeln!(out, "; {refused} refused") } else { writeln!(out) }
}
