//! Maps, their tools and the worked projects.

mod computed;
mod documents;
mod encodings;
mod lookups;
mod map_tools;
mod payload_places;
mod worked_projects;
