//! Gathers a [`Status`] from a node's parts.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use towline_connector::Target;
use towline_pipeline::{EVENT_QUEUE, is_hidden_queue};
use towline_settings::mask;
use towline_store::{QueueId, QueueStatus, Reader};

use super::level::Level;
use super::{ListenerReport, MapReport, Monitor, QueueReport, Status, TransportReport};
use crate::config::Config;

impl Monitor {
    pub(super) fn snapshot(&self) -> Status {
        let parts = &self.parts;
        let config = parts.config();
        let disk_free_bytes = parts.logs.free_bytes();
        let declared: HashSet<&String> = config.policies().map(|(name, _)| name).collect();
        let backout_queues = config.backout_queues();
        let routing = parts.pipeline.routing();
        let mut reader = parts.store.reader();
        let mut queues = IndexMap::new();
        let mut transports = IndexMap::new();
        for queue in parts.store.statuses().into_iter().filter(|queue| !is_hidden_queue(&queue.name)) {
            let route = routing.routes.get(&queue.name);
            let is_flowing = route.is_some_and(|route| route.transport.status().borrow().is_flowing());
            let mut report = self.report_queue(&queue, &config, is_flowing, &mut reader, disk_free_bytes);
            report.declared = declared.contains(&queue.name);
            report.max_storage.take_if(|_| !report.declared);
            report.takes_dead_letters = backout_queues.contains(queue.name.as_str());
            queues.insert(queue.name, report);
        }
        for (name, route) in &routing.routes {
            let status = route.transport.status().borrow().clone();
            let queue = queues.swap_remove(name).unwrap_or_default();
            let mapping_log_gaps = route.log.as_ref().map(|log| log.gaps());
            transports.insert(
                name.clone(),
                TransportReport { status, queue, stores: route.stores, mapping_log_gaps },
            );
        }
        queues.retain(|_, queue| queue.declared || queue.depth > 0);
        queues.sort_keys();
        let problem_details = self.problems();
        let stopped_channels =
            config.receiving_channels().filter(|name| parts.queues.is_channel_stopped(name));
        Status {
            node: parts.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_hash: config.hash.clone(),
            time_zone: TimeZone::system().iana_name().map(Into::into),
            time: Timestamp::now(),
            stopped_channels: stopped_channels.cloned().collect(),
            running: self.is_running(),
            problems: problem_details.iter().map(|problem| problem.text.clone()).collect(),
            problem_details,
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
        config: &Config,
        is_flowing: bool,
        reader: &mut Reader,
        disk_free: Option<u64>,
    ) -> QueueReport {
        let store = &self.parts.store;
        let id = QueueId::of(&queue.name);
        let oldest_age = reader.oldest_age(id).unwrap_or_default();
        let mut room = store.room(id);
        room.bytes = room.bytes.min(disk_free.unwrap_or(u64::MAX));
        let trend = self.history.trend(queue, room, is_flowing).unwrap_or_default();
        let Level { used, when_full, is_full } = self.level(queue, config);
        let capacity = store.capacity(id);
        // A backlog stops growing once its oldest messages expire.
        let ttl = config.transports.get(&queue.name).and_then(|transport| transport.policy.ttl);
        let full_in = trend.full_in.filter(|seconds| ttl.is_none_or(|ttl| *seconds < ttl.as_secs_f64()));
        QueueReport {
            depth: queue.ledger.queued,
            stored_bytes: queue.bytes,
            oldest_age_seconds: oldest_age.map(|age| age.as_secs_f64()),
            max_storage: Some(capacity.bytes),
            max_depth: Some(capacity.messages).filter(|depth| *depth < u64::MAX),
            used,
            when_full,
            is_full,
            last_minute: trend.last_minute,
            rates: trend.rates,
            full_in_seconds: full_in.filter(|_| !is_full && queue.name != EVENT_QUEUE),
            empty_in_seconds: trend.empty_in,
            first_expiry_in_seconds: oldest_age
                .and_then(|age| store.first_expiry(id, age))
                .map(|time| time.as_secs_f64()),
            open_gets: self.parts.queues.open_gets(&queue.name),
            ledger: queue.ledger,
            ..QueueReport::default()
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
