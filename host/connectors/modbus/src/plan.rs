//! Merges the reads of neighbouring tags into as few requests as the protocol allows.

use std::ops::Range;

use crate::tag::{Table, Tag};

/// Some tags, and the requests that read them.
pub(crate) struct Plan {
    pub tags: Vec<Tag>,
    pub reads: Vec<Read>,
}

/// One request.
pub(crate) struct Read {
    pub table: Table,
    pub addresses: Range<u32>,
    /// The values in it. None is split between requests, since the machine could change it in between.
    pub values: Vec<Slot>,
}

/// A tag's value, or one item of its array.
pub(crate) struct Slot {
    /// The tag's index.
    pub tag: usize,
    pub addresses: Range<u32>,
}

impl Plan {
    /// A request may cross up to `max_gap` addresses that no tag has.
    pub fn new(tags: Vec<Tag>, max_gap: u16) -> Self {
        let mut slots = Vec::new();
        for (index, tag) in tags.iter().enumerate() {
            let starts = (tag.address.into()..tag.end()).step_by(tag.width() as usize);
            slots.extend(
                starts.map(|start| (tag.table, Slot { tag: index, addresses: start..start + tag.width() })),
            );
        }
        slots.sort_by_key(|(table, slot)| (*table, slot.addresses.start));
        let mut reads: Vec<Read> = Vec::new();
        for (table, slot) in slots {
            let Range { start, end } = slot.addresses;
            let has_room = |read: &&mut Read| {
                read.table == table
                    && start <= read.addresses.end + u32::from(max_gap)
                    && end - read.addresses.start <= table.read_limit()
            };
            match reads.last_mut().filter(has_room) {
                Some(read) => {
                    read.addresses.end = read.addresses.end.max(end);
                    read.values.push(slot);
                }
                None => reads.push(Read { table, addresses: start..end, values: vec![slot] }),
            }
        }
        Self { tags, reads }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::tag::{Kind, Order, TagSettings};

    fn requests(tags: Value, max_gap: u16) -> Vec<(u32, u32)> {
        let tags: Vec<TagSettings> = serde_json::from_value(tags).unwrap();
        let tags = tags.iter().map(|tag| tag.build("x", Kind::Uint16, Order::Abcd).unwrap()).collect();
        Plan::new(tags, max_gap).reads.iter().map(|read| (read.addresses.start, read.addresses.end)).collect()
    }

    #[test]
    fn neighbours_share_a_request_but_holes_and_tables_part_them() {
        let tags =
            json!([{"holding": 12}, {"holding": 10, "type": "uint32"}, {"holding": 15}, {"input": 16}]);
        assert_eq!(requests(tags.clone(), 0), [(10, 13), (15, 16), (16, 17)]);
        assert_eq!(requests(tags, 2), [(10, 16), (16, 17)]);
    }

    #[test]
    fn a_long_array_is_cut_between_its_values() {
        assert_eq!(
            requests(json!([{"holding": 0, "type": "float32", "count": 100}]), 0),
            [(0, 124), (124, 200)]
        );
    }
}
