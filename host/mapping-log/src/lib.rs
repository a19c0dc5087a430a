//! The record of each message: its input, its payload and every attempt to deliver it.
