//! Feeds a parser good samples with seeded damage. `FUZZ_SCALE` multiplies the number of rounds, and changes the seed.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const EXTREMES: [&[u8]; 8] = [
    b"\0",
    b"\xff",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"99999999999999999999",
    b"\xc3\xa4",
];

/// `parse` says whether it took its input, and must not panic. Some damage must pass, or it reached nothing deep.
pub fn fuzz(rounds: u64, samples: &[impl AsRef<[u8]>], mut parse: impl FnMut(&[u8], &mut Rng) -> bool) {
    let scale = std::env::var("FUZZ_SCALE").ok().and_then(|scale| scale.parse().ok()).unwrap_or(1);
    let (mut rng, mut taken) = (Rng::with_seed(scale), 0);
    assert!(samples.iter().all(|sample| parse(sample.as_ref(), &mut rng)), "a sample is not good");
    for _ in 0..rounds * scale {
        let [mut input, other] = [(); 2].map(|()| samples[rng.usize(..samples.len())].as_ref().to_vec());
        (0..=rng.u8(..3)).for_each(|_| damage(&mut input, &other, &mut rng));
        match catch_unwind(AssertUnwindSafe(|| parse(&input, &mut rng))) {
            Ok(was_taken) => taken += u64::from(was_taken),
            Err(_) => panic!("the input was b\"{}\"", input.escape_ascii()),
        }
    }
    assert!((1..rounds * scale).contains(&taken), "{taken} were taken");
}

fn damage(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let stretch = |length: usize, rng: &mut Rng| {
        let start = rng.usize(..=length);
        start..length.min(start + rng.usize(..24))
    };
    let (place, extreme) = (stretch(input.len(), rng), EXTREMES[rng.usize(..EXTREMES.len())]);
    match rng.u8(..7) {
        0 => input.truncate(place.start),
        1 => drop(input.drain(place)),
        2 => drop(input.splice(place.start..place.start, other[stretch(other.len(), rng)].iter().copied())),
        3 => drop(input.splice(place.start..place.start, extreme.iter().copied())),
        4 => input[place.start..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = *new),
        5 => input[place].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        _ => input[place].iter_mut().take(1).for_each(|byte| *byte = rng.u8(..)),
    }
}
