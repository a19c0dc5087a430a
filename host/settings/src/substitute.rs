//! `${NAME}` and `${file:PATH}` inside a value. What they bring in is taken verbatim.

use std::path::Path;

use crate::SettingsError;

pub(crate) fn substitute(text: &str, directory: &Path) -> Result<String, SettingsError> {
    substitute_in_parts(text, directory, |_, _| {}).map(|parts| parts.concat())
}

/// Gives text as written and substituted text, by turns. `found` is shown each substituted text and its reference.
pub(crate) fn substitute_in_parts(
    text: &str,
    directory: &Path,
    found: impl Fn(&str, &str),
) -> Result<Vec<String>, SettingsError> {
    let mut parts = Vec::new();
    let mut written = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            written.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            return Err(SettingsError::new("`${` is never closed").help("write `$${` for a literal `${`"));
        };
        let value = look_up(reference, directory)?;
        found(&value, reference);
        parts.extend([std::mem::take(&mut written) + before, value]);
        rest = after;
    }
    parts.push(written + rest);
    Ok(parts)
}

fn look_up(reference: &str, directory: &Path) -> Result<String, SettingsError> {
    let Some(path) = reference.strip_prefix("file:") else {
        return std::env::var(reference).map_err(|error| match error {
            std::env::VarError::NotPresent => {
                SettingsError::new(format!("the environment variable {reference} is not set"))
            }
            std::env::VarError::NotUnicode(_) => {
                SettingsError::new(format!("the environment variable {reference} is not UTF-8"))
            }
        });
    };
    let path = directory.join(path);
    let unreadable = |cause: &dyn std::fmt::Display| {
        SettingsError::new(format!("cannot read {}: {cause}", path.display()))
    };
    let bytes = std::fs::read(&path).map_err(|error| unreadable(&error))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err(unreadable(&"it is not UTF-8 text"));
    }
    // Editors end a file with a line break, which is no part of a password.
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}
