//! Queues, their limits, their tools and their triggers.

mod kinds;
mod queue_limits;
mod queue_tools;
mod triggers;
