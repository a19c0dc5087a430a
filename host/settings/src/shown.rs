//! Settings as they may be printed, with no secret in them.

use serde_json::Value;

use crate::Tree;
use crate::quote::is_secret_under;
use crate::secrets::MIN_SECRET_LENGTH;
use crate::substitute::{Part, is_unset_or_empty, look_up, parts};
use crate::tree::Kind;

const MASK: &str = "***";

impl Tree {
    /// The settings with each secret starred out, or left as the reference that it comes from. Other references give way
    /// to their values.
    pub fn shown(&self) -> Value {
        self.shown_at(&[], false)
    }

    /// The settings as they are written, for a hash that may be published. Passwords are left out, since a short one
    /// could be found from the hash by trying.
    pub fn as_written(&self) -> Value {
        match &self.kind {
            Kind::Empty => Value::Null,
            Kind::Scalar { text, .. } => text.as_str().into(),
            Kind::List(items) => items.iter().map(Self::as_written).collect(),
            Kind::Map(entries) => {
                let kept = entries.iter().filter(|(key, _)| !key.name.to_lowercase().ends_with("password"));
                Value::Object(kept.map(|(key, value)| (key.name.clone(), value.as_written())).collect())
            }
        }
    }

    fn shown_at(&self, keys: &[&str], in_secret: bool) -> Value {
        match &self.kind {
            Kind::Empty => Value::Null,
            Kind::Scalar { text, .. } if in_secret || self.is_secret_elsewhere(text) => {
                secret_text(text).into()
            }
            Kind::Scalar { text, typed: true, .. } => match serde_json::from_str::<Value>(text) {
                Ok(value) if serde_json::to_string(&value).is_ok_and(|again| again == *text) => value,
                _ => text.as_str().into(),
            },
            Kind::Scalar { text, is_shown, .. } => {
                let key = keys.last().copied().unwrap_or_default();
                let is_place = ["port", "folder", "file"].contains(&key)
                    || keys.ends_with(&["file", "path"])
                    || key.ends_with("_dir")
                    || key.ends_with("_file");
                without_url_secrets(&self.resolved(text, key, *is_shown || is_place)).into()
            }
            Kind::List(items) => items.iter().map(|item| item.shown_at(keys, in_secret)).collect(),
            Kind::Map(entries) => {
                let members = entries.iter().map(|(key, value)| {
                    // With no space after its colon, a value is read as part of its key.
                    let name = key.name.split(':').next().unwrap_or_default();
                    let is_secret = in_secret || is_secret_under(keys, name);
                    let shown_key = if is_secret && name != key.name {
                        format!("{name}:{MASK}")
                    } else {
                        key.name.clone()
                    };
                    (shown_key, value.shown_at(&[keys, &[name]].concat(), is_secret))
                });
                Value::Object(members.collect())
            }
        }
    }

    /// Whether an anchor has brought this value from, or to, a secret setting.
    fn is_secret_elsewhere(&self, text: &str) -> bool {
        let spans = self.place.source.secrets.get().into_iter().flatten();
        !text.contains("://") && spans.into_iter().any(|span| span.contains(&self.place.offset))
    }

    /// Replaces the references whose values are sure to be no secrets. In a URL, that holds only for the host and the port.
    fn resolved(&self, text: &str, key: &str, is_shown: bool) -> String {
        let mut resolved = String::new();
        for part in parts(text).unwrap_or_else(|_| vec![Part::Written(MASK)]) {
            match part {
                Part::Written(text) => resolved.push_str(&text.replace("${", "$${")),
                Part::Reference { name, default: Some(default) } if is_unset_or_empty(name) => {
                    resolved.push_str(default)
                }
                Part::Reference { name, .. } => {
                    let is_in_host =
                        resolved.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?']));
                    let is_safe = |value: &String| match key {
                        "url" => is_in_host && !value.contains(['/', '?', '@']) && !text.contains('@'),
                        _ => is_shown || value.len() < MIN_SECRET_LENGTH,
                    };
                    let value = look_up(name, self.directory()).ok().filter(is_safe);
                    resolved.push_str(&value.unwrap_or_else(|| format!("${{{name}}}")));
                }
            }
        }
        resolved
    }
}

/// A secret setting shows its references, and stars for all that is written in it.
fn secret_text(text: &str) -> String {
    let shown = |part| match part {
        Part::Written("") => String::new(),
        Part::Written(_) => MASK.into(),
        Part::Reference { name, default: None } => format!("${{{name}}}"),
        Part::Reference { name, default: Some(_) } => format!("${{{name}:-{MASK}}}"),
    };
    parts(text).map_or(MASK.into(), |parts| parts.into_iter().map(shown).collect())
}

/// Stars out the login and the query of a URL.
fn without_url_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    // A password can have a `?` in it, and a query an `@`, so with both nothing between them is safe.
    let after_login = rest.rfind('@').map_or(0, |at| at + 1);
    let query = rest.find('?').unwrap_or(rest.len());
    let login = if after_login > 0 { "***@" } else { "" };
    let place = rest.get(after_login..query).unwrap_or(MASK);
    format!("{scheme}://{login}{place}{}", if query < rest.len() { "?***" } else { "" })
}
