//! Rejects `read` settings that cannot work, or that would be ignored.

use towline_settings::{SettingsError, suggest};

use super::InputFormat::{Csv, Delimited, Json, Jsonl, Raw, Xml};
use super::{InputFormat, ReadSettings};
use crate::inputs::pattern;
use crate::names::normalized;
use crate::paths::{Place, record_steps};
use crate::{InputType, Inputs};

impl ReadSettings {
    /// Each setting that is given and that only some formats have, with those formats.
    fn format_settings(&self) -> impl Iterator<Item = (&'static str, &'static [InputFormat])> {
        let settings: [(_, _, &[_]); 7] = [
            ("delimiter", self.delimiter.is_some(), &[Csv, Delimited]),
            ("array_delimiter", self.array_delimiter.is_some(), &[Csv, Delimited]),
            ("header_line", self.header_line.is_some(), &[Csv]),
            ("all_rows", self.all_rows, &[Csv, Delimited]),
            ("columns", self.columns.is_some(), &[Delimited]),
            ("record", !self.record.is_empty(), &[Json, Jsonl, Xml]),
            ("skip", !self.skip.is_empty(), &[Csv, Delimited]),
        ];
        settings.into_iter().filter(|(_, is_given, _)| *is_given).map(|(key, _, formats)| (key, formats))
    }

    /// Makes the checks that need no map.
    pub(crate) fn check(&self) -> Result<(), SettingsError> {
        if let Some(format) = self.format
            && let Some((key, formats)) =
                self.format_settings().find(|(_, formats)| !formats.contains(&format))
        {
            let names: Vec<String> =
                formats.iter().map(|each| format!("`{each:?}`").to_lowercase()).collect();
            let error = SettingsError::new(format!("this has an effect only on {}", names.join(" and ")));
            return Err(error.help("delete it, or change `format`").under(key));
        }
        for (key, marker) in [("delimiter", &self.delimiter), ("array_delimiter", &self.array_delimiter)] {
            let is_unusable =
                |bytes| str::from_utf8(bytes).map_or(true, |text| text.contains(['"', '\r', '\n']));
            if marker.as_ref().is_some_and(|marker| is_unusable(&marker.0)) {
                return Err(
                    SettingsError::new("this must be text, with no quote or line end in it").under(key)
                );
            }
        }
        for path in &self.record {
            let has_slash = path.contains('/') && !path.contains(['"', '\'']);
            if Place::split(path).0 != Place::Record || has_slash || record_steps(path).is_empty() {
                let error =
                    SettingsError::new("expected a name, or a path with points, such as `data.values`");
                return Err(error.under("record"));
            }
        }
        for pattern in &self.skip {
            let compiled = pattern::compile(pattern).map_err(|error| error.under("skip"))?;
            // A pattern such as `#*` or `^|` matches no characters, and so matches every line.
            if ["a", "1;"].iter().all(|line| compiled.find(line).is_some_and(|found| found.is_empty())) {
                return Err(SettingsError::new(format!("`{pattern}` would skip every line")).under("skip"));
            }
        }
        Ok(())
    }

    /// Rejects a setting for a type that none of a map's inputs has.
    pub(crate) fn check_used(&self, inputs: &Inputs) -> Result<(), SettingsError> {
        let lacks = |kind| inputs.by_name.values().all(|input| input.settings.kind != kind);
        let lacks_arrays = inputs.by_name.values().all(|input| !input.is_array);
        let unused = [
            ("time_zone", self.time_zone.is_some() && lacks(InputType::Timestamp), "is a timestamp"),
            ("date_order", self.date_order.is_some() && lacks(InputType::Timestamp), "is a timestamp"),
            ("clock_change", self.clock_change.is_some() && lacks(InputType::Timestamp), "is a timestamp"),
            ("array_delimiter", self.array_delimiter.is_some() && lacks_arrays, "is an array"),
        ];
        match unused.into_iter().find(|(_, is_unused, _)| *is_unused) {
            Some((key, _, kind)) => {
                let error = SettingsError::new(format!("this has no effect, as no input {kind}"));
                Err(error.help("delete it, or change an input's type").under(key))
            }
            None => Ok(()),
        }
    }

    /// Rejects settings under which no event could have a map's inputs.
    pub(crate) fn check_inputs(&self, inputs: &Inputs) -> Result<(), SettingsError> {
        self.check()?;
        if self.format == Some(Raw) {
            check_raw(inputs).map_err(|error| error.under("format"))?;
        }
        self.check_columns(inputs).map_err(|error| error.under("columns"))
    }

    /// Rejects a list of `columns` that has an input twice, or lacks one that no row can do without.
    pub(crate) fn check_columns(&self, inputs: &Inputs) -> Result<(), SettingsError> {
        let Some(columns) = &self.columns else { return Ok(()) };
        for (slot, input) in inputs.read().filter(|(_, input)| input.place() == Place::Record) {
            let name = &input.name;
            let is_listed =
                |column: &&String| **column == input.key || inputs.slot_read_for(column) == Some(slot);
            let count = columns.iter().filter(is_listed).count();
            let is_misspelt = columns.iter().any(|column| normalized(column) == normalized(name));
            if count > 1 {
                return Err(SettingsError::new(format!("`{name}` is listed twice")));
            } else if count == 0 && (is_misspelt || !(input.may_be_missing || input.is_nested())) {
                let error = SettingsError::new(format!("the input `{name}` has no column"));
                return Err(error.help(suggest(name, columns.iter().map(String::as_str))));
            }
        }
        Ok(())
    }

    /// Rejects the settings that a decoder takes the place of.
    pub fn check_with_decoder(&self) -> Result<(), SettingsError> {
        let general = [("format", self.format.is_some()), ("encoding", self.encoding.is_some())];
        let general = general.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key);
        match general.chain(self.format_settings().map(|(key, _)| key)).next() {
            Some(key) => {
                Err(SettingsError::new("this has no effect, as the `decoder` reads the input").under(key))
            }
            None => Ok(()),
        }
    }
}

fn check_raw(inputs: &Inputs) -> Result<(), SettingsError> {
    let raw = inputs.raw();
    let mut read =
        inputs.read().filter(|(slot, _)| raw.is_none_or(|(raw, _)| raw != *slot)).map(|(_, input)| input);
    let first = raw.map(|(_, input)| input).filter(|input| !input.is_array);
    if !first.is_some_and(|input| matches!(input.settings.kind, InputType::String | InputType::Bytes)) {
        return Err(SettingsError::new("`raw` needs a map whose first input is a string or bytes"));
    }
    match read.find(|input| !input.may_be_missing && !input.is_nested()) {
        Some(input) => {
            let error =
                SettingsError::new(format!("`raw` gives only the first input, and not `{}`", input.name));
            Err(error.help("to take parts of the text, give each input the path `.` and a `match`"))
        }
        None => Ok(()),
    }
}
