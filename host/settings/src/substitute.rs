//! `${NAME}`, `${NAME:-DEFAULT}` and `${file:PATH}` inside a value. What they bring in is taken verbatim.

use std::env::VarError;
use std::path::Path;

use crate::SettingsError;

/// A part of a value.
pub(crate) enum Part<'a> {
    Written(&'a str),
    Reference {
        /// A variable's name, or `file:PATH`.
        name: &'a str,
        /// What stands in for a variable that is unset or empty.
        default: Option<&'a str>,
    },
}

pub(crate) fn substitute(text: &str, directory: &Path) -> Result<String, SettingsError> {
    substitute_in_parts(text, directory, |_, _| {}).map(|parts| parts.concat())
}

/// Gives text as written and substituted text, by turns. `found` is shown each substituted text and its reference.
/// A default counts as written, since it stands in the file.
pub(crate) fn substitute_in_parts(
    text: &str,
    directory: &Path,
    found: impl Fn(&str, &str),
) -> Result<Vec<String>, SettingsError> {
    let mut texts = Vec::new();
    let mut written = String::new();
    for part in parts(text)? {
        match part {
            Part::Written(text) => written.push_str(text),
            Part::Reference { name, default: Some(default) } if is_unset_or_empty(name) => {
                written.push_str(default)
            }
            Part::Reference { name, .. } => {
                let value = look_up(name, directory)?;
                found(&value, name);
                texts.extend([std::mem::take(&mut written), value]);
            }
        }
    }
    texts.push(written);
    Ok(texts)
}

pub(crate) fn parts(text: &str) -> Result<Vec<Part<'_>>, SettingsError> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            parts.extend([before, "${"].map(Part::Written));
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            return Err(SettingsError::new("`${` is never closed").help("write `$${` for a literal `${`"));
        };
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) if !reference.starts_with("file:") => (name, Some(default)),
            _ => (reference, None),
        };
        if default.is_some_and(|default| default.contains('{')) {
            return Err(SettingsError::new("a default is plain text, with no braces or references in it"));
        }
        parts.extend([Part::Written(before), Part::Reference { name, default }]);
        rest = after;
    }
    parts.push(Part::Written(rest));
    Ok(parts)
}

pub(crate) fn is_unset_or_empty(variable: &str) -> bool {
    std::env::var_os(variable).is_none_or(|value| value.is_empty())
}

pub(crate) fn look_up(reference: &str, directory: &Path) -> Result<String, SettingsError> {
    let Some(path) = reference.strip_prefix("file:") else {
        return std::env::var(reference).map_err(|error| match error {
            VarError::NotPresent => {
                SettingsError::unresolved(format!("the environment variable {reference} is not set"))
            }
            VarError::NotUnicode(_) => {
                SettingsError::new(format!("the environment variable {reference} is not UTF-8"))
            }
        });
    };
    let path = directory.join(path);
    let unreadable = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    let bytes = std::fs::read(&path).map_err(|error| SettingsError::unresolved(unreadable(&error)))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err(SettingsError::new(unreadable(&"it is not UTF-8 text")));
    }
    // Editors end a file with a line break, which is no part of a password.
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}
