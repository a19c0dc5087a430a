//! The text of a document's record, by key, before any map has typed it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub line: u64,
    /// How many elements or objects are around it.
    pub depth: usize,
    pub text: String,
    /// Each key with the place of its text, unless it is nil.
    pub values: Vec<(usize, Option<Range<usize>>)>,
    /// The keys of lists whose surrounding element is there, and is empty.
    pub empty_lists: Vec<usize>,
}

impl Record {
    /// Empties it for the record that starts on `line`.
    #[inline]
    pub fn begin(&mut self, line: u64, depth: usize) {
        self.line = line;
        self.depth = depth;
        self.text.clear();
        self.values.clear();
        self.empty_lists.clear();
    }

    #[inline]
    pub fn push(&mut self, key: usize, text: Option<&str>) {
        let start = self.text.len();
        self.text.push_str(text.unwrap_or_default());
        self.values.push((key, text.map(|_| start..self.text.len())));
    }

    /// Each key with its text, unless it is nil.
    pub fn values(&self) -> impl Iterator<Item = (usize, Option<&str>)> + Clone {
        self.values.iter().map(|(key, range)| (*key, range.clone().map(|range| &self.text[range])))
    }

    pub fn text_of(&self, index: usize) -> Option<&str> {
        self.values[index].1.clone().map(|range| &self.text[range])
    }

    /// Makes the values from `first` on have as many items for each of `keys`, by adding a nil for a key with none.
    /// Gives two keys that would fall out of step.
    pub fn align(&mut self, keys: &[usize], first: usize) -> Result<(), [usize; 2]> {
        let mut previous: Option<(usize, usize)> = None;
        for &key in keys {
            let found = self.values[first..].iter().filter(|(other, _)| *other == key).count();
            if found == 0 {
                self.values.push((key, None));
            }
            let count = found.max(1);
            if let Some((other, _)) = previous.filter(|(_, other_count)| *other_count != count) {
                return Err([other, key]);
            }
            previous = Some((key, count));
        }
        Ok(())
    }
}
