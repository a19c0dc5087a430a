//! `${NAME}` and `${file:PATH}` inside a value. What they bring in is taken verbatim.

use std::path::Path;

use crate::SettingsError;

pub(crate) fn substitute(text: &str, directory: &Path) -> Result<String, SettingsError> {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            result.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            return Err(SettingsError::new("`${` is never closed").help("write `$${` for a literal `${`"));
        };
        result.extend([before, &look_up(reference, directory)?]);
        rest = after;
    }
    Ok(result + rest)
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
