//! A plugin's lines in the node's log.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towline_worker::Printed;

/// More lines than this would push the node's own lines out of its log.
const MAX_LINES_PER_SECOND: u32 = 100;

#[derive(Clone)]
pub(crate) struct Log {
    plugin: Arc<str>,
    /// When the present second began, and the lines in it so far.
    recent: Arc<Mutex<(Instant, u32)>>,
    /// Set if the plugin is given secrets, so that its lines are left out. A notice of that is logged once.
    hidden_notice: Option<Arc<Once>>,
}

impl Log {
    pub fn new(plugin: &str) -> Self {
        Self { plugin: plugin.into(), recent: Arc::new(Mutex::new((Instant::now(), 0))), hidden_notice: None }
    }

    /// The log for instances that are given secrets. A plugin can write one in any form, so no line is shown.
    pub fn hiding_lines(&self) -> Self {
        Self { hidden_notice: Some(Arc::new(Once::new())), ..self.clone() }
    }

    pub fn hides_lines(&self) -> bool {
        self.hidden_notice.is_some()
    }

    pub fn line(&self, line: &str) {
        if let Some(notice) = &self.hidden_notice {
            return notice.call_once(|| {
                tracing::info!("plugin {}: its lines are not shown, as its map has a secret", self.plugin);
            });
        }
        let (began, count) = &mut *self.recent.lock();
        if began.elapsed() >= Duration::from_secs(1) {
            *began = Instant::now();
            *count = 0;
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

    /// A sink that logs what the plugin writes to its standard output and error.
    pub fn printed(&self) -> Printed {
        let log = self.clone();
        Printed::new(move |line| log.line(line))
    }
}
