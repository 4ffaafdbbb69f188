//! Which edges a run took, and what it saw that may be a mistake.

use std::collections::BTreeSet;
use std::fmt;

use super::money::is_money_event;
use super::observation::{ObservedMove, Path};
use crate::machine::{Edge, Graph};

/// What a run that broke no law has covered. Print it for a table of every edge.
#[derive(Clone, Debug, PartialEq)]
pub struct Coverage {
    pub(super) cases: usize,
    edges: Vec<(&'static str, Edge, usize)>,
    warnings: BTreeSet<String>,
}

impl Coverage {
    pub(super) fn new(machines: Vec<(&'static str, &'static Graph)>) -> Self {
        let edges = machines.into_iter().flat_map(|(workflow, graph)| {
            graph.edges().iter().map(move |&edge| (workflow, edge, 0))
        });
        Self {
            cases: 0,
            edges: edges.collect(),
            warnings: BTreeSet::new(),
        }
    }

    /// How many cases ran.
    pub fn cases(&self) -> usize {
        self.cases
    }

    /// Each workflow's name with each of its edges, and how often the run took it.
    pub fn edges(&self) -> impl Iterator<Item = (&'static str, Edge, usize)> {
        self.edges.iter().copied()
    }

    /// The edges that the run never took, each with its workflow's name.
    pub fn missed(&self) -> impl Iterator<Item = (&'static str, Edge)> {
        let missed = self.edges().filter(|&(.., times)| times == 0);
        missed.map(|(workflow, edge, _)| (workflow, edge))
    }

    /// What breaks no law and may still be a mistake: each event that looks like money and was
    /// applied with no [`occurrence`](crate::Workflow::occurrence).
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.warnings.iter().map(String::as_str)
    }

    pub(super) fn print_warnings(&self) {
        self.warnings()
            .for_each(|warning| eprintln!("Warning: {warning}"));
    }

    pub(super) fn has(&self, workflow: &str, edge: &Edge) -> bool {
        !self.missed().any(|missed| missed == (workflow, *edge))
    }

    pub(super) fn add(&mut self, paths: &[Path]) {
        for path in paths {
            path.transitions
                .iter()
                .for_each(|taken| self.add_transition(path.workflow, taken));
        }
    }

    pub(super) fn add_transition(&mut self, workflow: &str, taken: &ObservedMove) {
        let Some(event) = &taken.event else {
            return;
        };
        let this_edge = (workflow, &**event, &*taken.from, &*taken.to);
        for (workflow, edge, times) in &mut self.edges {
            *times += usize::from((*workflow, edge.event, edge.from, edge.to) == this_edge);
        }
        if !taken.has_occurrence && is_money_event(event, &taken.data) {
            self.warnings.insert(format!(
                "`{event}` of `{workflow}` looks like money and has no occurrence. If it reports \
                 something that has happened outside, return its id from `Workflow::occurrence`. \
                 Otherwise onceflow cannot tell a second one from a second report of the first."
            ));
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} cases", self.cases)?;
        let all = self.edges.len();
        if all > 0 {
            write!(f, " took {} of {all} edges", all - self.missed().count())?;
        }
        for (workflow, Edge { event, from, to }, times) in self.edges() {
            let times = match times {
                0 => "never".into(),
                times => times.to_string(),
            };
            write!(f, "\n{times:>7}  {workflow}  {event}: {from} => {to}")?;
        }
        Ok(())
    }
}
