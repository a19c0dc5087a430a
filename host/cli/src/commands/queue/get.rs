//! `towline queue get`. Messages are committed only once they have been written out.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::{NonZeroU32, NonZeroU64};
use std::time::{Duration, Instant};

use bytes::Bytes;
use clap::Args;
use rustix::io::Errno;
use serde::de::IgnoredAny;
use towline_node::admin::Request;
use towline_node::{Page, Project};
use towline_settings::Period;
use towline_transports::{Ending, Get, QueueCall};

use super::{PAGE_SIZE, Selector, running, shown_payload};
use crate::arguments::{Report, period};
use crate::error::{Error, Result};
use crate::output::print_json;
use crate::session::Session;

/// Our leases end with our connection, so their time need only outlast a slow reader of our output.
const UNTIL_WE_GO: Period = Period::seconds(7 * 86_400);
/// A node does not notice that a waiting caller has gone, so waits are made of short ones.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// With no node running, other commands get their turn at the data directory between two looks.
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
    let mut session =
        if arguments.lease.is_some() { running(project)? } else { Session::for_queues(project).await? };
    let consumer = arguments.lease.is_none().then(|| format!("queue get, process {}", std::process::id()));
    let mut taker = Taker { arguments: &arguments, consumer, taken: 0, last_at: Instant::now() };
    loop {
        let result = taker.take(&mut session).await;
        if let Some(consumer) = taker.consumer.clone() {
            _ = taker.call(&mut session, QueueCall::Close(consumer)).await;
        }
        session.close().await;
        result?;
        if taker.wanted().is_none() || taker.patience().is_zero() || arguments.lease.is_some() {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        session = Session::for_queues(project).await?;
    }
    if taker.taken == 0 && !arguments.all {
        return Err(Error::Failed(format!("no message on {} matches", arguments.name)));
    }
    Ok(())
}

struct Taker<'a> {
    arguments: &'a GetArguments,
    consumer: Option<String>,
    taken: u64,
    /// When it started, or last had a message.
    last_at: Instant,
}

impl Taker<'_> {
    fn wanted(&self) -> Option<NonZeroU32> {
        let left = if self.arguments.all { u64::MAX } else { self.arguments.max.get() - self.taken };
        NonZeroU32::new(left.min(PAGE_SIZE.get().into()) as u32)
    }

    fn patience(&self) -> Duration {
        self.arguments.wait.unwrap_or_default().0.saturating_sub(self.last_at.elapsed())
    }

    /// Takes what is wanted, or as much as comes. It waits only on a running node.
    async fn take(&mut self, session: &mut Session) -> Result {
        let GetArguments { name, selector, exclusive, lease, .. } = self.arguments;
        while let Some(max) = self.wanted() {
            let wait = if let Session::Running(_) = session { self.patience() } else { Duration::ZERO };
            let get = Get {
                max: Some(max),
                correlation_id: selector.correlation_id.clone(),
                priority: selector.priority,
                wait: Period(wait.min(LONGEST_WAIT)),
                lease: Some(lease.unwrap_or(UNTIL_WE_GO)),
                commit: None,
                format: None,
                exclusive: *exclusive,
                consumer: self.consumer.clone(),
            };
            let request = if lease.is_some() {
                Request::Queue(name.clone(), QueueCall::Get(get))
            } else {
                Request::Take(name.clone(), get)
            };
            let page: Page = session.ask(request, Bytes::new()).await?;
            if page.messages.is_empty() {
                if wait.is_zero() { break } else { continue }
            }
            self.print(&page)?;
            (self.taken, self.last_at) = (self.taken + page.messages.len() as u64, Instant::now());
            match page.lease.filter(|_| lease.is_none()) {
                Some(id) => self.call(session, QueueCall::End(id, Ending::Commit)).await?,
                None => break,
            }
        }
        Ok(())
    }

    async fn call(&self, session: &mut Session, call: QueueCall) -> Result {
        session
            .ask::<IgnoredAny>(Request::Queue(self.arguments.name.clone(), call), Bytes::new())
            .await
            .map(drop)
    }

    fn print(&self, page: &Page) -> io::Result<()> {
        let GetArguments { lease, report, .. } = self.arguments;
        if lease.is_some() && report.json {
            return report.print(page, |_, _| Ok(()));
        }
        let (is_terminal, mut out) =
            (io::stdout().is_terminal(), BufWriter::with_capacity(1 << 16, io::stdout().lock()));
        for message in &page.messages {
            match (report.json, is_terminal) {
                (true, _) => print_json(&mut out, message)?,
                _ if self.arguments.raw => out.write_all(&message.bytes())?,
                (false, true) => writeln!(out, "{}", shown_payload(message))?,
                (false, false) => out.write_all(&message.bytes()).and_then(|()| out.write_all(b"\n"))?,
            }
        }
        out.flush()?;
        if let Some(id) = page.lease.as_ref().filter(|_| lease.is_some()) {
            writeln!(io::stderr(), "lease {id}")?;
        }
        // A file must have them before the queue lets them go. Pipes and terminals cannot be synced.
        match rustix::fs::fdatasync(io::stdout()) {
            Ok(()) | Err(Errno::INVAL | Errno::ROFS | Errno::NOTSUP) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
