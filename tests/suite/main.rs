//! One suite, run on each database.
//!
//! The tests for PostgreSQL, MariaDB and Redis are ignored unless asked for: start the servers with
//! `eval "$(scripts/servers start)"`, and pass `-- --ignored`.

#![allow(missing_docs)]

#[macro_use]
mod support;

mod admin;
mod background;
mod engine;
mod facts;
mod guard;
mod http;
mod keys_equal;
mod kit;
mod production;
mod sharing;
