//! Makes a failing script as short and as plain as it can be while it still fails.

use super::command::Draw;
use super::fault::{Fault, RacePace};
use super::judge::{CalmRuns, LawJudge};
use super::play::{PlayMode, Played};
use super::script::{Act, RaceTiming, Script, ScriptStep};
use super::subject::Subject;
use crate::testing::fallible::Fallible;
use crate::testing::keys::KeyStyle;

/// The most scripts tried, for the steps and then again for the data.
const MAX_TRIES: usize = 200;

/// A script that breaks a law, and the run in which it did.
pub(super) struct FailingScript {
    pub script: Script,
    pub played: Played,
    /// One for each of the script's commands.
    pub draws: Vec<Draw>,
}

impl FailingScript {
    /// How many commands it sends.
    pub fn len(&self) -> usize {
        self.script.deliveries().count()
    }

    pub async fn adopt_if_it_fails(
        &mut self,
        judge: &LawJudge<'_, impl Subject>,
        script: Script,
        calm: &mut CalmRuns,
        mode: PlayMode,
    ) -> Fallible<bool> {
        // The database picks the winner of such a race, so it may fail only now and then.
        let is_close_race = |step: &ScriptStep| matches!(step, ScriptStep::Race { timing, .. } if *timing == RaceTiming::Together(RacePace::Lockstep));
        for _ in 0..1 + usize::from(script.steps.iter().any(is_close_race)) {
            let played = judge.play(&script, calm, mode).await?;
            if played.breach.is_some() {
                (self.script, self.played) = (script, played);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn shrink_steps(&mut self, judge: &LawJudge<'_, impl Subject>) -> Fallible {
        let mut tried = Vec::new();
        let calm = &mut CalmRuns::default();
        if self.script.keys != KeyStyle::Uuid {
            let mut script = self.script.clone();
            script.keys = KeyStyle::Uuid;
            (self.adopt_if_it_fails(judge, script, calm, PlayMode::Checked)).await?;
        }
        while tried.len() < MAX_TRIES {
            let mut untried = simpler(&self.script.steps).into_iter();
            let Some(steps) = untried.find(|steps| !steps.is_empty() && !tried.contains(steps))
            else {
                break;
            };
            tried.push(steps.clone());
            let script = self.script.with_steps(steps);
            (self.adopt_if_it_fails(judge, script, calm, PlayMode::Checked)).await?;
        }
        Ok(())
    }

    /// Returns whether any command became simpler.
    pub async fn shrink_data(&mut self, judge: &LawJudge<'_, impl Subject>) -> Fallible<bool> {
        let mut tries = 0..MAX_TRIES;
        let mut has_shrunk = false;
        for (index, mut draw) in std::mem::take(&mut self.draws).into_iter().enumerate() {
            if !self.script.deliveries().any(|sent| sent.command == index) {
                continue;
            }
            if self.script.commands[index].version.is_some() {
                let mut script = self.script.clone();
                let calm = &mut CalmRuns::default();
                script.commands[index].version = None;
                has_shrunk |=
                    (self.adopt_if_it_fails(judge, script, calm, PlayMode::Checked)).await?;
            }
            let mut has_moved = draw.simplify();
            while has_moved && tries.next().is_some() {
                let mut script = self.script.clone();
                let calm = &mut CalmRuns::default();
                script.commands[index] = script.commands[index].with_value_of(draw.current());
                let fails =
                    (self.adopt_if_it_fails(judge, script, calm, PlayMode::Checked)).await?;
                has_shrunk |= fails;
                has_moved = match fails {
                    true => draw.simplify(),
                    false => draw.complicate(),
                };
            }
        }
        Ok(has_shrunk)
    }
}

/// Scripts that are one change simpler, with the largest changes first.
fn simpler(steps: &[ScriptStep]) -> Vec<Vec<ScriptStep>> {
    let replacing = |at: usize, len: usize, new: &[ScriptStep]| {
        [&steps[..at], new, &steps[steps.len().min(at + len)..]].concat()
    };
    let is_disturbed =
        |step: &&ScriptStep| matches!(step, ScriptStep::Disturb { .. } | ScriptStep::Race { .. });
    let alone = steps
        .iter()
        .filter(is_disturbed)
        .filter(|_| steps.len() > 2);
    let mut scripts: Vec<_> = alone.map(|step| vec![step.clone()]).collect();
    for len in [steps.len() / 2, 2, 1].into_iter().filter(|&len| len > 0) {
        let starts = (0..steps.len()).step_by(len).rev();
        scripts.extend(starts.map(|at| replacing(at, len, &[])));
    }
    for (at, step) in steps.iter().enumerate() {
        scripts.extend(gentler(step).iter().map(|new| replacing(at, 1, new)));
    }
    scripts
}

/// What can stand in for a step, with less going wrong.
fn gentler(step: &ScriptStep) -> Vec<Vec<ScriptStep>> {
    let (racers, timing) = match step {
        ScriptStep::Race { racers, timing } => (racers, timing),
        ScriptStep::Disturb { act, .. } => {
            let once = ScriptStep::Do(act.clone());
            return vec![vec![once.clone()], vec![once.clone(), once]];
        }
        _ => return Vec::new(),
    };
    let acts = racers.iter().filter(|act| **act != Act::TakeOver);
    let in_turn: Vec<_> = acts.cloned().map(ScriptStep::Do).collect();
    let mut options = vec![in_turn.clone(), in_turn.iter().rev().cloned().collect()];
    if let act @ Act::Work(_) = racers[0].clone() {
        let fault = Fault::LostMark;
        let nth = 0;
        options.push([&[ScriptStep::Disturb { act, fault, nth }], &in_turn[1..]].concat());
    }
    for without in (0..racers.len()).filter(|_| racers.len() > 2) {
        let mut racers = racers.clone();
        let timing = timing.clone();
        racers.remove(without);
        if racers[0] != Act::TakeOver {
            options.push(vec![ScriptStep::Race { racers, timing }]);
        }
    }
    options
}
