//! Printing. A closed pipe is an error to pass up, never a panic.

use std::io::{self, Write};

use serde::Serialize;

use crate::arguments::Report;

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
