//! Finds the values of secret inputs in an event, so that a log can do without them.

use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use crate::Inputs;
use crate::paths::{Branch, EVERY, Node};

const MASK: &[u8] = b"\"***\"";

impl Inputs {
    /// Whether any is a secret.
    pub fn has_secrets(&self) -> bool {
        self.by_name.values().any(|input| input.settings.secret)
    }

    /// What the input of this name must be.
    pub fn expectation(&self, name: &str) -> Option<String> {
        self.by_name.get(name).map(|input| input.description())
    }

    /// A JSON event with stars for its secret inputs, whatever their values are.
    pub fn masked(&self, event: &[u8]) -> Vec<u8> {
        let (mut places, mut masked, mut copied) = (Vec::new(), Vec::with_capacity(event.len()), 0);
        if self.search(&mut Jiter::new(event), &self.root, &mut places).is_err() {
            return MASK.into();
        }
        for place in places {
            masked.extend_from_slice(&event[std::mem::replace(&mut copied, place.end)..place.start]);
            masked.extend_from_slice(MASK);
        }
        masked.extend_from_slice(&event[copied..]);
        masked
    }

    fn search(
        &self,
        json: &mut Jiter,
        branch: &Branch,
        places: &mut Vec<Range<usize>>,
    ) -> Result<(), JiterError> {
        match json.peek()? {
            Peek::Object => {
                let mut member = json.known_object()?.map(|name| branch.children.get(name));
                while let Some(node) = member {
                    self.visit(json, node, places)?;
                    member = json.next_key()?.map(|name| branch.children.get(name));
                }
            }
            Peek::Array => {
                let (mut index, mut item) = (0_usize, json.known_array()?);
                while item.is_some() {
                    let node = branch.children.get(EVERY).or_else(|| branch.children.get(&index.to_string()));
                    self.visit(json, node, places)?;
                    (index, item) = (index + 1, json.array_step()?);
                }
            }
            other => json.known_skip(other)?,
        }
        Ok(())
    }

    fn visit(
        &self,
        json: &mut Jiter,
        node: Option<&Node>,
        places: &mut Vec<Range<usize>>,
    ) -> Result<(), JiterError> {
        if let Some(Node::Branch(branch)) = node {
            return self.search(json, branch, places);
        }
        let (peek, start) = (json.peek()?, json.current_index());
        json.known_skip(peek)?;
        if matches!(node, Some(Node::Value(slot) | Node::Item(slot)) if self.by_name[*slot].settings.secret) {
            places.push(start..json.current_index());
        }
        Ok(())
    }
}
