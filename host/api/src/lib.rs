//! The admin interface, the console and the metrics, from one route table.
