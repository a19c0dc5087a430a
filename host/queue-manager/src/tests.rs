//! A queue manager on a real store, with no node.
