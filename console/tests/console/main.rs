//! The console, served on loopback over a real database.
//!
//! The tests that need Chromium are ignored unless asked for with `-- --ignored`. With `SCREENSHOTS`
//! set to a folder, they save a picture of each page there.

#![allow(missing_docs)]

mod actions;
mod pages;
mod requests;
mod site;
#[allow(dead_code, reason = "the library's own tests use the rest")]
#[path = "../../../tests/suite/admin/world.rs"]
mod world;
