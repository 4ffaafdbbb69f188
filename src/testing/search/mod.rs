//! Looks for a sequence that breaks a law, by sampling.
//!
//! For each case `run` takes a `walk`, which is a calm sequence of commands and workers' jobs. From
//! that, `experiments` derives scripts that each disturb one new kind of step in one way, and
//! `shuffle` derives one that is disturbed at random. `play` runs a script on the `subject`, and
//! `judge` compares the result with calm runs. What fails goes to `shrink` and then to `report`.

pub(super) mod command;
mod excuses;
mod experiments;
pub(super) mod fault;
mod judge;
mod play;
pub(super) mod reply;
mod report;
pub(super) mod run;
pub(super) mod script;
pub(super) mod settings;
mod shrink;
mod shuffle;
pub(super) mod subject;
mod walk;
