//! Gathers a [`Status`] from a node's parts.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use indexmap::{IndexMap, IndexSet};
use towline_connector::Target;
use towline_pipeline::{EVENT_QUEUE, is_hidden_queue};
use towline_settings::mask;
use towline_store::{QueueId, QueueStatus, Reader};

use super::{ListenerReport, MapReport, Monitor, QueueReport, Status, TransportReport};
use crate::config::Config;

/// One minute's growth cannot forecast further ahead than this.
const HORIZON_SECONDS: f64 = 30.0 * 86_400.0;

impl Monitor {
    pub(super) fn snapshot(&self) -> Status {
        let parts = &self.parts;
        let config = parts.config();
        let disk_free_bytes = parts.logs.free_bytes();
        let declared: HashSet<&String> = config.policies().map(|(name, _)| name).collect();
        let mut reader = parts.store.reader();
        let mut queues = IndexMap::new();
        for queue in parts.store.statuses().into_iter().filter(|queue| !is_hidden_queue(&queue.name)) {
            let report =
                self.report_queue(&queue, declared.contains(&queue.name), &mut reader, disk_free_bytes);
            queues.insert(queue.name, report);
        }
        let mut transports = IndexMap::new();
        for (name, route) in &parts.pipeline.routing().routes {
            let status = route.transport.status().borrow().clone();
            let mut queue = queues.swap_remove(name).unwrap_or_default();
            // A queue that is being delivered has bursts, which say nothing of its future.
            if !status.storing_and_forwarding {
                queue.full_in_seconds = None;
                queue.empty_in_seconds = None;
            }
            let mapping_log_gaps = route.log.as_ref().map(|log| log.gaps());
            transports.insert(name.clone(), TransportReport { status, queue, mapping_log_gaps });
        }
        queues.retain(|_, queue| queue.declared || queue.depth > 0);
        queues.sort_keys();
        Status {
            node: parts.name.clone(),
            running: self.is_running(),
            problems: self.problems().into_iter().map(|problem| problem.text).collect(),
            incidents: parts.pipeline.incidents().reports(),
            console: self.console_address.lock().clone(),
            disk_free_bytes,
            listeners: self.report_listeners(&config),
            transports,
            queues,
            receivers: parts.queues.receivers(),
            maps: self.report_maps(&config),
        }
    }

    fn report_queue(
        &self,
        queue: &QueueStatus,
        declared: bool,
        reader: &mut Reader,
        disk_free: Option<u64>,
    ) -> QueueReport {
        let store = &self.parts.store;
        let id = QueueId::of(&queue.name);
        let oldest_age = reader.oldest_age(id).unwrap_or_default();
        let mut room = store.room(id);
        room.bytes = room.bytes.min(disk_free.unwrap_or(u64::MAX));
        let trend = self.history.trend(queue, room).unwrap_or_default();
        QueueReport {
            declared,
            depth: queue.ledger.queued,
            stored_bytes: queue.bytes,
            oldest_age_seconds: oldest_age.map(|age| age.as_secs_f64()),
            max_storage: declared.then(|| store.capacity(id).bytes),
            rates: trend.rates,
            full_in_seconds: trend
                .full_in
                .filter(|seconds| *seconds < HORIZON_SECONDS && queue.name != EVENT_QUEUE),
            empty_in_seconds: trend.empty_in,
            first_expiry_in_seconds: oldest_age
                .and_then(|age| store.first_expiry(id, age))
                .map(|time| time.as_secs_f64()),
            open_gets: self.parts.queues.open_gets(&queue.name),
            ledger: queue.ledger,
        }
    }

    fn report_listeners(&self, config: &Config) -> IndexMap<String, ListenerReport> {
        let states = self.parts.listeners.lock();
        let reports = config.listeners.iter().map(|(name, listener)| {
            let state = states.get(name);
            let report = ListenerReport {
                kind: listener.kind.into(),
                address: state.map(|state| mask(&state.address.lock()).into()),
                to: listener.info.target.clone().map(|(Target::Map(name) | Target::Transport(name))| name),
                accepted: state.map_or(0, |state| state.accepted.load(Ordering::Relaxed)),
                refused: state.map_or(0, |state| state.rejected.load(Ordering::Relaxed)),
                trouble: state.and_then(|state| Some(mask(state.problem.lock().as_ref()?).into())),
            };
            (name.clone(), report)
        });
        reports.collect()
    }

    fn report_maps(&self, config: &Config) -> IndexMap<String, MapReport> {
        let reports = config.converters.iter().map(|(name, converter)| {
            let transports: IndexSet<_> =
                converter.maps.iter().flat_map(|map| map.transports.clone()).collect();
            let counts = self.parts.pipeline.map_counts(name);
            let transports = transports.into_iter().collect();
            (name.clone(), MapReport { transports, failed: counts.failed, filtered: counts.filtered })
        });
        reports.collect()
    }
}
