//! A cursor's value.

use std::cmp::Ordering;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A value as the server wrote it. Numbers and times are ordered by what they mean, and all else as text.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(super) struct Cursor {
    pub text: String,
    /// The number in billionths, or the time in nanoseconds.
    rank: Option<i128>,
}

impl Cursor {
    pub fn new(text: String) -> Self {
        let time = || text.parse().or_else(|_| format!("{text}Z").parse()).ok().map(Timestamp::as_nanosecond);
        Self { rank: billionths(&text).or_else(time), text }
    }

    fn order(&self) -> (Option<i128>, &str) {
        (self.rank, if self.rank.is_some() { "" } else { &self.text })
    }
}

fn billionths(number: &str) -> Option<i128> {
    let (whole, fraction) =
        number.split_once('.').filter(|(_, fraction)| !fraction.is_empty()).unwrap_or((number, ""));
    whole.parse::<i128>().ok().and_then(|_| format!("{whole}{fraction:0<9.9}").parse().ok())
}

impl From<String> for Cursor {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.text
    }
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order().cmp(&other.order())
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.order() == other.order()
    }
}

impl Eq for Cursor {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_times_are_ordered_by_their_meaning() {
        let rising = [
            ["9", "10"],
            ["9007199254740992", "9007199254740993"],
            ["1.25", "1.5"],
            ["2027-10-31T02:30:00+02:00", "2027-10-31T02:10:00+01:00"],
            ["2027-01-01T00:00:00Z", "2027-01-01T00:00:00.5Z"],
            ["2027-01-01 09:00:00", "2027-01-01T10:00:00"],
            ["A-0009", "A-0010"],
        ];
        for [low, high] in rising {
            assert!(Cursor::new(low.into()) < Cursor::new(high.into()), "{low}");
        }
    }
}
