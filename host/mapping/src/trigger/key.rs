//! Hashes some of an event's values. These hashes are stored, so what goes into them must never change.

use towline_settings::SettingsError;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::{Event, Inputs, Value};

// No UTF-8 text has these bytes.
const END_OF_ARRAY: u8 = 0xfd;
const ABSENT: u8 = 0xfe;
const END_OF_VALUE: u8 = 0xff;

/// Values that are compared together, such as those of a key.
#[derive(Debug)]
pub(super) struct Key {
    /// In the order of their names, so that the order in the settings does not matter.
    slots: Vec<usize>,
    /// A hash of those names.
    pub fingerprint: u64,
}

impl Key {
    pub fn new(mut slots: Vec<usize>, inputs: &Inputs) -> Self {
        slots.sort_by_cached_key(|slot| inputs.name(*slot));
        slots.dedup();
        Self { fingerprint: fingerprint(&slots, inputs), slots }
    }

    /// The values of these names. A list of objects stands for all of its fields.
    pub fn of_names(names: &[String], inputs: &Inputs) -> Result<Self, SettingsError> {
        let mut slots = Vec::new();
        for name in names {
            let slot = inputs.slot(name)?;
            slots.push(slot);
            slots.extend(inputs.fields_of(slot).map(|(field, _)| field));
        }
        Ok(Self::new(slots, inputs))
    }

    pub fn slots(&self) -> &[usize] {
        &self.slots
    }

    #[inline]
    pub fn hash(&self, event: &Event, scratch: &mut Vec<u8>) -> u128 {
        scratch.clear();
        for slot in &self.slots {
            write(event.value(*slot), scratch);
        }
        xxh3_128_with_seed(scratch, self.fingerprint)
    }
}

/// A hash of the names of some slots.
pub(super) fn fingerprint(slots: &[usize], inputs: &Inputs) -> u64 {
    let mut names = Vec::new();
    for slot in slots {
        write(Value::Text(&inputs.name(*slot)), &mut names);
    }
    xxh3_64(&names)
}

/// Writes bytes that are the same only for equal values. Trailing zeros make no difference to a number or a time.
fn write(value: Value, out: &mut Vec<u8>) {
    match value {
        Value::Absent => out.push(ABSENT),
        Value::Decimal(digits) if digits.contains('.') => {
            out.extend_from_slice(digits.trim_end_matches('0').trim_end_matches('.').as_bytes());
        }
        Value::Time(time, _) => out.extend_from_slice(&time.as_nanosecond().to_le_bytes()),
        Value::Bytes(bytes) => {
            out.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
            out.extend_from_slice(bytes);
        }
        Value::List(list) => {
            for item in list.items() {
                write(item, out);
            }
            out.push(END_OF_ARRAY);
        }
        _ => value.write(out),
    }
    out.push(END_OF_VALUE);
}
