//! Shows the line of an error, with the values of secret settings starred out.

use std::fmt;
use std::ops::Range;

use crate::Tree;
use crate::error::Place;
use crate::secrets::SECRET_SECTIONS;
use crate::tree::Kind;

/// The keys of secret settings, and the keys that people write for them by mistake.
const SECRET_KEYS: [&str; 9] =
    ["api_key", "basic", "bearer", "key_repository_password", "pass", "password", "pwd", "secret", "token"];

/// A key with at least this similarity to a secret key is taken for a misspelling of it.
const MISSPELT: f64 = 0.75;

/// Whether the value at `key` is secret. `section` is the top-level key that it lies under.
fn is_secret(section: &str, key: &str) -> bool {
    // The keys in these sections are mostly the names of fields.
    if ["lookups", "maps", "routers"].contains(&section) {
        return key == "config";
    }
    let key = key.to_lowercase();
    let is_like = |secret: &&str| {
        key.strip_suffix(secret).is_some_and(|start| start.ends_with(['_', '.']))
            || strsim::normalized_damerau_levenshtein(&key, secret) >= MISSPELT
    };
    // `path` is one letter from `auth`.
    key != "path" && SECRET_KEYS.iter().chain(&SECRET_SECTIONS).any(is_like)
}

/// Whether the value at `key` is secret, in the mapping that `keys` lead to.
pub(crate) fn is_secret_under(keys: &[&str], key: &str) -> bool {
    match keys {
        // The keys of these sections are names of the user's choosing.
        ["listeners" | "processes" | "queues" | "transports"] => false,
        _ => is_secret(keys.first().copied().unwrap_or_default(), key),
    }
}

/// Whether a URL has a login or a query.
fn url_has_secret(text: &str) -> bool {
    text.contains("://") && text.contains(['@', '?'])
}

/// Where a file's secret values were written.
pub(crate) fn secret_spans(tree: &Tree) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    find_spans(tree, &[], false, &mut spans);
    spans
}

fn find_spans(tree: &Tree, keys: &[&str], in_secret: bool, spans: &mut Vec<Range<usize>>) {
    let span = |place: &Place| place.offset..place.offset + place.length;
    match &tree.kind {
        Kind::Scalar { text, .. } if in_secret || url_has_secret(text) => spans.push(span(&tree.place)),
        Kind::Scalar { .. } | Kind::Empty => {}
        Kind::List(items) => {
            for item in items {
                find_spans(item, keys, in_secret, spans);
            }
        }
        Kind::Map(entries) => {
            for (key, value) in entries {
                // With no space after its colon, a value is read as part of its key.
                let name = key.name.split(':').next().unwrap_or_default();
                let is_secret = in_secret || is_secret_under(keys, name);
                if is_secret && matches!(value.kind, Kind::Empty) {
                    spans.push(span(&key.place));
                }
                find_spans(value, &[keys, &[name]].concat(), is_secret, spans);
            }
        }
    }
}

impl Place {
    /// Shows the line, with the offending text underlined.
    pub(crate) fn quote(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<&str> = self.source.text.split_inclusive('\n').take(self.line).collect();
        let Some((line, above)) = lines.split_last().filter(|_| lines.len() == self.line) else {
            return Ok(());
        };
        let line = line.trim_end_matches(['\r', '\n']);
        let shown = match self.source.secrets.get() {
            Some(spans) => mask_spans(line, above.iter().map(|line| line.chars().count()).sum(), spans),
            None if may_hold_secret(line, above) => mask_values(line),
            None => line.to_owned(),
        };
        let indent = self.column.saturating_sub(1);
        let marked = self.length.min(line.chars().count().saturating_sub(indent)).max(1);
        let shown = shown.replace(char::is_control, " ");
        write!(f, "\n{:>5} | {shown}\n      | {}{}", self.line, " ".repeat(indent), "^".repeat(marked))
    }
}

/// Stars out the secret spans of a line that begins at the offset `start`. A comment after a secret may be the rest of
/// it, so it is starred out too.
fn mask_spans(line: &str, start: usize, spans: &[Range<usize>]) -> String {
    let mut shown = String::new();
    let mut follows_secret = false;
    let mut in_comment = false;
    for (each, offset) in line.chars().zip(start..) {
        let is_secret = spans.iter().any(|span| span.contains(&offset));
        in_comment |= follows_secret && !is_secret && each == '#';
        follows_secret |= is_secret;
        shown.push(if is_secret || in_comment { '*' } else { each });
    }
    shown
}

/// Guesses whether a line has a secret, in a file that cannot be parsed. It goes by the keys on the line, on the lines
/// that it is indented under, and on those just above, where a quote or a bracket may have been left open.
fn may_hold_secret(line: &str, above: &[&str]) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut context = vec![line];
    let mut outermost = line;
    for (distance, earlier) in above.iter().copied().rev().enumerate() {
        let encloses = indent(earlier) < indent(outermost) && !earlier.trim_start().starts_with('#');
        if encloses && !earlier.trim().is_empty() {
            outermost = earlier;
        }
        if encloses || distance < 3 {
            context.push(earlier);
        }
    }
    let section = outermost.split(':').next().unwrap_or_default();
    let has_secret_key = |line: &&str| {
        // A key is the first word after a brace or a comma, whether or not it has its colon.
        let words = line
            .split(['{', ','])
            .filter_map(|part| part.split([':', ' ', '=']).find(|word| !word.is_empty()));
        let before_colons =
            line.split(':').rev().skip(1).filter_map(|part| part.split_whitespace().next_back());
        words.chain(before_colons).any(|key| is_secret(section, key.trim().trim_matches(['"', '\''])))
    };
    url_has_secret(line) || context.iter().any(has_secret_key)
}

/// Stars out everything but keys and the punctuation between them.
fn mask_values(line: &str) -> String {
    let is_key = |word: &str| {
        let name = word.trim_end().strip_suffix(':').unwrap_or_default();
        !name.is_empty() && name.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each))
    };
    let mut may_be_key = true;
    let mask = |word: &str| {
        let shown = if may_be_key && is_key(word) {
            word.to_owned()
        } else {
            word.chars().map(|each| if " {}[],".contains(each) { each } else { '*' }).collect()
        };
        may_be_key = word.ends_with(['{', ',']) || (may_be_key && word.trim().is_empty());
        shown
    };
    line.split_inclusive([' ', '{', ',']).map(mask).collect()
}
