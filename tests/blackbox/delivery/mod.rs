//! From a queue to an outcome.

mod conditions;
mod names;
mod ordering;
mod outcomes;
mod renamed;
mod replies;
mod suspects;
