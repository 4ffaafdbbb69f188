//! What a check has found.

use std::collections::BTreeMap;
use std::fmt;

use crate::store::inspection::Flaw;

/// The result of [`Flow::check`](crate::Flow::check). It prints as a list of problems with their remedies.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[must_use = "a check changes nothing, so look at its problems"]
#[non_exhaustive]
pub struct Checkup {
    /// What is wrong. With none, all that was looked at is in order.
    pub problems: Vec<Problem>,
    /// What was too large to look at in full.
    pub sampled: Vec<String>,
}

/// One thing that is wrong. Its text names ids, states and settings, and never quotes a payload.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// What sort of problem it is.
    pub kind: ProblemKind,
    /// The workflow that has it, unless it is the whole database's.
    pub workflow: Option<&'static str>,
    /// What is wrong.
    pub what: String,
    /// What to do about it.
    pub remedy: String,
}

/// The sorts of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// One of onceflow's tables or columns is missing.
    NotMigrated,
    /// The role lacks a right that onceflow needs.
    MissingGrant,
    /// A setting can lose commands that were acknowledged, or keeps the database from taking any.
    UnsafeSetting,
    /// A table's writes cannot be rolled back. Commands for it are refused.
    NoTransactions,
    /// The table, or some of its rows, cannot be read as the entity.
    UnreadableRows,
    /// Rows hold a state that the machine does not have.
    UnknownState,
    /// The state column cannot hold one of the machine's states.
    StateDoesNotFit,
    /// Rows are in another state than their history ends in.
    MovedByOtherCode,
    /// Documents lack a timeout that their state declares.
    MissingTimer,
    /// Stored timers that this version cannot fire.
    UnreadableTimer,
    /// Parked commands that this version cannot read.
    UnreadableParkedCommand,
    /// Effects that this version cannot read, or that are on a channel which it does not have.
    UnreadableEffect,
    /// Work has been due for over a minute, and no worker has taken it.
    NoWorker,
}

impl Checkup {
    pub(super) fn add(
        &mut self,
        kind: ProblemKind,
        workflow: Option<&'static str>,
        what: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        let (what, remedy) = (what.into(), remedy.into());
        if self.problems.iter().all(|known| {
            known.what != what || known.workflow != workflow && known.workflow.is_some()
        }) {
            self.problems.push(Problem {
                kind,
                workflow,
                what,
                remedy,
            });
        }
    }

    pub(super) fn add_flaws(
        &mut self,
        kind: ProblemKind,
        workflow: Option<&'static str>,
        flaws: impl IntoIterator<Item = Flaw>,
    ) {
        flaws
            .into_iter()
            .for_each(|flaw| self.add(kind, workflow, flaw.what, flaw.remedy));
    }

    /// Adds one problem for each thing that `cases` has counted.
    pub(super) fn add_cases(
        &mut self,
        kind: ProblemKind,
        workflow: &'static str,
        cases: Cases,
        remedy: &str,
    ) {
        for (what, (count, example)) in cases.0 {
            self.add(
                kind,
                Some(workflow),
                format!("{what}: {count}, such as in document {example:?}"),
                remedy,
            );
        }
    }
}

/// Counts the stored things that have the same trouble, and keeps one document as an example.
#[derive(Default)]
pub(super) struct Cases(BTreeMap<String, (u64, String)>);

impl Cases {
    pub fn count(&mut self, what: String, document: &str) {
        self.0
            .entry(what)
            .or_insert_with(|| (0, document.to_owned()))
            .0 += 1;
    }
}

impl fmt::Display for Checkup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.problems.is_empty() {
            writeln!(f, "No problems were found.")?;
        }
        self.problems
            .iter()
            .try_for_each(|problem| writeln!(f, "{problem}"))?;
        self.sampled
            .iter()
            .try_for_each(|note| writeln!(f, "Looked only at {note}."))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}\n    Remedy: {}",
            self.workflow.unwrap_or("the database"),
            self.what,
            self.remedy
        )
    }
}
