//! Works out what each event means in each state.

use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};
use petgraph::visit::{Dfs, EdgeFiltered, EdgeRef, IntoNeighbors, Reversed, Visitable, Walker};
use serde::Serialize;

use super::__private::Declaration;

/// What the graph alone says of an event that has no occurrence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Verdict {
    /// The state has an edge for the event.
    Legal,
    /// The document has had the event, or stands where it leads.
    AlreadyDone,
    /// The event is not legal now, and may become so.
    TooEarly,
    /// The event did not happen, or is a new one of a repeatable kind, and now cannot happen.
    TooLate,
    /// Some paths to the state take the event and some do not, so the document's history decides
    /// between `AlreadyDone` and `TooLate`.
    AskHistory,
}

/// All that is known of one event.
#[derive(Debug)]
pub(super) struct Analysis {
    pub repeatable: bool,
    pub by_state: Vec<EventInState>,
}

/// All that is known of one event in one state.
#[derive(Debug)]
pub(super) struct EventInState {
    pub verdict: Verdict,
    pub may_become_legal: bool,
    pub may_have_happened: bool,
    /// Every path to the state goes through one in which the event is legal.
    pub must_have_been_legal: bool,
    pub targets: Vec<usize>,
}

/// States are nodes, and an edge's weight is its event.
type Edges = DiGraph<(), usize, usize>;

/// Analyses every event, with four searches of the graph for each.
pub(super) fn analyse(machine: &Declaration) -> Vec<Analysis> {
    // Each state is on an edge, or the derive would have refused it, so the edges add every node.
    let edges = Edges::from_edges(machine.edges().map(|(event, from, to)| (from, to, event)));
    let events = 0..machine.events.len();
    events.map(|e| analyse_event(machine, &edges, e)).collect()
}

fn analyse_event(machine: &Declaration, edges: &Edges, event: usize) -> Analysis {
    let count = machine.states.len();
    let mut targets_from = vec![Vec::new(); count];
    let mut is_target = vec![false; count];
    let (mut sources, mut targets) = (Vec::new(), Vec::new());
    for (_, from, to) in machine.edges().filter(|edge| edge.0 == event) {
        targets_from[from].push(to);
        is_target[to] = true;
        sources.push(from);
        targets.push(to);
    }

    let others = EdgeFiltered(edges, |edge: EdgeReference<_, _>| *edge.weight() != event);
    let may_become_legal = reachable(Reversed(edges), &sources, count);
    let some_path_takes_it = reachable(edges, &targets, count);
    let some_path_avoids_it = reachable(&others, &[machine.initial], count);
    let from_elsewhere = EdgeFiltered(edges, |edge: EdgeReference<_, _>| {
        targets_from[edge.source().index()].is_empty()
    });
    let is_reached_without_a_chance = reachable(&from_elsewhere, &[machine.initial], count);
    let repeatable = targets.iter().any(|&target| may_become_legal[target]);

    let in_state = |(state, targets): (usize, Vec<usize>)| EventInState {
        verdict: if !targets.is_empty() {
            Verdict::Legal
        } else if may_become_legal[state] {
            if is_target[state] {
                Verdict::AlreadyDone
            } else {
                Verdict::TooEarly
            }
        } else if repeatable {
            Verdict::TooLate
        } else if is_target[state] || !some_path_avoids_it[state] {
            Verdict::AlreadyDone
        } else if some_path_takes_it[state] {
            Verdict::AskHistory
        } else {
            Verdict::TooLate
        },
        may_become_legal: may_become_legal[state],
        may_have_happened: some_path_takes_it[state],
        must_have_been_legal: !is_reached_without_a_chance[state],
        targets,
    };
    Analysis {
        repeatable,
        by_state: targets_from.into_iter().enumerate().map(in_state).collect(),
    }
}

/// For each of `count` states, whether it is one of `starts` or can be reached from one.
fn reachable<G>(graph: G, starts: &[usize], count: usize) -> Vec<bool>
where
    G: IntoNeighbors<NodeId = NodeIndex<usize>> + Visitable,
{
    let starts = starts.iter().copied().map(NodeIndex::new).collect();
    let mut reached = vec![false; count];
    for state in Dfs::from_parts(starts, graph.visit_map()).iter(graph) {
        reached[state.index()] = true;
    }
    reached
}
