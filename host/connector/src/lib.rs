//! The contract between a node and its destinations and listeners.
