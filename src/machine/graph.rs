//! A machine without its types.

use serde::Serialize;

use super::__private::{Declaration, DeclaredTimeout};
use super::verdict::{self, Analysis, EventInState};

/// A machine as names and edges, from [`StateMachine::graph`](super::StateMachine::graph).
///
/// It serializes as
/// `{"name", "initial", "states", "terminal", "edges": [{"event", "from", "to"}], "repeatable_events"}`.
/// Every list is in declared order.
///
/// ```
/// use my_app::OrderState;
/// use onceflow::StateMachine;
///
/// assert!(OrderState::graph().to_mermaid().contains("expire (after 30m)"));
/// ```
#[derive(Debug, Serialize)]
pub struct Graph {
    name: &'static str,
    initial: &'static str,
    states: &'static [&'static str],
    terminal: Vec<&'static str>,
    edges: Vec<Edge>,
    repeatable_events: Vec<&'static str>,
    #[serde(skip)]
    events: Vec<&'static str>,
    #[serde(skip)]
    terminal_by_state: Vec<bool>,
    #[serde(skip)]
    analysis_by_event: Vec<Analysis>,
    #[serde(skip)]
    pub(super) declaration: Declaration,
    /// For each state and each of its timeouts, what diagrams say of it. `None` hides it.
    #[serde(skip)]
    pub(super) timeout_labels: Vec<Vec<Option<String>>>,
}

/// One legal transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Edge {
    /// The event's stored name.
    pub event: &'static str,
    /// The state in which the event is legal.
    pub from: &'static str,
    /// A state to which it can lead from there.
    pub to: &'static str,
}

impl Graph {
    pub(super) fn new(declaration: Declaration) -> Self {
        let (states, terminal) = (declaration.states, declaration.terminal);
        let events: Vec<_> = declaration.events.iter().map(|&(name, _)| name).collect();
        let edges = declaration.edges().map(|(event, from, to)| Edge {
            event: events[event],
            from: states[from],
            to: states[to],
        });
        let analysis_by_event = verdict::analyse(&declaration);
        let repeatable = (0..events.len()).filter(|&event| analysis_by_event[event].repeatable);
        Self {
            name: declaration.name,
            initial: states[declaration.initial],
            states,
            terminal: terminal.iter().map(|&state| states[state]).collect(),
            edges: edges.collect(),
            repeatable_events: repeatable.map(|event| events[event]).collect(),
            events,
            terminal_by_state: (0..states.len()).map(|s| terminal.contains(&s)).collect(),
            analysis_by_event,
            timeout_labels: (declaration.timeouts.iter())
                .map(|timeouts| timeouts.iter().map(|t| Some(t.label.to_owned())).collect())
                .collect(),
            declaration,
        }
    }

    /// The machine's `name`, or else its enum's name in snake_case.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The names of the states, in declaration order.
    pub fn states(&self) -> &[&'static str] {
        self.states
    }

    /// The stored names of the events, in the order that `#[transitions]` first mentions them.
    pub fn events(&self) -> &[&'static str] {
        &self.events
    }

    /// The legal transitions, in declared order, with `any` and `A | B` written out.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub(crate) fn timeouts(&self, state: usize) -> &'static [DeclaredTimeout] {
        self.declaration.timeouts[state]
    }

    /// The same graph, whose diagrams describe each timeout of each state with `label`.
    pub(crate) fn with_timeout_labels(
        &self,
        label: impl Fn(usize, &DeclaredTimeout) -> Option<String>,
    ) -> Self {
        let of_state = |state| {
            self.timeouts(state)
                .iter()
                .map(|t| label(state, t))
                .collect()
        };
        Self {
            timeout_labels: (0..self.states.len()).map(of_state).collect(),
            ..Self::new(self.declaration.clone())
        }
    }

    /// The Rust name of an event's variant.
    pub(crate) fn variant_name(&self, event_index: usize) -> &'static str {
        self.declaration.events[event_index].1
    }

    /// Whether some path to the state takes the event.
    pub(crate) fn may_have_had(&self, state: usize, event: usize) -> bool {
        self.in_state(state, event).may_have_happened
    }

    /// Whether every path to the state goes through one that has an edge for the event.
    pub(crate) fn must_have_been_legal(&self, state: usize, event: usize) -> bool {
        self.in_state(state, event).must_have_been_legal
    }

    pub(super) fn is_terminal(&self, state: usize) -> bool {
        self.terminal_by_state[state]
    }

    pub(super) fn is_repeatable(&self, event: usize) -> bool {
        self.analysis_by_event[event].repeatable
    }

    pub(super) fn in_state(&self, state: usize, event: usize) -> &EventInState {
        &self.analysis_by_event[event].by_state[state]
    }
}
