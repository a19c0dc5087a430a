//! The labelled values in a table's title, such as `Serial,SN-1` or `Serial: SN-1`, which `$root.Serial` reads.

use std::collections::HashMap;

use super::cells::starts_with_digit;
use crate::error::excerpt;
use crate::names::{Names, differ_in_signs, normalized};
use crate::paths::Place;
use crate::read::keys::Keys;
use crate::{EventError, Fault};

const SEPARATORS: [char; 2] = [':', '='];

/// A line of a title.
pub(super) struct TitleLine {
    pub number: u64,
    /// The line as it is written.
    pub text: String,
    pub cells: Vec<String>,
}

/// The labels that a table's maps want.
pub(super) struct Labels {
    /// For each normalized label, its keys and how each spells it.
    keys: HashMap<Vec<u8>, Vec<(usize, String)>>,
    /// Those labels, and the others that start a line of the first title. A later title is known by them.
    known: Names,
    /// The value of each key, from the latest title.
    pub values: Vec<(usize, String)>,
    /// The lines of a later title, whose header has yet to come.
    pending: Vec<TitleLine>,
}

impl Labels {
    /// Gives `None` if no key lies outside the rows.
    pub fn new(keys: &Keys) -> Option<Self> {
        let mut by_label: HashMap<_, Vec<_>> = HashMap::new();
        let mut known = Names::default();
        for (index, key) in keys.iter().enumerate() {
            let (Place::Outer(_), steps) = Place::split(&key.path) else { continue };
            let label: String = steps.collect();
            known.insert(&label);
            by_label.entry(normalized(&label)).or_default().push((index, label));
        }
        (!by_label.is_empty()).then(|| Self {
            keys: by_label,
            known,
            values: Vec::new(),
            pending: Vec::new(),
        })
    }

    /// Whether a line that starts with this cell has a label that is known.
    #[inline]
    pub fn is_label(&self, cell: &str) -> bool {
        self.known.contains(label_of(cell))
    }

    /// Takes the values from the title above the first header.
    pub fn read_first(&mut self, title: Vec<TitleLine>, delimiter: &str) -> Result<(), EventError> {
        for first in title.iter().filter_map(|line| line.cells.first()) {
            self.known.insert(label_of(first));
        }
        self.pending = title;
        self.take_header(delimiter)
    }

    /// Whether a later title has begun.
    pub fn awaits_header(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Takes a line among the rows that starts with a known label.
    pub fn take_line(&mut self, line: TitleLine) -> Result<(), EventError> {
        if self.pending.len() >= super::title::MAX_TITLE_LINES {
            return self.check_no_title();
        }
        self.pending.push(line);
        Ok(())
    }

    /// Makes the lines since the last row the title of the rows that follow. A header with none keeps the values.
    pub fn take_header(&mut self, delimiter: &str) -> Result<(), EventError> {
        let title = std::mem::take(&mut self.pending);
        if !title.is_empty() {
            self.values.clear();
        }
        for (index, line) in title.iter().enumerate() {
            let below = title.get(index + 1).filter(|below| below.number == line.number + 1);
            self.read_line(line, below, delimiter).map_err(|fault| fault.at(line.number))?;
        }
        Ok(())
    }

    /// Rejects lines of a title that a row or the end has followed. The rows around them could have the wrong values.
    #[inline]
    pub fn check_no_title(&self) -> Result<(), EventError> {
        let Some(line) = self.pending.first() else { return Ok(()) };
        let problem = "the row looks like a line of a title, but no header follows it; \
                       `$root` reads only what is above a header, and `read.skip` leaves a line out";
        Err(Fault::Layout(problem.into()).at(line.number))
    }

    fn wants(&self, label: &str) -> bool {
        self.keys.contains_key(&normalized(label))
    }

    fn set(&mut self, label: &str, value: &str) {
        let keys = self.keys.get(&normalized(label)).into_iter().flatten();
        let keys = keys.filter(|(_, wanted)| !differ_in_signs(wanted, label));
        self.values.extend(keys.map(|(key, _)| (*key, value.trim().to_owned())));
    }

    fn read_line(
        &mut self,
        line: &TitleLine,
        below: Option<&TitleLine>,
        delimiter: &str,
    ) -> Result<(), Fault> {
        let cells = filled(&line.cells);
        let is_small_table =
            |below: &&TitleLine| filled(&below.cells).len() <= cells.len() && !self.is_wanted_line(below);
        let below = below.filter(is_small_table);
        if let Some(below) =
            below.filter(|_| cells.windows(2).any(|pair| pair.iter().all(|cell| self.wants(cell))))
        {
            for (label, value) in cells.iter().zip(&below.cells) {
                self.set(label, value);
            }
            return Ok(());
        }
        let mut index = 0;
        while let Some(cell) = cells.get(index) {
            let rest = &cells[index + 1..];
            index += 1;
            match cell.split_once(SEPARATORS).filter(|(_, value)| !value.trim().is_empty()) {
                Some((label, value)) if rest.is_empty() || rest[0].contains(SEPARATORS) => {
                    self.set(label, value)
                }
                // The delimiter is part of the value in `Operator: Smith, J.`.
                Some((label, _)) if self.wants(label) => {
                    let value = line.text.split_once(cell.as_str()).map_or("", |(_, after)| after);
                    let whole = format!("{}{}", &cell[label.len() + 1..], value.trim_end_matches(delimiter));
                    self.set(label, &whole);
                    break;
                }
                None if self.wants(cell) && (index == 1 || !rest.is_empty()) => {
                    check_pair(cell, cells, rest, below)?;
                    self.set(cell, value_after(rest));
                    index += 1;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn is_wanted_line(&self, line: &TitleLine) -> bool {
        line.cells.first().is_some_and(|first| self.wants(label_of(first)))
    }
}

/// Rejects a label whose value need not be just the cell after it.
fn check_pair(label: &str, line: &[String], rest: &[String], below: Option<&TitleLine>) -> Result<(), Fault> {
    let has_digit = |cell: &String| cell.bytes().any(|byte| byte.is_ascii_digit());
    let under = below.and_then(|below| below.cells.get(line.len() - rest.len() - 1));
    let is_above_values = !line.iter().any(has_digit)
        && !label.ends_with(SEPARATORS)
        && under.is_some_and(has_digit)
        && below.is_some_and(|below| filled(&below.cells).len() == line.len());
    let problem = match rest {
        _ if is_above_values => {
            "could be after it or under it; for what is under it, give the map an input for the label beside it too, \
             and otherwise leave the next line out with `read.skip`"
        }
        [value, more, ..] if starts_with_digit(more) && !value.is_empty() => {
            "could be more than one cell; a value with the delimiter in it needs quotes"
        }
        _ => return Ok(()),
    };
    Err(Fault::Layout(format!("the value of the label `{}` {problem}", excerpt(label.as_bytes()))))
}

/// The first of the cells after a label. A spreadsheet's merged label leaves empty cells before a line's only value.
fn value_after(rest: &[String]) -> &str {
    match rest.split_last() {
        Some((last, before)) if before.iter().all(String::is_empty) && !last.ends_with(SEPARATORS) => last,
        _ => rest.first().map_or("", String::as_str),
    }
}

/// The part of a cell before any `:` or `=`.
#[inline]
fn label_of(cell: &str) -> &str {
    cell.split(SEPARATORS).next().unwrap_or(cell)
}

/// Cells without the empty ones at their end, which a spreadsheet adds.
fn filled(cells: &[String]) -> &[String] {
    &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
}
