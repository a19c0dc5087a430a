//! The real writer and reader, on a simulated disk and clock.

mod damage;
mod limits;
mod model;
mod rig;
mod simulated;
mod threads;
mod time;
