//! A map's `previous`: some values of the last event with the same key.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{Period, SettingsError};

use super::key::Key;
use super::remembered::Remembered;
use super::state::{FOR_EVER, nanoseconds};
use super::{MapState, PreviousEvent};
use crate::{Event, Fault, Inputs, Map};

/// The most that one event's remembered values may take, as JSON.
const MAX_REMEMBERED_BYTES: usize = 64_000;

/// Lets `when` and `compute` read the last event with the same key, sent or not, as `previous.NAME`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PreviousSettings {
    /// The values that say what the event is about, such as a station's name. Without this, all events are about one thing.
    #[schemars(extend("type" = ["string", "array"]))]
    pub(crate) key: Vec<String>,
    /// A key that has had no event for this long is forgotten. Set it where keys never return, as with serial numbers. 0 is for ever.
    ttl: Period,
}

#[derive(Debug)]
pub(super) struct Previous {
    pub key: Key,
    pub ttl_ns: u64,
    remembered: Remembered,
    /// See [`super::Trigger::paths`].
    pub paths: Vec<(String, String)>,
}

impl Previous {
    pub fn compile(
        settings: &PreviousSettings,
        inputs: &Inputs,
        remembered: &[usize],
    ) -> Result<Self, SettingsError> {
        let key = Key::of_names(&settings.key, inputs).map_err(|error| error.under("key"))?;
        let used = [key.slots(), remembered].concat();
        // A value that is not simply read may come of any input.
        let uses_all = used.iter().any(|slot| !inputs.read().any(|(read, _)| read == *slot));
        let sources = inputs.read().filter(|(slot, _)| uses_all || used.contains(slot));
        Ok(Self {
            key,
            paths: sources.map(|(slot, input)| (inputs.name(slot), input.key.to_string())).collect(),
            ttl_ns: settings.ttl.unless_zero().map_or(FOR_EVER, nanoseconds),
            remembered: Remembered::new(remembered, inputs),
        })
    }
}

impl Map {
    /// Does [`Self::evaluate`] with the last event that `state` has for this one's key, which is left in `last`.
    /// The event then takes that one's place, as a change by the event of this `index`.
    #[inline]
    pub fn evaluate_next(
        &self,
        event: &mut Event,
        index: usize,
        state: &mut MapState,
        last: &mut PreviousEvent,
    ) -> Result<bool, Fault> {
        self.evaluate_next_or(event, index, state, None, last)
    }

    /// Like [`Self::evaluate_next`], with the values in `otherwise` for a key that `state` does not know.
    #[inline]
    pub(super) fn evaluate_next_or(
        &self,
        event: &mut Event,
        index: usize,
        state: &mut MapState,
        otherwise: Option<&[u8]>,
        last: &mut PreviousEvent,
    ) -> Result<bool, Fault> {
        let Some(previous) = &self.trigger.previous else { return self.evaluate(event, None) };
        self.compute_keys(event)?;
        let key = previous.key.hash(event, &mut state.scratch);
        previous.remembered.read(state.previous.get(key, previous.ttl_ns).or(otherwise), last);
        let passes = self.evaluate_after(event, last)?;
        previous.remembered.write(event, &mut state.scratch);
        if state.scratch.len() > MAX_REMEMBERED_BYTES {
            state.scratch = Vec::new();
            let problem = "the values that the map reads from `previous` are larger than the limit of 64KB";
            return Err(Fault::Expression { text: problem.into(), discreet: None });
        }
        state.previous.set(key, &state.scratch, index);
        Ok(passes)
    }

    /// Does [`Self::evaluate`] for a logged event, with the [JSON](PreviousEvent::json) that was logged beside it.
    pub fn evaluate_again(
        &self,
        event: &mut Event,
        logged: Option<&[u8]>,
        last: &mut PreviousEvent,
    ) -> Result<bool, Fault> {
        let Some(previous) = &self.trigger.previous else { return self.evaluate(event, None) };
        self.compute_keys(event)?;
        previous.remembered.read(logged, last);
        self.evaluate_after(event, last)
    }

    fn evaluate_after(&self, event: &mut Event, last: &PreviousEvent) -> Result<bool, Fault> {
        match self.evaluate(event, last.event()) {
            // An edit has begun to read a value that was not remembered. A rejected event changes nothing, so this
            // key would fail for good if the event did not count as its first.
            Err(_) if last.is_partial() => self.evaluate(event, None),
            result => result,
        }
    }
}
