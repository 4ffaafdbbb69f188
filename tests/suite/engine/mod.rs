//! The engine: commands, keys, transactions, effects and timers.

mod batching;
mod composition;
mod effects;
mod format;
mod galera;
mod keys;
mod migrations;
mod model;
mod observability;
mod shapes;
mod timers;
mod transactions;
mod transitions;
mod upgrades;
mod upkeep;
pub mod world;
