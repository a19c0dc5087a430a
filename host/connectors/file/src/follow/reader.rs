//! Makes records of one file's new rows. Each has the header above it, so that a dead letter can be retried alone.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::files::{Layout, Outline};
use towline_connector::{Metadata, Record, Rejection};

use super::Folder;
use super::listing::Stamp;
use super::mark::{Mark, Place};
use super::rows::{Cutter, ORDER_MARKS, Row};
use super::window::{HEAD_BYTES, Window, end_of_hole, read_range};

const WINDOW_BYTES: u64 = 256 * 1024;
const MAX_ROW_BYTES: u64 = 16 * 1024 * 1024;
const BATCH_ROWS: usize = 4000;
/// A batch of short rows under a long title has fewer of them.
const BATCH_BYTES: usize = 4_000_000;
const HEADER: Outline = Outline { has_header: true, events: 0 };

/// What follows a mark.
pub(super) enum Found {
    /// These records, each with the place after it. With none, the mark has only passed lines that are not data.
    Rows(Vec<(Record, Place)>),
    /// Nothing.
    End,
    /// The start of a row, and the place after it.
    Unended(Record, Place),
    /// The file is no longer the one that the mark is for.
    Changed,
    /// The file cannot be read further, for this reason.
    Stuck(String),
}

pub(super) struct FileReader<'a> {
    folder: &'a Folder,
    path: PathBuf,
    /// The name that says which format it has. A file that is rotated to `log.csv.1` is still CSV.
    typical_name: &'a Path,
    pub layout: Layout,
    stamp: Stamp,
    /// True if the file has been at rest for so long that an open quote will not be closed.
    is_overdue: bool,
}

impl<'a> FileReader<'a> {
    pub fn new(
        folder: &'a Folder,
        path: PathBuf,
        typical_name: &'a Path,
        stamp: Stamp,
        is_overdue: bool,
    ) -> Self {
        let layout = folder.files.layout(&folder.follow.map, typical_name);
        Self { folder, path, typical_name, layout, stamp, is_overdue }
    }

    /// Reads what follows the mark, and moves that past any whole rows.
    pub fn read(&self, mark: &mut Mark) -> io::Result<Found> {
        let mut length = WINDOW_BYTES;
        loop {
            let window = Window::read(&self.path, mark.place.offset, length)?;
            // Until it has a record, only its inode shows that no other file has been renamed to it since the listing.
            let is_replaced = mark.place.first.is_none() && window.inode != self.stamp.inode;
            if is_replaced || !window.matches(mark.place) {
                return Ok(Found::Changed);
            }
            let rest = window.from(mark.place.offset);
            let order_mark =
                ORDER_MARKS.iter().find(|(bytes, _)| mark.place.offset == 0 && rest.starts_with(bytes));
            if let Some((bytes, _)) = order_mark {
                mark.order_mark = bytes.to_vec();
                return Ok(pass(&window, mark, bytes.len()));
            }
            let cutter = Cutter::new(&self.layout, &mark.order_mark);
            let written = cutter.written(rest);
            let is_whole = (rest.len() as u64) < length || written.end + 2 < rest.len();
            let rows = self.cut(&cutter, rest, mark, is_whole);
            if !rows.is_empty() {
                let needs_header = self.layout.has_header && !mark.has_header;
                return if needs_header {
                    Ok(self.find_header(&window, mark, &rows))
                } else {
                    self.take(&window, &cutter, mark, &rows)
                };
            } else if written.is_empty()
                && let Some(offset) = end_of_hole(&self.path, mark.place.offset)?
            {
                let place = Window::read(&self.path, offset, 0)?.advance(mark.place, offset);
                mark.place = place.unwrap_or(mark.place);
                return Ok(place.map_or(Found::Changed, |_| Found::Rows(Vec::new())));
            } else if is_whole {
                return Ok(self.unended(&window, &cutter, mark));
            } else if length >= MAX_ROW_BYTES {
                return Ok(Found::Stuck(format!(
                    "the row at offset {} is longer than 16MiB",
                    mark.place.offset
                )));
            }
            length *= 4;
        }
    }

    /// The whole rows at the start of `bytes`. `is_whole` says that the file has nothing beyond those bytes.
    fn cut(&self, cutter: &Cutter, bytes: &[u8], mark: &Mark, is_whole: bool) -> Vec<Row> {
        let mut at = 0;
        let next = || {
            let Row { text, end } = cutter.first_row(&bytes[at..], self.is_overdue && is_whole)?;
            let row = Row { text: at + text.start..at + text.end, end: at + end };
            at = row.end;
            Some(row)
        };
        std::iter::from_fn(next).take(BATCH_ROWS.min(BATCH_BYTES / (mark.header.len() + 1))).collect()
    }

    fn outline(&self, mark: &Mark, parts: &[&[u8]]) -> Result<Outline, Rejection> {
        let lines = [&mark.order_mark[..], &parts.concat()].concat();
        self.folder.files.outline(&self.folder.follow.map, self.typical_name, &lines)
    }

    /// Looks for the header among the first rows. A file that has none goes on under that of the file before.
    fn find_header(&self, window: &Window, mark: &mut Mark, rows: &[Row]) -> Found {
        let bytes = window.from(mark.place.offset);
        let start = rows.first().map_or(0, |row| row.text.start);
        let near_start = || rows.iter().take(500).take_while(|row| (row.end - start) as u64 <= HEAD_BYTES);
        let mut refusal = None;
        for row in near_start() {
            match self.outline(mark, &[&bytes[start..row.end]]) {
                Ok(HEADER) => {
                    (mark.header, mark.has_header) = (bytes[start..row.end].into(), true);
                    mark.place.last_good = mark.place.offset + row.end as u64;
                    return pass(window, mark, row.end);
                }
                Ok(_) => {}
                Err(rejection) => refusal = Some(rejection.error),
            }
        }
        let is_record = |row: &Row| {
            self.outline(mark, &[&mark.header, &bytes[row.text.start..row.end]])
                .is_ok_and(|outline| outline.events > 0)
        };
        if !mark.header.is_empty() && near_start().any(is_record) {
            mark.has_header = true;
            return Found::Rows(Vec::new());
        } else if near_start().count() < rows.len() {
            refusal.get_or_insert_with(|| "there is no header in its first 500 lines and 16KiB".into());
        }
        refusal.map_or(Found::End, Found::Stuck)
    }

    fn take(&self, window: &Window, cutter: &Cutter, mark: &mut Mark, rows: &[Row]) -> io::Result<Found> {
        let start = mark.place.offset;
        let bytes = window.from(start);
        let whole = |row: &Row| &bytes[row.text.start..row.end];
        let filled: Vec<_> = rows.iter().map(whole).filter(|row| !cutter.is_blank(row)).collect();
        let are_all_records = !self.layout.is_table
            || self
                .outline(mark, &[&mark.header, &filled.concat()])
                .is_ok_and(|all| all.events == filled.len());
        let facts = self.facts();
        let mut records = Vec::new();
        for row in rows {
            let Some(mut place) = window.advance(mark.place, start + row.end as u64) else { break };
            if cutter.is_blank(whole(row)) {
                mark.place = place;
                continue;
            }
            let events = if are_all_records {
                Ok(1)
            } else {
                self.outline(mark, &[&mark.header, whole(row)]).map(|one| one.events)
            };
            if !matches!(events, Ok(0)) {
                place.add_record(&bytes[row.text.clone()]);
                place.last_good = if events.is_ok() { place.offset } else { place.last_good };
                let text = if self.layout.is_table { whole(row) } else { &bytes[row.text.clone()] };
                records.push((self.record(mark, text, start + row.text.start as u64, &facts), place));
            } else if let Some(header) = self.later_header(mark, whole(row), place.offset)? {
                // The records of one batch are all stored with the same header.
                if !records.is_empty() {
                    break;
                }
                mark.header = header;
                place.last_good = place.offset;
            }
            mark.place = place;
        }
        Ok(if mark.place.offset == start { Found::Changed } else { Found::Rows(records) })
    }

    /// The header that a line with no record begins, with the title above it if it has one.
    fn later_header(&self, mark: &Mark, line: &[u8], end: u64) -> io::Result<Option<Vec<u8>>> {
        let length = end - mark.place.last_good;
        let is_repeat = mark.header.ends_with(line) && length <= line.len() as u64 + 4;
        if !self.layout.has_header || is_repeat {
            return Ok(None);
        }
        let mut candidates = vec![line.to_vec()];
        if length <= HEAD_BYTES {
            candidates.insert(0, read_range(&mut File::open(&self.path)?, mark.place.last_good, length)?);
        }
        Ok(candidates
            .into_iter()
            .find(|lines| self.outline(mark, &[lines]).is_ok_and(|outline| outline == HEADER)))
    }

    fn unended(&self, window: &Window, cutter: &Cutter, mark: &Mark) -> Found {
        let offset = mark.place.offset;
        let rest = window.from(offset);
        let written = cutter.written(rest);
        if cutter.is_blank(rest) || (self.layout.has_header && !mark.has_header) {
            return Found::End;
        }
        let Some(mut place) = window.advance(mark.place, offset + written.end as u64) else {
            return Found::Changed;
        };
        place.add_record(&rest[written.clone()]);
        place.last_good = place.offset;
        let line_end = if self.layout.is_table { &cutter.line_feed[..] } else { &[] };
        let text = [&rest[written.clone()], line_end].concat();
        Found::Unended(self.record(mark, &text, offset + written.start as u64, &self.facts()), place)
    }

    /// The fields of `file` that all rows share.
    fn facts(&self) -> Arc<serde_json::Value> {
        Arc::new(json!({
            "name": self.path.file_name().unwrap_or_default().to_string_lossy(),
            "path": self.path.to_string_lossy(),
            "size": self.stamp.length,
            "modified": jiff::Timestamp::try_from(self.stamp.modified).ok(),
        }))
    }

    fn record(&self, mark: &Mark, row: &[u8], offset: u64, facts: &Arc<serde_json::Value>) -> Record {
        let facts = facts.clone();
        let describe = move || {
            let mut fields = (*facts).clone();
            fields["offset"] = offset.into();
            fields
        };
        Record {
            headers: Vec::from_iter(self.layout.content_type.map(|kind| (CONTENT_TYPE.into(), kind.into()))),
            metadata: Metadata::on_demand("file", describe),
            ..Record::new([&mark.order_mark, &mark.header, row].concat())
        }
    }
}

/// Moves the mark past bytes that hold no record.
fn pass(window: &Window, mark: &mut Mark, length: usize) -> Found {
    let Some(place) = window.advance(mark.place, mark.place.offset + length as u64) else {
        return Found::Changed;
    };
    mark.place = place;
    Found::Rows(Vec::new())
}
