//! Installing, configuring, watching and controlling a node.

mod access;
mod backup;
mod configuration;
mod control;
mod debian_package;
mod monitoring;
mod plants;
mod problems;
mod reload;
mod service;
mod validate;
