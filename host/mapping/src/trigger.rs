//! Whether an event is to be sent: a map's `when` and `on_change`.

mod previous;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;
use xxhash_rust::xxh3::xxh3_128;

pub use self::previous::PreviousSettings;
use crate::condition::Condition;
use crate::{Event, Fault, Inputs, Value};

/// With more keys than this, all are forgotten. Each key then sends one event that has not changed.
const MAX_KEYS: usize = 100_000;

/// Sends an event only if it differs from the last one that was sent with the same key.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OnChangeSettings {
    /// The inputs that say what the event is about, such as a sensor's name. Without this, all events are about one thing.
    #[schemars(extend("type" = ["string", "array"]))]
    key: Vec<String>,
    /// The inputs to compare, beside those in `deadband`. Without either, all but the key and the timestamps.
    #[schemars(extend("type" = ["string", "array"]))]
    inputs: Vec<String>,
    /// For numbers, by name: a change of no more than this is none.
    deadband: IndexMap<String, f64>,
}

/// A map's conditions.
#[derive(Debug, Default)]
pub struct Trigger {
    when: Option<Condition>,
    on_change: Option<OnChange>,
}

#[derive(Debug)]
struct OnChange {
    /// A hash of the settings, mixed into each key so that what was remembered under other settings is not found.
    salt: u128,
    key: Vec<usize>,
    exact: Vec<usize>,
    deadbands: Vec<(usize, f64)>,
}

/// The last event that was sent for a key.
#[derive(Debug)]
struct LastSent {
    /// A hash of the inputs that are compared exactly.
    hash: u128,
    /// The values of the inputs that have a deadband.
    levels: Vec<Option<f64>>,
    /// The map's queues just before it entered them. This is dropped once it is known to have been delivered.
    queues: Option<Arc<[QueueCounts]>>,
}

/// How many messages have entered one of a map's queues, and left it.
#[derive(Debug)]
struct QueueCounts {
    accepted: u64,
    departed: u64,
    /// How many messages have left without being delivered.
    lost: u64,
}

impl LastSent {
    /// Whether a queue has lost messages since the event entered it, and has got as far as the event. Waiting for the
    /// event's turn keeps a full queue's evictions from turning the filter off, which would cause more of them.
    fn may_be_lost(&mut self, now: &[QueueCounts]) -> bool {
        let Some(then) = &self.queues else { return false };
        let pairs = || then.iter().zip(now);
        if pairs().all(|(then, now)| now.lost == then.lost && now.departed == now.accepted) {
            self.queues = None;
            return false;
        }
        pairs().any(|(then, now)| now.lost != then.lost && now.departed > then.accepted)
    }
}

/// What a map remembers from event to event. Changes count only once they are kept.
#[derive(Debug, Default)]
pub struct MapState {
    kept_sequence: u64,
    sequence: u64,
    kept: HashMap<u128, LastSent>,
    changed: HashMap<u128, LastSent>,
    /// The map's queues, as they were last observed.
    queues: Arc<[QueueCounts]>,
    scratch: Vec<u8>,
}

impl MapState {
    /// The state of a map whose last sequence number was `sequence`.
    pub fn new(sequence: u64) -> Self {
        Self { kept_sequence: sequence, sequence, ..Self::default() }
    }

    /// The number of the last event.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Takes the next sequence number.
    pub fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// Takes how many messages each of the map's queues has accepted, still holds, and has delivered. A change that
    /// may have left one undelivered no longer counts as sent.
    pub fn observe(&mut self, ledgers: impl Iterator<Item = (u64, u64, u64)>) {
        let counts = |(accepted, queued, delivered): (u64, u64, u64)| {
            let departed = accepted.saturating_sub(queued);
            QueueCounts { accepted, departed, lost: departed.saturating_sub(delivered) }
        };
        self.queues = ledgers.map(counts).collect();
    }

    /// Records that the events since the last [`Self::keep`] may or may not be delivered. Their numbers are used up,
    /// and their keys are unknown until they are kept. Returns true if they took any numbers.
    pub fn keep_in_doubt(&mut self) -> bool {
        for key in self.changed.keys() {
            self.kept.remove(key);
        }
        std::mem::replace(&mut self.kept_sequence, self.sequence) != self.sequence
    }

    /// Keeps the changes since the last call, because their events have been accepted.
    pub fn keep(&mut self) {
        if self.kept.len() > MAX_KEYS {
            self.kept.clear();
        }
        self.kept.extend(std::mem::take(&mut self.changed));
        self.kept_sequence = self.sequence;
    }

    /// Undoes the changes since the last [`Self::keep`], because their events have been rejected.
    pub fn roll_back(&mut self) {
        self.sequence = self.kept_sequence;
        self.changed = HashMap::new();
    }

    fn hash(&mut self, event: &Event, slots: &[usize]) -> u128 {
        self.scratch.clear();
        for value in slots.iter().map(|slot| event.value(*slot)) {
            match value {
                // Trailing zeros are no change.
                Value::Decimal(digits) if digits.contains('.') => {
                    self.scratch.extend(digits.trim_end_matches('0').trim_end_matches('.').bytes())
                }
                _ => value.write(&mut self.scratch),
            }
            self.scratch.push(if let Value::Absent = value { 0xfe } else { 0xff });
        }
        xxh3_128(&self.scratch)
    }
}

impl Trigger {
    pub(crate) fn compile(
        when: Option<&str>,
        on_change: Option<&OnChangeSettings>,
        inputs: &Inputs,
    ) -> Result<Self, SettingsError> {
        Ok(Self {
            when: when
                .map(|text| Condition::compile(text, inputs))
                .transpose()
                .map_err(|error| error.under("when"))?,
            on_change: on_change
                .map(|settings| OnChange::compile(settings, inputs))
                .transpose()
                .map_err(|error| error.under("on_change"))?,
        })
    }

    /// `remembered` are the slots that the map reads as `previous.NAME`.
    pub(crate) fn new(
        _previous: Option<&PreviousSettings>,
        on_change: Option<&OnChangeSettings>,
        inputs: &Inputs,
        _remembered: &[usize],
    ) -> Result<Self, SettingsError> {
        Self::compile(None, on_change, inputs)
    }

    /// Whether it needs a [`MapState`].
    pub fn remembers(&self) -> bool {
        self.on_change.is_some()
    }

    /// Whether the event meets the `when` condition.
    #[inline]
    pub fn allows(&self, event: &Event) -> Result<bool, Fault> {
        self.when.as_ref().map_or(Ok(true), |condition| condition.holds(event))
    }

    /// Whether the event has changed, in which case it is remembered.
    #[inline]
    pub fn has_changed(&self, event: &Event, state: &mut MapState) -> bool {
        let Some(OnChange { salt, key, exact, deadbands }) = &self.on_change else { return true };
        let key = state.hash(event, key) ^ salt;
        let hash = state.hash(event, exact);
        let numbers = || deadbands.iter().map(|(slot, _)| event.value(*slot).to_float());
        let is_steady = |levels: &[Option<f64>]| {
            numbers().zip(levels).zip(deadbands).all(|((now, was), (_, band))| is_within(now, *was, *band))
        };
        let is_same = |last: &LastSent| last.hash == hash && is_steady(&last.levels);
        let is_sent = match state.changed.get(&key) {
            Some(last) => is_same(last),
            None => {
                state.kept.get_mut(&key).is_some_and(|last| is_same(last) && !last.may_be_lost(&state.queues))
            }
        };
        if is_sent {
            return false;
        }
        let queues = Some(state.queues.clone());
        state.changed.insert(key, LastSent { hash, levels: numbers().collect(), queues });
        true
    }
}

impl OnChange {
    fn compile(settings: &OnChangeSettings, inputs: &Inputs) -> Result<Self, SettingsError> {
        let slots = |names: &[String], key: &str| {
            names
                .iter()
                .map(|name| inputs.slot(name).map_err(|error| error.under(key)))
                .collect::<Result<Vec<_>, _>>()
        };
        let band = |(name, &band): (&String, &f64)| {
            let slot = inputs.slot(name).and_then(|slot| match &inputs.by_name[slot] {
                input if input.settings.kind.is_number() && !input.is_array && band >= 0.0 => Ok(slot),
                _ => Err(SettingsError::new("a deadband is 0 or more, and for an input that is one number")),
            });
            slot.map(|slot| (slot, band)).map_err(|error| error.under(name).under("deadband"))
        };
        let key = slots(&settings.key, "key")?;
        let mut exact = slots(&settings.inputs, "inputs")?;
        let deadbands: Vec<(usize, f64)> = settings.deadband.iter().map(band).collect::<Result<_, _>>()?;
        if exact.is_empty() && deadbands.is_empty() {
            let is_compared = |slot: &usize| {
                !key.contains(slot) && inputs.by_name[*slot].settings.kind != crate::InputType::Timestamp
            };
            exact = (0..inputs.by_name.len()).filter(is_compared).collect();
        }
        exact.retain(|slot| deadbands.iter().all(|(other, _)| other != slot));
        if exact.is_empty() && deadbands.is_empty() {
            return Err(SettingsError::new("there is no input to compare"));
        }
        let salt = xxh3_128(format!("{settings:?}{:?}", inputs.by_name.keys()).as_bytes());
        Ok(Self { salt, key, exact, deadbands })
    }
}

fn is_within(now: Option<f64>, was: Option<f64>, band: f64) -> bool {
    match (now, was) {
        // The margin covers the error of subtracting floats, so that 10.6 is within 0.5 of 10.1.
        (Some(now), Some(was)) => (now - was).abs() <= band + now.abs().max(was.abs()) * 4.0 * f64::EPSILON,
        _ => now == was,
    }
}
