//! `towline run`, and the commands about the node that it runs.

use std::io::{self, Write};
use std::pin::pin;

use tokio::signal::unix::{SignalKind, signal};
use towline_api::Client;
use towline_mapping_log::logs::Echo;
use towline_node::{Project, Reloaded};

use crate::error::{Error, Result};
use crate::output::{Report, count};
use crate::service;
use crate::session::{Session, require_running};

pub async fn run(project: &Project) -> Result {
    // The signal handlers come first, so that a signal during recovery still ends the node cleanly.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut signalled = pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let config = project.compile()?;
    let converters = project.converters(&config)?;
    project.check_code(&config)?;
    let session = tokio::select! {
        session = Session::open(project, &converters, Echo::All) => session?,
        () = &mut signalled => return Ok(()),
    };
    let Some(node) = session.client.node() else {
        let directory = project.data_dir.display();
        return Err(Error::Failed(format!(
            "the data directory {directory} is in use: another node is already running on it"
        )));
    };
    let mut outcome = node.serve().await.map_err(Error::from);
    let reloads = async {
        while hangup.recv().await.is_some() {
            // The node logs the outcome. A call goes on if this future is dropped, so stopping never cuts a reload off.
            _ = Client::in_process(node.clone(), "SIGHUP").reload().await;
        }
    };
    if outcome.is_ok() {
        service::report_ready();
        tokio::select! {
            () = signalled => {}
            () = reloads => {}
            fatal = node.supervise() => outcome = Err(fatal.into()),
        }
    }
    service::report_stopping();
    node.shut_down().await;
    outcome
}

pub async fn reload(project: &Project, report: Report) -> Result {
    let reloaded = require_running(project, "a reload needs").await?.reload().await?;
    Ok(report.print(&reloaded, print_reloaded)?)
}

fn print_reloaded(out: &mut dyn Write, reloaded: &Reloaded) -> io::Result<()> {
    let mut lists =
        vec![("added", &reloaded.added), ("changed", &reloaded.changed), ("removed", &reloaded.removed)];
    lists.retain(|(_, parts)| !parts.is_empty());
    writeln!(out, "reloaded{}", if lists.is_empty() { "; nothing has changed" } else { "" })?;
    for (what, parts) in lists {
        writeln!(out, "  {what:<8} {}", parts.join(", "))?;
    }
    for (name, depth) in &reloaded.kept {
        let messages = count(*depth, "message");
        writeln!(out, "  kept     {messages} for {name}; `towline queue retry {name} --to NAME` moves them")?;
    }
    Ok(())
}

pub async fn console(project: &Project, is_read_only: bool) -> Result {
    let link = require_running(project, "the console needs").await?.console_link(is_read_only).await?;
    let link = link
        .ok_or_else(|| Error::Failed("the node has no console; see `console.enabled`, and its log".into()))?;
    Ok(writeln!(io::stdout(), "{link}")?)
}
