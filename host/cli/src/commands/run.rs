//! `towline run`

use std::pin::pin;

use tokio::signal::unix::{SignalKind, signal};
use towline_node::{Converters, Echo, Project};

use crate::error::{Error, Result};
use crate::session::Session;

pub async fn run(project: &Project) -> Result {
    // Listening first means that a signal during recovery still ends the node cleanly.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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
    let served = node.serve().await;
    if served.is_ok() {
        signalled.await;
    }
    node.shut_down().await;
    Ok(served?)
}
