//! The tower layers, through a real server and client.

mod app;
mod calling_out;
mod content;
mod crashes;
mod forms;
mod keys;
mod passing_keys;
mod refusals;
mod request_ids;
mod transactions;
mod webhooks;
