//! Maps, their tools and the worked projects.

mod encodings;
mod map_tools;
mod payload_places;
mod worked_projects;
