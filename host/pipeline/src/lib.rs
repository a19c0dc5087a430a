//! Takes a submission through its map to one commit.
