//! Finds the keys in a client's URL and headers, so that they are neither printed nor sent in the clear.

use towline_settings::{Piece, Secret, pieces};

/// Headers that describe a request, and never carry a key.
const ORDINARY_HEADERS: [&str; 7] =
    ["accept", "content-encoding", "content-language", "content-type", "host", "soapaction", "user-agent"];

/// A header or a query parameter is taken for a login if a word of its name has one of these endings.
const LOGIN_ENDINGS: [&str; 10] = [
    "auth",
    "authorization",
    "cookie",
    "credentials",
    "key",
    "passwd",
    "password",
    "secret",
    "signature",
    "token",
];
const LOGIN_WORDS: [&str; 6] = ["authentication", "credential", "jwt", "pwd", "session", "sig"];

/// A name with one of these words, such as `partition_key`, only chooses where a message goes.
const NOT_LOGINS: [&str; 3] = ["partition", "routing", "shard"];

/// A step of a URL's path, or a parameter of its query.
struct Part<'a> {
    text: &'a str,
    origin: Origin,
}

/// Where the text of a part came from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// It is written out in the configuration.
    Written,
    /// A variable or a file gives this along with the host, so it may be no more than an address.
    WithHost,
    /// A variable or a file gives this apart from the host.
    Substituted,
}

impl Part<'_> {
    fn is_key(&self) -> bool {
        let has = |is_kind: fn(char) -> bool| self.text.contains(is_kind);
        match self.origin {
            Origin::Written => false,
            Origin::Substituted => true,
            Origin::WithHost => {
                self.text.len() >= 20
                    || (self.text.len() >= 10 && has(char::is_numeric) && has(char::is_alphabetic))
            }
        }
    }
}

/// What follows a URL's host and port.
pub(super) struct PathAndQuery<'a> {
    steps: Vec<Part<'a>>,
    parameters: Vec<Part<'a>>,
    url: &'a Secret,
    start: usize,
}

impl<'a> PathAndQuery<'a> {
    /// `start` is where the URL's host and port end.
    pub fn new(url: &'a Secret, start: usize) -> Self {
        let parts = |text: &'a str, mut offset: usize, separator: char| {
            let mut parts = Vec::new();
            for text in text.split(separator) {
                let end = offset + text.len();
                let source = url.substituted().iter().rfind(|part| part.start < end && offset < part.end);
                let origin = match source {
                    Some(part) if part.start < start => Origin::WithHost,
                    Some(_) => Origin::Substituted,
                    None => Origin::Written,
                };
                parts.push(Part { text, origin });
                offset = end + 1;
            }
            parts
        };
        let rest = &url.reveal()[start..];
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self {
            steps: parts(path, start, '/'),
            parameters: parts(query, start + path.len() + 1, '&'),
            url,
            start,
        }
    }

    /// The path as operators see it. Each step that came from a variable or a file is starred out.
    pub fn shown_path(&self) -> String {
        let steps = self.steps.iter().skip(1).map(|step| match step.origin {
            Origin::Written => step.text,
            _ if step.text.is_empty() => "",
            _ => "***",
        });
        format!("/{}", steps.collect::<Vec<_>>().join("/"))
    }

    pub fn has_key(&self) -> bool {
        let is_key = |parameter: &Part<'a>| {
            let (name, value) = parameter.text.split_once('=').unwrap_or(("", parameter.text));
            Part { text: value, ..*parameter }.is_key() || (names_a_login(name) && has_own_text(value))
        };
        self.steps.iter().any(Part::is_key) || self.parameters.iter().any(is_key)
    }

    /// The texts that are not shown.
    pub fn hidden(&self) -> Vec<String> {
        let mut hidden = Vec::new();
        hidden.extend(self.steps.iter().filter(|step| step.origin != Origin::Written).map(|step| step.text));
        for Part { text, .. } in &self.parameters {
            hidden.extend([*text, text.split_once('=').unwrap_or_default().1]);
        }
        let after_host = self.url.substituted().iter().filter(|part| part.start >= self.start);
        hidden.extend(after_host.map(|part| &self.url.reveal()[part.clone()]));
        hidden.into_iter().map(Into::into).collect()
    }
}

/// Whether a header carries a key: it comes from a variable or a file, or is named or written as a login.
pub(super) fn header_has_key(name: &str, value: &Secret) -> bool {
    let text = value.reveal();
    let has_scheme = ["Basic ", "Bearer "].iter().any(|scheme| text.starts_with(scheme));
    let is_key = !value.substituted().is_empty() || has_scheme || (names_a_login(name) && has_own_text(text));
    is_key && !ORDINARY_HEADERS.contains(&name.to_lowercase().as_str())
}

fn names_a_login(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_login =
        |word: &str| LOGIN_WORDS.contains(&word) || LOGIN_ENDINGS.iter().any(|end| word.ends_with(end));
    name.split(['-', '_', '.']).any(is_login) && !NOT_LOGINS.iter().any(|word| name.contains(word))
}

/// Whether a value has more than placeholders and the punctuation between them.
fn has_own_text(value: &str) -> bool {
    let is_text =
        |piece: &Piece| matches!(piece, Piece::Literal(text) if text.contains(char::is_alphanumeric));
    pieces(value).is_ok_and(|pieces| pieces.iter().any(is_text))
}
