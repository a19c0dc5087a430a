//! Write a Towline payload plugin as a plain function. The same source builds as a WASM module and as a
//! native library, and is tested with plain `cargo test`.
//!
//! ```
//! use serde::Deserialize;
//!
//! #[derive(Deserialize)]
//! struct Torque {
//!     serial: String,
//!     torque: f64,
//! }
//!
//! fn record(event: Torque) -> String {
//!     format!("{}|{:.1}", event.serial, event.torque)
//! }
//!
//! towline_plugin::export!(record);
//! # fn main() {}
//! ```
//!
//! A transform takes the event's fields as any type that serde can read, or its bytes as `&[u8]` or `&str`.
//! It may take a [`Context`] as well, and returns anything that is an [`Output`].
//!
//! A native library can be a destination or a source instead: see [`connector`].

pub mod connector;
mod context;
mod fields;
mod output;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod wire;

pub use context::{Context, Timestamp};
pub use output::{Body, Json, Output, Payload};
pub use runtime::log;

/// Exports functions as the plugin's transforms, under their own names. Use it once, with all of them.
#[macro_export]
macro_rules! export {
    ($($transform:ident),+ $(,)?) => {
        const _: () = {
            use $crate::runtime;

            static TRANSFORMS: &[runtime::Transform] = &[$(runtime::Transform {
                name: stringify!($transform),
                configure: |config| runtime::configure(&$transform, config),
                run: |config, event, reply| runtime::run($transform, &runtime::read(config, event)?, reply),
            }),+];

            $crate::export_contract!(|size| runtime::call(TRANSFORMS, size));
        };
    };
}

/// Exports the three functions of the contract. `$call` answers a request.
#[doc(hidden)]
#[macro_export]
macro_rules! export_contract {
    ($call:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn towline_contract() -> u32 {
            $crate::wire::CONTRACT
        }

        #[unsafe(no_mangle)]
        extern "C" fn towline_input(size: u32) -> *mut u8 {
            $crate::runtime::input(size)
        }

        #[unsafe(no_mangle)]
        extern "C" fn towline_call(size: u32) -> *const u8 {
            $call(size)
        }
    };
}
