//! Local queues, leases, triggers and the receiving ends of channels.
