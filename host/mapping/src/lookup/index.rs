//! Finds a row by its key's hash. A `HashMap` would hold each key again, and this takes under 16 bytes for each.

/// Row numbers by open addressing. At least half of the buckets are empty.
pub(super) struct Index {
    buckets: Vec<u32>,
}

const EMPTY: u32 = u32::MAX;

impl Index {
    pub fn with_room_for(rows: usize) -> Self {
        Self { buckets: vec![EMPTY; (2 * rows + 1).next_power_of_two()] }
    }

    /// Adds a row, or gives the row that has its key already.
    pub fn insert(&mut self, row: usize, hash: u64, has_key: impl Fn(usize) -> bool) -> Result<(), usize> {
        let bucket = self.bucket(hash, has_key);
        match self.buckets[bucket] {
            EMPTY => self.buckets[bucket] = row as u32,
            earlier => return Err(earlier as usize),
        }
        Ok(())
    }

    #[inline]
    pub fn find(&self, hash: u64, has_key: impl Fn(usize) -> bool) -> Option<usize> {
        let row = self.buckets[self.bucket(hash, has_key)];
        (row != EMPTY).then_some(row as usize)
    }

    /// The bucket that has the key, or else the empty one where it belongs.
    #[inline]
    fn bucket(&self, hash: u64, has_key: impl Fn(usize) -> bool) -> usize {
        let mask = self.buckets.len() - 1;
        let mut bucket = hash as usize & mask;
        while self.buckets[bucket] != EMPTY && !has_key(self.buckets[bucket] as usize) {
            bucket = (bucket + 1) & mask;
        }
        bucket
    }
}
