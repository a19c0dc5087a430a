//! The channel's parsers, on bytes that have been cut up and damaged at random.

use std::time::Duration;

use towline_store::{Attributes, Content, MessageId, Messages};

use super::batch::{decode_one, encode};
use super::frame::{Breach, Control, Decoder, Frame, Terms, preamble};
use crate::Parcel;

const TERMS: Terms = Terms { batch_size: 100, heartbeat_ms: 1000, max_message_length: 200_000 };

fn parcel<'a>(rng: &mut fastrand::Rng, bytes: &'a [u8]) -> Parcel<'a> {
    let payload = &bytes[..if rng.u8(..8) == 0 { rng.usize(..bytes.len()) } else { rng.usize(..50) }];
    let attributes = Attributes {
        correlation_id: rng.bool().then(|| bytes[..rng.usize(..30)].into()),
        target: rng.bool().then(|| "FAR".into()),
        headers: vec![("name".into(), "välue".into()); rng.usize(..3)],
    };
    let content = Content::from_number(rng.u8(..4)).unwrap();
    let expiry = rng.bool().then(|| Duration::from_millis(rng.u64(1..1 << 40)));
    Parcel {
        priority: rng.u8(..10),
        expiry,
        attributes,
        ..Parcel::new(MessageId(rng.u128(..)), rng.i64(..), content, payload)
    }
}

/// The content of the segments in `bytes`, which arrive in pieces of any size.
fn reassemble(rng: &mut fastrand::Rng, mut bytes: &[u8]) -> Result<Vec<u8>, Breach> {
    let (mut decoder, mut content) = (Decoder::default(), Vec::new());
    while !bytes.is_empty() {
        let size = if rng.bool() { rng.usize(1..12) } else { rng.usize(1..50_000) };
        decoder.received.extend_from_slice(bytes.split_off(..size.min(bytes.len())).unwrap());
        while let Some(frame) = decoder.next()? {
            match frame {
                Frame::Segment(segment) => content.extend_from_slice(&segment),
                Frame::Control(control) => assert!(matches!(control, Control::Batch { .. })),
            }
        }
    }
    Ok(content)
}

#[test]
fn a_batch_arrives_as_it_was_sent_and_damage_never_passes_for_it() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> = (0..100_000).map(|_| rng.u8(..)).collect();
        let parcels: Vec<Parcel> = (0..rng.usize(1..20)).map(|_| parcel(&mut rng, &bytes)).collect();
        let mut messages = Messages::default();
        parcels.iter().for_each(|parcel| parcel.add_to(&mut messages));
        let mut sent = [preamble(), encode(&messages.unqueued(), None).0].concat();

        let content = reassemble(&mut rng, &sent).unwrap();
        let mut rest = &content[..];
        parcels
            .iter()
            .for_each(|parcel| assert_eq!(decode_one(&mut rest, TERMS).as_ref(), Ok(parcel), "seed {seed}"));
        assert!(rest.is_empty());

        let at = rng.usize(..sent.len());
        sent[at] ^= 1 << rng.u8(..8);
        assert!(
            !reassemble(&mut rng, &sent).is_ok_and(|damaged| damaged.len() == content.len()),
            "seed {seed}"
        );

        // A peer can put a good checksum on anything. Whatever is read of it must lie within what it sent.
        let mut forged = content.clone();
        (0..4).for_each(|_| forged[rng.usize(..content.len().min(200))] = rng.u8(..));
        let mut rest = &forged[..];
        let read: usize =
            std::iter::from_fn(|| decode_one(&mut rest, TERMS).ok()).map(|parcel| parcel.payload.len()).sum();
        assert!(read < forged.len(), "seed {seed}");
    }
}

#[test]
fn no_frame_and_no_batch_with_a_good_checksum_causes_a_panic() {
    let (mut rng, mut messages, mut control) = (fastrand::Rng::with_seed(1), Messages::default(), preamble());
    (0..3).for_each(|_| parcel(&mut rng, &[7; 60]).add_to(&mut messages));
    let batch = [preamble(), encode(&messages.unqueued(), Some(Default::default())).0].concat();
    Control::Propose { node: "A".into(), manager: "B".into(), queue: "Q".into(), terms: TERMS }
        .write(&mut control);
    towline_fuzzing::fuzz(20_000, &[&batch, &control], |bytes, _| {
        let mut decoder = Decoder::default();
        decoder.received.extend_from_slice(bytes);
        std::iter::from_fn(|| decoder.next().transpose()).all(|frame| frame.is_ok())
    });
    towline_fuzzing::fuzz(20_000, &[reassemble(&mut rng, &batch).unwrap()], |mut content, _| {
        let mut kept = Messages::default();
        std::iter::from_fn(|| decode_one(&mut content, TERMS).ok())
            .for_each(|parcel| parcel.add_to(&mut kept));
        kept.unqueued().iter().for_each(|message| drop(message.attributes()));
        kept.len() == 3
    });
}
