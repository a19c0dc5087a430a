//! Listening on a port: where, for whom, and for how many callers.

mod accept;
mod access;
mod bind;
mod limits;

pub use self::accept::accept_until;
pub use self::access::{Access, Network, NotAllowed, check_caller};
pub use self::bind::Bind;
pub use self::limits::{Peer, Working};
