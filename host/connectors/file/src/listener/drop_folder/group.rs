//! Takes small files in groups, which share their syncs. Whatever is out of the ordinary is left to the way of a lone file.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use towline_connector::Rejection;
use towline_connector::files::{CheckedFile, Chunk};

use super::DropFolder;
use crate::listener::folder::{Claimed, Receipt, progress_key};

/// A larger file ends its group.
pub(super) const MAX_SMALL_BYTES: u64 = 8 * 1024;
pub(super) const MAX_FILES: usize = 128;
/// Reading a file passes between threads several times, and other files fill those waits.
const READ_AT_ONCE: usize = 4;

/// A file that has been checked, with all of its events.
struct SmallFile {
    claimed: Claimed,
    chunk: Chunk,
    receipt: Receipt,
}

impl DropFolder {
    /// Takes files that have just been claimed, in order. After a stop or an error, the rest stay claimed.
    pub(super) async fn take_group(
        self: &Arc<Self>,
        group: Vec<Claimed>,
        stop: &mut watch::Receiver<()>,
    ) -> Result<(), Rejection> {
        let reading =
            stream::iter(group).map(|claimed| async move { (self.read_small(&claimed).await, claimed) });
        let mut files = tokio::select! {
            files = reading.buffered(READ_AT_ONCE).collect::<Vec<_>>() => files.into_iter().peekable(),
            _ = stop.changed() => return Ok(()),
        };
        while files.peek().is_some() {
            let mut run = Vec::new();
            while let Some((Some(file), _)) = files.next_if(|(file, _)| file.is_some()) {
                run.push(file);
            }
            let left = self.take_run(run).await?;
            for claimed in left.into_iter().chain(files.next().map(|(_, claimed)| claimed)) {
                if self.take_alone(claimed, stop).await?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn read_small(&self, claimed: &Claimed) -> Option<SmallFile> {
        if !(1..=MAX_SMALL_BYTES).contains(&claimed.length) {
            return None;
        }
        let (CheckedFile { events, mut chunks }, receipt, _) = self.check(claimed, 0).await.ok()?;
        let chunk = chunks.recv().await?.ok().filter(|chunk| chunk.to == events)?;
        Some(SmallFile { claimed: claimed.clone(), chunk, receipt })
    }

    /// Accepts files with one commit, and puts them away. If they cannot all go in at once, it gives them back.
    async fn take_run(self: &Arc<Self>, run: Vec<SmallFile>) -> Result<Vec<Claimed>, Rejection> {
        let claims = Vec::from_iter(run.iter().map(|file| file.claimed.clone()));
        let chunks = run.iter().map(|file| (progress_key(&file.claimed.id), file.chunk.clone())).collect();
        let inspected = claims.clone();
        // The last event of a file that has grown may be cut short.
        let are_unchanged = move |_: &Self| {
            Ok(inspected.iter().all(|file| file.path.metadata().is_ok_and(|now| now.len() == file.length)))
        };
        if run.is_empty()
            || !self.on_disk(are_unchanged).await?
            || !self.files.try_submit_all(&self.map, chunks).await
        {
            return Ok(claims);
        }
        self.finish(run.into_iter().map(|file| (file.claimed, file.receipt)).collect()).await?;
        Ok(Vec::new())
    }
}
