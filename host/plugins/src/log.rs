//! A plugin's lines in the node's log.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towline_worker::Printed;

/// More lines than this would push the node's own lines out of its log.
const MAX_LINES_PER_SECOND: u32 = 100;

/// Writes a plugin's lines to the node's log, up to a rate.
#[derive(Clone)]
pub struct Log {
    plugin: Arc<str>,
    /// When the present second began, and the lines in it so far.
    recent: Arc<Mutex<(Instant, u32)>>,
    /// Set if the plugin is given secrets, so that its lines are left out. A notice of that is logged once.
    hidden_notice: Option<Arc<Once>>,
    /// True if an error's stack goes here, and not into the error.
    takes_stacks: bool,
}

impl Log {
    /// The log of the plugin of this name.
    pub fn new(plugin: &str) -> Self {
        let recent = Arc::new(Mutex::new((Instant::now(), 0)));
        Self { plugin: plugin.into(), recent, hidden_notice: None, takes_stacks: false }
    }

    /// The log for test cases. A stack changes with each edit, so it must not be part of what they expect.
    pub(crate) fn taking_stacks(self) -> Self {
        Self { takes_stacks: true, ..self }
    }

    /// An error's message, with its stack unless that goes to the log.
    pub(crate) fn with_stack(&self, message: String, stack: &str) -> String {
        if stack.is_empty() {
            return message;
        }
        let whole = format!("{message}; {stack}");
        if !self.takes_stacks {
            return whole;
        }
        self.line(&whole);
        message
    }

    /// The log for instances that are given secrets. A plugin can write one in any form, so no line is shown.
    #[must_use]
    pub fn hiding_lines(&self) -> Self {
        Self { hidden_notice: Some(Arc::new(Once::new())), ..self.clone() }
    }

    pub(crate) fn hides_lines(&self) -> bool {
        self.hidden_notice.is_some()
    }

    /// Logs one line.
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
    pub(crate) fn printed(&self) -> Printed {
        let log = self.clone();
        Printed::new(move |line| log.line(line))
    }
}
