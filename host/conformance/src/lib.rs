//! The checks that every destination, source and listener must pass.
//!
//! The suite runs a real program in a scratch folder, so its kills are real. That program is `towline`, or any other that
//! has its command line and the `file` connector. Implement [`FarEnd`] for the other end of your protocol, and call
//! [`Suite::check_destination`] or [`Suite::check_source`]. [`Case`] lists what is tried, and [`Violation`] what can be wrong.
//!
//! ```no_run
//! # fn check(far_end: &mut dyn towline_conformance::FarEnd) {
//! let report = towline_conformance::Suite::new("target/debug/my-node").check_destination(far_end);
//! assert!(report.is_ok(), "{report}");
//! # }
//! ```
//!
//! [`Site`], [`Node`] and [`Relay`] also serve a connector's own tests. The suite needs Linux.

mod arrivals;
mod case;
mod destination;
mod far_end;
mod relay;
mod report;
mod site;
mod source;
mod suite;
mod trial;
mod wait;

pub use case::Case;
pub use far_end::{Credentials, FarEnd, Guarantee, MAP, MAX_MESSAGE_BYTES, POISON, Profile, Route, Settings};
pub use relay::{Direction, Relay, free_address};
pub use report::{Outcome, Report, Violation};
pub use site::{Node, Output, Site};
pub use suite::Suite;
pub use wait::holds_within;
