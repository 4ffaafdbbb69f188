//! The shop's tests. Most run the real binary, and talk to it over loopback.

mod api;
mod audit;
mod browser;
mod command;
mod exhaustive;
mod money;
mod pages;
mod properties;
mod storm;
mod stripe;
mod support;
mod upgrade;
