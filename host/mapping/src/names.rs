//! Names that match whatever their case, spaces and punctuation.

use std::collections::HashSet;

/// A name without its case, spaces or punctuation.
pub(crate) fn normalized(name: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(name.len());
    normalize_into(name, &mut out);
    out
}

/// Replaces the content of `out` with [`normalized`].
pub(crate) fn normalize_into(name: &str, out: &mut Vec<u8>) {
    out.clear();
    if name.is_ascii() {
        out.extend(name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase()));
        return;
    }
    let composed = unicode_normalization::UnicodeNormalization::nfc(name);
    out.extend(
        composed
            .filter(|each| each.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect::<String>()
            .bytes(),
    );
}

/// The signs in a name, which tell `+Tol` from `-Tol` and `>5um` from `<5um`. A hyphen between letters is none.
pub(crate) fn signs(name: &str) -> String {
    let is_hyphen = |at: usize| {
        name[..at].ends_with(char::is_alphanumeric) && name[at + 1..].starts_with(char::is_alphabetic)
    };
    let is_sign = |(at, each): &(usize, char)| "+<>%±≤≥".contains(*each) || (*each == '-' && !is_hyphen(*at));
    name.char_indices().filter(is_sign).map(|(_, sign)| sign).collect()
}

/// Whether two names that are the same when normalized still say different things.
pub(crate) fn differ_in_signs(name: &str, other: &str) -> bool {
    let both = [signs(name), signs(other)];
    both[0] != both[1] && both.iter().all(|signs| !signs.is_empty())
}

/// A set of names. Cells of every row are looked up in it, so most misses cost no allocation.
#[derive(Debug)]
pub(crate) struct Names {
    /// For each checksum, whether any name in the set has it.
    checksums: [bool; 256],
    normalized: HashSet<Vec<u8>>,
}

impl Default for Names {
    fn default() -> Self {
        Self { checksums: [false; 256], normalized: HashSet::new() }
    }
}

impl Names {
    /// Adds a name, unless it has no letter or digit.
    pub fn insert(&mut self, name: &str) {
        let normalized = normalized(name);
        if !normalized.is_empty() {
            self.checksums[checksum(name)] = true;
            self.normalized.insert(normalized);
        }
    }

    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.checksums[checksum(name)] && self.normalized.contains(&normalized(name))
    }

    /// Whether any name starts with a digit.
    pub fn has_numbers(&self) -> bool {
        self.normalized.iter().any(|name| name[0].is_ascii_digit())
    }

    pub fn len(&self) -> usize {
        self.normalized.len()
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.normalized.is_subset(&other.normalized)
    }
}

impl<'a> FromIterator<&'a str> for Names {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut set = Self::default();
        for name in names {
            set.insert(name);
        }
        set
    }
}

#[inline]
fn checksum(name: &str) -> usize {
    let letters = name.bytes().filter(u8::is_ascii_alphanumeric);
    letters.fold(0_u8, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.to_ascii_lowercase())).into()
}
