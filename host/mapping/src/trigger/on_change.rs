//! A map's `on_change`: whether an event differs from the last one that was sent with the same key.
//!
//! It stores these bytes for each key. Integers and floats are little-endian.
//!
//! | Part | Bytes |
//! |---|---|
//! | what is compared exactly | a hash of those values, and of the names of all that are compared (16) |
//! | for each deadband | the value, or NaN if it had none (8) |
//! | for each queue, until the event is known to be delivered | a hash of its name (8), and how many messages it had accepted (8) and lost (8) before |

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;
use xxhash_rust::xxh3::xxh3_64;

use super::MapState;
use super::key::{Key, fingerprint};
use super::state::FOR_EVER;
use super::table::take;
use crate::{Event, InputType, Inputs};

/// Sends an event only if it differs from the last one that was sent with the same key.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OnChangeSettings {
    /// The values that say what the event is about, such as a sensor's name. Without this, all events are about one thing.
    #[schemars(extend("type" = ["string", "array"]))]
    key: Vec<String>,
    /// The inputs and computed values to compare, beside those in `deadband`. Without either, all but the key and the timestamps.
    #[schemars(extend("type" = ["string", "array"]))]
    inputs: Vec<String>,
    /// For numbers, by name: a change of no more than this is none.
    deadband: IndexMap<String, f64>,
}

#[derive(Debug)]
pub(super) struct OnChange {
    pub key: Key,
    exact: Key,
    /// In the order of their names.
    deadbands: Vec<(usize, f64)>,
    /// A hash of those names, which keeps one value's level from being taken for another's after an edit.
    deadbands_fingerprint: u64,
}

/// How many messages have entered one of a map's queues, and left it.
#[derive(Debug)]
pub(super) struct QueueCounts {
    /// A hash of its name.
    queue: u64,
    accepted: u64,
    departed: u64,
    /// How many messages have left without being delivered.
    lost: u64,
    /// True if `accepted` may lack events that have been remembered as sent.
    is_behind: bool,
}

/// What has become of an event that was sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Delivered,
    /// No queue that has got as far as the event has lost anything since.
    Pending,
    MayBeLost,
}

impl QueueCounts {
    pub fn new((name, accepted, queued, delivered): (&str, u64, u64, u64), is_behind: bool) -> Self {
        let departed = accepted.saturating_sub(queued);
        Self {
            queue: xxh3_64(name.as_bytes()),
            accepted,
            departed,
            lost: departed.saturating_sub(delivered),
            is_behind,
        }
    }

    /// The fate of an event that entered the queue when that had these counts. Waiting for the event's turn keeps a
    /// full queue's evictions from turning the filter off, which would cause more of them.
    fn fate(&self, accepted: u64, lost: u64) -> Fate {
        if self.departed <= accepted {
            Fate::Pending
        } else if self.lost != lost {
            Fate::MayBeLost
        } else if self.departed == self.accepted && !self.is_behind {
            Fate::Delivered
        } else {
            Fate::Pending
        }
    }
}

impl OnChange {
    pub fn compile(settings: &OnChangeSettings, inputs: &Inputs) -> Result<Self, SettingsError> {
        let key = Key::of_names(&settings.key, inputs).map_err(|error| error.under("key"))?;
        let named = Key::of_names(&settings.inputs, inputs).map_err(|error| error.under("inputs"))?;
        let mut deadbands = Vec::new();
        for (name, &band) in &settings.deadband {
            let slot =
                deadband_slot(name, band, inputs).map_err(|error| error.under(name).under("deadband"))?;
            deadbands.push((slot, band));
        }
        deadbands.sort_by_cached_key(|(slot, _)| inputs.name(*slot));
        let banded: Vec<usize> = deadbands.iter().map(|(slot, _)| *slot).collect();
        let mut exact = named.slots().to_vec();
        if exact.is_empty() && banded.is_empty() {
            exact = compared_by_default(inputs, &key);
        }
        exact.retain(|slot| !banded.contains(slot));
        if exact.is_empty() && banded.is_empty() {
            return Err(SettingsError::new("there is no input to compare"));
        }
        let deadbands_fingerprint = fingerprint(&banded, inputs);
        Ok(Self { key, exact: Key::new(exact, inputs), deadbands, deadbands_fingerprint })
    }

    /// Whether the event has changed, in which case it is remembered.
    pub fn has_changed(&self, event: &Event, state: &mut MapState) -> bool {
        self.compare(event, state, false)
    }

    /// Remembers an event as sent, whether or not it has changed.
    pub fn note_sent(&self, event: &Event, state: &mut MapState) {
        self.compare(event, state, true);
    }

    /// Whether an event with this one's key is remembered.
    pub fn knows(&self, event: &Event, state: &mut MapState) -> bool {
        state.last_sent.get(self.key.hash(event, &mut state.scratch), FOR_EVER).is_some()
    }

    fn compare(&self, event: &Event, state: &mut MapState, counts_as_first: bool) -> bool {
        let MapState { last_sent, queues, scratch, .. } = state;
        let key = self.key.hash(event, scratch);
        let hash = self.exact.hash(event, scratch) ^ u128::from(self.deadbands_fingerprint);
        scratch.clear();
        if let Some(last) = last_sent.get(key, FOR_EVER).filter(|_| !counts_as_first)
            && let Some(counts) = self.counts_if_same(last, hash, event)
        {
            match fate(counts, queues) {
                Fate::MayBeLost => {}
                Fate::Delivered if !counts.is_empty() => {
                    // Without its counts, it is not sent again when the queue loses another message.
                    scratch.extend_from_slice(&last[..last.len() - counts.len()]);
                    last_sent.set(key, scratch, 0);
                    return false;
                }
                Fate::Delivered | Fate::Pending => return false,
            }
        }
        scratch.extend_from_slice(&hash.to_le_bytes());
        for (slot, _) in &self.deadbands {
            scratch.extend_from_slice(&level(event, *slot).to_le_bytes());
        }
        for counts in queues.iter() {
            for count in [counts.queue, counts.accepted, counts.lost] {
                scratch.extend_from_slice(&count.to_le_bytes());
            }
        }
        last_sent.set(key, scratch, 0);
        true
    }

    /// The queues' counts that `last` ends with, unless the event differs from it.
    fn counts_if_same<'a>(&self, mut last: &'a [u8], hash: u128, event: &Event) -> Option<&'a [u8]> {
        if u128::from_le_bytes(take(&mut last)?) != hash {
            return None;
        }
        for (slot, band) in &self.deadbands {
            if !is_within(level(event, *slot), f64::from_le_bytes(take(&mut last)?), *band) {
                return None;
            }
        }
        Some(last)
    }
}

fn deadband_slot(name: &str, band: f64, inputs: &Inputs) -> Result<usize, SettingsError> {
    let slot = inputs.slot(name)?;
    let input = &inputs.by_name[slot];
    if input.settings.kind.is_number() && !input.is_array && band >= 0.0 {
        Ok(slot)
    } else {
        Err(SettingsError::new("a deadband is 0 or more, and for an input that is one number"))
    }
}

/// All inputs and computed values, and the fields of lists, but for the key and the timestamps.
fn compared_by_default(inputs: &Inputs, key: &Key) -> Vec<usize> {
    let mut slots = Vec::new();
    for (slot, _) in inputs.visible() {
        slots.push(slot);
        slots.extend(inputs.fields_of(slot).map(|(field, _)| field));
    }
    slots.retain(|slot| {
        !key.slots().contains(slot) && inputs.by_name[*slot].settings.kind != InputType::Timestamp
    });
    slots
}

/// The worst of an event's fates in the queues that it entered with these `counts`, and that the map still has.
fn fate(mut counts: &[u8], queues: &[QueueCounts]) -> Fate {
    let mut next = || take(&mut counts).map(u64::from_le_bytes);
    let mut worst = Fate::Delivered;
    while let (Some(queue), Some(accepted), Some(lost)) = (next(), next(), next()) {
        if let Some(now) = queues.iter().find(|now| now.queue == queue) {
            worst = worst.max(now.fate(accepted, lost));
        }
    }
    worst
}

fn level(event: &Event, slot: usize) -> f64 {
    event.value(slot).to_float().unwrap_or(f64::NAN)
}

fn is_within(now: f64, was: f64, band: f64) -> bool {
    // The margin covers the error of subtracting floats, so that 10.6 is within 0.5 of 10.1.
    (now.is_nan() && was.is_nan())
        || (now - was).abs() <= band + now.abs().max(was.abs()) * 4.0 * f64::EPSILON
}
