//! The fields that a map or a router wants from its input, and which maps each event is for.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use regex::bytes::RegexSet;
use towline_settings::SettingsError;

use super::Routing;
use super::json_records::RecordPaths;
use super::keys::Keys;
use super::notes::{MAX_CLOCKS, note_name};
use super::outer::OuterPaths;
use crate::inputs::{Input, Origin};
use crate::number::DecimalMark;
use crate::paths::{Place, steps};
use crate::{Event, Fault, InputFormat, InputType, Inputs, Map, ReadSettings, Value};

/// The key of the field that selects a router's maps, if it has one.
pub(super) const SELECTOR_KEY: usize = 0;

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
    pub takes_null: bool,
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
        takes_null: true,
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
            may_be_missing: input.may_be_missing,
            takes_null: input.takes_null(),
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
    pub(super) keys: Keys,
    /// The paths that lead out of a record, for JSON and for XML.
    pub(super) outer_in_json: OuterPaths,
    pub(super) outer_in_xml: OuterPaths,
    /// Where a JSON document has its records.
    pub(super) record_paths: RecordPaths,
    /// Matches the lines of a table that are not data.
    pub(super) skip: Option<RegexSet>,
    /// The JSON names of the notes on times that are read in order.
    pub(super) clock_notes: IndexSet<Vec<u8>>,
    groups: Vec<Group>,
    /// The selecting field's position in a `delimited` row, from 0.
    pub(super) selector_position: usize,
    group_by_value: IndexMap<String, usize>,
    default_group: Option<usize>,
    /// For a reply, true if its errors must not quote it.
    pub(super) may_echo_secret: bool,
}

impl InputSchema {
    /// Whether a map reads the field of this name as an array.
    pub fn takes_array(&self, name: &str) -> bool {
        let mut inputs = self.maps.iter().flat_map(|map| map.inputs().by_name.values());
        inputs.any(|input| input.is_array && input.key.trim_end_matches("[*]") == name)
    }

    /// Whether a map reads values from the lines above a table's header.
    pub fn reads_title(&self) -> bool {
        super::table::has_labels(&self.keys)
    }

    /// The schema of one map.
    pub fn of(map: Arc<Map>) -> Result<Self, SettingsError> {
        let read = map.read.clone();
        Self::new(read, vec![map], Routing { default: Some(vec![0]), ..Routing::default() }, None)
    }

    pub(super) fn new(
        read: ReadSettings,
        maps: Vec<Arc<Map>>,
        routing: Routing,
        selector: Option<Inputs>,
    ) -> Result<Self, SettingsError> {
        let selector_position = routing.position.map_or(0, |position| position.get() - 1);
        let skip = (!read.skip.is_empty()).then(|| RegexSet::new(&read.skip)).transpose();
        let skip = skip.map_err(|error| SettingsError::new(error).under("skip").under("read"))?;
        let record_paths = RecordPaths::new(&read.record);
        let mut schema = Self { read, selector_position, skip, record_paths, ..Self::default() };
        for inputs in selector.iter().chain(maps.iter().map(|map| map.inputs())) {
            for input in inputs.by_name.values() {
                match input.origin {
                    Origin::Path => schema.keys.add(input),
                    Origin::ClockNote => _ = schema.clock_notes.insert(note_name(input)),
                    _ => {}
                }
            }
        }
        if schema.clock_notes.len() > MAX_CLOCKS {
            let error = SettingsError::new(format!("at most {MAX_CLOCKS} timestamps can be read in order"));
            return Err(error.under("clock_change").under("read"));
        }
        schema.outer_in_json = OuterPaths::for_json(&schema.keys);
        schema.outer_in_xml = OuterPaths::for_xml(&schema.keys);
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

    fn slots(&self, inputs: &Inputs) -> Slots {
        let mut slots = vec![None; self.keys.len()];
        for (slot, input) in inputs.read() {
            slots[self.keys.of_input(input)] = Some(slot);
        }
        slots
    }

    /// Adds the group of these maps, and gives its number.
    fn add_group(&mut self, maps: Vec<usize>) -> Result<usize, SettingsError> {
        let mut columns = vec![None::<Column>; self.keys.len()];
        let mut in_order = Vec::new();
        for map in maps.iter().map(|map| &self.maps[*map]) {
            for (_, input) in map.inputs().read() {
                let key = self.keys.of_input(input);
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
                        other.takes_null &= column.takes_null;
                        other.decimal_mark = other.decimal_mark.or(column.decimal_mark);
                    }
                    empty => {
                        *empty = Some(column);
                        in_order.extend((input.place() == Place::Record).then_some(Some(key)));
                    }
                }
            }
        }
        let key_of_column = |name: &String| {
            let mut inputs = maps.iter().rev().map(|map| self.maps[*map].inputs());
            let input = inputs.find_map(|inputs| Some(&inputs.by_name[inputs.slot_read_for(name)?]));
            input.map(|input| self.keys.of_input(input)).or_else(|| self.keys.named(name))
        };
        let listed = |read: &ReadSettings| {
            read.columns.as_ref().map(|names| names.iter().map(key_of_column).collect())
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

    /// The text and the steps of each path that is read from a record, or from its metadata.
    pub fn paths(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        let keys = self.keys.iter().filter(|key| key.place == Place::Record);
        keys.map(|key| (key.path.as_str(), steps(&key.path).collect()))
    }

    /// Whether JSON input is a document that a [`Parser`](super::Parser) must split into its records.
    pub fn splits_json(&self) -> bool {
        let reaches_out =
            !self.outer_in_json.is_empty() || self.keys.own_text.or(self.keys.own_name).is_some();
        // A map of XML documents takes JSON as single events, such as those that its log shows.
        (reaches_out || !self.read.record.is_empty()) && self.read.format != Some(InputFormat::Xml)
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
