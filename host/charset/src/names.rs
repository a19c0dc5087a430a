//! Finds a character set by a name or a CCSID, which is IBM's number for one.

use encoding_rs::Encoding;

use crate::{Charset, catalog};

/// What a set is called. Two sets never share a name.
pub(crate) struct Names {
    /// The name that is written: IANA's, where there is one.
    pub name: &'static str,
    /// Further names between spaces, in lower case and with no dashes.
    pub aliases: &'static str,
    /// The CCSID that is written, and then any that stand for nearly the same characters.
    pub ccsids: &'static [i32],
}

impl Charset {
    /// Some of the names that [`Self::from_name`] knows, for an error's text.
    pub const NAMES: &str =
        "utf-8, utf-16le, latin-1, iso-8859-15, windows-1250, shift_jis, gbk, cp850, ibm1141 and their like";

    /// Every set.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Utf8, Self::Utf16, Self::Utf16Le]
            .into_iter()
            .chain(catalog::SINGLE_BYTE.iter().map(Self::SingleByte))
            .chain(catalog::EBCDIC.iter().map(Self::Ebcdic))
            .chain(catalog::MULTI_BYTE.iter().map(Self::MultiByte))
    }

    /// The set with this CCSID.
    pub fn from_ccsid(ccsid: i32) -> Option<Self> {
        Self::all().find(|set| set.has_ccsid(ccsid))
    }

    /// The set of this name, in any case and with any dashes. A CCSID is a name too.
    pub fn from_name(name: &str) -> Option<Self> {
        // Each encoded message carries its set's own name, so that is tried first and needs no allocation.
        if let Some(set) = Self::all().find(|set| set.name().eq_ignore_ascii_case(name)) {
            return Some(set);
        }
        let plain = String::from_iter(letters_and_digits(name));
        Self::all()
            .find(|set| set.is_called(&plain))
            .or_else(|| Self::from_number(&plain))
            .or_else(|| Self::from_web_label(name))
            .or_else(|| Self::from_web_label(&plain))
    }

    /// Its name in HTTP and XML.
    pub fn name(self) -> &'static str {
        self.names().name
    }

    /// The CCSID to label its text with, if one is known.
    pub fn ccsid(self) -> Option<i32> {
        self.names().ccsids.first().copied()
    }

    /// Whether its text may be labelled with this CCSID.
    pub fn has_ccsid(self, ccsid: i32) -> bool {
        self.names().ccsids.contains(&ccsid)
    }

    fn names(self) -> &'static Names {
        match self {
            Self::Utf8 => &Names { name: "UTF-8", aliases: "", ccsids: &[1208] },
            Self::Utf16 => &Names { name: "UTF-16BE", aliases: "utf16", ccsids: &[1200] },
            Self::Utf16Le => &Names { name: "UTF-16LE", aliases: "", ccsids: &[1202] },
            Self::SingleByte(page) | Self::Ebcdic(page) => &page.names,
            Self::MultiByte(set) => &set.names,
        }
    }

    fn is_called(self, plain: &str) -> bool {
        let Names { name, aliases, .. } = self.names();
        letters_and_digits(name).eq(plain.chars()) || aliases.split_whitespace().any(|alias| alias == plain)
    }

    /// Reads a name such as `273`, `cp273` or `ibm00858`.
    fn from_number(plain: &str) -> Option<Self> {
        let (prefix, digits) = plain.split_at(plain.find(|each: char| each.is_ascii_digit())?);
        let set = Self::from_ccsid(digits.parse().ok()?)?;
        match (prefix, set) {
            // Windows' code page 1200 has the opposite byte order to IBM's.
            ("cp", Self::Utf16) => None,
            ("" | "ccsid" | "cp" | "ibm" | "csibm" | "xibm", _) | ("ebcdic", Self::Ebcdic(_)) => Some(set),
            _ => None,
        }
    }

    /// Reads one of WHATWG's labels. Many of those stand for a standard's set, which browsers read as a wider one.
    /// The catalog lists the standard's set first, and gives the wider one its own labels as aliases.
    fn from_web_label(label: &str) -> Option<Self> {
        let encoding = Encoding::for_label(label.as_bytes())?;
        Self::all().find(|set| set.web_encoding() == Some(encoding))
    }
}

fn letters_and_digits(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|each| !matches!(each, '-' | '_' | ' ')).map(|each| each.to_ascii_lowercase())
}
