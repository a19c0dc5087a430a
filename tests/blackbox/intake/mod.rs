//! From a submission to its commit.

mod limits;
mod routing;
mod send;
