//! The worker's buffer for gets. It grows as messages need, since one beyond what the channel has agreed fails a get.

/// No channel is limited to less than this.
const FIRST_LENGTH: usize = 4096;
/// Converting text to UTF-8 makes it at most this many times as long.
const MAX_GROWTH: usize = 4;

#[derive(Default)]
pub(crate) struct GetBuffer {
    pub bytes: Vec<u8>,
    /// The length that the message in hand needs.
    needed: usize,
    /// The longest that may work.
    limit: usize,
}

impl GetBuffer {
    pub fn new(limit: usize) -> Self {
        let needed = FIRST_LENGTH.min(limit);
        Self { bytes: vec![0; needed], needed, limit }
    }

    /// Makes room for a message of this length, and for some growth in conversion. Gives false if it is too long.
    pub fn grow_for(&mut self, length: usize) -> bool {
        if length > self.limit {
            return false;
        }
        self.needed = length;
        self.grow_to(2 * length)
    }

    /// Makes more room for a message of this length, which did not fit once it was converted.
    pub fn grow_for_conversion(&mut self, length: usize) -> bool {
        self.needed = self.bytes.len();
        self.grow_to(MAX_GROWTH * length)
    }

    /// Gives up half of the spare room, since the channel has refused this length. Gives false if there is none.
    pub fn shrink(&mut self) -> bool {
        let spare = self.bytes.len() - self.needed;
        if spare > 0 {
            self.limit = self.bytes.len() - 1;
            self.bytes.truncate(self.needed + spare / 2);
        }
        spare > 0
    }

    fn grow_to(&mut self, wanted: usize) -> bool {
        let length = wanted.min(self.limit);
        let grows = length > self.bytes.len();
        if grows {
            self.bytes.resize(length, 0);
        }
        grows
    }
}
