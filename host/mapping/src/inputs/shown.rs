//! An event's values as text, for someone who is trying a map out.

use super::{Inputs, Origin};
use crate::{Event, Value};

/// One input or computed value of an event.
pub struct ShownValue<'a> {
    /// Its name.
    pub name: &'a str,
    /// True if it comes from `compute`.
    pub is_computed: bool,
    /// Its text, unless it has no value. A secret has stars.
    pub text: Option<String>,
}

impl Inputs {
    /// Each of an event's values. A list is shown as its fields, each with an item for each object.
    pub fn shown<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = ShownValue<'a>> {
        let inputs = self.by_name.iter().enumerate();
        let named =
            inputs.filter(|(_, (_, input))| !input.is_hidden && !matches!(input.origin, Origin::List(_)));
        named.map(|(slot, (name, input))| ShownValue {
            name,
            is_computed: matches!(input.origin, Origin::Computed),
            text: if input.settings.secret { Some("***".into()) } else { text_of(event.value(slot)) },
        })
    }
}

fn text_of(value: Value) -> Option<String> {
    match value {
        Value::Absent => None,
        Value::List(list) => {
            let items = Vec::from_iter(list.items().map(|item| text_of(item).unwrap_or("null".into())));
            Some(format!("[{}]", items.join(", ")))
        }
        value => {
            let mut text = Vec::new();
            value.write(&mut text);
            String::from_utf8(text).ok()
        }
    }
}
