//! A listener that makes events on a schedule.
