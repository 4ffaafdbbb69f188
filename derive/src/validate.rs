//! Checks that the names can be stored and that the graph makes sense.

use std::collections::{HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, VisitMap};

use crate::Errors;
use crate::model::{Machine, snake_case};

const MAX_EVENT_NAME_BYTES: usize = 64;

pub fn machine(machine: &Machine) -> syn::Result<()> {
    let mut errors = Errors::default();
    if machine.name.value().is_empty() {
        let message = "a machine's name cannot be empty; write one, such as `name = \"order\"`";
        errors.add(&machine.name, message);
    }
    state_names(machine, &mut errors);
    event_names(machine, &mut errors);
    duplicate_edges(machine, &mut errors);
    terminal_states(machine, &mut errors);
    let stranded = unreachable_states(machine, &mut errors);
    for state in (0..machine.states.len()).filter(|state| !stranded.contains(state)) {
        ways_out(machine, state, &mut errors);
    }
    errors.finish()
}

fn state_names(machine: &Machine, errors: &mut Errors) {
    let mut owners = HashMap::new();
    for state in &machine.states {
        let (ident, name) = (&state.ident, snake_case(&state.ident));
        if let Some(other) = owners.insert(name.clone(), ident) {
            let message = format!("`{other}` and `{ident}` are both named {name:?}; rename one");
            errors.add(ident, message);
        }
    }
}

fn event_names(machine: &Machine, errors: &mut Errors) {
    let mut owners = HashMap::new();
    for event in &machine.events {
        let (ident, name) = (&event.ident, event.name().value());
        let problem = if !(1..=MAX_EVENT_NAME_BYTES).contains(&name.len()) {
            let bytes = name.len();
            format!("a stored name is 1 to {MAX_EVENT_NAME_BYTES} bytes, and this one is {bytes}")
        } else if name.contains('\0') {
            "a stored name cannot contain a NUL".to_owned()
        } else if let Some(other) = owners.insert(name.clone(), ident) {
            format!("`{other}` and `{ident}` are both stored as {name:?}")
        } else {
            continue;
        };
        let message = format!("{problem}; choose another with `{ident} as \"name\"`");
        errors.add(event.name(), message);
    }
}

fn duplicate_edges(machine: &Machine, errors: &mut Errors) {
    let mut seen = HashMap::new();
    for line in &machine.lines {
        let mut repeated = None;
        for from in &line.sources {
            let mut targets = HashSet::new();
            for to in &line.targets {
                let token = if targets.insert(to.state) { from } else { to };
                if let Some(first) = seen.insert((line.event, from.state, to.state), from) {
                    repeated.get_or_insert((&token.token, first, from, to));
                }
            }
        }
        // A pasted line repeats many edges and is one mistake.
        let Some((token, first, from, to)) = repeated else {
            continue;
        };
        let event = &machine.events[line.event].ident;
        let source = &machine.states[from.state].ident;
        let remedy = if (first.token == "any") == (from.token == "any") {
            "remove one".to_owned()
        } else {
            format!("`any` includes `{source}`, so remove the other mention")
        };
        let edge = format!("{event}: {source} => {}", to.token);
        errors.add(token, format!("`{edge}` is declared twice; {remedy}"));
    }
}

fn terminal_states(machine: &Machine, errors: &mut Errors) {
    let mut reported = HashSet::new();
    for source in machine.lines.iter().flat_map(|line| &line.sources) {
        if machine.states[source.state].terminal && reported.insert(source.state) {
            let token = &source.token;
            let message = format!(
                "`{token}` is terminal, so no transition leaves it; \
                 remove this source or the `terminal` mark"
            );
            errors.add(token, message);
        }
    }
}

/// Reports the first state of each stranded region, since one edge to it mends the rest.
fn unreachable_states(machine: &Machine, errors: &mut Errors) -> HashSet<usize> {
    let mut graph = DiGraph::<(), (), usize>::default();
    for _ in &machine.states {
        graph.add_node(());
    }
    graph.extend_with_edges(machine.edges().map(|(_, from, to)| (from.state, to.state)));

    let initial = NodeIndex::new(machine.initial);
    let components = kosaraju_scc(&graph).into_iter().rev();
    let upstream_first = components.filter_map(|states| states.into_iter().min());
    let mut search = Dfs::empty(&graph);
    let mut stranded = HashSet::new();
    for start in std::iter::once(initial).chain(upstream_first) {
        if start != initial && !search.discovered.is_visited(&start) {
            let ident = &machine.states[start.index()].ident;
            let initial = &machine.states[machine.initial].ident;
            let message = format!(
                "`{ident}` cannot be reached from `{initial}`; add a transition to it, or remove it"
            );
            errors.add(ident, message);
            stranded.insert(start.index());
        }
        search.move_to(start);
        while search.next(&graph).is_some() {}
    }
    stranded
}

/// A state that is not terminal needs a way out, and a timeout must be one of them.
fn ways_out(machine: &Machine, index: usize, errors: &mut Errors) {
    let state = &machine.states[index];
    let ident = &state.ident;
    let lines = machine.lines.iter();
    let leaving: Vec<_> = lines
        .filter(|line| line.sources.iter().any(|source| source.state == index))
        .collect();

    for (position, timeout) in state.timeouts.iter().enumerate() {
        let mut earlier = state.timeouts[..position].iter();
        if earlier.any(|other| other.event == timeout.event && other.timing == timeout.timing) {
            errors.add(&timeout.event, "this timeout is given twice; keep one");
        }
        let (event, index) = (&timeout.event, machine.event_index(&timeout.event));
        if !leaving.iter().any(|line| Some(line.event) == index) {
            let remedy = if state.terminal {
                "it is terminal, so remove the timeout".to_owned()
            } else {
                format!("add `{event}: {ident} => …` to `#[transitions]`, or name another event")
            };
            errors.add(
                event,
                format!("`{event}` is not legal in `{ident}`; {remedy}"),
            );
        }
    }
    if state.timeouts.is_empty() && leaving.is_empty() && !state.terminal {
        let message = format!(
            "`{ident}` has no way out; add a transition from it, or mark it `#[state(terminal)]`"
        );
        errors.add(ident, message);
    }
}
