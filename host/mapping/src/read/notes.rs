//! What an event's JSON must add to its values, so that it reads the same again with no other event beside it.

use super::InputSchema;
use crate::error::Ambiguity;
use crate::inputs::Input;
use crate::write::json_string;
use crate::{Event, Fault, Inputs};

pub(super) const MAX_CLOCKS: usize = u32::BITS as usize;

/// For each of [`InputSchema::clock_notes`], a bit that says whether the order chose its time, and one for the later.
#[derive(Clone, Copy, Default)]
pub(super) struct Notes {
    chosen: u32,
    later: u32,
}

/// The name of a note in an event's JSON.
pub(super) fn note_name(note: &Input) -> Vec<u8> {
    let mut name = Vec::new();
    json_string(note.key.as_bytes(), &mut name);
    name
}

impl Notes {
    /// Takes the choices that have just been made for an event.
    pub fn take_from(&mut self, event: &mut Event, inputs: &Inputs, schema: &InputSchema) {
        for (slot, clock) in event.clocks.iter_mut().enumerate() {
            if let Some(is_later) = clock.chosen.take()
                && let Some(bit) = schema.clock_notes.get_index_of(&note_name(&inputs.by_name[slot]))
            {
                self.chosen |= 1 << bit;
                self.later |= u32::from(is_later) << bit;
            }
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.chosen == 0
    }

    /// Adds the notes as members that each end with a comma. They must come before the times that they are about.
    pub fn write(self, schema: &InputSchema, out: &mut Vec<u8>) {
        for (bit, name) in
            schema.clock_notes.iter().enumerate().filter(|(bit, _)| self.chosen >> bit & 1 == 1)
        {
            out.extend_from_slice(name);
            out.extend_from_slice(if self.later >> bit & 1 == 1 { b":true," } else { b":false," });
        }
    }
}

/// The fault for a time that has been taken on trust, if the input has not confirmed it so far.
pub(super) fn unconfirmed(event: &Event, inputs: &Inputs) -> Option<Fault> {
    let (slot, time) =
        event.clocks.iter().enumerate().find_map(|(slot, clock)| Some((slot, clock.unconfirmed?)))?;
    let local = inputs.notation.calendar.zone.as_ref()?.0.to_datetime(time);
    Some(Fault::unfit(&inputs.name(slot), local.to_string().as_bytes(), Ambiguity::OutOfOrder.to_string()))
}
