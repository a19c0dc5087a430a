//! Channels, which carry messages between nodes exactly once.
