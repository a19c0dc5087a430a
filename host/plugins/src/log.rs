//! A plugin's lines in the node's log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towline_worker::Printed;

/// More than this would push the node's own lines out of its log.
const MAX_LINES_PER_SECOND: u32 = 100;

#[derive(Clone)]
pub(crate) struct Log {
    plugin: Arc<str>,
    /// When the present second began, and the lines in it so far.
    recent: Arc<Mutex<(Instant, u32)>>,
}

impl Log {
    pub fn new(plugin: &str) -> Self {
        Self { plugin: plugin.into(), recent: Arc::new(Mutex::new((Instant::now(), 0))) }
    }

    pub fn line(&self, line: &str) {
        let (began, count) = &mut *self.recent.lock();
        if began.elapsed() >= Duration::from_secs(1) {
            (*began, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        if *count <= MAX_LINES_PER_SECOND {
            tracing::info!("plugin {}: {line}", self.plugin);
        } else if *count == MAX_LINES_PER_SECOND + 1 {
            tracing::warn!(
                "plugin {} logs over {MAX_LINES_PER_SECOND} lines a second; the rest are dropped",
                self.plugin
            );
        }
    }

    /// For what the plugin writes to its standard output and error.
    pub fn printed(&self) -> Printed {
        let log = self.clone();
        Printed::new(move |line| log.line(line))
    }
}
