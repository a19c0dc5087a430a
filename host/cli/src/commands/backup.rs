//! `towline backup` and `restore`

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use indicatif::DecimalBytes;
use jiff::Timestamp;
use serde_json::json;
use tokio::task::block_in_place;
use towline_api::Client;
use towline_backup::{Contents, Manifest, Totals};
use towline_mapping_log::logs::{AuditLog, AuditRecord, Inventory};
use towline_node::Project;

use crate::error::{Error, Result};
use crate::new_file::NewFile;
use crate::output::{Report, count, printable};
use crate::session::{Session, prepare_process};

#[derive(Args)]
pub struct BackupArguments {
    /// The file, such as plant1.tar.zst, which must not exist yet
    file: PathBuf,
    /// Leave out the mapping logs, their history, the audit log and the node's own log
    #[arg(long)]
    without_logs: bool,
    #[command(flatten)]
    report: Report,
}

#[derive(Args)]
pub struct RestoreArguments {
    /// What `backup` wrote
    file: PathBuf,
    #[command(flatten)]
    report: Report,
}

pub async fn backup(project: &Project, arguments: BackupArguments) -> Result {
    let BackupArguments { file, without_logs, report } = arguments;
    let data_dir = &project.data_dir;
    if !data_dir.join("queue").exists() {
        return Err(Error::Failed(format!("there is nothing to back up in {}", data_dir.display())));
    }
    let new = NewFile::create(&file)?;
    let copy = async |client: &mut Client| {
        let node = client.status().await?.node;
        let queue_files = client.begin_backup().await?;
        let contents =
            Contents { node: &node, data_dir, queue_files: &queue_files, with_logs: !without_logs };
        let totals = block_in_place(|| towline_backup::write(&contents, BufWriter::new(new.file())));
        let totals = totals.map_err(|error| Error::write(&file, error))?;
        // A node that has stopped meanwhile may have reused some of the files.
        client.end_backup(json!({"file": file, "without_logs": without_logs})).await?;
        Ok(totals)
    };
    let totals = Session::for_queues(project).await?.run(copy).await;
    let totals = totals.map_err(|error| error.with_progress("there is no backup"))?;
    new.finish()?;
    Ok(report.print(&totals, |out, Totals { files, bytes }| {
        writeln!(out, "wrote {} of {} to {}", count(*files, "file"), DecimalBytes(*bytes), file.display())
    })?)
}

pub fn restore(project: &Project, arguments: RestoreArguments) -> Result {
    let RestoreArguments { file, report } = arguments;
    project.check_resolved()?;
    prepare_process();
    let backup = File::open(&file).map_err(|error| Error::read(file.display(), error))?;
    let manifest = towline_backup::restore(backup, &project.data_dir)
        .map_err(|error| Error::Failed(format!("{} was not restored: {error}", file.display())))?;
    AuditLog::new(Arc::new(Inventory::load(&project.data_dir))).write(&AuditRecord {
        time: Timestamp::now(),
        by: towline_api::command_name(rustix::process::getuid().as_raw()),
        action: "restore".into(),
        options: json!({"file": file}),
        result: Some(json!(manifest)),
        error: None,
    });
    Ok(report.print(&manifest, |out, Manifest { node, time, .. }| {
        writeln!(out, "restored node {} as it was at {time:.0}", printable(node))?;
        writeln!(
            out,
            "what it accepted after that is gone, and what it had queued will be sent, perhaps again"
        )
    })?)
}
