//! Why an event is rejected.

use std::io;

use crate::MAX_NESTING;

/// How much of a wrong value an error repeats.
const MAX_QUOTED_CHARS: usize = 40;

/// A bad event, and where it is.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct EventError {
    /// The line of the input, counted from 1.
    pub line: u64,
    /// What is wrong there.
    pub fault: Fault,
}

/// Why input could not be turned into events.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each is described by what it holds")]
pub enum ReadError {
    #[error(transparent)]
    Event(#[from] EventError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is wrong with an event.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The input breaks the syntax of the named format, in the way that the text says.
    #[error("malformed {0}: {1}")]
    Syntax(&'static str, String),
    /// Reading the input would take a guess about what is a record. The text quotes no value.
    #[error("{0}")]
    Layout(String),
    /// The input is not UTF-8.
    #[error(
        "this is not UTF-8 text, nor valid in any encoding named for it; give its encoding in the map's `read.encoding`, such as `windows-1252`"
    )]
    NotUtf8,
    /// The input is JSON, but not an object.
    #[error(
        "an event must be a JSON object, such as {{\"name\": 1}}; for another format, set the map's `read.format`"
    )]
    NotAnObject,
    /// The event nests too deeply.
    #[error("it nests deeper than the limit of {MAX_NESTING}")]
    TooDeep,
    /// The event is too long to hold.
    #[error("an event is larger than the limit of 100MB")]
    TooLarge,
    /// Records that wait for a value further on could not be put in a temporary file.
    #[error("its records wait for a value that comes after them, and their temporary file has failed: {0}")]
    NoRoom(io::Error),
    /// The event lacks an input.
    #[error("field `{0}` is missing")]
    Missing(String),
    /// The event gives an input twice, so that either value would be a guess.
    #[error("field `{0}` appears twice")]
    Repeated(String),
    /// The event seems to have an input, but not where its path says.
    #[error("field `{field}` is missing: the event has {found}")]
    Misplaced {
        /// The input.
        field: String,
        /// What the event has.
        found: &'static str,
    },
    /// A value is not of its input's type, or does not fit it.
    #[error("field `{field}` must be {expected}, but is {found}")]
    Mistyped {
        /// The input.
        field: String,
        /// What the input must be.
        expected: String,
        /// The start of the value, as JSON.
        found: String,
    },
    /// A word stands where a number, a boolean or a time should.
    #[error(
        "field `{field}` must be {expected}, but is {found}; `read.missing` lists the words for no reading, \
         and `read.skip` a table's lines that are not data"
    )]
    #[expect(missing_docs, reason = "they are those of `Mistyped`")]
    Word { field: String, expected: String, found: String },
    /// A value says that there is no reading, and the input needs one.
    #[error(
        "field `{field}` must be {expected}, but is {found}; if it may have no reading, make it `optional`"
    )]
    #[expect(missing_docs, reason = "they are those of `Mistyped`")]
    NoReading { field: String, expected: String, found: String },
    /// A value could be read in two ways, or cannot be written as the payload needs.
    #[error("field `{field}` is {found}, which {problem}")]
    Unfit {
        /// The input.
        field: String,
        /// The start of the value.
        found: String,
        /// What is wrong, and the setting that would settle it.
        problem: String,
        /// Other words for a `problem` that tells something of the value, such as a character or its length.
        discreet: Option<&'static str>,
    },
    /// An expression could not be worked out.
    #[error("{text}")]
    Expression {
        /// The expression, and what is wrong.
        text: String,
        /// Other words for a `text` that quotes a value.
        discreet: Option<String>,
    },
}

impl Fault {
    /// The name of the input that the fault is about, if there is one.
    pub fn field(&self) -> Option<&str> {
        match self {
            Self::Missing(field)
            | Self::Repeated(field)
            | Self::Misplaced { field, .. }
            | Self::Mistyped { field, .. }
            | Self::Word { field, .. }
            | Self::NoReading { field, .. }
            | Self::Unfit { field, .. } => Some(field),
            _ => None,
        }
    }

    /// Whether the input is not even in its format, rather than having wrong content.
    pub fn is_malformed(&self) -> bool {
        self.field().is_none() && !matches!(self, Self::Expression { .. })
    }

    pub(crate) fn unfit(field: &str, found: &[u8], problem: impl Into<String>) -> Self {
        Self::Unfit {
            field: field.into(),
            found: format!("\"{}\"", excerpt(found)),
            problem: problem.into(),
            discreet: None,
        }
    }

    /// Gives an [`Self::Unfit`] words that tell nothing of the value.
    pub(crate) fn or_discreetly(mut self, words: &'static str) -> Self {
        if let Self::Unfit { discreet, .. } = &mut self {
            *discreet = Some(words);
        }
        self
    }

    /// Other words for a fault that quotes the input, which tell nothing of it.
    pub fn without_input(&self) -> Option<String> {
        match self {
            Self::Expression { discreet, .. } => discreet.clone(),
            Self::Syntax(format, _) => Some(format!("malformed {format}")),
            Self::Mistyped { field, expected, .. }
            | Self::Word { field, expected, .. }
            | Self::NoReading { field, expected, .. } => Some(format!("field `{field}` must be {expected}")),
            Self::Unfit { field, problem, discreet, .. } => {
                Some(format!("field `{field}` {}", discreet.unwrap_or(problem)))
            }
            _ => None,
        }
    }

    pub(crate) fn at(self, line: u64) -> EventError {
        EventError { line, fault: self }
    }
}

/// Why a value does not suit its input.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ValueError {
    /// It is not of the input's type, or is outside its limits.
    Unreadable,
    /// It stands for a missing value, and the input needs one.
    NoReading,
    NotAnArray,
    Ambiguous(Ambiguity),
}

/// Why a value could be read in two ways. Each text goes on from "which", and names the setting that decides.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum Ambiguity {
    #[error("has no zone; name one in the map's `read.time_zone`")]
    NoZone,
    #[error(
        "has no zone; name one in the map's `read.time_zone`, or read it as a `string` if it is only a date"
    )]
    DateOrNoZone,
    #[error("could be more than one date; say which in the map's `read.date_order`")]
    DateOrder,
    #[error("falls in a change of the clocks; say which moment in the map's `read.clock_change`")]
    ClockChange,
    #[error(
        "falls in a change of the clocks, and the order of the input's times does not show on which side; \
         set `read.clock_change` to `earlier` or `later`"
    )]
    OutOfOrder,
    #[error("has a zone's abbreviation that is not known, or not in use at that time, in `read.time_zone`")]
    Abbreviation,
    #[error(
        "looks like a present time in another unit; `format` can be `unix`, `unix_ms`, `unix_us` or `unix_ns`"
    )]
    OtherUnit,
    #[error("could have decimals or thousands; say which mark decimals have in `read.decimal_mark`")]
    DecimalsOrThousands,
    #[error("has another decimal mark than `read.decimal_mark` says, or than earlier numbers have")]
    OtherDecimalMark,
}

impl From<jiff::Error> for ValueError {
    fn from(_: jiff::Error) -> Self {
        Self::Unreadable
    }
}

/// The start of a value, fit for a message.
pub(crate) fn excerpt(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * MAX_QUOTED_CHARS + 1)]);
    let shown = |each: char| if each.is_control() { each.escape_default().to_string() } else { each.into() };
    let more = if text.chars().count() > MAX_QUOTED_CHARS { "…" } else { "" };
    text.chars().take(MAX_QUOTED_CHARS).map(shown).collect::<String>() + more
}
