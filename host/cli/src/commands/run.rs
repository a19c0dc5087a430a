//! `towline run`, and the commands about the node that it runs.

use std::io::{self, Write};
use std::pin::pin;

use bytes::Bytes;
use tokio::signal::unix::{SignalKind, signal};
use towline_node::admin::{Caller, Request};
use towline_node::{Converters, Echo, Project, Reloaded};

use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::output::count;
use crate::session::Session;

pub async fn run(project: &Project) -> Result {
    // Listening first means that a signal during recovery still ends the node cleanly.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut signalled = pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let converters = Converters::all(project, &project.compile()?)?;
    let session = tokio::select! {
        session = Session::open(project, &converters, Echo::All) => session?,
        () = &mut signalled => return Ok(()),
    };
    let Session::Own(node, _) = session else {
        let directory = project.data_dir.display();
        return Err(Error::Failed(format!(
            "the data directory {directory} is in use: another node is already running on it"
        )));
    };
    let mut outcome = node.serve().await.map_err(Error::from);
    let reloads = async {
        while hangup.recv().await.is_some() {
            // The node logs the outcome. It has a task of its own, so that stopping never cuts it off half way.
            let node = node.clone();
            _ = tokio::spawn(async move {
                node.answer(Request::Reload, Bytes::new(), &mut Caller::new("SIGHUP")).await
            })
            .await;
        }
    };
    if outcome.is_ok() {
        tokio::select! {
            () = signalled => {}
            () = reloads => {}
            fatal = node.supervise() => outcome = Err(Error::Failed(fatal.to_string())),
        }
    }
    node.shut_down().await;
    outcome
}

pub async fn reload(project: &Project, report: Report) -> Result {
    let reloaded: Reloaded =
        Session::running(project, "a reload needs")?.ask(Request::Reload, Bytes::new()).await?;
    let print = |out: &mut dyn Write, Reloaded { added, changed, removed, kept }: &Reloaded| {
        let lists = [("added", added), ("changed", changed), ("removed", removed)];
        writeln!(
            out,
            "reloaded{}",
            if lists.iter().all(|(_, parts)| parts.is_empty()) { "; nothing has changed" } else { "" }
        )?;
        for (what, parts) in lists.iter().filter(|(_, parts)| !parts.is_empty()) {
            writeln!(out, "  {what:<8} {}", parts.join(", "))?;
        }
        kept.iter().try_for_each(|(name, depth)| {
            writeln!(
                out,
                "  kept     {} for {name}; `towline queue retry {name} --to NAME` moves them",
                count(*depth, "message")
            )
        })
    };
    Ok(report.print(&reloaded, print)?)
}

pub async fn console(project: &Project) -> Result {
    let link: Option<String> =
        Session::running(project, "the console needs")?.ask(Request::ConsoleLink, Bytes::new()).await?;
    let link = link
        .ok_or_else(|| Error::Failed("the node has no console; see `console.enabled`, and its log".into()))?;
    Ok(writeln!(io::stdout(), "{link}")?)
}
