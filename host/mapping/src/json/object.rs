//! Reads one JSON object into an event's slots.

use jiter::{Jiter, Peek};

use super::{JsonError, shape};
use crate::error::ValueError;
use crate::event::Slot;
use crate::paths::{Branch, EVERY, Node};
use crate::{Event, Fault, Inputs, Metadata, Value, scalar};

/// Reads the object that `json` stands at. Fields that are no inputs are passed over.
pub(crate) fn read_object(json: &mut Jiter, inputs: &Inputs, event: &mut Event) -> Result<(), JsonError> {
    let object_at = json.current_index();
    let in_object = |fault| JsonError::Content(object_at, fault);
    event.reset(inputs.by_name.len());
    read_members(json, inputs, &inputs.root, event)?;
    if event.has_none_of(&inputs.all_optional) {
        shape::check_not_wrapped(json.slice_to_current(object_at), inputs).map_err(in_object)?;
    }
    inputs.complete(event).map_err(in_object)
}

/// An event that has the inputs that `metadata` gives, and keeps them while it is reused.
pub(crate) fn read_metadata(metadata: Option<&Metadata>, inputs: &Inputs) -> Result<Event, Fault> {
    let mut event = Event::default();
    let is_wanted =
        |metadata: &&Metadata| metadata.keys().any(|name| inputs.root.children.contains_key(name));
    let Some(metadata) = metadata.filter(is_wanted) else { return Ok(event) };
    // A map with string keys always serialises.
    let text = serde_json::to_vec(metadata).unwrap_or_default();
    event.reset(inputs.by_name.len());
    read_members(&mut Jiter::new(&text), inputs, &inputs.root, &mut event).map_err(|error| {
        match error.locate(&text).1 {
            Fault::NoReading { field, .. } => Fault::Missing(field),
            fault => fault,
        }
    })?;
    event.keep_values();
    Ok(event)
}

/// Puts an input's default in its slot.
pub(crate) fn read_default(
    default: &str,
    inputs: &Inputs,
    slot: usize,
    event: &mut Event,
) -> Result<(), Fault> {
    let text = default.as_bytes();
    event.slots[slot] = None;
    read_slot(&mut Jiter::new(text), inputs, slot, event).map_err(|error| error.locate(text).1)
}

/// The default of a list's field, for one object.
pub(crate) fn read_default_item(
    default: &str,
    inputs: &Inputs,
    slot: usize,
    event: &mut Event,
) -> Result<Slot, Fault> {
    let text = default.as_bytes();
    read_value(&mut Jiter::new(text), inputs, slot, event).map_err(|error| error.locate(text).1)
}

#[inline]
fn read_members(
    json: &mut Jiter,
    inputs: &Inputs,
    branch: &Branch,
    event: &mut Event,
) -> Result<(), JsonError> {
    let mut likely = 0;
    let mut find = |name: &str| match branch.find(name, likely) {
        Some(child) => {
            likely = child + 1;
            Some(&branch.children[child])
        }
        None => branch.find_joined(name),
    };
    let mut member = json.known_object()?.map(&mut find);
    while let Some(node) = member {
        match node {
            None => json.next_skip()?,
            Some(Node::Value(slot)) => read_slot(json, inputs, *slot, event)?,
            Some(node) => read_node(json, inputs, node, event)?,
        }
        member = json.next_key()?.map(&mut find);
    }
    Ok(())
}

fn read_node(json: &mut Jiter, inputs: &Inputs, node: &Node, event: &mut Event) -> Result<(), JsonError> {
    match (node, json.peek()?) {
        (Node::Value(slot), _) => read_slot(json, inputs, *slot, event),
        (Node::Item(slot), _) => {
            read_value(json, inputs, *slot, event).map(|item| event.lists[*slot].push(item))
        }
        (Node::Branch(branch), Peek::Object) if branch.gathered.is_empty() => {
            read_members(json, inputs, branch, event)
        }
        (Node::Branch(branch), Peek::Array) if branch.wants_items() => {
            read_items(json, inputs, branch, event)
        }
        (Node::Branch(Branch { own: Some(own), .. }), _) => read_node(json, inputs, own, event),
        (Node::Branch(branch), _) => shape::skip_misfit(json, inputs, branch),
    }
}

fn read_items(
    json: &mut Jiter,
    inputs: &Inputs,
    branch: &Branch,
    event: &mut Event,
) -> Result<(), JsonError> {
    for &slot in &branch.gathered {
        let list = event.begin_list(slot);
        fill(json.current_index(), inputs, slot, list, event)?;
    }
    let mut index = 0;
    let mut item = json.known_array()?;
    while let Some(peek) = item {
        let at = json.current_index();
        match branch.children.get(EVERY).or_else(|| branch.children.get(itoa::Buffer::new().format(index))) {
            Some(node) => read_node(json, inputs, node, event)?,
            None => json.known_skip(peek)?,
        }
        index += 1;
        // Arrays that are gathered side by side must stay in step.
        for &slot in &branch.gathered {
            let list = &mut event.lists[slot];
            let input = &inputs.by_name[slot];
            if list.len() < index && (input.settings.optional || (input.list.is_some() && input.takes_null()))
            {
                list.push(Slot::Plain(Value::Absent));
            } else if list.len() != index {
                let fault = if list.len() < index { Fault::Missing } else { Fault::Repeated };
                return Err(JsonError::Content(at, fault(inputs.name(slot))));
            }
        }
        item = json.array_step()?;
    }
    Ok(())
}

#[inline(always)]
fn read_slot(json: &mut Jiter, inputs: &Inputs, slot: usize, event: &mut Event) -> Result<(), JsonError> {
    let at = json.current_index();
    let input = &inputs.by_name[slot];
    if !input.is_array {
        let value = read_value(json, inputs, slot, event)?;
        return fill(at, inputs, slot, value, event);
    } else if json.peek()? == Peek::Null && input.may_be_missing {
        json.known_null()?;
        return fill(at, inputs, slot, Slot::Plain(Value::Absent), event);
    } else if json.peek()? != Peek::Array {
        json.next_skip()?;
        let found = json.slice_to_current(at).trim_ascii();
        return Err(JsonError::Content(at, inputs.bad_value(slot, ValueError::NotAnArray, found)));
    }
    let list = event.begin_list(slot);
    let mut item = json.known_array()?;
    while item.is_some() {
        let value = read_value(json, inputs, slot, event)?;
        event.lists[slot].push(value);
        item = json.array_step()?;
    }
    fill(at, inputs, slot, list, event)
}

#[inline(always)]
fn fill(at: usize, inputs: &Inputs, slot: usize, value: Slot, event: &mut Event) -> Result<(), JsonError> {
    inputs.fill(slot, value, event).map_err(|fault| JsonError::Content(at, fault))
}

/// Reads one value that is no array.
#[inline(always)]
fn read_value(json: &mut Jiter, inputs: &Inputs, slot: usize, event: &mut Event) -> Result<Slot, JsonError> {
    let input = &inputs.by_name[slot];
    let peek = json.peek()?;
    let at = json.current_index();
    let value = match peek {
        Peek::String => scalar::from_text(json.known_str()?, input, &inputs.notation, event),
        Peek::Null => json.known_null().map(|()| scalar::from_null(input))?,
        Peek::True | Peek::False => scalar::from_bool(json.known_bool(peek)?, input, event),
        // The parser finds a float's value and its end in one pass.
        _ if peek.is_num() && input.settings.kind.is_float() => {
            scalar::from_float(json.known_float(peek)?, json.slice_to_current(at), input, &inputs.notation)
        }
        _ if peek.is_num() => {
            scalar::from_number(json.known_number_bytes(peek)?, input, &inputs.notation, event)
        }
        _ => json.known_skip(peek).map(|()| Err(ValueError::Unreadable))?,
    };
    value.map_err(|error| JsonError::Content(at, inputs.bad_value(slot, error, json.slice_to_current(at))))
}
