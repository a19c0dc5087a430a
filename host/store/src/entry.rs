//! Entries: what a segment holds after its header.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | length of what follows the checksum |
//! | 4 | that length XOR the low half of the segment's salt, to find the next entry after damage |
//! | 4 | low half of the XXH3 of what follows, seeded with the salt |
//! | 1 | kind: 0-9 a message of that priority, 16 summary of format 1, 17 commit, 18 seal, 19 summary |
//!
//! A message goes on with its queue (8), its sequence number in its lane (8), the store time of its
//! acceptance (8) and its body. It can therefore be recovered with nothing around it intact.
//! A summary holds the postcard encoding of the catalog, and a commit that of a `Commit`.
//! A seal is empty. It says that all before it was synced, and the next group overwrites it.

use std::ops::Range;

use serde::Serialize;
use towline_message::layout::{self, field};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::catalog::LaneId;
use crate::{MAX_PRIORITY, QueueId};

const ENVELOPE_SIZE: usize = 12;
const FORMAT_1_SUMMARY: u8 = 16;
const COMMIT: u8 = 17;
const SEAL: u8 = 18;
const SUMMARY: u8 = 19;

/// The size of an entry with nothing in it.
pub(crate) const EMPTY_SIZE: usize = ENVELOPE_SIZE + 1;
const _: () =
    assert!(towline_message::MESSAGE_OVERHEAD == EMPTY_SIZE + 24, "an entry adds this much to a message");

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub lane: LaneId,
    pub seq: u64,
    pub accepted_ms: u64,
    pub body: &'a [u8],
}

pub(crate) enum Entry<'a> {
    Message(Record<'a>),
    Summary(&'a [u8]),
    Format1Summary(&'a [u8]),
    Commit(&'a [u8]),
    Seal,
}

impl<'a> Entry<'a> {
    pub fn write(&self, salt: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; ENVELOPE_SIZE]);
        match self {
            Self::Message(record) => {
                out.push(record.lane.priority);
                out.extend_from_slice(&record.lane.queue.0.to_le_bytes());
                out.extend_from_slice(&record.seq.to_le_bytes());
                out.extend_from_slice(&record.accepted_ms.to_le_bytes());
                out.extend_from_slice(record.body);
            }
            Self::Summary(content) => out.extend([SUMMARY].iter().chain(*content)),
            Self::Format1Summary(content) => out.extend([FORMAT_1_SUMMARY].iter().chain(*content)),
            Self::Commit(content) => out.extend([COMMIT].iter().chain(*content)),
            Self::Seal => out.push(SEAL),
        }
        let (envelope, content) = out[start..].split_at_mut(ENVELOPE_SIZE);
        let length = content.len() as u32;
        envelope[..4].copy_from_slice(&length.to_le_bytes());
        envelope[4..8].copy_from_slice(&(length ^ salt as u32).to_le_bytes());
        envelope[8..].copy_from_slice(&checksum(content, salt).to_le_bytes());
    }

    /// The valid entry that `bytes` starts with, and its size.
    #[inline]
    fn read(bytes: &'a [u8], salt: u64) -> Option<(Self, usize)> {
        let length = u32::from_le_bytes(field(bytes, 0)?);
        if u32::from_le_bytes(field(bytes, 4)?) != length ^ salt as u32 {
            return None;
        }
        let content = bytes.get(ENVELOPE_SIZE..)?.get(..length as usize)?;
        if u32::from_le_bytes(field(bytes, 8)?) != checksum(content, salt) {
            return None;
        }
        let entry = match content.split_first()? {
            (&priority @ ..=MAX_PRIORITY, rest) => Self::Message(Record {
                lane: LaneId { queue: QueueId(u64::from_le_bytes(field(rest, 0)?)), priority },
                seq: u64::from_le_bytes(field(rest, 8)?),
                accepted_ms: u64::from_le_bytes(field(rest, 16)?),
                body: rest.get(24..).filter(|body| layout::is_whole(body))?,
            }),
            (&SUMMARY, rest) => Self::Summary(rest),
            (&FORMAT_1_SUMMARY, rest) => Self::Format1Summary(rest),
            (&COMMIT, rest) => Self::Commit(rest),
            (&SEAL, _) => Self::Seal,
            _ => return None,
        };
        Some((entry, ENVELOPE_SIZE + content.len()))
    }
}

fn checksum(content: &[u8], salt: u64) -> u32 {
    xxh3_64_with_seed(content, salt) as u32
}

/// Every valid entry in `bytes` from `at` on, with where it lies. Anything else is stepped over.
pub(crate) fn entries(
    bytes: &[u8],
    mut at: usize,
    salt: u64,
) -> impl Iterator<Item = (Range<u64>, Entry<'_>)> {
    std::iter::from_fn(move || {
        while at < bytes.len() {
            if let Some((entry, size)) = Entry::read(&bytes[at..], salt) {
                at += size;
                return Some(((at - size) as u64..at as u64, entry));
            }
            at += 1;
        }
        None
    })
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the store's own types always encode")
}
