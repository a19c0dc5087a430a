//! The rules for filling an event's slots, which are the same for every input format.

use jiff::Timestamp;

use super::{Input, Inputs, Origin};
use crate::error::{ValueError, excerpt};
use crate::event::Slot;
use crate::json::read_default;
use crate::scalar::print_time;
use crate::{Event, Fault, InputType, Value};

/// The mapping log keeps that time in microseconds, and a replay must see the same.
const ARRIVAL_DECIMALS: u8 = 6;

impl Inputs {
    /// Sets a slot, which an event may do only once.
    #[inline(always)]
    pub(crate) fn fill(&self, slot: usize, value: Slot, event: &mut Event) -> Result<(), Fault> {
        match event.slots[slot].replace(value) {
            Some(_) => Err(Fault::Repeated(self.name(slot))),
            None => Ok(()),
        }
    }

    /// Gives an event the time at which it came in, if an input wants that.
    #[inline]
    pub fn set_arrival(&self, time: Timestamp, event: &mut Event) {
        for slot in &self.arrivals {
            let time = Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time);
            event.slots[*slot] = Some(print_time(time, ARRIVAL_DECIMALS, &mut event.text));
        }
    }

    /// Ends the reading of an event. It fills the derived slots and the defaults, and checks that no input is missing
    /// and that each array has the right length.
    #[inline(always)]
    pub(crate) fn complete(&self, event: &mut Event) -> Result<(), Fault> {
        for (slot, input) in self.by_name.values().enumerate() {
            if let None | Some(Slot::List | Slot::Plain(Value::Absent)) = event.slots[slot]
                && !matches!(input.origin, Origin::Computed)
            {
                self.complete_slot(slot, input, event)?;
            }
        }
        Ok(())
    }

    fn complete_slot(&self, slot: usize, input: &Input, event: &mut Event) -> Result<(), Fault> {
        match &input.origin {
            Origin::Path => {}
            Origin::Derived(derivation) => self.derive(slot, derivation, event)?,
            Origin::List(fields) => self.complete_list(slot, fields, event)?,
            Origin::ClockNote | Origin::Arrival | Origin::Computed => return Ok(()),
        }
        match (&event.slots[slot], &input.default) {
            _ if input.is_in_list => Ok(()),
            (None | Some(Slot::Plain(Value::Absent)), Some(default)) => {
                read_default(default, self, slot, event)
            }
            (None, None) if !input.may_be_missing => Err(Fault::Missing(self.name(slot))),
            (Some(Slot::List), _) => self.check_length(slot, event),
            _ => Ok(()),
        }
    }

    /// Checks that an array has as many items as its `items` says, and as the arrays that are parallel to it.
    fn check_length(&self, slot: usize, event: &Event) -> Result<(), Fault> {
        let input = &self.by_name[slot];
        let count = event.lists[slot].len();
        let is_given = |other: &usize| matches!(event.slots[*other], Some(Slot::List));
        // An array that is a default has not been read along with the others.
        let has_no_default =
            |other: &usize| input.default.is_none() && self.by_name[*other].default.is_none();
        match (input.settings.items, input.parallel_to.filter(is_given).filter(has_no_default)) {
            (Some(wanted), _) if wanted as usize != count => Err(Fault::Mistyped {
                field: self.name(slot),
                expected: format!("an array of {wanted}"),
                found: format!("one of {count}"),
            }),
            (_, Some(other)) if event.lists[other].len() != count => {
                Err(self.wrong_length(slot, other, event))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn wrong_length(&self, slot: usize, other: usize, event: &Event) -> Fault {
        Fault::Mistyped {
            field: self.name(slot),
            expected: format!("an array as long as `{}`", self.name(other)),
            found: format!("one of {}", event.lists[slot].len()),
        }
    }

    /// The fault for a value that does not suit its slot. `json` is that value.
    #[cold]
    pub(crate) fn bad_value(&self, slot: usize, error: ValueError, json: &[u8]) -> Fault {
        let settings = &self.by_name[slot].settings;
        let field = self.name(slot);
        let found = excerpt(json);
        let is_word = matches!(json, [b'"', ..]) && !json.iter().any(u8::is_ascii_digit);
        let takes_words = matches!(settings.kind, InputType::String | InputType::Bytes);
        let expected = settings.description();
        match error {
            ValueError::Unreadable if is_word && !takes_words => Fault::Word { field, expected, found },
            ValueError::Unreadable => Fault::Mistyped { field, expected, found },
            ValueError::NoReading => Fault::NoReading { field, expected, found },
            ValueError::NotAnArray => Fault::Mistyped { field, expected: "an array".into(), found },
            ValueError::Ambiguous(ambiguity) => {
                Fault::Unfit { field, found, problem: ambiguity.to_string(), discreet: None }
            }
        }
    }
}
