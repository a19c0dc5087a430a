//! Rejects JSON that has the inputs in another shape than their paths say, since optional inputs would otherwise go
//! missing unnoticed.

use jiter::{Jiter, JiterError, Peek};

use super::JsonError;
use crate::paths::Branch;
use crate::{Fault, Inputs};

/// Passes over a value that `branch` cannot be read from, unless it could hold the inputs in another shape.
pub(super) fn skip_misfit(json: &mut Jiter, inputs: &Inputs, branch: &Branch) -> Result<(), JsonError> {
    let at = json.current_index();
    json.next_skip()?;
    let found = match json.slice_to_current(at).trim_ascii() {
        [b'[' | b'{', inner @ .., _] if inner.trim_ascii().is_empty() => return Ok(()),
        b"null" | b"\"\"" => return Ok(()),
        [b'[', ..] => "an array where its path has no `[*]` or index",
        [b'{', ..] => "an object where its path has `[*]`",
        [b'"', b'{' | b'[', ..] => "JSON within a string, which only a `decoder` can read, on its path",
        _ if branch.wants_items() => "a single value where its path expects an array",
        _ => return Ok(()),
    };
    let Some(slot) = branch.any_slot() else { return Ok(()) };
    let field = inputs.name(slot);
    Err(JsonError::Content(at, Fault::Misplaced { field, found }))
}

/// Rejects an event that has none of the inputs, if an object within it has one.
pub(super) fn check_not_wrapped(event: &[u8], inputs: &Inputs) -> Result<(), Fault> {
    match find_nested(&mut Jiter::new(event), inputs, 0) {
        Ok(Some(slot)) => Err(Fault::Misplaced {
            field: inputs.name(slot),
            found: "it only in a nested object; lead there with its `path`, or for an event from each, with `read.record`",
        }),
        _ => Ok(()),
    }
}

/// The parser has been through this text, so it nests no deeper than the parser's limit.
fn find_nested(json: &mut Jiter, inputs: &Inputs, depth: usize) -> Result<Option<usize>, JiterError> {
    match json.peek()? {
        Peek::Object => {
            let slot_of = |name: &str| {
                let slot = inputs.root.children.get(name).filter(|_| depth > 0)?.any_slot();
                slot.filter(|slot| inputs.all_optional.contains(slot))
            };
            let mut member = json.known_object()?.map(slot_of);
            while let Some(slot) = member {
                let found = if slot.is_some() { slot } else { find_nested(json, inputs, depth + 1)? };
                if found.is_some() {
                    return Ok(found);
                }
                member = json.next_key()?.map(slot_of);
            }
        }
        Peek::Array => {
            let mut item = json.known_array()?;
            while item.is_some() {
                if let Some(slot) = find_nested(json, inputs, depth + 1)? {
                    return Ok(Some(slot));
                }
                item = json.array_step()?;
            }
        }
        other => json.known_skip(other)?,
    }
    Ok(None)
}
