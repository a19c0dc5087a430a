//! The file destination and the drop folder.
