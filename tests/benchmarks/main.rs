//! Times the release binary through the interfaces that users call. `cargo bench --all-features` runs it, and it prints the
//! tables of `docs/performance.md`. Names after `--` pick some of its parts. It needs Rust's WASM target, and
//! `tests/servers install`. `VECTOR` and `FLUENT_BIT` can give the paths of those programs, to run beside Towline.

#![allow(clippy::unwrap_used)]

mod backlogs;
mod distance;
mod formats;
mod forwarding;
mod history;
mod load;
mod logs;
mod maps;
mod operating;
mod plugins;
mod products;
mod queues;
mod servers;
mod singles;
mod sources;
#[allow(dead_code, unused_imports, reason = "the benchmarks need only part of the tests' support")]
#[path = "../blackbox/support/mod.rs"]
mod support;
mod transports;

use std::time::Instant;

const PARTS: [(&str, fn()); 17] = [
    ("peers", forwarding::beside_peers),
    ("variants", forwarding::variants),
    ("singles", singles::run),
    ("formats", formats::run),
    ("maps", maps::run),
    ("plugins", plugins::run),
    ("transports", transports::run),
    ("distance", distance::run),
    ("queues", queues::run),
    ("servers", servers::run),
    ("sources", sources::run),
    ("operating", operating::run),
    ("logs", logs::run),
    ("history", history::searches),
    ("mending", history::mending),
    ("backlogs", backlogs::run),
    ("state", forwarding::with_state),
];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of each figure, over some rounds.
fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|figure| median(rounds.iter().map(|round| round[figure]).collect()))
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn rate(count: usize, work: impl FnOnce()) -> f64 {
    count as f64 / seconds(work)
}

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    PARTS
        .iter()
        .filter(|(name, _)| named.is_empty() || named.iter().any(|each| each == name))
        .for_each(|(_, run)| run());
}
