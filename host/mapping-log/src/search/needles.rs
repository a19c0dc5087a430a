//! Pieces of text, of which every matching line has one. Looking for those first spares parsing the other lines.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem::Finder;

use super::Filter;
use super::block::lines_with;
use crate::index::BINARY;
use crate::lines::REPLAY_OF;

pub(super) struct Needles {
    /// With none, any line may match.
    finders: Vec<Finder<'static>>,
    /// True if they stand for the filter's `grep`. That is in any case, and a match may have it only in an attempt.
    pub are_for_grep: bool,
}

impl Needles {
    pub fn of(filter: &Filter) -> Self {
        let field = filter.fields.first().map(|field| pieces(field.shortest_value(), false));
        let (texts, are_for_grep) = match (filter.id, field, &filter.grep) {
            (Some(id), ..) => (vec![id.to_string()], false),
            (_, Some(pieces), _) => (pieces, false),
            _ if filter.only_replays => (vec![REPLAY_OF.into()], false),
            (.., Some(grep)) => (pieces(&grep.text().to_ascii_lowercase(), true), true),
            _ => (Vec::new(), false),
        };
        Self { finders: texts.iter().map(|text| Finder::new(text).into_owned()).collect(), are_for_grep }
    }

    pub fn is_empty(&self) -> bool {
        self.finders.is_empty()
    }

    /// Where each line lies that has a needle, in order.
    pub fn find(&self, lines: &[u8], has_binary: bool) -> Vec<Range<usize>> {
        let lines: Cow<[u8]> =
            if self.are_for_grep { lines.to_ascii_lowercase().into() } else { lines.into() };
        // Text in another encoding shows only once it is decoded.
        let binary = (has_binary && self.are_for_grep).then_some(&*BINARY);
        let mut hits =
            Vec::from_iter(self.finders.iter().chain(binary).flat_map(|each| lines_with(&lines, each)));
        hits.sort_by_key(|line| line.start);
        hits.dedup();
        hits
    }
}

/// The longest piece of `text` that a log must have as it stands, and the starts of any escapes that could hide it.
fn pieces(text: &str, in_any_case: bool) -> Vec<String> {
    let has_other_case = |each: char| !each.is_ascii() && (each.is_lowercase() || each.is_uppercase());
    let varies =
        |each: char| matches!(each, '"' | '\\') || each.is_control() || (in_any_case && has_other_case(each));
    let Some(longest) = text.split(varies).max_by_key(|piece| piece.len()).filter(|piece| !piece.is_empty())
    else {
        return Vec::new();
    };
    let is_never_escaped =
        longest.chars().all(|each| each.is_ascii_alphanumeric() || " ,-.:_".contains(each));
    let escapes: &[&str] = if is_never_escaped { &[] } else { &[r"\u", r"\/"] };
    [&[longest], escapes].concat().into_iter().map(Into::into).collect()
}
