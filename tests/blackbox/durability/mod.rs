//! What is stored outlasts kills, failing disks and upgrades.

mod crashes;
mod isolation;
mod lost_files;
mod soak;
mod state;
mod stored_data;
