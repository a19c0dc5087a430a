//! Finds the size of the chunks in which a file is committed.

use crate::Product;

const MAX_CHUNK_BYTES: u64 = 1 << 20;
/// The most that a chunk's payloads may come to.
const MAX_MAPPED_BYTES: u64 = 32 << 20;
/// More than the queue adds to each payload.
const OVERHEAD_BYTES: usize = 64;
/// About the most memory that a chunk may take while it is mapped and committed.
const MAX_CHUNK_COST: u64 = 32 << 20;
/// About what an event takes for each transport, beside copies of itself and its payload. Most is its log line.
const PASSAGE_BYTES: usize = 400;

/// How much a file's events grow when they are mapped.
#[derive(Default)]
pub(super) struct Growth {
    pub events: u64,
    payloads: u64,
    /// Payloads, and the times that an event was filtered out.
    passages: u64,
    latest_passages: u64,
    /// The most passages between two events.
    most_passages: u64,
    /// The largest size of a stored payload, and of a passage in memory, each in 16ths of the size of its event.
    stored_ratio: u64,
    memory_ratio: u64,
}

impl Growth {
    pub fn note(&mut self, product: &Product) {
        let (input, payload) = match product {
            Product::Event(_) => {
                self.events += 1;
                self.latest_passages = 0;
                return;
            }
            Product::Payload { of, bytes, headers, .. } => {
                self.payloads += 1;
                let headers: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
                (of.input.len(), bytes.len() + headers + OVERHEAD_BYTES)
            }
            Product::Filtered { of, .. } => (of.input.len(), 0),
        };
        self.passages += 1;
        self.latest_passages += 1;
        self.most_passages = self.most_passages.max(self.latest_passages);
        raise(&mut self.stored_ratio, payload, input);
        raise(&mut self.memory_ratio, 3 * payload + input + PASSAGE_BYTES, input);
    }

    /// The size of a chunk that fits in memory, and whose payloads fit a queue of `queue_bytes`.
    pub fn chunk_bytes(&self, queue_bytes: u64, has_plugin: bool) -> u64 {
        let each = |count: u64| count.div_ceil(self.events.max(1));
        // A plugin's products come in batches, so only their average for each event is known.
        let passages = if has_plugin { each(self.passages) } else { self.most_passages };
        let for_queue =
            16 * MAX_MAPPED_BYTES.min(queue_bytes / 4) / (self.stored_ratio * each(self.payloads)).max(1);
        let for_memory = 16 * MAX_CHUNK_COST / (self.memory_ratio * passages).max(1);
        MAX_CHUNK_BYTES.min(for_queue).min(for_memory)
    }
}

/// Raises `ratio` to that of `size` to `input`, in 16ths. It seldom rises, so most calls do not divide.
#[inline]
fn raise(ratio: &mut u64, size: usize, input: usize) {
    let size = 16 * size as u64;
    let input = input.max(1) as u64;
    if size > *ratio * input {
        *ratio = size.div_ceil(input);
    }
}
