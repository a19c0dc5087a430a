//! Triggers, which start a process or write a trigger message when messages arrive on a local queue.

mod process;
mod trigger;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_pipeline::Pipeline;

use self::process::Process;
use self::trigger::Trigger;
use crate::config::{LocalQueue, QueueSettings};
use crate::directory::CurrentDirectory;

/// What all of a node's triggers share.
pub struct Triggers {
    pipeline: Arc<Pipeline>,
    directory: CurrentDirectory,
    node_name: String,
    config_file: PathBuf,
    /// Why each queue's trigger last failed, until it next succeeds.
    failures: Mutex<IndexMap<String, String>>,
}

impl Triggers {
    pub fn new(
        pipeline: Arc<Pipeline>,
        directory: CurrentDirectory,
        node_name: &str,
        config_file: &Path,
    ) -> Self {
        Self {
            pipeline,
            directory,
            node_name: node_name.into(),
            config_file: config_file.into(),
            failures: Mutex::default(),
        }
    }

    /// Starts a task for each trigger in the present directory.
    pub fn start(self: &Arc<Self>, stop: &watch::Receiver<()>) -> Vec<JoinHandle<()>> {
        self.forget_failures();
        let directory = self.directory.get();
        let config_folder = self.config_file.parent().unwrap_or(Path::new(""));
        let mut processes = HashMap::new();
        for (name, settings) in &directory.definitions.processes {
            processes.insert(name, Arc::new(Process::new(name, settings, config_folder)));
        }
        let mut tasks = Vec::new();
        for (name, settings) in &directory.definitions.queues {
            if let QueueSettings::Local(LocalQueue { trigger: Some(settings), .. }) = settings
                && let Ok(queue) = directory.local(name)
            {
                let process = settings.process.as_ref().and_then(|name| processes.get(name)).cloned();
                let trigger = Trigger {
                    shared: self.clone(),
                    queue,
                    settings: settings.clone(),
                    process,
                    stop: stop.clone(),
                };
                tasks.push(tokio::spawn(Arc::new(trigger).run()));
            }
        }
        tasks
    }

    pub fn failures(&self) -> Vec<(String, String)> {
        self.failures.lock().clone().into_iter().collect()
    }

    pub fn forget_failures(&self) {
        self.failures.lock().clear();
    }

    fn set_failure(&self, queue: &str, failure: Option<String>) {
        let mut failures = self.failures.lock();
        match failure {
            Some(failure) => failures.insert(queue.into(), failure),
            None => failures.shift_remove(queue),
        };
    }
}
