//! What the derive's output refers to. None of this is public API.

#![expect(clippy::exhaustive_structs, reason = "the derive builds them")]

use super::{Graph, Timing};

/// A machine that the derive has checked. Numbers are indexes into `states` and `events`.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: &'static str,
    pub states: &'static [&'static str],
    pub initial: usize,
    pub terminal: &'static [usize],
    /// Stored name and variant name.
    pub events: &'static [(&'static str, &'static str)],
    /// Event, sources and targets.
    pub lines: &'static [(usize, &'static [usize], &'static [usize])],
    /// For each state, its timeouts.
    pub timeouts: &'static [&'static [DeclaredTimeout]],
}

#[derive(Debug)]
pub struct DeclaredTimeout {
    pub name: &'static str,
    pub event: usize,
    pub timing: Timing,
    /// Its own event, as a self-loop, starts it again.
    pub repeats: bool,
    /// The timing in words, for diagrams.
    pub label: &'static str,
}

impl Declaration {
    pub fn build(self) -> Graph {
        Graph::new(self)
    }

    /// Every edge as (event, from, to), in declared order.
    pub(super) fn edges(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.lines.iter().flat_map(|&(event, sources, targets)| {
            let from = move |&from| targets.iter().map(move |&to| (event, from, to));
            sources.iter().flat_map(from)
        })
    }
}

/// Wraps the event in the derive's match, so that the compiler's "not covered" names the remedy.
#[derive(Debug)]
pub struct AddTransitionFor<'a, E>(pub &'a E);

/// Met by a unit variant of `E`, and not by a tuple variant, which is a function.
#[diagnostic::on_unimplemented(
    message = "a timeout's event must be a unit variant of `{E}`",
    label = "a timer has no data to put in this variant",
    note = "remove the variant's fields, or give the timeout an event of its own"
)]
pub trait UnitVariant<E> {
    fn into_event(self) -> E;
}

#[diagnostic::do_not_recommend]
impl<E> UnitVariant<E> for E {
    fn into_event(self) -> E {
        self
    }
}

pub fn unit_variant<E>(variant: impl UnitVariant<E>) -> E {
    variant.into_event()
}
