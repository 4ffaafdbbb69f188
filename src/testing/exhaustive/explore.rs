//! Visits every state that can be reached, nearest first.

use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use super::moves::{MoveKind, Scenario};
use super::states::{PackedMove, PackedState, StateSpace};
use crate::machine::Edge;
use crate::testing::coverage::Coverage;
use crate::testing::fallible::Fallible;
use crate::testing::finding::{Finding, changed_rows, table};
use crate::testing::law::Breach;
use crate::testing::mask::Mask;
use crate::testing::memory::simulation::Simulation;
use crate::testing::observation::differences;

/// What an [`Exhaustive`](crate::testing::Exhaustive) check has proved. Print it to see the bounds.
#[derive(Clone, Debug)]
pub struct Explored {
    states: usize,
    moves: usize,
    depth: usize,
    waits: usize,
    /// In some state, time could have passed once more than `waits` allows.
    has_met_the_bound: bool,
    pub(super) coverage: Coverage,
}

impl Explored {
    /// How many different states were checked.
    pub fn states(&self) -> usize {
        self.states
    }

    /// How many steps the shortest way to the furthest state has.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The edges that the scenario cannot take, each with its workflow's name.
    pub fn missed(&self) -> impl Iterator<Item = (&'static str, Edge)> {
        self.coverage.missed()
    }

    /// As [`Coverage::warnings`].
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.coverage.warnings()
    }
}

impl fmt::Display for Explored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            states,
            moves,
            depth,
            waits,
            ..
        } = self;
        writeln!(
            f,
            "No law is broken in any of {states} states, joined by {moves} moves and up to {depth} \
             steps from the start."
        )?;
        write!(f, "Facts and effects were repeated any number of times. ")?;
        match self.has_met_the_bound {
            true => write!(
                f,
                "Time passed at most {waits} time(s) on any path; see `waits`."
            )?,
            false => write!(f, "Time passed until no deadline was left.")?,
        }
        for (workflow, Edge { event, from, to }) in self.missed() {
            write!(f, "\nNever taken: {workflow}  {event}: {from} => {to}")?;
        }
        Ok(())
    }
}

struct Visit {
    state: PackedState,
    /// The visit before it on a shortest way from the start, and the step from there.
    reached_by: Option<(usize, Rc<PackedMove>)>,
    depth: usize,
}

struct Explorer<'a> {
    states: StateSpace<'a>,
    visits: Vec<Visit>,
    seen: HashSet<PackedState>,
    moves: usize,
    has_met_the_bound: bool,
}

/// A breach, in the state of a visit or in one more step from there.
struct FoundBreach(Breach, Option<Rc<PackedMove>>);

pub(super) fn explore(
    scenario: &Scenario,
    start: &Simulation,
    max_states: usize,
) -> Result<Explored, Finding> {
    let (states, state) = StateSpace::new(scenario, start);
    let mut explorer = Explorer {
        states,
        seen: HashSet::from([state.clone()]),
        visits: vec![Visit {
            state,
            reached_by: None,
            depth: 0,
        }],
        moves: 0,
        has_met_the_bound: false,
    };
    // A breach in a step is one step longer than its visit, so the rest of that depth goes first.
    let mut next = 0;
    let mut in_a_step = None::<(usize, FoundBreach)>;
    while let Some(&Visit { depth, .. }) = explorer.visits.get(next) {
        if in_a_step
            .as_ref()
            .is_some_and(|(at, _)| explorer.visits[*at].depth < depth)
        {
            break;
        }
        match explorer.visit(next) {
            Err(why) => return Err(Finding::cannot_run(why, None)),
            Ok(Some(found @ FoundBreach(_, None))) => return Err(explorer.finding(next, found)),
            Ok(found) => in_a_step = in_a_step.or(found.map(|found| (next, found))),
        }
        if explorer.visits.len() > max_states && in_a_step.is_none() {
            let why = format!(
                "the scenario has more than {max_states} states. No law is broken in fewer than \
                 {depth} steps. Send fewer commands, lower `waits`, or raise `max_states`"
            );
            return Err(Finding::cannot_run(why, None));
        }
        next += 1;
    }
    if let Some((at, found)) = in_a_step {
        return Err(explorer.finding(at, found));
    } else if explorer.moves == 0 {
        let why = "nothing can happen in this scenario: `send` a command that changes something";
        return Err(Finding::cannot_run(why, None));
    }
    Ok(Explored {
        states: explorer.visits.len(),
        moves: explorer.moves,
        depth: explorer.visits[next - 1].depth,
        waits: scenario.waits,
        has_met_the_bound: explorer.has_met_the_bound,
        coverage: explorer.states.coverage,
    })
}

impl Explorer<'_> {
    /// Checks one state, and adds the new ones that it leads to.
    fn visit(&mut self, at: usize) -> Fallible<Option<FoundBreach>> {
        let state = self.visits[at].state.clone();
        if let Some(found) = self.check(&state, MoveKind::CheckInvariants)? {
            return Ok(Some(found));
        }
        let mut is_idle = true;
        let mut leads_on = false;
        // A move that breaks a law, and one that fails and so would be tried again.
        let mut breaking = None;
        let mut failing = None;
        for (address, kind) in self.states.actions(&state) {
            for step in &*self.states.transitions(&state, (address, kind))? {
                let found = |breach: &Breach| FoundBreach(breach.clone(), Some(step.clone()));
                breaking = breaking.or_else(|| step.breach.as_ref().map(found));
                if let Some(next) = step.apply(&state) {
                    is_idle &= !step.is_due;
                    leads_on = true;
                    self.add(next, at, step);
                } else if let Some(breach) = &step.breach_if_last {
                    is_idle &= !step.is_due;
                    failing = Some(found(breach));
                } else {
                    self.has_met_the_bound |= kind == MoveKind::Wait;
                }
            }
        }
        if is_idle && let Some(found) = self.check(&state, MoveKind::CheckIdleInvariants)? {
            return Ok(Some(found));
        }
        Ok(breaking.or(failing.filter(|_| !leads_on)))
    }

    fn check(&mut self, state: &[u32], action: MoveKind) -> Fallible<Option<FoundBreach>> {
        let failed = self.states.transitions(state, (0, action))?;
        let breach = failed.first().and_then(|check| check.breach.clone());
        Ok(breach.map(|breach| FoundBreach(breach, None)))
    }

    fn add(&mut self, state: Vec<u32>, from: usize, transition: &Rc<PackedMove>) {
        let state = PackedState::from(state);
        self.moves += 1;
        if self.seen.insert(state.clone()) {
            self.visits.push(Visit {
                state,
                reached_by: Some((from, transition.clone())),
                depth: self.visits[from].depth + 1,
            });
        }
    }

    fn finding(&self, at: usize, FoundBreach(breach, last_step): FoundBreach) -> Finding {
        let state = &self.visits[at].state;
        let end = last_step.as_ref().and_then(|step| step.apply(state));
        let mut steps = Vec::from_iter(last_step);
        let mut visit = &self.visits[at];
        while let Some((from, step)) = &visit.reached_by {
            steps.insert(0, step.clone());
            visit = &self.visits[*from];
        }
        let heading = ["step", "command", "outcome"].map(String::from).to_vec();
        let lines = (steps.iter().zip(1..)).map(|(step, number)| {
            vec![number.to_string(), step.what.clone(), step.outcome.clone()]
        });
        let rows = |state: &[u32]| {
            let tables = self.states.simulation(state).tables;
            let rows = tables
                .rows()
                .map(|row| row.comparable(&Mask::nothing(), None));
            rows.collect::<Vec<_>>()
        };
        let changes = differences(&rows(&visit.state), &rows(end.as_deref().unwrap_or(state)));
        let paragraphs = vec![
            match steps.is_empty() {
                true => "It is broken at the start.".into(),
                false => table([heading].into_iter().chain(lines).collect()),
            },
            breach.detail,
            changed_rows(&changes),
            "No shorter sequence breaks a law.".into(),
        ];
        let commands = steps
            .iter()
            .filter(|step| !step.what.starts_with('('))
            .count();
        Finding::new(breach.law, commands, paragraphs, None)
    }
}
