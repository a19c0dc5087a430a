//! Compares a file that has been written anew with the records that were taken from it.

use std::path::Path;

use super::Tracker;
use crate::follow::listing::Entry;
use crate::follow::mark::{Mark, Place};
use crate::follow::reader::{FileReader, Found};

pub(super) enum Likeness {
    /// It has the same records, which end at this mark.
    Same(Mark),
    /// It has as many up to this mark, with the same first and last.
    Edited(Mark),
    /// It has the first or the last of them.
    Overlaps,
    Unlike,
}

impl Tracker {
    fn reader<'a>(&'a self, mark: &'a Mark, entry: Entry) -> FileReader<'a> {
        FileReader::new(&self.folder, self.path(&mark.name), Path::new(&mark.first_name), entry.stamp, false)
    }

    /// Whether the file under a mark's name has a first record, and that is another than the mark's.
    pub(super) fn starts_otherwise(&self, mark: &Mark, entry: Entry) -> bool {
        let first = places(&self.reader(mark, entry), &mut mark.successor()).first().copied();
        first.is_some_and(|place| place.taken.first != mark.place.taken.first)
    }

    /// Reads the file under a mark's name from its start, as far as the mark's number of records.
    pub(super) fn likeness(&self, mark: &Mark, entry: Entry) -> Likeness {
        let (reader, old) = (self.reader(mark, entry), mark.place.taken);
        let mut fresh = Mark { inode: entry.stamp.inode, ..mark.successor() };
        let mut overlaps = false;
        while fresh.place.taken.count < old.count {
            let places = places(&reader, &mut fresh);
            // If the map reads the title, a file with a new title has new events even where its rows are unchanged.
            if places.is_empty() || (reader.layout.reads_title && fresh.header != mark.header) {
                break;
            }
            for place in places {
                let new = place.taken;
                if (new.count, new.first, new.last) == (old.count, old.first, old.last) {
                    let found = Mark { place, ..fresh };
                    return if new.all == old.all { Likeness::Same(found) } else { Likeness::Edited(found) };
                }
                overlaps |= [old.first, old.last].contains(&new.last);
            }
        }
        if overlaps { Likeness::Overlaps } else { Likeness::Unlike }
    }
}

/// The places after the next records, of which there are none at the end.
fn places(reader: &FileReader, mark: &mut Mark) -> Vec<Place> {
    while let Ok(Found::Rows(rows)) = reader.read(mark) {
        if !rows.is_empty() {
            return rows.into_iter().map(|(_, place)| place).collect();
        }
    }
    Vec::new()
}
