//! An event as a log may show it, when a map that reads it has secret inputs.
//!
//! A secret can come under any spelling or in any place, such as `PIN` for `pin`, or again in a raw copy of the
//! message. So only the values of declared inputs that are not secret are shown.

use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use crate::paths::{Branch, EVERY, Node};
use crate::{InputSchema, Inputs};

const MASK: &[u8] = b"\"***\"";

impl Inputs {
    /// Whether any input is a secret.
    pub fn has_secrets(&self) -> bool {
        self.by_name.values().any(|input| input.settings.secret)
    }
}

impl InputSchema {
    /// Whether any of its maps has a secret input.
    pub fn has_secrets(&self) -> bool {
        self.maps.iter().any(|map| map.inputs().has_secrets())
    }

    /// Whether a secret could come from the metadata, such as a part of a topic.
    pub fn may_have_secret_metadata(&self) -> bool {
        let mut inputs = self.maps.iter().flat_map(|map| map.inputs().read());
        inputs.any(|(_, input)| input.settings.secret && input.is_nested())
    }

    /// A JSON event, with stars for every value but those of the inputs that are not secret.
    pub fn masked(&self, event: &[u8]) -> Vec<u8> {
        let inputs =
            self.maps.iter().map(|map| map.inputs()).chain(self.selector.iter().map(|(inputs, _)| inputs));
        let roots: Vec<Access> = inputs.map(|inputs| Access::Within(inputs, &inputs.root)).collect();
        let mut hidden = Vec::new();
        if find_hidden(&mut Jiter::new(event), &roots, &mut hidden).is_err() {
            return MASK.into();
        }
        let mut masked = Vec::with_capacity(event.len());
        let mut copied = 0;
        for range in hidden {
            masked.extend_from_slice(&event[copied..range.start]);
            masked.extend_from_slice(MASK);
            copied = range.end;
        }
        masked.extend_from_slice(&event[copied..]);
        masked
    }
}

/// How one map uses a JSON value.
#[derive(Clone, Copy)]
enum Access<'a> {
    Within(&'a Inputs, &'a Branch),
    /// The value is an input that is not secret.
    Shown,
    Secret,
}

impl Access<'_> {
    /// What the map reads from the member or the item that `step` names.
    fn child(self, step: &str, is_item: bool) -> Option<Self> {
        let Self::Within(inputs, branch) = self else { return is_item.then_some(self) };
        let every = branch.children.get(EVERY).filter(|_| is_item);
        match every.or_else(|| branch.children.get(step)).or_else(|| branch.find_joined(step))? {
            Node::Value(slot) | Node::Item(slot) if inputs.by_name[*slot].settings.secret => {
                Some(Self::Secret)
            }
            Node::Value(_) | Node::Item(_) => Some(Self::Shown),
            Node::Branch(branch) => Some(Self::Within(inputs, branch)),
        }
    }
}

/// Adds the ranges to hide in the value that `json` stands at.
fn find_hidden(
    json: &mut Jiter,
    accesses: &[Access],
    hidden: &mut Vec<Range<usize>>,
) -> Result<(), JiterError> {
    let children = |step: &str, is_item| -> Vec<Access> {
        accesses.iter().filter_map(|access| access.child(step, is_item)).collect()
    };
    let peek = json.peek()?;
    let start = json.current_index();
    let is_secret = accesses.iter().any(|access| matches!(access, Access::Secret));
    let is_shown = accesses.iter().any(|access| matches!(access, Access::Shown));
    let has_paths = accesses.iter().any(|access| matches!(access, Access::Within(..)));
    match peek {
        Peek::Object if has_paths && !is_secret => {
            let mut member = json.known_object()?.map(|name| children(name, false));
            while let Some(accesses) = member {
                find_hidden(json, &accesses, hidden)?;
                member = json.next_key()?.map(|name| children(name, false));
            }
        }
        Peek::Array if (has_paths || is_shown) && !is_secret => {
            let mut index = 0_usize;
            let mut item = json.known_array()?;
            while let Some(peek) = item {
                let mut accesses = children(itoa::Buffer::new().format(index), true);
                // No input is an array of arrays, so this bounds the recursion.
                accesses.retain(|access| peek != Peek::Array || !matches!(access, Access::Shown));
                find_hidden(json, &accesses, hidden)?;
                index += 1;
                item = json.array_step()?;
            }
        }
        _ => {
            json.known_skip(peek)?;
            if is_secret || !is_shown || peek == Peek::Object {
                hidden.push(start..json.current_index());
            }
        }
    }
    Ok(())
}
