//! Errors that point at the line.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::mask;

/// A settings file, kept so that errors can quote it.
pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
    /// Where its secrets are, in characters. This is not known for a file that cannot be parsed.
    pub secrets: OnceLock<Vec<Range<usize>>>,
}

/// Where something was written.
#[derive(Clone)]
pub(crate) struct Place {
    pub source: Arc<SourceFile>,
    pub line: usize,
    pub column: usize,
    /// How many characters of the file come before it.
    pub offset: usize,
    pub length: usize,
}

impl Place {
    /// The text that stands here.
    pub fn spelling(&self) -> String {
        self.source.text.chars().skip(self.offset).take(self.length).collect()
    }
}

/// A fault in the settings.
#[derive(Clone)]
pub struct SettingsError(Box<Details>);

#[derive(Clone)]
struct Details {
    message: String,
    help: Option<String>,
    place: Option<Place>,
    /// The keys that lead to the fault, innermost first.
    keys: Vec<String>,
    is_unresolved: bool,
}

impl SettingsError {
    /// An error with no place yet.
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { message, help: None, place: None, keys: Vec::new(), is_unresolved: false }))
    }

    /// The error for a variable or a file that this process cannot read.
    pub(crate) fn unresolved(message: impl fmt::Display) -> Self {
        let mut error = Self::new(message);
        error.0.is_unresolved = true;
        error
    }

    /// True if the fault is only that this process lacks a variable or a file, which a running node may have.
    pub fn is_unresolved(&self) -> bool {
        self.0.is_unresolved
    }

    /// Adds what to do about it.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// What is wrong, without where.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The error for a name that is none of the choices. It does not repeat the name, which may have come from a secret.
    pub(crate) fn unknown_choice(given: &str, choices: &[&str]) -> Self {
        Self::new("this is not one of the choices").help(suggest(given, choices.iter().copied()))
    }

    /// Sets the place, unless a more exact one is known.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    /// Adds `key` to the front of the keys that lead to the fault.
    #[must_use]
    pub fn under(mut self, key: impl Into<String>) -> Self {
        self.0.keys.push(key.into());
        self
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys.iter().rev().map(String::as_str)
    }
}

/// Names the choice nearest to `given`, or lists them all if none is near.
pub fn suggest<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    let likeness = |choice: &str| strsim::jaro_winkler(&given.to_lowercase(), &choice.to_lowercase());
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("the choices are `{}`", choices.join("`, `")),
        None => "there is nothing to choose from here".into(),
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Details { message, help, place, .. } = &*self.0;
        let keys = self.keys().collect::<Vec<_>>().join(".");
        if let Some(place) = place {
            write!(f, "{}:{}:{}: ", place.source.path.display(), place.line, place.column)?;
        }
        write!(f, "{keys}{}{}", if keys.is_empty() { "" } else { ": " }, mask(message))?;
        if let Some(place) = place {
            place.quote(f)?;
        }
        help.iter().try_for_each(|help| write!(f, "\n  help: {}", mask(help)))
    }
}

impl fmt::Debug for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SettingsError {}

impl serde::de::Error for SettingsError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        match field.split_once(':') {
            // What follows the colon was meant as a value, which may be a secret.
            Some((key, _)) => Self::new(format!("`{key}:` needs a space after it")),
            None => {
                Self::new(format!("unknown key `{field}`")).help(suggest(field, expected.iter().copied()))
            }
        }
    }

    // The errors below never repeat the value, which may have come from a secret.
    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown_choice(variant, expected)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("`{field}` is missing"))
    }

    fn invalid_type(_: serde::de::Unexpected, expected: &dyn serde::de::Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn invalid_value(_: serde::de::Unexpected, expected: &dyn serde::de::Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }
}
