//! From a submission to its commit.

mod limits;
mod metadata;
mod routing;
mod send;
