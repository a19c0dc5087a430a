//! From a queue to an outcome.

mod names;
mod outcomes;
mod renamed;
mod replies;
