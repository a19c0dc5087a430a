//! Groups dead letters whose reasons differ only in their numbers, such as a line's or a part's.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::search::{dead_letter_field, origin_of};

/// Reasons can quote a message, so the number of groups needs a bound.
const MAX_COUNTED: usize = 10_000;
const MAX_SHOWN: usize = 20;
const MAX_CHARACTERS: usize = 300;
/// The number after one of these words says what kind of failure it was, and so tells groups apart.
const BEFORE_CODES: [&str; 6] = ["HTTP", "SQLSTATE", "code", "error", "reason", "status"];

/// Some dead letters with the same reason.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReasonGroup {
    /// Their origin and their reason, with `…` for each word that has a digit in it. A browse can ask for this.
    pub reason: String,
    /// How many there are.
    pub messages: u64,
}

/// The name of the group of the dead letter that has these headers. Its origin stands in place of any URL at its start.
pub(super) fn group_of(headers: &[(String, String)]) -> Option<String> {
    let reason = dead_letter_field(headers, "reason")?;
    let is_url = |start: &str| start.contains("://") && !start.contains(' ');
    let reason = reason.split_once(": ").filter(|(start, _)| is_url(start)).map_or(reason, |(_, rest)| rest);
    Some(format!("{}: {}", origin_of(headers).unwrap_or_default(), without_numbers(reason)))
}

fn without_numbers(reason: &str) -> String {
    let mut group = String::new();
    let mut previous = "";
    for piece in
        reason.split_inclusive(|each: char| each.is_whitespace() || "\"'`,;:=()[]{}<>".contains(each))
    {
        let word = piece.trim_end_matches(|each: char| !each.is_alphanumeric());
        let varies = word.contains(|each: char| each.is_ascii_digit()) && !BEFORE_CODES.contains(&previous);
        group.extend([if varies { "…" } else { word }, &piece[word.len()..]]);
        previous = if word.is_empty() { previous } else { word };
    }
    group.chars().take(MAX_CHARACTERS).collect()
}

/// Counts the dead letters of each group.
#[derive(Default)]
pub(super) struct Groups(HashMap<String, u64>);

impl Groups {
    pub fn add(&mut self, group: String) {
        if self.0.len() < MAX_COUNTED || self.0.contains_key(&group) {
            *self.0.entry(group).or_default() += 1;
        }
    }

    /// The largest groups, largest first.
    pub fn largest(self) -> Vec<ReasonGroup> {
        let mut groups =
            Vec::from_iter(self.0.into_iter().map(|(reason, messages)| ReasonGroup { reason, messages }));
        groups.sort_by(|a, b| b.messages.cmp(&a.messages).then_with(|| a.reason.cmp(&b.reason)));
        groups.truncate(MAX_SHOWN);
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serials_and_lines_do_not_part_a_group_and_codes_do() {
        assert_eq!(
            without_numbers(r#"HTTP 422 Bad: {"unknown":"SN-17.2"}"#),
            r#"HTTP 422 Bad: {"unknown":"…"}"#
        );
        assert_eq!(without_numbers("line 12: field `n` is missing"), "line …: field `n` is missing");
        assert_eq!(
            without_numbers("put: reason 2053, {\"code\": \"E7\"}"),
            "put: reason 2053, {\"code\": \"E7\"}"
        );
    }
}
