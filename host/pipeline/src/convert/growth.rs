//! Finds the size of the chunks in which a file is committed.

use super::Product;

const MAX_CHUNK_BYTES: u64 = 1 << 20;
/// The most that a chunk's payloads may come to.
const MAX_MAPPED_BYTES: u64 = 32 << 20;
/// An upper bound on what the queue adds to each payload.
const OVERHEAD_BYTES: usize = 64;
/// About the most memory that a chunk may take while it is mapped and committed.
const MAX_CHUNK_MEMORY_BYTES: u64 = 32 << 20;
/// About the memory that a product takes beside copies of its event and its payload. Most of it is the log line.
const PRODUCT_BYTES: usize = 400;

/// How much a file's events grow when they are mapped.
#[derive(Default)]
pub(super) struct Growth {
    pub events: u64,
    payloads: u64,
    /// The payloads, and the times that an event was filtered out.
    products: u64,
    /// The products since the latest event was read.
    latest_products: u64,
    /// The most products between two events.
    most_products: u64,
    /// The largest size of a stored payload, and of a product in memory, each in 16ths of the size of its event.
    stored_ratio: u64,
    memory_ratio: u64,
}

impl Growth {
    pub fn note(&mut self, product: &Product) {
        let (of, payload) = match product {
            Product::Event { .. } => {
                self.events += 1;
                self.latest_products = 0;
                return;
            }
            Product::Payload { of, bytes, headers, .. } => {
                self.payloads += 1;
                let headers: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
                (of, bytes.len() + headers + OVERHEAD_BYTES)
            }
            // A file is checked with blank state, so `previous` may yet let this event through. Its payload is taken
            // to be as large as the event.
            Product::Filtered { of, .. } if of.state_memory > 0 => {
                self.payloads += 1;
                (of, of.input.size() + OVERHEAD_BYTES)
            }
            Product::Filtered { of, .. } => (of, 0),
        };
        let input = of.input.size();
        self.products += 1;
        self.latest_products += 1;
        self.most_products = self.most_products.max(self.latest_products);
        raise(&mut self.stored_ratio, payload, input);
        raise(&mut self.memory_ratio, 3 * payload + input + of.state_memory + PRODUCT_BYTES, input);
    }

    /// The size of a chunk that fits in memory, and whose payloads fit a queue of `queue_bytes`.
    pub fn chunk_bytes(&self, queue_bytes: u64, has_plugin: bool) -> u64 {
        let per_event = |count: u64| count.div_ceil(self.events.max(1));
        // A plugin's products come in batches, so only their average for each event is known.
        let products = if has_plugin { per_event(self.products) } else { self.most_products };
        // A chunk is small enough that a queue with no room for it is also reported as nearly full.
        let for_queue = 16 * MAX_MAPPED_BYTES.min(queue_bytes / 8)
            / (self.stored_ratio * per_event(self.payloads)).max(1);
        let for_memory = 16 * MAX_CHUNK_MEMORY_BYTES / (self.memory_ratio * products).max(1);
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
