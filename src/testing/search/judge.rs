//! Checks a run against the laws, most of them by comparing it with calm runs of the same script.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::command::Identity;
use super::excuses::{Comparison, Excuse};
use super::play::{PlayMode, Played, Player};
use super::reply::ReplyKind;
use super::script::{Act, RaceTiming, Script, ScriptStep};
use super::subject::Subject;
use crate::testing::fallible::Fallible;
use crate::testing::keys::KeyStyle;
use crate::testing::law::{Breach, Law};
use crate::testing::observation::{FactId, ObservedRow, Path, RowDifference, RowKind, differences};

/// The calm runs that have been played with one list of commands. Many scripts share each.
#[derive(Default)]
pub(super) struct CalmRuns(Vec<(Vec<ScriptStep>, KeyStyle, Rc<Played>)>);

pub(super) struct LawJudge<'a, S> {
    pub subject: &'a S,
    pub any_order: bool,
}

/// How a run differs from a calm one.
struct Mismatch {
    rows: Vec<RowDifference>,
    /// A sentence for each reply that differs.
    replies: Vec<String>,
    has_other_final_reply: bool,
}

impl Mismatch {
    fn size(&self) -> usize {
        self.rows.len() + self.replies.len()
    }

    fn into_breach(self, law: Law) -> Breach {
        let detail = self.replies.join("\n");
        let rows = self.rows;
        Breach { law, detail, rows }
    }
}

impl<S: Subject> LawJudge<'_, S> {
    /// Plays the script, and leaves any law that it breaks in `breach`.
    pub async fn play(
        &self,
        script: &Script,
        calm: &mut CalmRuns,
        mode: PlayMode,
    ) -> Fallible<Played> {
        let mut played = Player::play(self.subject, script, mode, self.any_order).await?;
        self.check_alone(script, &mut played);
        if played.breach.is_none() {
            played.breach = self.unlike_any_calm_run(script, &played, calm).await?;
        }
        if played.breach.is_none() && self.any_order && played.end.stuck_work == 0 {
            played.breach = self.unlike_the_walk(script, &played, calm).await?;
        }
        Ok(played)
    }

    /// Checks the laws that need no other run to compare with.
    pub fn check_alone(&self, script: &Script, played: &mut Played) {
        let is_disturbed = played.lines.iter().any(|line| line.fault.is_some());
        // A retry may well repeat a key with other content, such as a later time.
        let reused_key = played
            .end
            .reused_outside_key
            .as_ref()
            .filter(|_| !is_disturbed);
        played.breach = played
            .breach
            .take()
            .or_else(|| played.end.paths.iter().find_map(illegal_path))
            .or_else(|| self.lost_fact(script, played))
            .or_else(|| reused_key.map(|detail| Breach::new(Law::Distinct, detail)));
    }

    fn lost_fact(&self, script: &Script, played: &Played) -> Option<Breach> {
        let fact_of = |command| match self.subject.identity(&script.commands[command])? {
            Identity::Occurrence(fact) => Some(fact),
            _ => None,
        };
        let sent: Vec<_> = (0..script.commands.len()).filter_map(fact_of).collect();
        let recorded = || {
            played
                .end
                .settled_facts
                .iter()
                .chain(&played.end.parked_facts)
        };
        // A handler may give an event another id before it fires it.
        let may_be_renamed = |fact: &FactId| {
            recorded().any(|other| {
                (&other.workflow, &other.document) == (&fact.workflow, &fact.document)
                    && !sent.contains(other)
            })
        };
        let answered = played.replies().filter(|(.., reply)| reply.is_final());
        let lost = (answered.filter_map(|(_, delivery, _)| fact_of(delivery.command)))
            .find(|fact| !recorded().any(|known| known == fact) && !may_be_renamed(fact))?;
        let detail = format!(
            "The handler gave a final reply for occurrence {:?} of {} {}, so its sender will not \
             try again. onceflow has no record of it. Fire a fact whatever state its document is \
             in, and return an error if it is neither settled nor parked.",
            lost.occurrence, lost.workflow, lost.document
        );
        Some(Breach::new(Law::Facts, detail))
    }

    async fn calm_run(&self, script: &Script, known: &mut CalmRuns) -> Fallible<Rc<Played>> {
        let mut runs = known.0.iter();
        if let Some((.., played)) =
            runs.find(|(steps, keys, _)| *steps == script.steps && *keys == script.keys)
        {
            return Ok(played.clone());
        }
        let played =
            Rc::new(Player::play(self.subject, script, PlayMode::Calm, self.any_order).await?);
        known
            .0
            .push((script.steps.clone(), script.keys, played.clone()));
        Ok(played)
    }

    async fn unlike_any_calm_run(
        &self,
        script: &Script,
        played: &Played,
        known: &mut CalmRuns,
    ) -> Fallible<Option<Breach>> {
        let mut nearest = None::<(Mismatch, Script, Rc<Played>)>;
        for calm_script in calm_scripts(script, played) {
            let calm = self.calm_run(&calm_script, known).await?;
            let mismatch = self.mismatch(&calm, played);
            let comparison = Comparison {
                played,
                calm: &calm,
                rows: &mismatch.rows,
                has_other_final_reply: mismatch.has_other_final_reply,
            };
            match comparison.excuse() {
                Some(Excuse::Unfinished) => return Ok(None),
                None if mismatch.size() > 0 && !comparison.allows_any_ending() => {}
                _ => return Ok(played.final_breach.clone()),
            }
            if nearest
                .iter()
                .all(|(least, ..)| mismatch.size() < least.size())
            {
                nearest = Some((mismatch, calm_script, calm));
            }
        }
        let Some((mismatch, calm_script, calm)) = nearest.filter(|_| played.final_breach.is_none())
        else {
            return Ok(played.final_breach.clone());
        };

        // The difference means nothing unless the calm run itself can be repeated.
        let again =
            Player::play(self.subject, &calm_script, PlayMode::Calm, self.any_order).await?;
        let noise = self.mismatch(&calm, &again);
        Ok(match script.keys {
            _ if self.mismatch(&again, played).size() == 0 => None,
            _ if noise.size() == 0 => {
                let law = law_at_stake(script, &mismatch.rows);
                Some(mismatch.into_breach(law))
            }
            KeyStyle::Uuid => Some(noise.into_breach(Law::Deterministic)),
            // The application stores something made from the key that the mask does not recognise.
            _ => None,
        })
    }

    fn mismatch(&self, calm: &Played, played: &Played) -> Mismatch {
        let mut rows = differences(&calm.end.rows, &played.end.rows);
        // An application may log the arrival of a second report, which the calm run never sent.
        rows.retain(|RowDifference { is_extra, row }| {
            !(*is_extra && row.is_request_log && calm.has_skipped_a_report)
        });
        let mut replies = Vec::new();
        let mut has_other_final_reply = false;
        for (line, _, reply) in played.replies() {
            let Some(expected) =
                (calm.line_like(line)).and_then(|calm| calm.attempt.reply.as_ref())
            else {
                continue;
            };
            let got = &reply.text;
            let wanted = &expected.text;
            let is_same = [expected.kind, reply.kind] == [ReplyKind::Failed; 2]
                || got == wanted
                || self.subject.mask(got) == self.subject.mask(wanted);
            if !is_same {
                has_other_final_reply |= reply.is_final();
                replies.push(format!("A reply was {got}\nSent calmly, it is {wanted}"));
            }
        }
        Mismatch {
            rows,
            replies,
            has_other_final_reply,
        }
    }

    async fn unlike_the_walk(
        &self,
        script: &Script,
        played: &Played,
        known: &mut CalmRuns,
    ) -> Fallible<Option<Breach>> {
        // What a fault leaves undone has nothing to do with the order.
        let is_failure = |step: &ScriptStep| matches!(step, ScriptStep::Disturb { .. });
        if script.steps.iter().any(is_failure) || script.keys != KeyStyle::Uuid {
            return Ok(None);
        }
        let in_order: BTreeSet<_> = script.deliveries().collect();
        let steps = in_order
            .into_iter()
            .map(|sent| ScriptStep::Do(Act::Send(sent)));
        let calm = (self.calm_run(&script.with_steps(steps.collect()), known)).await?;
        let application_rows = |run: &Played| {
            let rows = run.end.rows.iter();
            let rows = rows.filter(|row| row.kind == RowKind::Application && !row.is_request_log);
            let without_versions = |row: &ObservedRow| ObservedRow {
                versions: String::new(),
                ..row.clone()
            };
            rows.map(without_versions).collect::<Vec<_>>()
        };
        let rows = differences(&application_rows(&calm), &application_rows(played));
        Ok((!rows.is_empty()).then(|| Breach {
            rows,
            ..Breach::new(Law::AnyOrder, "")
        }))
    }
}

fn illegal_path(path: &Path) -> Option<Breach> {
    let breach = |what: String| {
        let detail = format!("{} {}: {what}", path.workflow, path.document);
        Some(Breach::new(Law::History, detail))
    };
    let mut state = &path.start;
    for transition in &path.transitions {
        let from = &transition.from;
        let to = &transition.to;
        if from != state {
            return breach(format!("it went from {state} to {from} with no transition"));
        }
        let mut edges = path.graph.edges().iter();
        if let Some(event) = &transition.event
            && !edges.any(|edge| edge.event == event && edge.from == from && edge.to == to)
        {
            return breach(format!("the machine has no edge {event}: {from} => {to}"));
        }
        state = to;
    }
    match *state == path.end {
        true => None,
        false => breach(format!(
            "its history ends in {state}, and its row is in {}",
            path.end
        )),
    }
}

/// The script without its faults, once for each serial order of its races. The order in which the
/// racers were answered is the likeliest to match, so it comes first.
fn calm_scripts(script: &Script, played: &Played) -> Vec<Script> {
    let mut all = vec![Vec::new()];
    for (number, step) in script.steps.iter().enumerate() {
        let options = match step.clone() {
            ScriptStep::Disturb { act, .. } => vec![ScriptStep::Do(act)],
            ScriptStep::Race { racers, .. } => {
                let arrival = |place: &usize| {
                    let mut lines = played.lines.iter();
                    let line = lines.find(|line| (line.step, line.place) == (number, *place))?;
                    Some(line.attempt.reply.as_ref()?.arrival)
                };
                let mut places: Vec<_> = (0..racers.len()).collect();
                places.retain(|&place| racers[place] != Act::TakeOver);
                places.sort_by_key(arrival);
                let in_turn = |order| ScriptStep::Race {
                    racers: racers.clone(),
                    timing: RaceTiming::InTurn(order),
                };
                permutations(&places).into_iter().map(in_turn).collect()
            }
            step => vec![step],
        };
        let extend = |steps: &Vec<ScriptStep>| {
            let with = |option| [&steps[..], std::slice::from_ref(option)].concat();
            options.iter().map(with).collect::<Vec<_>>()
        };
        all = all.iter().flat_map(extend).collect();
    }
    let keys = match script.keys {
        KeyStyle::Alike(likeness) => KeyStyle::Unrelated(likeness),
        keys => keys,
    };
    let calm = |steps| Script {
        keys,
        ..script.with_steps(steps)
    };
    all.into_iter().map(calm).collect()
}

fn permutations(items: &[usize]) -> Vec<Vec<usize>> {
    if items.len() < 2 {
        return vec![items.to_vec()];
    }
    let starting_with = |first| {
        let mut rest = items.to_vec();
        let first = [rest.remove(first)];
        let tails = permutations(&rest).into_iter();
        tails.map(move |tail| [&first[..], &tail].concat())
    };
    (0..items.len()).flat_map(starting_with).collect()
}

/// Shrinking removes every disturbance that does not matter, so those that remain name the law.
fn law_at_stake(script: &Script, rows: &[RowDifference]) -> Law {
    let has = |wanted: fn(&ScriptStep) -> bool| script.steps.iter().any(wanted);
    let is_about_effects =
        |difference: &RowDifference| matches!(difference.row.kind, RowKind::Effect | RowKind::Call);
    if script.keys != KeyStyle::Uuid {
        Law::Distinct
    } else if has(|step| matches!(step, ScriptStep::Race { .. })) {
        Law::Serial
    } else if !rows.is_empty() && rows.iter().all(is_about_effects) {
        Law::Effects
    } else {
        Law::Once
    }
}
