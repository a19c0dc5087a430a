//! Reports a node's status and its problems.

mod history;
mod level;
mod problems;
mod report;
mod snapshot;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::timeout;
use towline_connector::Rejection;

pub use self::history::Charts;
use self::history::History;
pub use self::problems::Problem;
pub use self::report::{
    ListenerReport, Losses, MapReport, QueueReport, Rates, Status, TransportReport, WhenFull,
};
use crate::parts::Parts;

const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);

/// Reports on a node's parts.
pub struct Monitor {
    parts: Arc<Parts>,
    history: History,
    /// True while it serves as a node, rather than being open for one command.
    is_running: AtomicBool,
    /// Why the last reload failed, if it did.
    reload_error: Mutex<Option<String>>,
    console_address: Mutex<Option<String>>,
}

impl Monitor {
    pub(crate) fn new(parts: Arc<Parts>) -> Self {
        Self {
            parts,
            history: History::default(),
            is_running: AtomicBool::new(false),
            reload_error: Mutex::default(),
            console_address: Mutex::default(),
        }
    }

    /// Reports on every listener, transport, queue and map.
    pub async fn status(&self) -> Status {
        self.catch_up().await;
        // The report reads each queue's oldest message from disk.
        block_in_place(|| self.snapshot())
    }

    /// Each queue's last five minutes.
    pub fn charts(&self) -> Charts {
        self.history.charts()
    }

    /// Says why the node can accept nothing, if so. A destination's outage is no reason, since the queue is there for that.
    pub fn unreadiness(&self) -> Option<String> {
        if self.is_running() { self.parts.store.fault() } else { Some("the node is not running".into()) }
    }

    /// Clears the problems that tell of the past, and gives their texts. Any that go on come back.
    pub async fn acknowledge(&self) -> Result<Vec<String>, Rejection> {
        self.catch_up().await;
        let mut cleared = self.parts.pipeline.incidents().acknowledge().await?;
        cleared.extend(self.end_streaks().into_iter().map(|problem| problem.text));
        Ok(cleared)
    }

    /// Waits for the logs' threads to write all lines so far, and says whether they did so in time.
    pub async fn flush_logs(&self) -> bool {
        let logs = self.parts.logs.clone();
        timeout(CATCH_UP_LIMIT, spawn_blocking(move || logs.flush())).await.is_ok()
    }

    /// Waits until recent deliveries are counted. The wait is short, since a hung disk must not hold up a report.
    pub async fn catch_up(&self) {
        self.flush_logs().await;
        self.parts.note_incidents();
        _ = timeout(CATCH_UP_LIMIT, self.parts.store.settle()).await;
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Relaxed)
    }

    pub(crate) fn set_running(&self, is_running: bool) {
        self.is_running.store(is_running, Ordering::Relaxed);
    }

    pub(crate) fn set_reload_error(&self, error: Option<String>) {
        *self.reload_error.lock() = error;
    }

    pub(crate) fn set_console_address(&self, address: Option<String>) {
        *self.console_address.lock() = address;
    }
}
