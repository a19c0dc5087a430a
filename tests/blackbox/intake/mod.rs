//! From a submission to its commit.

mod groups;
mod limits;
mod metadata;
mod routing;
mod send;
