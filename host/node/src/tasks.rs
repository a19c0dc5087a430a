//! The tasks of a running node, in named groups that can each be stopped alone.

use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

/// Requests and batches in progress get this long to end, which leaves time to stop within 10 s.
pub(crate) const GRACE: Duration = Duration::from_secs(6);
const PORT_CLOSING: Duration = Duration::from_millis(250);

/// The groups by name, such as `listener line3`.
#[derive(Default)]
pub(crate) struct Tasks(IndexMap<String, Group>);

pub(crate) struct Group {
    /// The fingerprint of the settings that it was started with. A group with none lasts as long as the node.
    pub fingerprint: Option<u64>,
    /// True if one of its own requests can be waiting for a reload. The reload then waits only for its port to close.
    pub may_await_reload: bool,
    pub stop: watch::Sender<()>,
    pub tasks: Vec<JoinHandle<()>>,
}

impl Tasks {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn add(&mut self, name: &str, group: Group) {
        self.0.insert(name.into(), group);
    }

    /// True if a task that should last as long as the node has ended.
    pub fn has_lost_essential(&self) -> bool {
        let lasting = self.0.values().filter(|group| group.fingerprint.is_none());
        lasting.flat_map(|group| &group.tasks).any(JoinHandle::is_finished)
    }

    /// The names of the groups in which a task has panicked. The next [`Self::stop_changed`] removes them.
    pub async fn take_crashed(&mut self) -> Vec<String> {
        let mut crashed = Vec::new();
        for (name, group) in &mut self.0 {
            for task in Vec::from_iter(group.tasks.extract_if(.., |task| task.is_finished())) {
                if task.await.is_err() && group.fingerprint.take().is_some() {
                    crashed.push(name.clone());
                }
            }
        }
        crashed
    }

    /// Stops the groups whose fingerprint is no longer the one that `current` gives for their name.
    pub async fn stop_changed(&mut self, current: impl Fn(&str) -> Option<u64>) {
        let changed = self.0.extract_if(.., |name, group| current(name) != group.fingerprint);
        stop(changed.map(|(_, group)| group).collect(), true).await;
    }

    /// Stops the group of this name, and says whether it was running.
    pub async fn stop_one(&mut self, name: &str) -> bool {
        let Some(group) = self.0.shift_remove(name) else { return false };
        stop(vec![group], true).await;
        true
    }

    pub async fn stop_all(self) {
        stop(self.0.into_values().collect(), false).await;
    }
}

async fn stop(groups: Vec<Group>, is_reload: bool) {
    let deadline = Instant::now() + GRACE;
    for group in &groups {
        group.stop.send_replace(());
    }
    for Group { tasks, may_await_reload, stop: _open, .. } in groups {
        for mut task in tasks {
            if is_reload && may_await_reload {
                _ = timeout(PORT_CLOSING, task).await;
            } else if timeout_at(deadline, &mut task).await.is_err() {
                task.abort();
                _ = task.await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(fingerprint: Option<u64>) -> Group {
        let (stop, mut stopped) = watch::channel(());
        let tasks = vec![tokio::spawn(async move { _ = stopped.changed().await })];
        Group { fingerprint, may_await_reload: false, stop, tasks }
    }

    #[tokio::test]
    async fn a_reload_stops_only_what_has_changed_gone_or_crashed() {
        let mut tasks = Tasks::default();
        for (name, fingerprint) in
            [("same", Some(1)), ("changed", Some(2)), ("gone", Some(1)), ("lasting", None)]
        {
            tasks.add(name, waiting(fingerprint));
        }
        let crash = tokio::spawn(async { panic!("on purpose") });
        tasks.add("crashed", Group { tasks: vec![crash], ..waiting(Some(1)) });
        tokio::task::yield_now().await;
        assert_eq!(tasks.take_crashed().await, ["crashed"]);

        tasks.stop_changed(|name| (name != "gone" && name != "lasting").then_some(1)).await;
        assert_eq!(Vec::from_iter(tasks.0.keys()), ["same", "lasting"]);
        assert!(!tasks.has_lost_essential());
    }
}
