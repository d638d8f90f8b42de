//! Whole fleets on simulated time: real breakers and nodes, and the real script on a real `redis-server`.

mod chaos;
mod closing;
mod faults;
mod format;
mod opening;
mod orders;
mod plain;
mod world;
