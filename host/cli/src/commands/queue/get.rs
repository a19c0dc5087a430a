//! `towline queue get`. Messages are committed only once they have been written out.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::{NonZeroU32, NonZeroU64};
use std::time::{Duration, Instant};

use clap::Args;
use rustix::io::Errno;
use towline_api::Client;
use towline_connector::queues::{Ending, Get, QueueCall};
use towline_node::Project;
use towline_queue_manager::Page;
use towline_settings::Period;

use super::{PAGE_SIZE, Selector, period, running_node, shown_payload};
use crate::error::{Error, Result};
use crate::output::{Report, print_json};
use crate::session::Session;

/// The command's own leases end with its connection, so they need only outlast a slow reader of its output.
const OWN_LEASE: Period = Period::seconds(7 * 86_400);
/// A node does not notice that a waiting caller has gone, so waits are made of short ones.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// With no node running, other commands get their turn at the data directory between two polls.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct GetArguments {
    /// The queue
    name: String,
    /// Take messages until there are none
    #[arg(long, conflicts_with_all = ["max", "lease"])]
    all: bool,
    /// Take up to this many
    #[arg(long, value_name = "COUNT", default_value = "1")]
    max: NonZeroU64,
    /// With no message there, wait this long for the next
    #[arg(long, value_name = "TIME", value_parser = period)]
    wait: Option<Period>,
    #[command(flatten)]
    selector: Selector,
    /// Print one payload byte for byte, with no line break after it
    #[arg(long, conflicts_with_all = ["all", "max", "json"])]
    raw: bool,
    /// Keep other consumers off the queue meanwhile
    #[arg(long)]
    exclusive: bool,
    /// Do not commit: print a lease of this length, for `queue commit` or `queue backout`
    #[arg(long, value_name = "TIME", value_parser = period)]
    lease: Option<Period>,
    #[command(flatten)]
    report: Report,
}

pub async fn get(project: &Project, arguments: GetArguments) -> Result {
    let mut session = if arguments.lease.is_some() {
        Session { client: running_node(project).await? }
    } else {
        Session::for_queues(project).await?
    };
    let name = arguments.lease.is_none().then(|| format!("queue get, process {}", std::process::id()));
    let mut consumer = Consumer { arguments: &arguments, name, taken: 0, last_at: Instant::now() };
    loop {
        let result = consumer.take(&mut session.client).await;
        if let Some(name) = consumer.name.clone() {
            _ = session.client.call_queue(&arguments.name, QueueCall::Close(name)).await;
        }
        session.close().await;
        result?;
        if consumer.wanted().is_none() || consumer.wait_left().is_zero() || arguments.lease.is_some() {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        session = Session::for_queues(project).await?;
    }
    if consumer.taken == 0 && !arguments.all {
        return Err(Error::Failed(format!("no message on {} matches", arguments.name)));
    }
    Ok(())
}

struct Consumer<'a> {
    arguments: &'a GetArguments,
    /// The name under which exclusive use lasts from one get to the next.
    name: Option<String>,
    taken: u64,
    /// When the command started, or last took a message.
    last_at: Instant,
}

impl Consumer<'_> {
    fn wanted(&self) -> Option<NonZeroU32> {
        let left = if self.arguments.all { u64::MAX } else { self.arguments.max.get() - self.taken };
        NonZeroU32::new(left.min(PAGE_SIZE.get().into()) as u32)
    }

    fn wait_left(&self) -> Duration {
        self.arguments.wait.unwrap_or_default().0.saturating_sub(self.last_at.elapsed())
    }

    /// Takes what is wanted, or as much as comes. It waits only on a running node.
    async fn take(&mut self, client: &mut Client) -> Result {
        let GetArguments { name, selector, exclusive, lease, .. } = self.arguments;
        while let Some(max) = self.wanted() {
            let wait = if client.node().is_none() { self.wait_left() } else { Duration::ZERO };
            let get = Get {
                max: Some(max),
                correlation_id: selector.correlation_id.clone(),
                priority: selector.priority,
                wait: Period(wait.min(LONGEST_WAIT)),
                lease: Some(lease.unwrap_or(OWN_LEASE)),
                commit: None,
                format: None,
                exclusive: *exclusive,
                consumer: self.name.clone(),
            };
            let page =
                if lease.is_some() { client.get(name, get).await? } else { client.take(name, get).await? };
            if page.messages.is_empty() {
                if wait.is_zero() { break } else { continue }
            }
            self.print(&page)?;
            self.taken += page.messages.len() as u64;
            self.last_at = Instant::now();
            let Some(id) = page.lease.filter(|_| lease.is_none()) else { break };
            client.call_queue(name, QueueCall::End(id, Ending::Commit)).await?;
        }
        Ok(())
    }

    fn print(&self, page: &Page) -> io::Result<()> {
        let GetArguments { lease, report, .. } = self.arguments;
        if lease.is_some() && report.json {
            return report.print(page, |_, _| Ok(()));
        }
        let is_terminal = io::stdout().is_terminal();
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        for message in &page.messages {
            if report.json {
                print_json(&mut out, message)?;
            } else if self.arguments.raw {
                out.write_all(&message.bytes())?;
            } else if is_terminal {
                writeln!(out, "{}", shown_payload(message))?;
            } else {
                out.write_all(&message.bytes())?;
                out.write_all(b"\n")?;
            }
        }
        out.flush()?;
        if let Some(id) = page.lease.as_ref().filter(|_| lease.is_some()) {
            writeln!(io::stderr(), "lease {id}")?;
        }
        // An output file must be synced before the messages are committed. Pipes and terminals cannot be synced.
        match rustix::fs::fdatasync(io::stdout()) {
            Ok(()) | Err(Errno::INVAL | Errno::ROFS | Errno::NOTSUP) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
