//! Timers, scheduled commands, channels and subscribers, as subscriptions and sagas use them.

mod answers;
mod channels;
mod clock;
pub mod plans;
mod scheduled;
mod sick_relays;
mod subscribers;
mod timers;
mod waiting;
