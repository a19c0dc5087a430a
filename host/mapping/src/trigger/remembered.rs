//! The values that `previous` remembers of an event, as a JSON object. The store and the mapping log both hold that.
//!
//! Each value is under its name, so it outlasts an edit of the others. One that no longer suits its type is not read.
//! Bytes are `{"base64": …}`, so that they cannot be taken for text.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::{Jiter, Peek};

use crate::event::Slot;
use crate::{Event, InputType, Inputs, Value};

/// The values that a map reads as `previous.NAME`.
#[derive(Debug)]
pub(super) struct Remembered {
    members: Vec<Member>,
    /// How many slots the map's events have.
    slots: usize,
}

#[derive(Debug)]
struct Member {
    name: String,
    /// The name in JSON, and a colon.
    label: String,
    slot: usize,
    kind: InputType,
    is_array: bool,
    is_optional: bool,
}

/// The event that came before the latest one, if any did. One of these is reused for a whole batch.
#[derive(Debug, Default)]
pub struct PreviousEvent {
    event: Event,
    /// This is empty if there is no such event.
    json: Vec<u8>,
    is_partial: bool,
}

impl PreviousEvent {
    /// The values that the map can read from it, as a JSON object on one line.
    #[inline]
    pub fn json(&self) -> Option<&[u8]> {
        Some(&self.json[..]).filter(|json| !json.is_empty())
    }

    /// Makes it stand for no event.
    #[inline]
    pub fn clear(&mut self) {
        self.json.clear();
        self.is_partial = false;
    }

    pub(super) fn event(&self) -> Option<&Event> {
        self.json().map(|_| &self.event)
    }

    /// Whether it lacks a value, because it was remembered before an edit of the map.
    pub(super) fn is_partial(&self) -> bool {
        self.is_partial
    }
}

impl Remembered {
    pub fn new(slots: &[usize], inputs: &Inputs) -> Self {
        let member = |&slot: &usize| {
            let name = inputs.name(slot);
            let input = &inputs.by_name[slot];
            Member {
                label: format!("{}:", serde_json::Value::from(name.as_str())),
                name,
                slot,
                kind: input.settings.kind,
                is_array: input.is_array,
                is_optional: input.may_be_missing && input.default.is_none(),
            }
        };
        Self { members: slots.iter().map(member).collect(), slots: inputs.by_name.len() }
    }

    /// Replaces the content of `out` with the event's remembered values.
    pub fn write(&self, event: &Event, out: &mut Vec<u8>) {
        out.clear();
        out.push(b'{');
        for member in &self.members {
            out.extend_from_slice(member.label.as_bytes());
            write_value(event.value(member.slot), out);
            out.push(b',');
        }
        close(b'}', out);
    }

    /// Fills `previous` with the values in `json` that the map reads. Its own JSON gets no others, since one that the
    /// map has dropped may be a secret.
    pub fn read(&self, json: Option<&[u8]>, previous: &mut PreviousEvent) {
        previous.clear();
        let Some(json) = json else { return };
        previous.event.reset(self.slots);
        previous.json.push(b'{');
        self.read_members(json, previous);
        close(b'}', &mut previous.json);
        previous.is_partial = self.members.iter().any(|member| previous.event.slots[member.slot].is_none());
    }

    /// Reads as far as the JSON is well formed.
    fn read_members(&self, text: &[u8], previous: &mut PreviousEvent) -> Option<()> {
        let mut json = Jiter::new(text);
        let mut members = self.members.iter().cycle();
        // The members come in this order unless the map has been edited, so the first try mostly finds each.
        let mut find = |name: &str| members.by_ref().take(self.members.len()).find(|each| each.name == name);
        let mut next = json.next_object().ok()?.map(&mut find);
        while let Some(member) = next {
            let peek = json.peek().ok()?;
            let start = json.current_index();
            json.known_skip(peek).ok()?;
            let value = json.slice_to_current(start);
            if let Some(member) = member
                && let Some(slot) = member.read(&mut Jiter::new(value), &mut previous.event)
            {
                previous.event.slots[member.slot] = Some(slot);
                previous.json.extend_from_slice(member.label.as_bytes());
                // In valid JSON a line break can only be white space.
                previous.json.extend(value.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
                previous.json.push(b',');
            }
            next = json.next_key().ok()?.map(&mut find);
        }
        Some(())
    }
}

impl Member {
    fn read(&self, json: &mut Jiter, event: &mut Event) -> Option<Slot> {
        match json.peek().ok()? {
            Peek::Null => self.is_optional.then_some(Slot::Plain(Value::Absent)),
            _ if !self.is_array => self.read_item(json, event),
            _ => {
                let list = event.begin_list(self.slot);
                let mut next = json.next_array().ok()?;
                while next.is_some() {
                    let item = self.read_item(json, event)?;
                    event.lists[self.slot].push(item);
                    next = json.array_step().ok()?;
                }
                Some(list)
            }
        }
    }

    fn read_item(&self, json: &mut Jiter, event: &mut Event) -> Option<Slot> {
        let peek = json.peek().ok()?;
        if peek == Peek::Null {
            return json.known_null().ok().map(|()| Slot::Plain(Value::Absent));
        } else if peek.is_num() {
            return self.read_number(str::from_utf8(json.known_number_bytes(peek).ok()?).ok()?, event);
        }
        match self.kind {
            InputType::Bool => Some(Slot::Plain(Value::Bool(json.next_bool().ok()?))),
            InputType::String => Some(Slot::Text(append(json.next_str().ok()?, event))),
            InputType::Timestamp => {
                let text = json.next_str().ok()?;
                Some(Slot::Time(text.parse().ok()?, append(text, event)))
            }
            InputType::Bytes => {
                let start = event.bytes.len();
                json.next_object().ok()??;
                BASE64_STANDARD.decode_vec(json.next_str().ok()?, &mut event.bytes).ok()?;
                json.next_key().ok()?.is_none().then_some(Slot::Bytes(start..event.bytes.len()))
            }
            _ => None,
        }
    }

    fn read_number(&self, digits: &str, event: &mut Event) -> Option<Slot> {
        let value = match self.kind {
            InputType::Decimal if !digits.contains(['e', 'E']) => {
                return Some(Slot::Decimal(append(digits, event)));
            }
            InputType::Float32 => {
                Value::Float32(digits.parse().ok().filter(|float: &f32| float.is_finite())?)
            }
            InputType::Float64 => {
                Value::Float64(digits.parse().ok().filter(|float: &f64| float.is_finite())?)
            }
            kind => {
                let range = kind.integer_range()?;
                Value::Integer(digits.parse().ok().filter(|integer| range.contains(integer))?)
            }
        };
        Some(Slot::Plain(value))
    }
}

fn append(text: &str, event: &mut Event) -> Range<usize> {
    event.text.push_str(text);
    event.text.len() - text.len()..event.text.len()
}

// Writing to a vector cannot fail, and neither can encoding into enough room, so those results are dropped.
fn write_value(value: Value, out: &mut Vec<u8>) {
    match value {
        Value::Absent => out.extend_from_slice(b"null"),
        Value::Text(text) | Value::Time(_, text) => _ = serde_json::to_writer(out, text),
        Value::Bytes(bytes) => {
            out.extend_from_slice(br#"{"base64":""#);
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            _ = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
            out.extend_from_slice(br#""}"#);
        }
        Value::List(list) => {
            out.push(b'[');
            for item in list.items() {
                write_value(item, out);
                out.push(b',');
            }
            close(b']', out);
        }
        _ => value.write(out),
    }
}

/// Ends an object or an array, in place of the comma after its last member.
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
