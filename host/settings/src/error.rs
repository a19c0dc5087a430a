//! Errors that point at the line.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// Words that mark a line as one that may hold a secret.
const SECRET_HINTS: [&str; 9] = ["pas", "token", "secret", "bearer", "auth", "key", "header", "@", "?"];

pub(crate) struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// Where something was written.
#[derive(Clone)]
pub(crate) struct Place {
    pub source: Arc<Source>,
    pub line: usize,
    pub column: usize,
    pub length: usize,
}

/// A fault in the settings.
pub struct SettingsError(Box<Details>);

struct Details {
    message: String,
    help: Option<String>,
    place: Option<Place>,
    /// The keys that lead to the fault, innermost first.
    keys: Vec<String>,
}

impl SettingsError {
    /// An error with no place yet.
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Details { message: message.to_string(), help: None, place: None, keys: Vec::new() }))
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

    /// Sets the place, unless a more exact one is known.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    /// Says that the fault lies below `key`.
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
        write!(f, "{keys}{}{message}", if keys.is_empty() { "" } else { ": " })?;
        if let Some(place) = place {
            place.quote(&keys, f)?;
        }
        help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl Place {
    /// Shows the line, with the offending text underlined. Values are hidden where they may be secret.
    fn quote(&self, keys: &str, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(line) = self.source.text.lines().nth(self.line.saturating_sub(1)) else { return Ok(()) };
        // With no keys to go by, the lines just above are the only sign of what this one is part of.
        let above = if keys.is_empty() { 3 } else { 0 };
        let lines = self.source.text.lines().take(self.line).skip(self.line.saturating_sub(1 + above));
        let context = lines.chain([keys]).collect::<String>().to_lowercase();
        let sensitive = SECRET_HINTS.iter().any(|hint| context.contains(hint));
        let shown = if sensitive { mask_values(line) } else { line.to_owned() };
        let indent = self.column.saturating_sub(1);
        let marked = self.length.min(line.chars().count().saturating_sub(indent)).max(1);
        let shown = shown.replace(char::is_control, " ");
        write!(f, "\n{:>5} | {shown}\n      | {}{}", self.line, " ".repeat(indent), "^".repeat(marked))
    }
}

/// Stars out everything but keys and the punctuation between them.
fn mask_values(line: &str) -> String {
    let is_key = |word: &str| {
        let name = word.trim_end().strip_suffix(':').unwrap_or_default();
        !name.is_empty() && name.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each))
    };
    let mut may_be_key = true;
    let mask = |word: &str| {
        let shown = match may_be_key && is_key(word) {
            true => word.to_owned(),
            false => word.chars().map(|each| if " {}[],".contains(each) { each } else { '*' }).collect(),
        };
        may_be_key = word.ends_with(['{', ',']) || (may_be_key && word.trim().is_empty());
        shown
    };
    line.split_inclusive([' ', '{', ',']).map(mask).collect()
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
        Self::new(format!("unknown key `{field}`")).help(suggest(field, expected.iter().copied()))
    }

    // None of the rest repeats the value, which may have come from a secret.
    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::new("this is not one of the choices").help(suggest(variant, expected.iter().copied()))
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
