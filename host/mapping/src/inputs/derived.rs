//! Inputs that are read from a part of a text, or from several texts that are joined.

use regex::Regex;
use towline_settings::SettingsError;

use super::{Inputs, pattern};
use crate::event::Slot;
use crate::write::json_string;
use crate::{Event, Fault, Value, scalar};

#[derive(Debug)]
pub(crate) struct Derivation {
    /// The hidden slots that hold the texts.
    pub sources: Vec<usize>,
    pattern: Option<Regex>,
}

impl Derivation {
    pub(super) fn new(sources: Vec<usize>, pattern: Option<&str>) -> Result<Self, SettingsError> {
        let pattern = pattern.map(pattern::compile).transpose().map_err(|error| error.under("match"))?;
        if pattern.as_ref().is_some_and(|pattern| pattern.captures_len() > 2) {
            let error = SettingsError::new("this has more than one group, and an input is one value");
            return Err(error.help("write the other groups as `(?:…)`").under("match"));
        }
        Ok(Self { sources, pattern })
    }

    /// The part of a text that the pattern takes.
    fn part<'t>(&self, text: &'t str) -> Option<&'t str> {
        let Some(pattern) = &self.pattern else { return Some(text) };
        Some(pattern.captures(text)?.get(pattern.captures_len() - 1)?.as_str())
    }
}

impl Inputs {
    /// Fills a slot from its sources, unless the event has none of them.
    pub(super) fn derive(
        &self,
        slot: usize,
        derivation: &Derivation,
        event: &mut Event,
    ) -> Result<(), Fault> {
        let sources = derivation.sources.iter().map(|source| event.value(*source));
        let lengths = sources.filter_map(|value| match value {
            Value::Absent => None,
            Value::List(list) => Some(list.items().len()),
            _ => Some(1),
        });
        let Some(length) = lengths.max() else { return Ok(()) };
        if !self.by_name[slot].is_array {
            event.slots[slot] = Some(self.derive_item(slot, derivation, 0, event)?);
            return Ok(());
        }
        event.slots[slot] = Some(event.begin_list(slot));
        for index in 0..length {
            let item = self.derive_item(slot, derivation, index, event)?;
            event.lists[slot].push(item);
        }
        Ok(())
    }

    fn derive_item(
        &self,
        slot: usize,
        derivation: &Derivation,
        index: usize,
        event: &mut Event,
    ) -> Result<Slot, Fault> {
        let input = &self.by_name[slot];
        let mut text = std::mem::take(&mut event.scratch);
        text.clear();
        let mut given = 0;
        for source in &derivation.sources {
            let value = match event.value(*source) {
                Value::List(list) => list.item(index),
                value => value,
            };
            if let Value::Text(part) = value
                && !part.is_empty()
            {
                text.extend((given > 0).then_some(' '));
                text.push_str(part);
                given += 1;
            }
        }
        let unfit = |problem: String| Err(Fault::unfit(&input.name, text.as_bytes(), problem));
        let value = match derivation.part(&text) {
            _ if given == 0 && input.takes_null() => Ok(Slot::Plain(Value::Absent)),
            // A date whose time is missing must not pass for midnight.
            _ if given > 0 && given < derivation.sources.len() => {
                unfit(format!("lacks a part of `{}`", input.settings.path.join("` and `")))
            }
            Some(part) => scalar::from_text(part, input, &self.notation, event).map_err(|error| {
                let mut json = Vec::new();
                json_string(part.as_bytes(), &mut json);
                self.bad_value(slot, error, &json)
            }),
            None if input.takes_null() => Ok(Slot::Plain(Value::Absent)),
            None => {
                unfit(format!("does not match `{}`", input.settings.pattern.as_deref().unwrap_or_default()))
            }
        };
        event.scratch = text;
        value
    }
}
