//! The fields that a map or a router wants from its input, and which maps each event is for.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::IndexMap;
use jiter::Jiter;
use towline_settings::SettingsError;

use crate::InputFormat::{Csv, Delimited};
use crate::inputs::Input;
use crate::json::read_object;
use crate::names::{Names, normalized};
use crate::number::DecimalMark;
use crate::paths::steps;
use crate::write::json_string;
use crate::{Event, Fault, InputType, Inputs, Map, ReadSettings, Value};

/// The key of the field that selects a router's maps, if it has one.
pub(super) const SELECTOR_KEY: usize = 0;

/// Which of a router's maps an event goes to, by their numbers.
#[derive(Debug, Default)]
pub struct Routing {
    /// The path of the field that selects the maps. With none, every event goes to `default`.
    pub field: Option<String>,
    /// That field's position in a `delimited` row, from 1. Without this, the first.
    pub position: Option<NonZeroUsize>,
    /// The maps for each value of that field.
    pub by_value: IndexMap<String, Vec<usize>>,
    /// The maps for any other value.
    pub default: Option<Vec<usize>>,
}

/// What a field's text is read as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// A string, which keeps its spaces.
    Text,
    /// A time or bytes, which are written as text but lose the spaces around them.
    Encoded,
    Number,
    Bool,
}

/// How a field of a table or an XML document is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Column {
    pub shape: Shape,
    pub is_array: bool,
    pub may_be_missing: bool,
    pub is_integer: bool,
    /// The mark that a router's settings name, or else those of the field's map.
    pub decimal_mark: Option<DecimalMark>,
}

impl Column {
    /// A selecting field that none of the maps has as an input.
    const SELECTOR: Self = Self {
        shape: Shape::Text,
        is_array: false,
        may_be_missing: true,
        is_integer: false,
        decimal_mark: None,
    };

    fn new(input: &Input, decimal_mark: Option<DecimalMark>) -> Self {
        let shape = match input.settings.kind {
            InputType::String => Shape::Text,
            InputType::Bool => Shape::Bool,
            kind if kind.is_number() || input.unix_digits().is_some() => Shape::Number,
            _ => Shape::Encoded,
        };
        Self {
            shape,
            is_array: input.is_array,
            may_be_missing: input.may_be_missing(),
            is_integer: input.settings.kind.integer_range().is_some(),
            decimal_mark,
        }
    }
}

/// The maps that take the same events.
#[derive(Debug)]
pub(super) struct Group {
    maps: Vec<usize>,
    /// For each key, how it is read if one of these maps wants it.
    pub columns: Vec<Option<Column>>,
    /// The key at each position of a `delimited` row.
    pub positions: Vec<Option<usize>>,
}

/// A field that some map wants. Keys are known by their numbers in [`InputSchema::keys`].
#[derive(Debug)]
pub(super) struct Key {
    pub path: String,
    pub first_step: String,
    /// The path as a JSON string.
    pub json_name: Vec<u8>,
    pub is_number: bool,
}

/// For each key, the slot that it fills among some inputs.
type Slots = Vec<Option<usize>>;

/// How input is read for a map or a router.
#[derive(Debug, Default)]
pub struct InputSchema {
    /// Its settings.
    pub read: ReadSettings,
    pub(crate) maps: Vec<Arc<Map>>,
    slots_by_map: Vec<Slots>,
    /// Only for a router: what it reads of each event to choose the maps.
    pub(crate) selector: Option<(Inputs, Slots)>,
    pub(super) keys: Vec<Key>,
    /// The key for each name that it goes by.
    by_name: HashMap<String, usize>,
    /// The key for each normalized path, or `None` where several keys have the same one.
    by_normalized: HashMap<Vec<u8>, Option<usize>>,
    /// The inputs' names, for telling a header from a record.
    pub(super) names: Names,
    /// The keys whose paths can start with an XML element or attribute, by its normalized name.
    pub(super) first_steps: IndexMap<Vec<u8>, Vec<usize>>,
    groups: Vec<Group>,
    /// The selecting field's position in a `delimited` row, from 0.
    pub(super) selector_position: usize,
    group_by_value: IndexMap<String, usize>,
    default_group: Option<usize>,
    /// For a reply, true if its errors must not quote it.
    pub(super) may_echo_secret: bool,
}

impl InputSchema {
    /// The schema of one map.
    pub fn of(map: Arc<Map>) -> Result<Self, SettingsError> {
        let read = map.read.clone();
        Self::new(read, vec![map], Routing { default: Some(vec![0]), ..Routing::default() }, None)
    }

    /// The schema of a router, which has the fields of all of its maps.
    pub fn router(read: ReadSettings, maps: Vec<Arc<Map>>, routing: Routing) -> Result<Self, SettingsError> {
        if read.has_time_settings() {
            return Err(SettingsError::new("each map reads its own times, so say this in the maps' `read`")
                .under("read"));
        }
        read.check().map_err(|error| error.under("read"))?;
        check_router(&read, &maps, &routing)?;
        let selector =
            Inputs::selector(routing.field.as_deref(), &read.record).map_err(|error| error.under("field"))?;
        Self::new(read, maps, routing, Some(selector))
    }

    fn new(
        read: ReadSettings,
        maps: Vec<Arc<Map>>,
        routing: Routing,
        selector: Option<Inputs>,
    ) -> Result<Self, SettingsError> {
        let selector_position = routing.position.map_or(0, |position| position.get() - 1);
        let mut schema = Self { read, selector_position, ..Self::default() };
        for inputs in selector.iter().chain(maps.iter().map(|map| map.inputs())) {
            for (name, input) in &inputs.by_name {
                schema.add_key(name, input);
            }
        }
        schema.slots_by_map = maps.iter().map(|map| schema.slots(map.inputs())).collect();
        schema.maps = maps;
        if let Some(inputs) = selector {
            let slots = schema.slots(&inputs);
            schema.selector = Some((inputs, slots));
        }
        for (value, maps) in routing.by_value {
            let group = schema.add_group(maps)?;
            schema.group_by_value.insert(value, group);
        }
        schema.default_group = routing.default.map(|maps| schema.add_group(maps)).transpose()?;
        Ok(schema)
    }

    fn add_key(&mut self, name: &str, input: &Input) {
        let path = &input.key;
        let first_step = steps(path).next().unwrap_or_default();
        let index = self.keys.iter().position(|key| key.path == *path).unwrap_or_else(|| {
            let mut json_name = Vec::new();
            json_string(path.as_bytes(), &mut json_name);
            self.keys.push(Key {
                path: path.clone(),
                first_step: first_step.into(),
                json_name,
                is_number: false,
            });
            self.keys.len() - 1
        });
        self.keys[index].is_number |= input.settings.kind.is_number();
        self.by_name.insert(path.clone(), index);
        self.names.insert(path);
        for step in [first_step, path] {
            let keys = self.first_steps.entry(normalized(step)).or_default();
            if !keys.contains(&index) {
                keys.push(index);
            }
        }
        self.by_normalized
            .entry(normalized(path))
            .and_modify(|other| *other = other.filter(|other| *other == index))
            .or_insert(Some(index));
        // A table is flat, so it can give a nested input only under its name.
        if input.is_nested() {
            self.by_name.entry(name.into()).or_insert(index);
            self.names.insert(name);
        }
    }

    fn slots(&self, inputs: &Inputs) -> Slots {
        let mut slots = vec![None; self.keys.len()];
        for (slot, input) in inputs.by_name.values().enumerate() {
            slots[self.key_of_input(input)] = Some(slot);
        }
        slots
    }

    /// Adds the group of these maps, and gives its number.
    fn add_group(&mut self, maps: Vec<usize>) -> Result<usize, SettingsError> {
        let mut columns = vec![None::<Column>; self.keys.len()];
        let mut in_order = Vec::new();
        let mut keys_by_input = HashMap::new();
        for map in maps.iter().map(|map| &self.maps[*map]) {
            for (name, input) in &map.inputs().by_name {
                let key = self.key_of_input(input);
                let column = Column::new(input, self.read.decimal_mark.or(map.read.decimal_mark));
                match &mut columns[key] {
                    Some(other) if other.shape != column.shape || other.is_array != column.is_array => {
                        return Err(SettingsError::new(format!(
                            "maps that take the same events disagree on the type of `{}`",
                            input.key
                        )));
                    }
                    Some(other) => {
                        other.may_be_missing &= column.may_be_missing;
                        other.decimal_mark = other.decimal_mark.or(column.decimal_mark);
                    }
                    empty => {
                        *empty = Some(column);
                        in_order.push(Some(key));
                    }
                }
                keys_by_input.insert(name, key);
            }
        }
        let listed = |read: &ReadSettings| {
            let key = |name| keys_by_input.get(name).or_else(|| self.by_name.get(name)).copied();
            read.columns.as_ref().map(|names| names.iter().map(key).collect())
        };
        let positions: Vec<Option<usize>> = listed(&self.read).unwrap_or_else(|| {
            self.with_selector(maps.first().and_then(|map| listed(&self.maps[*map].read)).unwrap_or(in_order))
        });
        if self.has_selector() {
            columns[SELECTOR_KEY].get_or_insert(Column::SELECTOR);
            let position = positions.iter().position(|key| *key == Some(SELECTOR_KEY));
            self.selector_position = position.unwrap_or(self.selector_position);
        }
        self.groups.push(Group { maps, columns, positions });
        Ok(self.groups.len() - 1)
    }

    /// A map's positions in a `delimited` row, with any selecting field put in its place among them.
    fn with_selector(&self, mut positions: Vec<Option<usize>>) -> Vec<Option<usize>> {
        if self.has_selector() {
            positions.retain(|key| *key != Some(SELECTOR_KEY));
            positions.resize(positions.len().max(self.selector_position), None);
            positions.insert(self.selector_position, Some(SELECTOR_KEY));
        }
        positions
    }

    /// The items of an array that is written in one value.
    pub(super) fn items<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let named = self.read.array_delimiter.as_ref().and_then(|marker| str::from_utf8(&marker.0).ok());
        text.split(named.unwrap_or("|")).filter(|_| !text.is_empty()).map(str::trim)
    }

    /// Whether a field selects the maps.
    pub(super) fn has_selector(&self) -> bool {
        self.selector.as_ref().is_some_and(|(inputs, _)| !inputs.by_name.is_empty())
    }

    pub(super) fn key_of_input(&self, input: &Input) -> usize {
        self.by_name[&input.key]
    }

    /// The key that a heading or an element's path stands for, and whether it is spelt exactly so.
    pub(super) fn key_of(&self, name: &str) -> Option<(usize, bool)> {
        if let Some(key) = self.by_name.get(name) {
            return Some((*key, true));
        }
        let in_any_case = || {
            self.by_name
                .iter()
                .filter(|(other, _)| other.eq_ignore_ascii_case(name))
                .map(|(_, key)| *key)
                .min()
        };
        self.by_normalized.get(&normalized(name)).copied().unwrap_or_else(in_any_case).map(|key| (key, false))
    }

    /// The key whose whole path an XML path spells. Unlike in a table, an input's name does not stand for its path.
    pub(super) fn key_at(&self, path: &str) -> Option<usize> {
        let wanted = normalized(path);
        let is_at_path = |key: &usize| normalized(&self.keys[*key].path) == wanted;
        let named = self.key_of(path).map(|(key, _)| key);
        named.filter(is_at_path).or_else(|| self.by_normalized.get(&wanted).copied().flatten())
    }

    /// How a key is read by the first maps that want it.
    pub(super) fn column(&self, key: usize) -> Option<Column> {
        self.groups.iter().find_map(|group| group.columns[key])
    }

    /// Whether no event can do without a key.
    pub(super) fn is_required(&self, key: usize) -> bool {
        (self.has_selector() && key == SELECTOR_KEY && self.default_group.is_none())
            || self.groups.iter().all(|group| group.columns[key].is_some_and(|column| !column.may_be_missing))
    }

    /// The maps of an event whose selecting field has this value.
    pub(super) fn group(&self, selector: Option<&str>) -> Result<&Group, Fault> {
        let named = selector.and_then(|value| self.group_by_value.get(value).copied());
        if let Some(group) = named.or(self.default_group) {
            return Ok(&self.groups[group]);
        }
        let path = &self.keys[SELECTOR_KEY].path;
        let value = selector.ok_or_else(|| Fault::Missing(path.clone()))?;
        let known: Vec<&str> = self.group_by_value.keys().map(String::as_str).collect();
        Err(Fault::unfit(
            path,
            value.as_bytes(),
            format!("selects no map; those that do are {}", known.join(", ")),
        ))
    }

    /// The maps of an event that has been read into a router's [`Self::first_inputs`].
    pub(super) fn group_of(&self, event: &Event) -> Result<&Group, Fault> {
        self.group(if let Value::Text(value) = event.value(0) { Some(value) } else { None })
    }

    /// Checks that a JSON object has the one map's inputs, or for a router, a selecting field that can be read.
    pub fn check_json(&self, object: &[u8]) -> Result<(), Fault> {
        read_object(&mut Jiter::new(object), self.first_inputs().0, &mut Event::default())
            .map_err(|error| error.locate(object).1)
    }

    /// Whether this is a router's schema, and not one map's.
    pub fn is_router(&self) -> bool {
        self.selector.is_some()
    }

    /// What is read of each event first: a router's selector, or else the one map's inputs.
    #[inline]
    pub(super) fn first_inputs(&self) -> (&Inputs, &[Option<usize>]) {
        match &self.selector {
            Some((inputs, slots)) => (inputs, slots),
            None => self.inputs_of(0),
        }
    }

    /// A map's inputs, and the slot among them that each key fills.
    #[inline]
    pub(super) fn inputs_of(&self, map: usize) -> (&Inputs, &[Option<usize>]) {
        (self.maps[map].inputs(), &self.slots_by_map[map])
    }

    /// The numbers of the maps for an event that has been read into [`Self::first_inputs`].
    #[inline]
    pub(super) fn route(&self, event: &Event) -> Result<&[usize], Fault> {
        if self.is_router() { Ok(&self.group_of(event)?.maps) } else { Ok(&[0]) }
    }
}

/// Checks a router's settings against its maps.
fn check_router(read: &ReadSettings, maps: &[Arc<Map>], routing: &Routing) -> Result<(), SettingsError> {
    let has_positions = read.columns.is_none() && read.format.is_none_or(|format| format == Delimited);
    if routing.position.is_some() && (routing.field.is_none() || !has_positions) {
        let error = SettingsError::new("this is for a `field` in `delimited` rows with no `read.columns`");
        return Err(error.under("position"));
    }
    for map in maps {
        read.check_columns(map.inputs()).map_err(|error| error.under("columns").under("read"))?;
        let is_table = matches!(read.format, Some(Csv | Delimited));
        if is_table && read.array_delimiter.is_none() && map.read.array_delimiter.is_some() {
            let error = SettingsError::new("a router does not use its maps' `read.array_delimiter`");
            return Err(error.help("give it here too").under("read"));
        }
    }
    Ok(())
}
