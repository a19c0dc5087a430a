//! Printing, and writing new files. A closed pipe is an error to pass up, never a panic.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;

use crate::arguments::Report;
use crate::error::{Error, Result};

impl Report {
    /// Prints `value` as JSON, or else as `text` writes it.
    pub fn print<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(value)?)
        } else {
            text(&mut out, value)
        }
    }
}

/// The word that JSON output uses for a state or an outcome.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default().trim_matches('"').to_owned()
}

/// Text from outside, with its control characters spelt out so that it cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for each in text.chars() {
        if each.is_control() { shown.extend(each.escape_default()) } else { shown.push(each) }
    }
    shown
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Writes all of the files, or none if any exists.
pub fn write_files(files: &[(PathBuf, String)]) -> Result {
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Error::Failed(format!("{} already exists, so nothing was written", path.display())));
    }
    files.iter().try_for_each(|(path, content)| {
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
        written.map_err(|error| Error::Failed(format!("cannot write {}: {error}", path.display())))
    })
}
