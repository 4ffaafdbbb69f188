//! Disturbs a whole walk at random, which finds the bugs that need several things to go wrong.

use strum::VariantArray;

use super::fault::{Fault, RacePace};
use super::script::{Act, RaceTiming, Script, ScriptStep};
use super::walk::Walk;
use crate::testing::dice::Dice;

/// Each race multiplies the serial orders to compare with.
const MAX_RACES: usize = 2;

pub(super) fn shuffled(walk: &Walk, dice: &mut Dice) -> Script {
    let mut steps = walk.script.steps.clone();
    // Some scripts keep their order, so that faults also strike deep in the graph.
    if dice.percent(50) {
        delay(&mut steps, dice);
    }
    repeat(&mut steps, dice);
    for _ in 0..MAX_RACES {
        race(&mut steps, dice);
    }
    disturb_one(&mut steps, walk, dice);
    walk.script.with_steps(steps)
}

fn insert_after(steps: &mut Vec<ScriptStep>, at: usize, step: ScriptStep, dice: &mut Dice) {
    let later = at + 1 + dice.below(steps.len() - at);
    steps.insert(later, step);
}

fn delay(steps: &mut Vec<ScriptStep>, dice: &mut Dice) {
    for at in (0..steps.len().saturating_sub(1)).rev() {
        if dice.percent(35) {
            let step = steps.remove(at);
            insert_after(steps, at, step, dice);
        }
    }
}

/// Sends some commands again, at once or much later.
fn repeat(steps: &mut Vec<ScriptStep>, dice: &mut Dice) {
    for at in (0..steps.len()).rev() {
        if let ScriptStep::Do(act @ Act::Send(_)) = &steps[at]
            && dice.percent(30)
        {
            let again = ScriptStep::Do(copy_of(act, dice));
            insert_after(steps, at, again, dice);
        }
    }
}

/// Makes an act race against those that follow it, or against copies of itself.
fn race(steps: &mut Vec<ScriptStep>, dice: &mut Dice) {
    // Early steps are preferred, because more is still open to them.
    let at = dice.below(steps.len()) / (1 + dice.below(3));
    let ScriptStep::Do(first) = steps[at].clone() else {
        return;
    };
    let mut racers = vec![first.clone()];
    for _ in 0..1 + usize::from(dice.percent(15)) {
        racers.push(match steps.get(at + 1).cloned() {
            Some(ScriptStep::Do(next)) if dice.percent(65) => {
                steps.remove(at + 1);
                next
            }
            _ => copy_of(&first, dice),
        });
    }
    let timing = RaceTiming::Together(match dice.percent(70) {
        true => RacePace::Lockstep,
        false => RacePace::PauseAfter(1 + dice.below(3)),
    });
    steps[at] = ScriptStep::Race { racers, timing };
}

/// Puts one fault into one act, at a point that the act passed during the walk.
fn disturb_one(steps: &mut [ScriptStep], walk: &Walk, dice: &mut Dice) {
    let at = dice.below(steps.len());
    let mut walked = walk.script.steps.iter().zip(&walk.traces);
    let (ScriptStep::Do(act), Some((_, trace))) =
        (&steps[at], walked.find(|(step, _)| **step == steps[at]))
    else {
        return;
    };
    let strikes = |&fault: &Fault| {
        let points = trace
            .attempt
            .points
            .iter()
            .filter(move |&&point| fault.can_strike(point));
        (0..points.count()).map(move |nth| (fault, nth))
    };
    let strikes: Vec<_> = Fault::VARIANTS.iter().flat_map(strikes).collect();
    if let Some(&(fault, nth)) = dice.pick(&strikes) {
        let act = act.clone();
        steps[at] = ScriptStep::Disturb { act, fault, nth };
    }
}

fn copy_of(act: &Act, dice: &mut Dice) -> Act {
    match act {
        Act::Send(delivery) if dice.percent(35) => Act::Send(delivery.under_second_key()),
        Act::Send(_) => act.clone(),
        _ => Act::TakeOver,
    }
}
