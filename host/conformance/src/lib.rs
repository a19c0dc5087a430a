//! The checks that every destination and source must pass.
