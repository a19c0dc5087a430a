//! Prints to the terminal, and asks at it. A closed pipe is an error to pass up, never a panic.

use std::io::{self, Write};

use clap::Args;
use serde::Serialize;

use crate::error::{Error, Result};

// The `--json` option. A doc comment here would become the help of the commands that have no other option.
#[derive(Args, Clone, Copy)]
pub struct Report {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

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
        if each.is_control() || is_invisible(each) {
            shown.extend(each.escape_default())
        } else {
            shown.push(each)
        }
    }
    shown
}

/// True for a character that reorders or breaks the text around it.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Prints one line of JSON. JSON escapes only some of the characters that can drive a terminal, so this escapes the rest.
pub fn print_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(value)?;
    if line.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return writeln!(out, "{line}");
    }
    let escaped = |each: char| match each {
        // Outside a string, these are only white space.
        '\t' | '\r' | '\n' => " ".into(),
        _ if each.is_control() || is_invisible(each) => format!("\\u{:04x}", u32::from(each)),
        _ => each.to_string(),
    };
    writeln!(out, "{}", line.chars().map(escaped).collect::<String>())
}

/// A length of time in its two largest units, such as `3 h 10 min`.
pub fn span(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds @ ..63_072_000 => format!("{} days", seconds / 86_400),
        seconds => format!("{} years", seconds / 31_536_000),
    }
}

/// Asks on standard error, and fails unless the answer is yes.
pub fn confirm(question: &str) -> Result {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Failed("nothing was done; `--yes` does it without asking".into())),
    }
}

/// A number with its noun, such as `1 message` or `2 messages`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
