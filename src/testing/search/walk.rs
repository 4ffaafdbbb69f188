//! Draws a case while playing it calmly, because only the rules know where each command leads.

use std::collections::{BTreeSet, HashSet};

use super::command::{Draw, DrawnCommand};
use super::play::{PlayMode, Played, Player};
use super::script::{Act, JobName, Script, ScriptStep, Sending, WaitFor};
use super::settings::SearchSettings;
use super::subject::{Attempt, Subject};
use crate::machine::{Edge, Graph};
use crate::testing::coverage::Coverage;
use crate::testing::dice::Dice;
use crate::testing::fallible::Fallible;
use crate::testing::keys::KeyStyle;
use crate::testing::observation::{Observation, ObservedRow, Path, RowKind, differences};

/// A walk leaves any further jobs to the end of the run, so that a loop of effects cannot hold it up.
const MAX_JOBS_FOR_EACH_COMMAND: usize = 4;

pub(super) struct Walk {
    pub script: Script,
    /// One for each command.
    pub draws: Vec<Draw>,
    /// One for each step.
    pub traces: Vec<StepTrace>,
    pub played: Played,
}

/// What a step of a walk did.
pub(super) struct StepTrace {
    /// Who acted, the points that it passed, and the tables that it changed. Steps with the same
    /// route are taken to have run the same code of the user's.
    pub route: String,
    /// The route, with the event or effect, the reply and the edges taken.
    pub signature: String,
    pub has_changed_rows: bool,
    /// The table and the first cell of each of the application's rows that it changed.
    pub application_rows: BTreeSet<(String, String)>,
    pub attempt: Attempt,
    /// The jobs that were due before it.
    pub due_jobs: Vec<JobName>,
}

/// How a walk picks its events.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// It heads for edges that no walk has taken.
    NewEdges,
    /// It takes every document as far as it can go, since some bugs need several to be far along.
    Depth,
    /// It takes any legal event. This gets on where the rules bar the edge that others aim for.
    Roam,
}

/// What earlier walks have tried. Races add nothing to it, so a seed always draws the same cases.
pub(super) struct Walker<'a, S> {
    subject: &'a S,
    settings: SearchSettings,
    coverage: Coverage,
    /// Each command that has been sent while a job was waiting, with the situation at that time.
    interruptions: HashSet<(String, EventChoice)>,
    /// Events that their source's strategy has failed to give.
    unavailable: HashSet<EventChoice>,
}

/// A source, and the event to draw from it unless any command will do.
type EventChoice = (usize, Option<&'static str>);

/// A walk that is under way.
struct Walking<'a, S> {
    player: Player<'a, S>,
    steps: Vec<ScriptStep>,
    draws: Vec<Draw>,
    traces: Vec<StepTrace>,
    seen: Observation,
    /// Jobs that have failed or found nothing to do since the last step that changed anything.
    set_aside: Vec<JobName>,
}

impl<'a, S: Subject> Walker<'a, S> {
    pub fn new(subject: &'a S, settings: SearchSettings) -> Self {
        Self {
            subject,
            settings,
            coverage: Coverage::new(subject.machines()),
            interruptions: HashSet::new(),
            unavailable: HashSet::new(),
        }
    }

    pub async fn walk(&mut self, max_commands: usize, dice: &mut Dice) -> Fallible<Walk> {
        let has_missed_edges = self.coverage.missed().next().is_some();
        let aim = match dice.below(3) {
            0 if has_missed_edges => Aim::NewEdges,
            1 => Aim::Roam,
            _ => Aim::Depth,
        };
        let has_machine = (self.subject.sources().iter()).any(|source| source.machine.is_some());
        let (mut len, work_percent) = match aim {
            Aim::Depth if has_machine => (max_commands, 90),
            _ => (1 + dice.below(max_commands), 20 + dice.below(81)),
        };
        // Whether a timeout comes first is not a matter of the order of delivery.
        let mut waits_left = match !self.settings.any_order && dice.percent(40) {
            true => 2,
            false => 0,
        };
        let mut walking = Walking {
            player: Player::start(self.subject, KeyStyle::Uuid, PlayMode::Checked).await?,
            steps: Vec::new(),
            draws: Vec::new(),
            traces: Vec::new(),
            seen: self.subject.observe().await?,
            set_aside: Vec::new(),
        };
        let mut jobs_left = MAX_JOBS_FOR_EACH_COMMAND * max_commands;
        while walking.player.played.breach.is_none() {
            let due = self.subject.due_rows().await?;
            let mut jobs: Vec<_> = due.iter().map(|row| walking.player.job_of(row)).collect();
            jobs.retain(|job| jobs_left > 0 && !walking.set_aside.contains(job));
            let job = dice.pick(&jobs).cloned();
            let is_full = walking.draws.len() >= len;
            let interruption = match &job {
                Some(job) if !is_full && dice.percent(50) => {
                    self.new_interruption(job, &walking.seen, dice)
                }
                _ => None,
            };
            let step = match (job, interruption) {
                (_, Some(choice)) => self.command(choice, &mut walking, dice).await?,
                (Some(job), _) if is_full || dice.percent(work_percent) => {
                    jobs_left -= 1;
                    ScriptStep::Do(Act::Work(job))
                }
                _ if waits_left > 0 && dice.percent(35) => {
                    waits_left -= 1;
                    ScriptStep::Wait([WaitFor::NextDeadline, WaitFor::LastDeadline][dice.below(2)])
                }
                _ if is_full => break,
                _ => {
                    let (choice, is_finished) = self.next_choice(aim, &walking.seen, dice);
                    if is_finished && dice.percent(50) {
                        len = walking.draws.len() + 1;
                    }
                    self.command(choice, &mut walking, dice).await?
                }
            };
            self.take(step, jobs, &mut walking).await?;
        }
        let script = Script {
            commands: walking.player.commands.clone(),
            steps: walking.steps,
            keys: KeyStyle::Uuid,
        };
        let played = walking.player.finish(self.settings.any_order).await?;
        self.coverage.add(&played.end.paths);
        Ok(Walk {
            script,
            draws: walking.draws,
            traces: walking.traces,
            played,
        })
    }

    /// Takes a step, and keeps it unless there was nothing to do.
    async fn take(
        &self,
        step: ScriptStep,
        due_jobs: Vec<JobName>,
        walking: &mut Walking<'_, S>,
    ) -> Fallible {
        let line = walking.player.take(&step).await?.first();
        let attempt = line.map(|line| line.attempt.clone());
        let reply = attempt.as_ref().and_then(|attempt| attempt.reply.as_ref());
        if let ScriptStep::Do(Act::Work(job)) = &step
            && !reply.is_some_and(|reply| reply.is_final())
        {
            walking.set_aside.push(job.clone());
        }
        let Some(attempt) = attempt.clone() else {
            return Ok(());
        };
        let before = std::mem::replace(&mut walking.seen, self.subject.observe().await?);
        let changes = differences(&before.rows, &walking.seen.rows);
        if !changes.is_empty() {
            walking.set_aside.clear();
        }
        let (who, what) = match &step {
            ScriptStep::Do(Act::Send(delivery)) => {
                let DrawnCommand { source, event, .. } = walking.player.commands[delivery.command];
                (source.to_string(), event.unwrap_or_default().to_owned())
            }
            _ => (self.outline(&attempt.work), String::new()),
        };
        let rows = |kind| {
            changes
                .iter()
                .map(|change| &change.row)
                .filter(move |row| row.kind == kind)
        };
        let first_cell =
            |row: &ObservedRow| row.cells.split(' ').next().unwrap_or_default().to_owned();
        let application_rows: BTreeSet<_> =
            (rows(RowKind::Application).map(|row| (row.table.clone(), first_cell(row)))).collect();
        let tables: BTreeSet<_> = application_rows.iter().map(|(table, _)| table).collect();
        let edges: BTreeSet<_> = rows(RowKind::History).map(|row| &row.cells).collect();
        let points: Vec<_> =
            (attempt.points.iter().filter(|point| point.is_repeatable())).collect();
        let route = format!("{who} {points:?} {tables:?}");
        let reply = reply.map(|reply| self.outline(&reply.brief));
        walking.traces.push(StepTrace {
            signature: format!("{route} {what} {reply:?} {edges:?} {}", changes.is_empty()),
            route,
            has_changed_rows: !changes.is_empty(),
            application_rows,
            attempt,
            due_jobs,
        });
        walking.steps.push(step);
        Ok(())
    }

    /// The first letters of a text, which tell one kind of reply or effect from another.
    fn outline(&self, text: &str) -> String {
        let masked = self.subject.mask(text);
        let letters = masked.chars().filter(char::is_ascii_alphabetic);
        letters.take(48).collect()
    }

    /// A command that has not yet landed just before this job, with the documents in these states.
    fn new_interruption(
        &mut self,
        job: &JobName,
        seen: &Observation,
        dice: &mut Dice,
    ) -> Option<EventChoice> {
        let of_job = |path: &&Path| self.subject.mask(&path.document) == job.document;
        let states: Vec<_> = (seen.paths.iter().filter(of_job).map(|path| &path.end)).collect();
        let situation = format!("{job:?} {states:?}");
        let mut legal = Vec::new();
        let mut others = Vec::new();
        for (index, source) in self.subject.sources().iter().enumerate() {
            match source.path_in(seen) {
                None => legal.push((index, None)),
                Some(Path { graph, end, .. }) => {
                    let here = legal_events(graph, end);
                    for &event in graph.events() {
                        match here.contains(&event) {
                            true => legal.push((index, Some(event))),
                            false => others.push((index, Some(event))),
                        }
                    }
                }
            }
        }
        for choices in [&mut legal, &mut others] {
            choices.retain(|&choice| {
                !self.unavailable.contains(&choice)
                    && !self.interruptions.contains(&(situation.clone(), choice))
            });
        }
        let choices = match legal.is_empty() && dice.percent(50) {
            true => others,
            false => legal,
        };
        let choice = dice.pick(&choices).copied();
        self.interruptions
            .extend(choice.map(|choice| (situation, choice)));
        choice
    }

    /// Mostly a legal event, and one time in ten a stray one. Also says whether every document that
    /// it looked at is finished.
    fn next_choice(&self, aim: Aim, seen: &Observation, dice: &mut Dice) -> (EventChoice, bool) {
        let sources = self.subject.sources();
        let first = dice.below(sources.len());
        // A finished document is usually passed over, though late events need trying too.
        let looks = if dice.percent(80) { sources.len() } else { 1 };
        for index in (first..sources.len()).chain(0..first).take(looks) {
            let Some(path) = sources[index].path_in(seen) else {
                return ((index, None), false);
            };
            let workflow = path.workflow;
            let graph = path.graph;
            let state = &*path.end;
            let is_available =
                |event: &&'static str| !self.unavailable.contains(&(index, Some(*event)));
            let legal = legal_events(graph, state);
            if !legal.iter().any(is_available) {
                continue;
            }
            let aimed = match aim {
                Aim::NewEdges => towards(graph, state, |edge| !self.coverage.has(workflow, edge)),
                Aim::Depth => deepest(graph, state, is_available),
                Aim::Roam => Vec::new(),
            };
            let event = match dice.below(10) {
                0 => None,
                1..=8 if !aimed.is_empty() => dice.pick(&aimed),
                _ => dice.pick(&legal),
            };
            return ((index, event.copied()), false);
        }
        ((first, None), looks == sources.len())
    }

    /// Draws a command, and gives the step that sends it.
    async fn command(
        &mut self,
        (index, event): EventChoice,
        walking: &mut Walking<'_, S>,
        dice: &mut Dice,
    ) -> Fallible<ScriptStep> {
        let source = &self.subject.sources()[index];
        let mut draw = None;
        if event.is_some() {
            draw = dice.draw_where(&source.commands, |command| command.event == event)?;
            match draw {
                Some(_) => self.unavailable.remove(&(index, event)),
                None => self.unavailable.insert((index, event)),
            };
        }
        let draw = draw.map_or_else(|| dice.draw(&source.commands), Ok)?;
        let mut command = draw.current();
        command.source = index;
        // If the command is delivered late, this version will be stale.
        if !source.has_handler && !self.settings.any_order && dice.percent(20) {
            command.version = self.subject.version(index).await?;
        }
        walking.player.commands.push(command);
        walking.draws.push(draw);
        Ok(ScriptStep::Do(Act::Send(Sending {
            command: walking.draws.len() - 1,
            has_second_key: false,
        })))
    }
}

fn legal_events(graph: &Graph, state: &str) -> Vec<&'static str> {
    towards(graph, state, |edge| edge.from == state)
}

/// The events out of `state` that start a shortest way to an edge that `is_wanted`.
fn towards(graph: &Graph, state: &str, is_wanted: impl Fn(&Edge) -> bool) -> Vec<&'static str> {
    let mut frontier: Vec<_> = graph
        .edges()
        .iter()
        .filter(|edge| is_wanted(edge))
        .collect();
    for _ in graph.states() {
        let here = frontier.iter().filter(|edge| edge.from == state);
        let events: Vec<_> = here.map(|edge| edge.event).collect();
        if !events.is_empty() {
            return events;
        }
        let leads_on = |edge: &&Edge| frontier.iter().any(|next| next.from == edge.to);
        frontier = graph.edges().iter().filter(leads_on).collect();
    }
    Vec::new()
}

/// The events that leave `state` and keep the most other states within reach.
fn deepest(
    graph: &Graph,
    state: &str,
    is_available: impl Fn(&&'static str) -> bool,
) -> Vec<&'static str> {
    let reach = |edge: &Edge| {
        let mut reached = vec![edge.to];
        for at in 0.. {
            let Some(&from) = reached.get(at) else { break };
            for next in graph.edges().iter().filter(|next| next.from == from) {
                if !reached.contains(&next.to) {
                    reached.push(next.to);
                }
            }
        }
        reached.len()
    };
    let leaving = (graph.edges().iter())
        .filter(|edge| edge.from == state && edge.to != state && is_available(&edge.event));
    let most = leaving.clone().map(reach).max();
    let deepest = leaving.filter(|edge| Some(reach(edge)) == most);
    deepest.map(|edge| edge.event).collect()
}
