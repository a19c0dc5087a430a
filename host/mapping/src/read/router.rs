//! A router's settings, and how they must agree with those of its maps.

use std::num::NonZeroUsize;
use std::sync::Arc;

use indexmap::IndexMap;
use towline_settings::SettingsError;

use super::InputSchema;
use crate::InputFormat::{self, Csv, Delimited};
use crate::{Inputs, Map, ReadSettings};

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

impl InputSchema {
    /// The schema of a router, which has the fields of all of its maps.
    pub fn router(
        mut read: ReadSettings,
        maps: Vec<Arc<Map>>,
        routing: Routing,
    ) -> Result<Self, SettingsError> {
        if read.has_value_settings() {
            return Err(SettingsError::new("each map reads its own values, so say this in the maps' `read`")
                .under("read"));
        }
        read.check().map_err(|error| error.under("read"))?;
        check_router(&read, &maps, &routing)?;
        inherit_layout(&mut read, &maps).map_err(|error| error.under("read"))?;
        let selector = Inputs::selector(routing.field.as_deref()).map_err(|error| error.under("field"))?;
        Self::new(read, maps, routing, Some(selector))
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

/// Gives a router the `record` and the `skip` of its maps, unless it has its own. Without them, records would be lost.
fn inherit_layout(read: &mut ReadSettings, maps: &[Arc<Map>]) -> Result<(), SettingsError> {
    type Setting = fn(&ReadSettings) -> &Vec<String>;
    let inherited = |key: &str, setting: Setting| {
        let mut given = maps.iter().map(|map| setting(&map.read)).filter(|values| !values.is_empty());
        let Some(first) = given.next().filter(|_| setting(read).is_empty()) else {
            return Ok(setting(read).clone());
        };
        if maps.iter().all(|map| setting(&map.read) == first) {
            Ok(first.clone())
        } else if key == "record" && read.format == Some(InputFormat::Xml) {
            // An XML document's records are found by their inputs, and any doubt is an error.
            Ok(Vec::new())
        } else {
            Err(SettingsError::new(format!("its maps differ in `read.{key}`"))
                .help("give the router its own"))
        }
    };
    let record = inherited("record", |read| &read.record)?;
    read.skip = inherited("skip", |read| &read.skip)?;
    read.record = record;
    Ok(())
}
