//! Feeds a parser good samples with seeded damage, and the inputs that guided fuzzing has kept for it in `inputs/`.
//! `FUZZ_SCALE` multiplies the number of rounds, and changes the seed. The script `guided` runs the same tests under libFuzzer.

#[cfg(fuzzing)]
mod guided;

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
/// The first word of `name` says which family of parsers it is in.
pub fn fuzz(
    name: &str,
    rounds: u64,
    samples: &[impl AsRef<[u8]>],
    mut parse: impl FnMut(&[u8], &mut Rng) -> bool,
) {
    #[cfg(fuzzing)]
    if guided::take_over(
        name,
        samples.iter().map(|sample| sample.as_ref().into()).chain(kept(name)),
        &mut parse,
    ) {
        return;
    }
    let mut try_input = |input: &[u8]| {
        let tried = catch_unwind(AssertUnwindSafe(|| parse(input, &mut rng_for(input))));
        tried.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    assert!(samples.iter().all(|sample| try_input(sample.as_ref())), "a sample is not good");
    for input in kept(name) {
        try_input(&input);
    }
    let scale = std::env::var("FUZZ_SCALE").ok().and_then(|scale| scale.parse().ok()).unwrap_or(1);
    let (mut rng, mut taken) = (Rng::with_seed(scale), 0);
    for _ in 0..rounds * scale {
        let [mut input, other] = [(); 2].map(|()| samples[rng.usize(..samples.len())].as_ref().to_vec());
        (0..=rng.u8(..3)).for_each(|_| damage(&mut input, &other, &mut rng));
        taken += u64::from(try_input(&input));
    }
    assert!((1..rounds * scale).contains(&taken), "{taken} were taken");
}

/// The random numbers for a parser's own choices. They follow from the input, so that an input alone repeats a failure.
fn rng_for(input: &[u8]) -> Rng {
    Rng::with_seed(input.len() as u64)
}

/// The inputs that are kept for a parser. Its file has one on each line, in hex.
fn kept(name: &str) -> Vec<Vec<u8>> {
    let path = format!("{}/inputs/{name}.hex", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    text.lines().map(|line| hex::decode(line).unwrap_or_else(|error| panic!("{path}: {error}"))).collect()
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
