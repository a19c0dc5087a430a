//! The HTTP destination and listener.
