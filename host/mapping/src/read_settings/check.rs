//! Rejects `read` settings that cannot work, or that would be ignored.

use towline_settings::{SettingsError, suggest};

use super::InputFormat::{Csv, Delimited, Raw, Xml};
use super::{InputFormat, ReadSettings};
use crate::names::normalized;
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
            ("record", !self.record.is_empty(), &[Xml]),
            ("decimal_mark", self.decimal_mark.is_some(), &[Csv, Delimited, Xml]),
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
        if self.record.iter().any(|name| name.is_empty() || name.contains(['/', '[', '*', ' '])) {
            return Err(SettingsError::new("expected an element's name, and not its path").under("record"));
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
        for (name, input) in &inputs.by_name {
            let count = columns.iter().filter(|column| *column == name || **column == input.key).count();
            let is_misspelt = columns.iter().any(|column| normalized(column) == normalized(name));
            if count > 1 {
                return Err(SettingsError::new(format!("`{name}` is listed twice")));
            } else if count == 0 && (is_misspelt || !(input.may_be_missing() || input.is_nested())) {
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
    let first = inputs.by_name.values().next().filter(|input| !input.is_array);
    if !first.is_some_and(|input| matches!(input.settings.kind, InputType::String | InputType::Bytes)) {
        return Err(SettingsError::new("`raw` needs a map whose first input is a string or bytes"));
    }
    match inputs.by_name.iter().skip(1).find(|(_, input)| !input.may_be_missing() && !input.is_nested()) {
        Some((name, _)) => {
            Err(SettingsError::new(format!("`raw` gives only the first input, and not `{name}`")))
        }
        None => Ok(()),
    }
}
