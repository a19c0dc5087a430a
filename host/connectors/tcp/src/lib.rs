//! The TCP destination and listener.
