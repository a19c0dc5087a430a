//! Finds rows that a map's types would let through, but that look like units, a footer or a header. Leaving one out
//! could lose a record, and sending it could invent one, so the input is rejected.

use super::cells::starts_with_digit;
use super::header::Header;
use crate::read::record_schema::RecordSchema;
use crate::{EventError, Fault};

/// The labels of rows that sum up other rows, or give their limits.
#[rustfmt::skip]
const SUMMARIES: [&str; 31] = [
    "total", "totals", "subtotal", "grand total", "sum", "count", "average", "avg", "mean", "median", "min", "max",
    "minimum", "maximum", "stddev", "stdev", "std dev", "sigma", "cp", "cpk", "lsl", "usl", "lower limit",
    "upper limit", "nominal", "tolerance", "summe", "zwischensumme", "gesamt", "mittelwert", "totale",
];
const END_WORDS: [&str; 3] = ["end", "eof", "ende"];

/// The error for a row that `looks` like something other than a record.
pub(super) fn doubtful_row(looks: &str) -> Fault {
    Fault::Layout(format!(
        "{looks}; leave it out with `read.skip`, or if it is a record, set `read.all_rows`"
    ))
}

/// What a row's first value looks like.
#[derive(Clone, Copy, Default, PartialEq)]
enum Label {
    /// One of [`SUMMARIES`].
    Summary,
    /// A serial number, a time or anything else with a digit.
    Numbered,
    #[default]
    Other,
}

impl Label {
    #[inline]
    fn of(value: &str) -> Self {
        if value.bytes().any(|byte| byte.is_ascii_digit()) {
            Self::Numbered
        } else if is_one_of(value.trim_end_matches(':'), &SUMMARIES) {
            Self::Summary
        } else {
            Self::Other
        }
    }
}

/// What is remembered of the rows under one header, since some can be judged only by the row after them.
#[derive(Default)]
pub(super) struct NonRecords {
    has_rows: bool,
    /// The latest row's line, and how many values it has.
    previous: Option<(u64, usize)>,
    /// The first row's line and its filled columns, if it may hold units.
    units: Option<(u64, Vec<usize>)>,
    /// The latest row's line, if it looks like a footer.
    footer: Option<u64>,
    /// What the latest row's first value is.
    label: Label,
    /// The latest row's line, if it has just one value, as a title does, and whether that has several words.
    title: Option<(u64, bool)>,
}

impl NonRecords {
    /// Looks at the next row under `header`.
    #[inline]
    pub fn check<'t>(
        &mut self,
        header: &Header,
        values: impl ExactSizeIterator<Item = &'t str> + Clone,
        line: u64,
    ) -> Result<(), EventError> {
        let previous_line = self.previous.map_or(line, |(line, _)| line);
        self.check_length(header, values.len(), line)?;
        let mut filled = values.clone().enumerate().filter(|(_, value)| !value.is_empty());
        let Some((first_column, first)) = filled.next() else { return Ok(()) };
        self.check_label(Label::of(first), line, previous_line)?;
        let is_total = self.has_rows && self.label == Label::Summary;
        let is_alone = filled.next().is_none();
        self.footer = (is_total || (is_alone && is_end_mark(first))).then_some(line);
        self.title = is_alone.then(|| (line, first.contains(' ')));
        if first_column > 0 || !self.has_rows || self.units.is_some() {
            self.check_units(header, &values.collect::<Vec<_>>(), line)?;
        }
        self.has_rows = true;
        Ok(())
    }

    /// A word such as `Total` may name a reading in a list of named readings, but not among numbered records.
    #[inline]
    fn check_label(&mut self, label: Label, line: u64, previous_line: u64) -> Result<(), EventError> {
        let summary_line = match (std::mem::replace(&mut self.label, label), label) {
            (Label::Numbered, Label::Summary) => line,
            (Label::Summary, Label::Numbered) => previous_line,
            (_, Label::Summary) if line > previous_line + 1 => line,
            _ => return Ok(()),
        };
        Err(doubtful_row("the row looks like a footer, a subtotal or a limit").at(summary_line))
    }

    /// Rows may all end with a spare delimiter. If only some do, a value in those may have been cut in two.
    #[inline]
    fn check_length(&mut self, header: &Header, length: usize, line: u64) -> Result<(), EventError> {
        let Some((previous_line, previous_length)) = self.previous.replace((line, length)) else {
            return Ok(());
        };
        if length == previous_length || length.max(previous_length) <= header.names.len() {
            return Ok(());
        }
        let problem = "the row has more delimiters than the header and than the row beside it; a value with the \
                       delimiter in it needs quotes, and if there is none, set `read.all_rows`";
        Err(Fault::Layout(problem.into()).at(if length > previous_length { line } else { previous_line }))
    }

    fn check_units(&mut self, header: &Header, values: &[&str], line: u64) -> Result<(), EventError> {
        let units = |line| doubtful_row("the row under the header looks like units").at(line);
        let value = |index: usize| values.get(index).copied().unwrap_or_default();
        if let Some((first_line, columns)) = self.units.take()
            && columns.iter().all(|index| starts_with_digit(value(*index)))
        {
            return Err(units(first_line));
        }
        let first_named = header.names.iter().position(|name| !name.is_empty()).unwrap_or(0);
        let lacks_inputs =
            header.keys().next().is_some() && header.keys().all(|(index, _)| value(index).is_empty());
        if lacks_inputs && value(first_named).is_empty() {
            return Err(
                doubtful_row("the row has none of the map's inputs, as if it held units or totals").at(line)
            );
        } else if self.has_rows || values.iter().any(|value| starts_with_digit(value)) {
            return Ok(());
        }
        let filled: Vec<usize> =
            (0..values.len()).filter(|index| !matches!(values[*index], "" | "-")).collect();
        let is_bracketed = |text: &str| matches!(text.as_bytes(), [b'[', .., b']'] | [b'(', .., b')']);
        if filled.is_empty() {
            return Ok(());
        } else if filled.iter().all(|index| is_bracketed(values[*index])) {
            return Err(units(line));
        }
        self.units = (filled.len() < header.width).then_some((line, filled));
        Ok(())
    }

    /// Ends the rows before another header. Where files have been joined and the first had a title, the last row may be
    /// the next title.
    pub fn finish_at_header(&mut self, had_title: bool) -> Result<(), EventError> {
        match self.title.filter(|(_, is_phrase)| had_title || *is_phrase) {
            Some((line, _)) => {
                Err(doubtful_row("the row looks like the title of the header below it").at(line))
            }
            None => self.finish(),
        }
    }

    /// Ends the rows under a header, and rejects a last row that looks like a footer.
    pub fn finish(&mut self) -> Result<(), EventError> {
        match std::mem::take(self).footer {
            Some(line) => Err(doubtful_row("the table's last row looks like a footer").at(line)),
            None => Ok(()),
        }
    }
}

/// Looks at a row of `delimited` input, where trailing values may be left out.
#[inline]
pub(super) fn check_delimited<'t>(
    schema: &RecordSchema,
    positions: &[Option<usize>],
    values: impl ExactSizeIterator<Item = &'t str> + Clone,
) -> Result<(), Fault> {
    let first = values.clone().next().unwrap_or_default();
    if values.len() < positions.len() {
        if schema.read.delimiter.is_none() && first.contains([';', '\t']) {
            return Err(Fault::Layout(
                "the row lacks values, and seems to have another delimiter than a comma; \
                 name the delimiter in `read.delimiter`"
                    .into(),
            ));
        } else if values.len() == 1 && !schema.has_selector() && is_end_mark(first) {
            return Err(doubtful_row("the row looks like a comment or a footer"));
        }
    }
    let wanted = values.zip(positions).filter(|(_, key)| key.is_some());
    if wanted.clone().all(|(value, _)| schema.keys.names.contains(value)) && wanted.count() > 1 {
        return Err(doubtful_row("the row looks like a header, which only the format `csv` has"));
    }
    Ok(())
}

#[inline]
fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether a value looks like `//END`, `# 2 rows`, `-----` or `End of report`.
#[inline]
fn is_end_mark(value: &str) -> bool {
    match value.as_bytes() {
        [b'#', next, ..] => !next.is_ascii_digit(),
        [b'/', b'/', ..] | [b'-', b'-', ..] | [b'=', b'=', ..] | [b'*', b'*', ..] => true,
        [b'e' | b'E' | b'[' | b'<', ..] => {
            let words = value.trim_matches(['[', ']', '<', '>']);
            let is_phrase = words.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("end of "));
            is_phrase || is_one_of(words, &END_WORDS)
        }
        _ => false,
    }
}
