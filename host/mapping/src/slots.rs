//! The rules for filling an event's slots, which are the same for every input format.

use crate::error::excerpt;
use crate::event::Slot;
use crate::json::read_default;
use crate::scalar::ValueError;
use crate::{Event, Fault, Inputs, Value};

impl Inputs {
    /// Sets a slot, which an event may do only once.
    #[inline(always)]
    pub(crate) fn fill(&self, slot: usize, value: Slot, event: &mut Event) -> Result<(), Fault> {
        match event.slots[slot].replace(value) {
            Some(_) => Err(Fault::Repeated(self.name(slot))),
            None => Ok(()),
        }
    }

    /// Fills in the defaults, and checks that no input is missing and that each array has the right length.
    #[inline(always)]
    pub(crate) fn complete(&self, event: &mut Event) -> Result<(), Fault> {
        for (slot, input) in self.by_name.values().enumerate() {
            match (&event.slots[slot], &input.default) {
                (None | Some(Slot::Plain(Value::Absent)), Some(default)) => {
                    event.slots[slot] = None;
                    read_default(default, self, slot, event)?;
                }
                (None, None) if !input.settings.optional => return Err(Fault::Missing(self.name(slot))),
                (Some(Slot::List), _) => self.check_length(slot, event)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn check_length(&self, slot: usize, event: &Event) -> Result<(), Fault> {
        let input = &self.by_name[slot];
        let count = event.lists[slot].len();
        let is_given = |other: &usize| matches!(event.slots[*other], Some(Slot::List));
        // An array that is a default has not been read along with the others.
        let has_no_default =
            |other: &usize| input.default.is_none() && self.by_name[*other].default.is_none();
        let expected = match (input.settings.items, input.parallel_to.filter(is_given).filter(has_no_default))
        {
            (Some(wanted), _) if wanted as usize != count => format!("an array of {wanted}"),
            (_, Some(other)) if event.lists[other].len() != count => {
                format!("an array as long as `{}`", self.name(other))
            }
            _ => return Ok(()),
        };
        Err(Fault::Mistyped { field: self.name(slot), expected, found: format!("one of {count}") })
    }

    /// The fault for a value that does not suit its slot. `json` is that value.
    #[cold]
    pub(crate) fn bad_value(&self, slot: usize, error: ValueError, json: &[u8]) -> Fault {
        let field = self.name(slot);
        let found = excerpt(json);
        match error {
            ValueError::Unreadable => {
                Fault::Mistyped { field, expected: self.by_name[slot].description(), found }
            }
            ValueError::NotAnArray => Fault::Mistyped { field, expected: "an array".into(), found },
            ValueError::Ambiguous(ambiguity) => Fault::Unfit { field, found, problem: ambiguity.to_string() },
        }
    }
}
