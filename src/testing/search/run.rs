//! Runs cases until one breaks a law.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::command::{Draw, DrawnCommand};
use super::experiments::{Designer, Experiment, Priority};
use super::judge::{CalmRuns, LawJudge};
use super::play::{PlayMode, Played};
use super::reply::ReplyKind;
use super::report;
use super::script::Script;
use super::settings::SearchSettings;
use super::shrink::FailingScript;
use super::shuffle::shuffled;
use super::subject::Subject;
use super::walk::Walker;
use crate::testing::coverage::Coverage;
use crate::testing::dice::Dice;
use crate::testing::fallible::Fallible;
use crate::testing::finding::Finding;
use crate::testing::law::Law;
use crate::testing::observation::differences;

/// Each case runs this many of the waiting experiments, so that `cases` bounds the time taken.
const EXPERIMENTS_PER_CASE: usize = 6;

/// `every_edge` may run this many times the cases that were asked for.
const EXTRA_CASES_FOR_EDGES: usize = 10;

/// If a failure cannot be shrunk to this many commands, a few short cases look for a shorter one.
/// Two large amounts may break a limit that it took five small ones to.
const SHORT: usize = 4;
const SHORT_CASES: usize = 6;

pub(crate) async fn search(
    subject: &impl Subject,
    settings: SearchSettings,
    seed: u64,
) -> Result<Coverage, Finding> {
    let mut search = Search::new(subject, settings, seed);
    match search.run().await {
        Ok(None) => Ok(search.coverage),
        Ok(Some(finding)) => Err(finding),
        Err(error) => Err(Finding::cannot_run(error, Some(seed))),
    }
}

struct Search<'a, S> {
    judge: LawJudge<'a, S>,
    settings: SearchSettings,
    seed: u64,
    dice: Dice,
    walker: Walker<'a, S>,
    designer: Designer,
    /// The experiments that have yet to run, by their rank and then by their number.
    waiting: BTreeMap<(usize, usize), WaitingExperiment>,
    experiments_designed: usize,
    coverage: Coverage,
    /// For each source, its first error, or `None` once it has answered with anything else.
    first_errors: BTreeMap<usize, Option<String>>,
}

type WaitingExperiment = (Script, Rc<RefCell<Case>>);

/// What the scripts that come from one walk share.
struct Case {
    draws: Vec<Draw>,
    calm_runs: CalmRuns,
}

impl<'a, S: Subject> Search<'a, S> {
    fn new(subject: &'a S, settings: SearchSettings, seed: u64) -> Self {
        let any_order = settings.any_order;
        Self {
            judge: LawJudge { subject, any_order },
            settings,
            seed,
            dice: Dice::new(seed),
            walker: Walker::new(subject, settings),
            designer: Designer::default(),
            waiting: BTreeMap::new(),
            experiments_designed: 0,
            coverage: Coverage::new(subject.machines()),
            first_errors: BTreeMap::new(),
        }
    }

    async fn run(&mut self) -> Fallible<Option<Finding>> {
        let sources = self.judge.subject.sources();
        let cases = self.settings.cases;
        if sources.is_empty() {
            return Err(
                "there is nothing to send: add a `document`, a `walk` or `requests`".into(),
            );
        }
        for case in 0..cases * EXTRA_CASES_FOR_EDGES {
            if case >= cases && !self.lacks_edges() {
                break;
            }
            if let Some(failing) = self.case(self.settings.max_commands).await? {
                return self.shrink(failing).await.map(Some);
            }
        }
        for (&source, error) in &self.first_errors {
            if let Some(error) = error {
                let name = &sources[source].name;
                return Err(
                    format!("`{name}` never succeeded, so nothing was tested: {error}").into(),
                );
            }
        }
        let missed = vec![self.coverage.to_string()];
        Ok(self
            .lacks_edges()
            .then(|| Finding::new(Law::EveryEdge, 0, missed, Some(self.seed))))
    }

    fn lacks_edges(&self) -> bool {
        self.settings.every_edge && self.coverage.missed().next().is_some()
    }

    async fn case(&mut self, max_commands: usize) -> Fallible<Option<FailingScript>> {
        let mut walk = self.walker.walk(max_commands, &mut self.dice).await?;
        self.coverage.cases += 1;
        self.note(&walk.script, &walk.played);
        self.judge.check_alone(&walk.script, &mut walk.played);
        walk.played.breach = walk
            .played
            .breach
            .take()
            .or(walk.played.final_breach.take());
        if walk.played.breach.is_some() {
            return Ok(Some(FailingScript {
                script: walk.script,
                played: walk.played,
                draws: walk.draws,
            }));
        }

        let case = Rc::new(RefCell::new(Case {
            draws: std::mem::take(&mut walk.draws),
            calm_runs: CalmRuns::default(),
        }));
        let sources = self.judge.subject.sources();
        for Experiment { script, priority } in self.designer.new_experiments(&walk, sources) {
            // The ranges overlap, so that a less promising experiment still has its chance.
            let rank = match priority {
                Priority::Essential => 0,
                Priority::Highest => 1 + self.dice.below(10),
                Priority::High => 1 + self.dice.below(100),
                Priority::Medium => 50 + self.dice.below(200),
                Priority::Low => 200 + self.dice.below(200),
            };
            self.experiments_designed += 1;
            let place = (rank, self.experiments_designed);
            self.waiting.insert(place, (script, case.clone()));
        }
        if let Some(failing) = self.run_experiments().await? {
            return Ok(Some(failing));
        }
        let script = shuffled(&walk, &mut self.dice);
        self.try_script(script, &case).await
    }

    /// Runs every essential experiment, and others until the case has had its share.
    async fn run_experiments(&mut self) -> Fallible<Option<FailingScript>> {
        for count in 0.. {
            let next = self.waiting.first_entry();
            let Some(next) = next.filter(|next| count < EXPERIMENTS_PER_CASE || next.key().0 == 0)
            else {
                break;
            };
            let (script, case) = next.remove();
            if let Some(failing) = self.try_script(script, &case).await? {
                return Ok(Some(failing));
            }
        }
        Ok(None)
    }

    async fn try_script(
        &mut self,
        script: Script,
        case: &RefCell<Case>,
    ) -> Fallible<Option<FailingScript>> {
        let mut calm_runs = std::mem::take(&mut case.borrow_mut().calm_runs);
        let played = (self.judge.play(&script, &mut calm_runs, PlayMode::Checked)).await?;
        case.borrow_mut().calm_runs = calm_runs;
        self.note(&script, &played);
        Ok(played.breach.is_some().then(|| FailingScript {
            script,
            played,
            draws: std::mem::take(&mut case.borrow_mut().draws),
        }))
    }

    fn note(&mut self, script: &Script, played: &Played) {
        self.coverage.add(&played.end.paths);
        for (_, delivery, reply) in played.replies() {
            let source = script.commands[delivery.command].source;
            let first_error = self.first_errors.entry(source);
            match reply.kind {
                ReplyKind::Failed => _ = first_error.or_insert(Some(reply.text.clone())),
                _ => *first_error.or_default() = None,
            }
        }
    }

    async fn shrink(&mut self, mut failing: FailingScript) -> Fallible<Finding> {
        let subject = self.judge.subject;
        let judge = &self.judge;
        failing.shrink_steps(judge).await?;
        let mut short_search = Self::new(subject, self.settings, self.seed.wrapping_add(1));
        for _ in 0..SHORT_CASES {
            if failing.len() > SHORT
                && failing.script.commands.iter().any(DrawnCommand::has_number)
                && let Some(mut other) = short_search.case(SHORT - 1).await?
            {
                other.shrink_steps(judge).await?;
                if other.len() < failing.len() {
                    failing = other;
                }
            }
        }
        if failing.shrink_data(judge).await? {
            failing.shrink_steps(judge).await?;
        }
        // If it passes this time, the finding merely lacks its column of states.
        let script = failing.script.clone();
        let calm_runs = &mut CalmRuns::default();
        (failing.adopt_if_it_fails(judge, script, calm_runs, PlayMode::Narrated)).await?;
        subject.reset().await?;
        let changes = differences(&subject.observe().await?.rows, &failing.played.end.rows);
        let sources = subject.sources();
        let coverage = &self.coverage;
        Ok(report::finding(
            &failing, sources, &changes, coverage, self.seed,
        ))
    }
}
