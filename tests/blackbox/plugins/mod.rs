//! Plugins, their tools and their faults.

mod in_a_node;
mod plugin_faults;
mod plugin_tools;
