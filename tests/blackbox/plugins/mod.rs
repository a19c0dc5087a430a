//! Plugins, their tools and their faults.

mod authoring;
mod destinations;
mod in_a_node;
mod plugin_faults;
mod plugin_tools;
mod scripts;
mod shipped_connectors;
mod sources;
mod steps;
