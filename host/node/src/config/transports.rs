//! The settings of one transport, and their checks.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::{NodeFolders, OnDoubt, Registry};
use towline_delivery::{Backout, BatchLimits, Control, OnRefused, Retry, Rules, SizeLimit, Timeouts};
use towline_mapping_log::MappingLogSettings;
use towline_pipeline::{OnOverflow, TransportConfig};
use towline_plugins::PluginSettings;
use towline_queue_manager::QueueDefinitions;
use towline_settings::{Megabytes, Period, SettingsError, Size, Tree};
use towline_store::{Overflow, Policy};

use super::schema::DestinationSettings;

/// A way out: a destination, a queue in front of it, and the rules for draining that queue.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TransportSettings {
    /// Where it delivers.
    #[serde(rename = "to")]
    _to: Option<DestinationSettings>,
    /// Connect when the node starts, rather than at the first message.
    load_at_init: bool,
    /// Its state until an operator starts, stops or suspends it, which is then remembered.
    initial_state: InitialState,
    timeouts: Timeouts,
    retry: Retry,
    backout: Backout,
    on_refused: OnRefused,
    batch: BatchLimits,
    /// How many batches may be on their way at once, each on its own connection. Above 1, only `order_by` keeps any order.
    concurrency: NonZeroU16,
    /// An input or an expression, such as `serial`. Messages with one value keep their order, and wait for no others.
    order_by: Option<String>,
    /// The largest payload that the destination takes. A larger one is turned down when it is offered.
    max_message_size: Option<Size>,
    store_and_forward: StoreAndForward,
    /// Turns on the mapping log.
    mapping_log: Option<MappingLogSettings>,
    /// A plugin that makes the payloads for all of its maps.
    custom_payload: Option<PluginSettings>,
}

impl Default for TransportSettings {
    fn default() -> Self {
        Self {
            _to: None,
            load_at_init: false,
            initial_state: InitialState::Started,
            timeouts: Timeouts::default(),
            retry: Retry::default(),
            backout: Backout::default(),
            on_refused: OnRefused::default(),
            batch: BatchLimits::default(),
            concurrency: NonZeroU16::MIN,
            order_by: None,
            max_message_size: None,
            store_and_forward: StoreAndForward::default(),
            mapping_log: None,
            custom_payload: None,
        }
    }
}

/// Whether a transport delivers from the start.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InitialState {
    Started,
    Stopped,
}

/// The transport's queue on disk.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct StoreAndForward {
    /// With `false` nothing is stored: the caller waits for delivery, and hears if it fails.
    enabled: bool,
    /// How long a message may wait before it is dropped and counted as expired. 0 is for ever.
    ttl: Period,
    /// The most that the queue holds, counting 62 bytes for each message beside its payload. A bare number is MB.
    max_storage: Megabytes,
    on_overflow: OnOverflow,
    /// With `false`, new messages take turns with the backlog after an outage, and order is given up.
    process_queue_first: bool,
}

impl Default for StoreAndForward {
    fn default() -> Self {
        Self {
            enabled: true,
            ttl: Period::default(),
            max_storage: Size(1_000_000_000),
            on_overflow: OnOverflow::DiscardNew,
            process_queue_first: true,
        }
    }
}

impl TransportSettings {
    /// Checks the names of the transport's own queue and of its backout queue.
    pub fn check_queues(&self, name: &str, queues: &QueueDefinitions) -> Result<(), SettingsError> {
        if queues.names().any(|queue| queue == name) {
            return Err(SettingsError::new("a queue has this name, and the transport's own queue needs it"));
        }
        queues.check_backout_queue(&self.backout.queue)
    }

    /// Builds the transport, with the destination that `to` describes. Its fingerprint is left for the caller to set.
    pub fn compile(
        self,
        node: &str,
        folders: NodeFolders,
        to: &Tree,
        registry: &Registry,
    ) -> Result<TransportConfig, SettingsError> {
        let Self { load_at_init, timeouts, retry, backout, on_refused, batch, concurrency, .. } = self;
        let StoreAndForward { enabled, ttl, max_storage, on_overflow, process_queue_first } =
            self.store_and_forward;
        let rules = Rules {
            load_at_init,
            timeouts,
            retry,
            backout,
            on_refused,
            batch,
            concurrency,
            order_by: self.order_by.map(|expression| expression.trim().into()),
            max_message_size: SizeLimit(self.max_message_size),
            process_queue_first,
        };
        rules.check()?;
        let destination =
            registry.build_destination(to, &rules.info(node, folders)).map_err(|error| error.under("to"))?;
        if destination.capabilities().on_doubt != OnDoubt::Resend && (concurrency.get() > 1 || !enabled) {
            let error = SettingsError::new(
                "settling a batch in doubt needs `concurrency: 1`, and store and forward on",
            );
            return Err(error.under("to"));
        }
        if rules.order_by.is_some() && (destination.capabilities().on_doubt != OnDoubt::Resend || !enabled) {
            let error = SettingsError::new(
                "this needs store and forward on, and a destination that allows `concurrency`",
            );
            return Err(error.under("order_by"));
        }
        let overflow =
            if on_overflow == OnOverflow::DeleteOldest { Overflow::DeleteOldest } else { Overflow::Refuse };
        Ok(TransportConfig {
            destination,
            rules,
            initial_state: match self.initial_state {
                InitialState::Started => Control::Started,
                InitialState::Stopped => Control::Stopped,
            },
            policy: Policy {
                max_bytes: max_storage.0,
                on_overflow: overflow,
                ttl: ttl.unless_zero(),
                ..Policy::default()
            },
            on_overflow,
            stores: enabled,
            custom_payload: self.custom_payload,
            mapping_log: self.mapping_log.filter(|log| log.enabled),
            fingerprint: 0,
        })
    }
}
