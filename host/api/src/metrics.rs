//! A status, as metrics for Prometheus.

use std::fmt;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Serialize;
use towline_node::{QueueReport, Status, TransportReport};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric's labels. Their values are names from the configuration, which have nothing that needs escaping.
type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

impl Metrics {
    fn counter(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn node_gauge(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    fn queues(&mut self, status: &Status) {
        let of_transports =
            status.transports.iter().map(|(name, transport)| (name, "transport", &transport.queue));
        let all = of_transports.chain(status.queues.iter().map(|(name, queue)| (name, "local", queue)));
        let queues = Vec::from_iter(
            all.map(|(name, kind, queue)| (vec![("queue", name.clone()), ("kind", kind.into())], queue)),
        );
        let each = |value: fn(&QueueReport) -> Option<f64>| {
            queues.iter().filter_map(move |(labels, queue)| Some((labels.clone(), value(queue)?)))
        };
        self.gauge("queue_depth", "Messages that are waiting", each(|queue| Some(queue.depth as f64)));
        self.gauge(
            "queue_stored_bytes",
            "What they count for against max_storage",
            each(|queue| Some(queue.stored_bytes as f64)),
        );
        self.gauge(
            "queue_max_storage_bytes",
            "The queue's max_storage",
            each(|queue| Some(queue.max_storage? as f64)),
        );
        self.gauge(
            "queue_full",
            "1 while it refuses, evicts or blocks",
            each(|queue| Some(queue.is_full.into())),
        );
        self.gauge(
            "queue_oldest_age_seconds",
            "How long the oldest has waited",
            each(|queue| queue.oldest_age_seconds.or(Some(0.0))),
        );
        self.gauge(
            "queue_full_in_seconds",
            "When a growing backlog will be full",
            each(|queue| queue.full_in_seconds),
        );
        self.gauge(
            "queue_first_expiry_in_seconds",
            "When the first message will expire",
            each(|queue| queue.first_expiry_in_seconds),
        );
        for part in [
            "accepted",
            "delivered",
            "dead_lettered",
            "expired",
            "evicted",
            "purged",
            "moved",
            "damaged",
            "refused",
        ] {
            let count = |queue: &QueueReport| serde_json::json!(queue.ledger)[part].as_u64().unwrap_or(0);
            let help = format!("The ledger's {part} messages");
            self.counter(
                &format!("queue_{part}"),
                &help,
                queues.iter().map(|(labels, queue)| (labels.clone(), count(queue))),
            );
        }
    }

    fn transports(&mut self, status: &Status) {
        let labels = |name: &String| vec![("transport", name.clone())];
        let each = |value: fn(&TransportReport) -> u64| {
            status.transports.iter().map(move |(name, each)| (labels(name), value(each)))
        };
        let level = |value| each(value).map(|(labels, value)| (labels, value as f64));
        let states = status
            .transports
            .iter()
            .map(|(name, each)| ([labels(name), vec![("state", word(each.status.state))]].concat(), 1.0));
        self.gauge("transport_state", "1 for the state that it is in", states);
        self.gauge(
            "transport_storing_and_forwarding",
            "1 while it has a backlog from a fault or a hold",
            level(|each| each.status.storing_and_forwarding.into()),
        );
        self.gauge(
            "transport_in_doubt",
            "Messages that may or may not have arrived",
            level(|each| each.status.in_doubt),
        );
        self.counter("transport_messages_sent", "Confirmed messages", each(|each| each.status.messages_sent));
        self.counter("transport_batches_sent", "Confirmed batches", each(|each| each.status.batches_sent));
        self.counter(
            "transport_bytes_sent",
            "The size of their payloads",
            each(|each| each.status.bytes_sent),
        );
        self.counter(
            "transport_mapping_log_gaps",
            "Records that could not be logged",
            each(|each| each.mapping_log_gaps.unwrap_or(0)),
        );
    }
}

/// A label's value for a name that can be any text.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// The word that JSON has for a state or a kind.
fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

pub(crate) fn render(status: &Status, is_ready: bool) -> Result<String, fmt::Error> {
    let mut metrics = Metrics(Registry::with_prefix("towline"));
    let info = vec![
        ("node", escaped(&status.node)),
        ("version", status.version.clone()),
        ("config_hash", status.config_hash.clone()),
    ];
    metrics.gauge(
        "build_info",
        "1, with the node's name, its version and its configuration's hash",
        [(info, 1.0)],
    );
    metrics.node_gauge("ready", "1 if the node can accept events", is_ready.into());
    metrics.node_gauge("problems", "How many problems status lists", status.problems.len() as f64);
    if let Some(free) = status.disk_free_bytes {
        metrics.node_gauge("disk_free_bytes", "Room on the data directory's disk", free as f64);
    }
    let incidents = status
        .incidents
        .iter()
        .map(|each| (vec![("kind", word(each.kind)), ("source", each.source.clone())], each.count));
    metrics.counter("incidents", "Past losses and gaps", incidents);
    metrics.queues(status);
    metrics.transports(status);
    let listeners = || status.listeners.iter().map(|(name, each)| (vec![("listener", name.clone())], each));
    metrics.gauge(
        "listener_up",
        "0 while it can take nothing",
        listeners().map(|(labels, each)| (labels, each.trouble.is_none().into())),
    );
    metrics.counter("listener_accepted", "Events", listeners().map(|(labels, each)| (labels, each.accepted)));
    metrics.counter(
        "listener_refused",
        "Times that it turned something away",
        listeners().map(|(labels, each)| (labels, each.refused)),
    );
    let maps = || status.maps.iter().map(|(name, each)| (vec![("map", name.clone())], each));
    metrics.counter("map_failed", "Bad events", maps().map(|(labels, each)| (labels, each.failed)));
    metrics.counter(
        "map_filtered",
        "Events that were filtered out",
        maps().map(|(labels, each)| (labels, each.filtered)),
    );
    let mut text = String::new();
    encode(&mut text, &metrics.0)?;
    Ok(text)
}
