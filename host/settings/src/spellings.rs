//! Finds secrets in a text that quotes them. JSON, XML, URLs and programming languages each have their escapes, and a
//! gateway may escape a server's reply again. So the text is searched as it is, and with each mix of escapes undone.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::escapes::{ESCAPES, ReadEscape};
use crate::secrets::MIN_SECRET_LENGTH;

/// How many times over a text can have been escaped.
const MAX_DEPTH: usize = 3;

/// Replaces each of the secrets with `***`, however the text spells it. Very short ones are left.
pub fn star_out<'s>(text: &str, secrets: impl IntoIterator<Item = &'s str>) -> String {
    replace(text, secrets.into_iter().map(|secret| (secret, "***"))).into()
}

/// Replaces each secret with the text that is paired with it. Of two that overlap, the first or the longer stands for both.
pub(crate) fn replace<'t, 's>(
    text: &'t str,
    secrets: impl Iterator<Item = (&'s str, &'s str)>,
) -> Cow<'t, str> {
    let candidates = secrets.filter(|(secret, _)| may_have(text, secret));
    let sought = Vec::from_iter(candidates.map(|(secret, shown)| (forms_of(secret), shown)));
    if sought.is_empty() {
        return text.into();
    }
    let mut found = Vec::new();
    for reading in Reading::all_of(text) {
        for (forms, shown) in &sought {
            for (at, form) in forms.iter().flat_map(|form| reading.text.match_indices(form)) {
                found.push((reading.origin(at), Reverse(reading.origin(at + form.len())), *shown));
            }
        }
    }
    found.sort_unstable();
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, Reverse(end), shown) in found {
        if start >= done {
            replaced.extend([&text[done..start], shown]);
        }
        done = done.max(end);
    }
    (replaced + &text[done..]).into()
}

/// Rules most texts out quickly, since every reply of a server is searched. No program escapes an ASCII letter or digit,
/// so a text must have the secret's words as they stand, but for those that may be escapes themselves.
fn may_have(text: &str, secret: &str) -> bool {
    let is_in_escape = |each: char| matches!(each, '%' | '\\' | '&' | '#');
    let parts = secret.split(|each: char| !each.is_ascii_alphanumeric() && !is_in_escape(each));
    secret.len() >= MIN_SECRET_LENGTH
        && parts.filter_map(|part| part.split(is_in_escape).next()).all(|word| text.contains(word))
}

fn forms_of(secret: &str) -> Vec<String> {
    // What looks like an escape within a secret is undone along with those around it.
    let mut forms =
        Vec::from_iter(Reading::all_of(secret).into_iter().map(|reading| reading.text.into_owned()));
    // A reply in a code page is read with a replacement character for each accent.
    let unreadable = |form: &String| form.replace(|each: char| !each.is_ascii(), "\u{fffd}");
    forms.extend(Vec::from_iter(forms.iter().filter(|form| !form.is_ascii()).map(unreadable)));
    forms.retain(|form| form.len() >= MIN_SECRET_LENGTH);
    forms
}

/// A text with some kinds of escape undone.
struct Reading<'a> {
    text: Cow<'a, str>,
    /// For each byte and for the end, its offset in the first text. The first text needs none.
    origins: Vec<usize>,
}

impl<'a> Reading<'a> {
    fn all_of(text: &'a str) -> Vec<Self> {
        let mut all = vec![Self { text: text.into(), origins: Vec::new() }];
        let mut deepest = 0..1;
        for _ in 0..MAX_DEPTH {
            for (index, escape) in deepest.clone().flat_map(|index| ESCAPES.map(|escape| (index, escape))) {
                let next = all[index].unescaped(escape);
                all.extend(next.filter(|next| all.iter().all(|known| known.text != next.text)));
            }
            deepest = deepest.end..all.len();
        }
        all
    }

    fn origin(&self, at: usize) -> usize {
        self.origins.get(at).copied().unwrap_or(at)
    }

    /// The text with one kind of escape undone, if it has any of that kind.
    fn unescaped(&self, read_escape: ReadEscape) -> Option<Self> {
        self.text.char_indices().find_map(|(at, _)| read_escape(&self.text[at..]))?;
        let (mut text, mut origins, mut at) = (String::new(), Vec::new(), 0);
        while let Some(next) = self.text[at..].chars().next() {
            let (character, length) = read_escape(&self.text[at..]).unwrap_or((next, next.len_utf8()));
            text.push(character);
            origins.resize(text.len(), self.origin(at));
            at += length;
        }
        origins.push(self.origin(at));
        Some(Self { text: text.into(), origins })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_starred_out_however_it_is_quoted() {
        let secret = "ö <'a/\\+😀";
        for spelling in [
            secret,
            r"\u00f6 <'a/\\+\ud83d\ude00",
            r"\u00F6 \u003C\u0027a\/\\\u002B\uD83D\uDE00",
            r"\xc3\xb6 <\'a/\\+\xf0\x9f\x98\x80",
            r"\u{f6} <'a/\\+\u{1f600}",
            "%C3%B6+%3C%27a%2f%5C%2B%F0%9F%98%80",
            "&#246; &lt;&#039;a&#x2F;\\+😀",
        ] {
            assert_eq!(star_out(&format!("é{spelling}é, {spelling}"), [secret]), "é***é, ***");
        }
        assert_eq!(star_out(r"a\\b%41 a\\\\b%41", [r"a\\b%41"]), "*** ***");
    }

    #[test]
    fn a_second_escape_or_a_wrong_encoding_hides_no_secret() {
        for spelling in [
            "Z9\u{fffd}&\u{fffd}\"/ +%\\Q7",
            r#"Z9Ã¼&Ã©"/ +%\Q7"#,
            r#"Z9\\u00fc&\\u00e9\\\"/ +%\\\\Q7"#,
            r"Z9&uuml;&amp;&eacute;&quot;/ +%\Q7",
            "Z9%FC%26%E9%22/%20%2B%25%5CQ7",
            "Z9%25C3%25BC%2526%25C3%25A9%2522%252F%2520%252B%2525%255CQ7",
        ] {
            assert_eq!(star_out(&format!("a {spelling} b"), [r#"Z9ü&é"/ +%\Q7"#]), "a *** b");
        }
    }

    #[test]
    fn secrets_that_overlap_leave_no_part_of_either() {
        assert_eq!(star_out("(abcdef, abcd)", ["cdef", "abcd", "bcde"]), "(***, ***)");
    }

    #[test]
    fn broken_escapes_stay_as_they_are() {
        let text = r"\u \u{ \u{é} \ud83d \ud83d\u0041 \xé %é %c3 Ã &; &#; &#xé; &#99999999; pass\";
        assert_eq!(star_out(text, ["password", "ö123", "", "é é", "%41%41"]), text);
    }
}
