//! Disturbs each new kind of step in every way, and races each new pair of steps.
//!
//! Chance alone would seldom put the one fault that matters at the one point where it does. An
//! experiment is the start of a walk, followed by one step that is disturbed in one way.

use std::collections::HashSet;

use strum::VariantArray;

use super::command::Source;
use super::fault::{Fault, Point, RacePace};
use super::script::{Act, RaceTiming, Script, ScriptStep};
use super::walk::{StepTrace, Walk};
use crate::store::probe::SqlPoint;
use crate::testing::keys::{KeyStyle, Likeness};

pub(super) struct Experiment {
    pub script: Script,
    pub priority: Priority,
}

/// How likely an experiment is to find something. There may not be time for all of them.
#[derive(Clone, Copy)]
pub(super) enum Priority {
    /// It runs before any other, so that every edge that is taken is also stopped part-way and repeated.
    Essential,
    Highest,
    High,
    Medium,
    Low,
}

/// Remembers which experiments earlier walks have already given.
#[derive(Default)]
pub(super) struct Designer {
    routes: HashSet<String>,
    signatures: HashSet<String>,
    pairs: HashSet<[String; 2]>,
    /// Pairs of sources whose requests have been sent with alike keys.
    keyed_sources: HashSet<(usize, usize)>,
}

impl Designer {
    pub fn new_experiments(&mut self, walk: &Walk, sources: &[Source]) -> Vec<Experiment> {
        let steps = &walk.script.steps;
        let mut experiments = Vec::new();
        let source_of = |at: usize| match steps[at] {
            ScriptStep::Do(Act::Send(delivery)) => {
                Some(walk.script.commands[delivery.command].source)
            }
            _ => None,
        };
        let handler_of = |at| source_of(at).filter(|&source| sources[source].has_handler);
        let mut add = |steps: Vec<ScriptStep>, keys, priority| {
            let script = Script {
                keys,
                ..walk.script.with_steps(steps)
            };
            experiments.push(Experiment { script, priority });
        };
        for (at, trace) in walk.traces.iter().enumerate() {
            let ScriptStep::Do(act) = &steps[at] else {
                continue;
            };
            if self.signatures.insert(trace.signature.clone()) {
                let is_new_route = self.routes.insert(trace.route.clone());
                let is_only_fired = source_of(at).is_some() && handler_of(at).is_none();
                for (ending, priority) in disturbances(act, trace, is_only_fired, is_new_route) {
                    add([&steps[..at], &ending].concat(), KeyStyle::Uuid, priority);
                }
            }
            for earlier in rivals(walk, at, source_of) {
                let rival = &steps[earlier].acts()[0];
                let rival_trace = &walk.traces[earlier];
                let pair = [rival_trace, trace].map(|trace| trace.signature.clone());
                if !self.pairs.insert(pair) {
                    continue;
                }
                let priority =
                    priority_of_race(rival_trace, trace, source_of(earlier) == source_of(at));
                let start = [&steps[..earlier], &steps[earlier + 1..at]].concat();
                for race in races(rival, rival_trace, act).chain(races(act, trace, rival)) {
                    add([&start[..], &[race]].concat(), KeyStyle::Uuid, priority);
                }
            }
            let is_effective = |at: &usize| walk.traces[*at].has_changed_rows;
            if let Some(source) = handler_of(at).filter(|_| is_effective(&at))
                && let Some(other) = (0..at).rev().filter(is_effective).find_map(handler_of)
                && self.keyed_sources.insert((other, source))
            {
                for &likeness in Likeness::VARIANTS {
                    let keys = KeyStyle::Alike(likeness);
                    add(steps[..=at].to_vec(), keys, Priority::High);
                }
            }
        }
        experiments
    }
}

/// The ways to disturb one act. `is_only_fired` says that no handler of the user's is around it.
fn disturbances(
    act: &Act,
    trace: &StepTrace,
    is_only_fired: bool,
    is_new_route: bool,
) -> Vec<(Vec<ScriptStep>, Priority)> {
    let points = &trace.attempt.points;
    let mut endings = Vec::new();
    let runs_user_sql = points.contains(&Point::Database(SqlPoint::UserStatement));
    let priority = match (trace.has_changed_rows, is_new_route) {
        (true, true) => Priority::High,
        (true, false) | (false, true) => Priority::Medium,
        (false, false) => Priority::Low,
    };
    for &fault in Fault::VARIANTS {
        let mut previous = None;
        for (nth, &point) in points
            .iter()
            .filter(|&&at| fault.can_strike(at))
            .enumerate()
        {
            let follows_a_query =
                previous.replace(point) == Some(Point::Database(SqlPoint::Acquire));
            let is_worthwhile = match (fault, point) {
                (Fault::Stop, Point::Database(SqlPoint::Commit)) => true,
                // With no user code around the transaction, the other points test only onceflow.
                (_, Point::Database(at)) if is_only_fired && at != SqlPoint::UserStatement => false,
                // A stop anywhere else leaves the same behind as a stop at one of these.
                (Fault::Stop, Point::Database(SqlPoint::Committed) | Point::AfterCall(_)) => true,
                (Fault::Stop, _) => follows_a_query,
                (Fault::Statement, Point::Database(SqlPoint::Begin)) => false,
                _ => true,
            };
            let has_acted = matches!(
                point,
                Point::Database(SqlPoint::Committed) | Point::AfterCall(_)
            );
            let is_essential = fault == Fault::Stop && (has_acted || is_only_fired);
            let priority = match is_essential && trace.has_changed_rows {
                true => Priority::Essential,
                false => priority,
            };
            let act = act.clone();
            endings.extend(
                is_worthwhile.then(|| (vec![ScriptStep::Disturb { act, fault, nth }], priority)),
            );
        }
    }
    let copies = match *act {
        Act::Send(_) if is_only_fired && !runs_user_sql => Vec::new(),
        Act::Send(delivery) => vec![act.clone(), Act::Send(delivery.under_second_key())],
        _ => vec![Act::TakeOver],
    };
    if matches!(copies[..], [Act::Send(_), ..]) {
        let in_turn = [act]
            .into_iter()
            .chain(&copies)
            .cloned()
            .map(ScriptStep::Do);
        let priority = if trace.has_changed_rows {
            Priority::Essential
        } else {
            priority
        };
        endings.push((in_turn.collect(), priority));
    }
    for copy in copies.iter().filter(|_| trace.has_changed_rows) {
        endings.extend(races(act, trace, copy).map(|race| (vec![race], priority)));
    }
    endings
}

/// A race matters most if the later step changes several tables and the earlier one came from
/// elsewhere, as in a roll-up. Next come two steps that change the same row.
fn priority_of_race(earlier: &StepTrace, later: &StepTrace, has_one_sender: bool) -> Priority {
    let tables: HashSet<_> = later
        .application_rows
        .iter()
        .map(|(table, _)| table)
        .collect();
    let has_worker = [earlier, later]
        .iter()
        .any(|trace| !trace.attempt.work.is_empty());
    if tables.len() > 1 && !has_one_sender {
        Priority::Highest
    } else if tables.len() > 1
        || !later
            .application_rows
            .is_disjoint(&earlier.application_rows)
    {
        Priority::High
    } else if has_one_sender || has_worker {
        Priority::Medium
    } else {
        Priority::Low
    }
}

/// Races in which `first` waits at each of its points while `second` runs.
fn races(first: &Act, trace: &StepTrace, second: &Act) -> impl Iterator<Item = ScriptStep> {
    let racers = vec![first.clone(), second.clone()];
    let pauses = (1..trace.attempt.pause_points).map(RacePace::PauseAfter);
    let can_be_redelivered = matches!(first, Act::Work(_)) && *second != Act::TakeOver;
    let redelivery = can_be_redelivered.then_some(RaceTiming::BeforeRedelivery);
    (pauses.map(RaceTiming::Together).chain(redelivery)).map(move |timing| ScriptStep::Race {
        racers: racers.clone(),
        timing,
    })
}

/// The earlier steps that could have been delayed until the one `at`: the last of each source and
/// of each job, if it changed anything.
fn rivals(walk: &Walk, at: usize, source_of: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let steps = &walk.script.steps;
    let mut passed = Vec::<usize>::new();
    for earlier in (0..at).rev() {
        if matches!(steps[earlier], ScriptStep::Wait(_)) {
            break;
        }
        let is_same_sender = |later: &usize| match source_of(earlier) {
            None => steps[*later] == steps[earlier],
            source => source_of(*later) == source,
        };
        if walk.traces[earlier].has_changed_rows && !passed.iter().any(is_same_sender) {
            passed.push(earlier);
        }
    }
    // A job cannot race with the step that gave rise to it, or with the one before it in its queue.
    passed.retain(|&earlier| match &steps[at] {
        ScriptStep::Do(Act::Work(job)) => {
            let was_due = |before: usize| walk.traces[before].due_jobs.contains(job);
            steps[earlier] != steps[at] && (was_due(earlier) || !was_due(earlier + 1))
        }
        _ => true,
    });
    passed
}
