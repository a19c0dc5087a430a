//! Tests of the real binary, against servers on loopback.
#![allow(clippy::unwrap_used)]

mod conformance;
mod connectors;
mod console;
mod delivery;
mod docs;
mod durability;
mod intake;
mod logs;
mod maps;
mod operating;
mod plugins;
mod queues;
mod support;
