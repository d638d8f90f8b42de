//! Whole fleets on simulated time: real breakers and nodes, and the real script on a real `redis-server`.

mod chaos;
mod closing;
mod defaults;
mod faults;
mod format;
mod load;
mod opening;
mod orders;
mod plain;
mod restoring;
mod world;
