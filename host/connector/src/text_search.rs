//! Finds an operator's text in inputs, payloads and reasons, for the mapping log and for queues alike.

use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};

const MAX_CHARACTERS: usize = 1000;

/// Some text to look for. It is found as it stands, and as JSON may have escaped it.
#[derive(Debug, Clone)]
pub struct TextSearch {
    text: String,
    pattern: Regex,
}

/// Why there can be no search for some text.
#[derive(Debug, thiserror::Error)]
pub enum BadSearch {
    /// The text would match every message, which is dangerous in a purge.
    #[error("the text to look for has only spaces")]
    Blank,
    /// The text has too many characters.
    #[error("the text to look for has more than {MAX_CHARACTERS} characters")]
    TooLong,
}

impl TextSearch {
    /// Unless it is `exact`, the search ignores case, and the spaces around `text`.
    pub fn new(text: &str, exact: bool) -> Result<Self, BadSearch> {
        let wanted = if exact { text } else { text.trim() };
        if wanted.is_empty() && !text.is_empty() {
            return Err(BadSearch::Blank);
        } else if wanted.chars().count() > MAX_CHARACTERS {
            return Err(BadSearch::TooLong);
        }
        let pattern: String = wanted.chars().map(|character| spellings(character, exact)).collect();
        let pattern =
            RegexBuilder::new(&pattern).case_insensitive(!exact).build().or(Err(BadSearch::TooLong))?;
        Ok(Self { text: wanted.into(), pattern })
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether `bytes` have the text in UTF-8.
    pub fn is_in(&self, bytes: impl AsRef<[u8]>) -> bool {
        self.pattern.is_match(bytes.as_ref())
    }
}

/// A pattern for a character and its escapes. JSON within a JSON string doubles their backslashes.
fn spellings(character: char, exact: bool) -> String {
    if character.is_ascii_alphanumeric() {
        return character.into();
    }
    let mut pattern = format!("(?:{}", regex::escape(character.encode_utf8(&mut [0; 4])));
    let other_cases = character.to_lowercase().chain(character.to_uppercase());
    for each in
        other_cases.filter(|other| !exact && *other != character && !other.is_ascii()).chain([character])
    {
        pattern.push('|');
        for unit in each.encode_utf16(&mut [0; 2]) {
            _ = write!(pattern, r"\\+u(?i:{unit:04x})");
        }
    }
    let short = match character {
        '"' | '/' => Some(character),
        '\n' => Some('n'),
        '\r' => Some('r'),
        '\t' => Some('t'),
        _ => None,
    };
    pattern.extend(short.map(|letter| format!(r"|\\+{letter}")));
    pattern + if character == '\\' { r"|\\+)" } else { ")" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_any_case_and_however_json_escapes_it() {
        let search = TextSearch::new(" müller \"a/b\\😀\" ", false).unwrap();
        for text in [
            "MÜLLER \"A/B\\😀\"",
            r#"M\u00dcller \"a\/b\\\uD83D\ude00\""#,
            r#"m\\u00fcller \\\"a/b\\\\😀\\\""#,
        ] {
            assert!(search.is_in(text), "{text}");
        }
        assert!(!search.is_in("muller \"a/b\\😀\""));
    }

    #[test]
    fn an_exact_search_minds_case_and_spaces() {
        let search = TextSearch::new(" Ü", true).unwrap();
        assert_eq!([" Ü", r" \u00DC", "Ü", " ü"].map(|text| search.is_in(text)), [true, true, false, false]);
        assert!(matches!(TextSearch::new("  ", false), Err(BadSearch::Blank)));
    }
}
