//! Installing, configuring, watching and controlling a node.

mod access;
mod configuration;
mod console;
mod control;
mod debian_package;
mod monitoring;
mod problems;
mod reload;
mod validate;
