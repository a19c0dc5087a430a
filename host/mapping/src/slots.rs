//! The rules for filling an event's slots, which are the same for every input format.

use crate::error::{ValueError, excerpt};
use crate::event::Slot;
use crate::{Event, Fault, Inputs};

impl Inputs {
    /// Sets a slot, which an event may do only once.
    #[inline(always)]
    pub(crate) fn fill(&self, slot: usize, value: Slot, event: &mut Event) -> Result<(), Fault> {
        match event.slots[slot].replace(value) {
            Some(_) => Err(Fault::Repeated(self.name(slot))),
            None => Ok(()),
        }
    }

    /// Checks that an array has as many items as its `items` says, and as the arrays that are parallel to it.
    pub(crate) fn check_length(&self, slot: usize, event: &Event) -> Result<(), Fault> {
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
