//! The settings that steer the engine, whatever the destination.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{DEAD_LETTER_QUEUE, NodeFolders, TransportInfo, Unfit};
use towline_settings::{Count, Period, SettingsError, Size};

const MAX_CONCURRENCY: u16 = 256;

/// How long to wait for the destination.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For a connection to one address, with its name lookup and TLS.
    pub connection: Period,
    /// For one batch to be confirmed. After that it is in doubt, and is sent again. It grows for a destination that proves slow.
    pub execution: Period,
    /// With nothing to send for this long, disconnect. 0 stays connected.
    pub inactivity: Period,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connection: Period::seconds(10),
            execution: Period::seconds(10),
            inactivity: Period::default(),
        }
    }
}

/// What to do when the destination cannot be reached: short retries, then long ones, then stop.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// How many short retries there are.
    pub short_count: Count,
    /// The wait before each short retry.
    pub short_interval: Period,
    /// How many long retries follow. When they run out the transport stops, and keeps its messages.
    pub long_count: Count,
    /// The wait before each long retry, and the longest wait while misconfigured.
    pub long_interval: Period,
    /// The pause when the destination says "not now" and names no time of its own.
    pub message_interval: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            short_count: Count(Some(60)),
            short_interval: Period::seconds(1),
            long_count: Count(None),
            long_interval: Period::seconds(30),
            message_interval: Period::seconds(1),
        }
    }
}

/// What to do with a message that the destination refuses.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backout {
    /// After this many refusals the message is moved aside.
    pub threshold: NonZeroU32,
    /// The wait between those attempts.
    pub interval: Period,
    /// The queue that it moves to. If that is full, DEAD.LETTER; if that is too, the transport stops.
    pub queue: String,
    /// A message that has drawn nothing but 500s, timeouts and resets for this long is a suspect. If a later message is
    /// then confirmed, its failures count as refusals. 0 never suspects a message.
    pub suspect_after: Period,
}

impl Default for Backout {
    fn default() -> Self {
        let threshold = const { NonZeroU32::new(3).unwrap() };
        Self {
            threshold,
            interval: Period(Duration::from_millis(100)),
            queue: DEAD_LETTER_QUEUE.into(),
            suspect_after: Period::seconds(120),
        }
    }
}

/// Whether a refused message may leave a gap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnRefused {
    /// Move it aside at the backout threshold, and go on.
    #[default]
    DeadLetter,
    /// Send nothing else until it is accepted; with `order_by`, nothing else of its key.
    Hold,
}

/// The most that one batch holds.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BatchLimits {
    /// Its number of messages.
    pub max_messages: NonZeroU32,
    /// The size of its payloads. A larger message goes alone.
    pub max_bytes: Size,
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self { max_messages: const { NonZeroU32::new(5000).unwrap() }, max_bytes: Size(500_000) }
    }
}

/// A transport's `max_message_size`, if it has one.
#[derive(Debug, Clone, Copy, Default)]
pub struct SizeLimit(pub Option<Size>);

impl SizeLimit {
    /// Refuses a payload that is over the limit.
    #[inline]
    pub fn check(self, payload: &[u8]) -> Result<(), Unfit> {
        match self.0 {
            Some(Size(limit)) if payload.len() as u64 > limit => {
                Err(Unfit::new(format!("it has {} bytes, and `max_message_size` is {limit}", payload.len())))
            }
            _ => Ok(()),
        }
    }
}

/// Everything that steers one engine.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each is the transport's setting of the same name")]
pub struct Rules {
    pub load_at_init: bool,
    pub timeouts: Timeouts,
    pub retry: Retry,
    pub backout: Backout,
    pub on_refused: OnRefused,
    pub batch: BatchLimits,
    pub concurrency: NonZeroU16,
    pub order_by: Option<String>,
    pub max_message_size: SizeLimit,
    pub process_queue_first: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            load_at_init: false,
            timeouts: Timeouts::default(),
            retry: Retry::default(),
            backout: Backout::default(),
            on_refused: OnRefused::default(),
            batch: BatchLimits::default(),
            concurrency: NonZeroU16::MIN,
            order_by: None,
            max_message_size: SizeLimit::default(),
            process_queue_first: true,
        }
    }
}

impl Rules {
    /// The part of these rules that a destination may need, for a node of this name.
    pub fn info<'a>(&self, node: &'a str, folders: NodeFolders<'a>) -> TransportInfo<'a> {
        TransportInfo {
            node,
            folders,
            is_strictly_ordered: self.on_refused == OnRefused::Hold,
            concurrency: self.concurrency.get(),
            max_batch_messages: self.batch.max_messages.get(),
            execution_timeout: self.timeouts.execution.0,
        }
    }

    /// How long a message must fail before it is a suspect, if it ever is.
    pub(crate) fn suspect_after(&self) -> Option<Duration> {
        self.backout.suspect_after.unless_zero().filter(|_| self.on_refused == OnRefused::DeadLetter)
    }

    /// Refuses values that would make the engine spin, or break a promise.
    pub fn check(&self) -> Result<(), SettingsError> {
        let times = [
            ("timeouts", "connection", self.timeouts.connection),
            ("timeouts", "execution", self.timeouts.execution),
            ("retry", "short_interval", self.retry.short_interval),
            ("retry", "long_interval", self.retry.long_interval),
            ("retry", "message_interval", self.retry.message_interval),
        ];
        for (section, key, time) in times {
            time.check_above_zero(key).map_err(|error| error.under(section))?;
        }
        if self.concurrency.get() > MAX_CONCURRENCY {
            return Err(SettingsError::new(format!("the limit is {MAX_CONCURRENCY}")).under("concurrency"));
        }
        if matches!(self.max_message_size.0, Some(Size(0))) {
            return Err(SettingsError::new("this must be more than 0").under("max_message_size"));
        }
        if self.order_by.is_some() && !self.process_queue_first {
            return Err(
                SettingsError::new("keeping order needs `process_queue_first: true`").under("order_by")
            );
        }
        let gives_up_order =
            (self.concurrency.get() > 1 && self.order_by.is_none()) || !self.process_queue_first;
        if self.on_refused == OnRefused::Hold && gives_up_order {
            let error = SettingsError::new("`hold` promises strict order");
            return Err(error
                .help("it needs `concurrency: 1` or `order_by`, and `process_queue_first: true`")
                .under("on_refused"));
        }
        Ok(())
    }
}
