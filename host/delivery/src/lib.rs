//! Delivers a queue to a destination through any outage.
