//! Lists of objects. Each field is an array in a slot of its own, and the list's slot has an item for each object.

use super::{Inputs, Origin};
use crate::event::Slot;
use crate::json::read_default_item;
use crate::{Event, Fault, Value};

impl Inputs {
    pub(super) fn add_to_list(&mut self, list: usize, field: usize) {
        self.by_name[field].list = Some(list);
        let is_secret = self.by_name[field].settings.secret;
        let list = &mut self.by_name[list];
        list.settings.secret |= is_secret;
        if let Origin::List(fields) = &mut list.origin {
            fields.push(field);
        }
    }

    /// The slot and the own name of each field of the list in `slot`. Any other input has none.
    pub fn fields_of(&self, slot: usize) -> impl Iterator<Item = (usize, &str)> {
        let list = &self.by_name[slot];
        let fields = if let Origin::List(fields) = &list.origin { &fields[..] } else { &[] };
        fields.iter().map(|field| (*field, &self.by_name[*field].name[list.name.len() + 1..]))
    }

    /// Fills a list's slot and its fields' defaults, unless the event has none of its fields.
    pub(super) fn complete_list(
        &self,
        slot: usize,
        fields: &[usize],
        event: &mut Event,
    ) -> Result<(), Fault> {
        let is_given = |field: usize, event: &Event| matches!(event.slots[field], Some(Slot::List));
        let Some(&first) = fields.iter().find(|field| is_given(**field, event)) else { return Ok(()) };
        let count = event.lists[first].len();
        for &field in fields {
            let input = &self.by_name[field];
            if matches!(input.origin, Origin::Computed) {
                continue;
            } else if !is_given(field, event) && (input.takes_null() || count == 0) {
                fill_with_nulls(field, count, event);
            } else if !is_given(field, event) {
                return Err(Fault::Missing(self.name(field)));
            } else if event.lists[field].len() != count {
                return Err(self.wrong_length(field, first, event));
            }
            let Some(default) = &input.default else { continue };
            for index in 0..count {
                if let Slot::Plain(Value::Absent) = event.lists[field][index] {
                    event.lists[field][index] = read_default_item(default, self, field, event)?;
                }
            }
        }
        fill_with_nulls(slot, count, event);
        Ok(())
    }
}

fn fill_with_nulls(slot: usize, count: usize, event: &mut Event) {
    event.slots[slot] = Some(event.begin_list(slot));
    event.lists[slot].resize(count, Slot::Plain(Value::Absent));
}
