//! Finds the passwords in a plugin's settings, and stars them out of whatever the plugin says.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use towline_settings::{mask, star_out};

use crate::program::Config;

/// A value is secret if its key, or any key above it, has one of these in it.
const SECRET_WORDS: [&str; 8] = ["auth", "cookie", "cred", "key", "pass", "pwd", "secret", "token"];

/// A password within a longer text: in a URL, in a connection string, or in Oracle's `user/password@host`.
static EMBEDDED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let in_url = r"://[^/:@]*:([^@]+)@";
    let assigned = r"(?:pass\w*|pwd|secret|token|key)\s*=\s*(?:'([^']+)'|\{([^}]+)\}|([^\s;&]+))";
    let in_oracle_login = r"^\w+/([^@/]+)@";
    Regex::new(&format!("(?i){in_url}|{assigned}|{in_oracle_login}")).ok()
});

/// The secrets in one plugin's settings.
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn among(config: &Config, env: &[(String, String)]) -> Self {
        let mut found = Vec::new();
        for (key, value) in config {
            collect(value, is_secret(key), &mut found);
        }
        for (name, value) in env {
            collect(&value.as_str().into(), is_secret(name), &mut found);
        }
        Self(found)
    }

    /// Masks these secrets, and any text that came from a variable or a file.
    pub fn mask(&self, text: &str) -> String {
        star_out(&mask(text), self.0.iter().map(String::as_str))
    }
}

fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    SECRET_WORDS.iter().any(|word| key.contains(word))
}

fn collect(value: &Value, is_under_secret: bool, found: &mut Vec<String>) {
    match value {
        Value::Number(number) if is_under_secret => found.push(number.to_string()),
        Value::String(text) => {
            found.extend(is_under_secret.then(|| text.clone()));
            for parts in EMBEDDED.iter().flat_map(|pattern| pattern.captures_iter(text)) {
                found.extend(parts.iter().skip(1).flatten().map(|password| password.as_str().to_owned()));
            }
        }
        Value::Array(values) => {
            for value in values {
                collect(value, is_under_secret, found);
            }
        }
        Value::Object(members) => {
            for (key, value) in members {
                collect(value, is_under_secret || is_secret(key), found);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn passwords_are_found_by_their_keys_and_within_connection_strings() {
        let config = json!({
            "host": "db.example.com",
            "login": {"Password": r"it's\secret", "pin_key": 123456},
            "connect": ["postgres://erp:p%40ss-one@db/erp", "Server=db;UID=erp;PWD={pass;two}", "erp/tiger3@db", "password=four4 x=1"],
        });
        let secrets = Secrets::among(config.as_object().unwrap(), &[("API_TOKEN".into(), "five5".into())]);
        let said = r"db.example.com 'it\'s\\secret' 123456 p@ss-one pass;two tiger3 four4 five5";
        assert_eq!(secrets.mask(said), "db.example.com '***' *** *** *** *** *** ***");
    }

    #[test]
    fn a_password_is_masked_as_bytes_and_in_a_url() {
        let secrets = Secrets::among(json!({"password": r"Gehe'im\ü@9/x"}).as_object().unwrap(), &[]);
        let said = r"Gehe'im\\\xc3\xbc@9/x Gehe%27im%5C%C3%BC%409/x Gehe%27im%5C%C3%BC%409%2Fx";
        assert_eq!(secrets.mask(said), "*** *** ***");
    }
}
