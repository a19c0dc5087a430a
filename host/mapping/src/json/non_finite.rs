//! Bare `NaN` and `Infinity`, which JSON lacks, and which C, Python and PLCs write all the same.
//!
//! They are looked for only after a syntax error, so that proper JSON does not pay for them.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// An error this near the end of a text may be in a word that is cut short.
pub(crate) const LONGEST_WORD: usize = "-Infinity".len();

/// Strings are matched too, so that no word within one is taken for a value. The last may be cut short.
static WORDS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?is-u)"(?:[^"\\]|\\.)*"?|(?<sign>[-+]?)\b(?:(?<nan>nan)|inf(?:inity)?)(?<after>[\s,\]}])"#)
        .ok()
});

/// `text` with `null` for each NaN, and a string for each infinity, after the offset `from`. That must not lie within
/// a string. Gives `None` if there is no such word.
pub(crate) fn replace_non_finite(text: &[u8], from: usize) -> Option<Vec<u8>> {
    let replace = |found: &Captures| match (found.name("after"), found.name("nan")) {
        (None, _) => found[0].to_vec(),
        (Some(after), Some(_)) => [b"null", after.as_bytes()].concat(),
        (Some(after), None) => [b"\"", &found["sign"], b"Infinity\"", after.as_bytes()].concat(),
    };
    let replaced = WORDS.as_ref()?.replace_all(&text[from..], replace);
    (*replaced != text[from..]).then(|| [&text[..from], &replaced].concat())
}
