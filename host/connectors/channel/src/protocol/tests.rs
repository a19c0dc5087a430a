//! The channel's parsers, on bytes that have been cut up and damaged at random.

use std::time::Duration;

use towline_connector::channel::Terms;
use towline_connector::{Attributes, Content, Envelope, MessageId, Messages, UnitOfWork};

use super::ProtocolError;
use super::batch::{decode_next, encode};
use super::frame::{Control, Decoder, Frame, preamble};

const TERMS: Terms = Terms { batch_size: 100, heartbeat_ms: 1000, max_message_length: 200_000 };

fn random_envelope<'a>(rng: &mut fastrand::Rng, bytes: &'a [u8]) -> Envelope<'a> {
    let payload = &bytes[..if rng.u8(..8) == 0 { rng.usize(..bytes.len()) } else { rng.usize(..50) }];
    let attributes = Attributes {
        correlation_id: rng.bool().then(|| bytes[..rng.usize(..30)].into()),
        target: rng.bool().then(|| "FAR".into()),
        headers: vec![("name".into(), "välue".into()); rng.usize(..3)],
    };
    let content = Content::from_number(rng.u8(..4)).unwrap();
    let expiry = rng.bool().then(|| Duration::from_millis(rng.u64(1..1 << 40)));
    Envelope {
        priority: rng.u8(..10),
        expiry,
        attributes,
        ..Envelope::new(MessageId(rng.u128(..)), rng.i64(..), content, payload)
    }
}

/// The content of the segments in `bytes`, which arrive in pieces of any size.
fn reassemble(rng: &mut fastrand::Rng, mut bytes: &[u8]) -> Result<Vec<u8>, ProtocolError> {
    let mut decoder = Decoder::default();
    let mut content = Vec::new();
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
        let envelopes: Vec<Envelope> =
            (0..rng.usize(1..20)).map(|_| random_envelope(&mut rng, &bytes)).collect();
        let mut messages = Messages::default();
        for envelope in &envelopes {
            envelope.add_to(&mut messages);
        }
        let mut sent = [preamble(), encode(&messages.unqueued(), None).0].concat();

        let content = reassemble(&mut rng, &sent).unwrap();
        let mut rest = &content[..];
        for envelope in &envelopes {
            assert_eq!(decode_next(&mut rest, TERMS).as_ref(), Ok(envelope), "seed {seed}");
        }
        assert!(rest.is_empty());

        let at = rng.usize(..sent.len());
        sent[at] ^= 1 << rng.u8(..8);
        assert!(
            !reassemble(&mut rng, &sent).is_ok_and(|damaged| damaged.len() == content.len()),
            "seed {seed}"
        );

        // A peer can put a good checksum on anything. Whatever is read of it must lie within what it sent.
        let mut forged = content.clone();
        for _ in 0..4 {
            forged[rng.usize(..content.len().min(200))] = rng.u8(..);
        }
        let mut rest = &forged[..];
        let read: usize = std::iter::from_fn(|| decode_next(&mut rest, TERMS).ok())
            .map(|envelope| envelope.payload.len())
            .sum();
        assert!(read < forged.len(), "seed {seed}");
    }
}

#[test]
fn no_frame_and_no_batch_with_a_good_checksum_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut messages = Messages::default();
    for _ in 0..3 {
        random_envelope(&mut rng, &[7; 60]).add_to(&mut messages);
    }
    let batch = [preamble(), encode(&messages.unqueued(), Some(Default::default())).0].concat();
    let mut control = preamble();
    Control::Propose { node: "A".into(), manager: "B".into(), queue: "Q".into(), terms: TERMS }
        .write(&mut control);
    towline_fuzzing::fuzz("channel-frames", 20_000, &[&batch, &control], |bytes, _| {
        let mut decoder = Decoder::default();
        decoder.received.extend_from_slice(bytes);
        std::iter::from_fn(|| decoder.next().transpose()).all(|frame| frame.is_ok())
    });
    towline_fuzzing::fuzz(
        "channel-batch",
        20_000,
        &[reassemble(&mut rng, &batch).unwrap()],
        |mut content, _| {
            let mut kept = Messages::default();
            while let Ok(envelope) = decode_next(&mut content, TERMS) {
                envelope.add_to(&mut kept);
            }
            for message in kept.unqueued() {
                drop(message.attributes());
            }
            kept.len() == 3
        },
    );
}

#[test]
fn frames_have_the_names_that_the_protocol_documents() {
    let json = |control| serde_json::to_string(&control).unwrap();
    let last = UnitOfWork { number: 3, id: 7 };
    assert_eq!(
        json(Control::LastCommit { store: "0a".into(), last }),
        r#"{"type":"record","store":"0a","last":{"number":3,"id":7}}"#
    );
    assert_eq!(
        json(Control::Deny { reason: "no".into(), lasting: true }),
        r#"{"type":"refuse","reason":"no","lasting":true}"#
    );
}
