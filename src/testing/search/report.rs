//! Writes a failing script out as a finding.

use std::collections::BTreeSet;

use super::command::Source;
use super::fault::{RacePace, locate};
use super::play::PlayedAct;
use super::script::{Act, RaceTiming, Script, ScriptStep, Sending};
use super::shrink::FailingScript;
use crate::testing::coverage::Coverage;
use crate::testing::finding::{Finding, changed_rows, differing_rows, table};
use crate::testing::keys::KeyStyle;
use crate::testing::law::{Breach, Law};
use crate::testing::money::is_money_name;
use crate::testing::observation::RowDifference;

/// `changes` are the rows that differ from the starting ones.
pub(super) fn finding(
    failing: &FailingScript,
    sources: &[Source],
    changes: &[RowDifference],
    coverage: &Coverage,
    seed: u64,
) -> Finding {
    let breach = failing.played.breach.as_ref();
    let breach = breach.expect("a failing script breaks a law");
    let expected = match breach.law {
        Law::Serial => "the nearest serial order",
        Law::AnyOrder => "in the walk's order",
        Law::Distinct => "with unrelated keys",
        Law::Deterministic => "another run",
        _ => "each done once",
    };
    let heading = format!("Rows that differ (- {expected}, + this run):");
    let (steps, disturbances) = steps(failing, sources);
    let mut paragraphs = vec![
        steps,
        disturbances.join("\n"),
        breach.detail.clone(),
        match breach.rows.is_empty() {
            true => changed_rows(changes),
            false => differing_rows(&heading, &breach.rows),
        },
    ];
    paragraphs.extend((breach.law == Law::Deterministic).then(|| advice_on_noise(breach)));
    paragraphs.extend(coverage.warnings().map(|text| format!("Warning: {text}")));
    let commands = failing.played.replies().count();
    Finding::new(breach.law, commands, paragraphs, Some(seed))
}

/// The table of steps, and a sentence for each thing that the kit made go wrong.
fn steps(failing: &FailingScript, sources: &[Source]) -> (String, Vec<String>) {
    let script = &failing.script;
    let lines = &failing.played.lines;
    let heading = ["step", "command", "key", "delivery", "outcome", "state"];
    let mut rows = vec![heading.map(String::from).to_vec()];
    let mut keys = Vec::<Sending>::new();
    let mut disturbances = Vec::new();
    if let KeyStyle::Alike(likeness) = script.keys {
        disturbances.push(format!("The keys {likeness}."));
    }
    for (lines, number) in lines.chunk_by(|a, b| a.step == b.step).zip(1..) {
        let step = script.steps.get(lines[0].step);
        let is_race = matches!(step, Some(ScriptStep::Race { .. })) && lines.len() > 1;
        for line in lines {
            let mut manner = match (line.fault, is_race) {
                (Some(fault), _) if fault.stops_the_process() => "stopped",
                (Some(_), _) => "failed",
                (None, true) => "raced",
                (None, false) => "",
            };
            let mut key = String::new();
            if let Some(Act::Send(delivery)) = line.act {
                if manner.is_empty() && keys.contains(&delivery) {
                    manner = "again";
                } else if manner.is_empty() && keys.iter().any(|k| k.command == delivery.command) {
                    manner = "under a second key";
                }
                if !keys.contains(&delivery) {
                    keys.push(delivery);
                }
                key = format!(
                    "k{}",
                    keys.iter().take_while(|k| **k != delivery).count() + 1
                );
            }
            let outcome = line.attempt.reply.as_ref().map(|reply| reply.brief.clone());
            rows.push(vec![
                number.to_string(),
                label(line, script, sources),
                key,
                manner.into(),
                outcome.unwrap_or_default(),
                line.states.clone(),
            ]);
        }
        let sentences = what_went_wrong(step, lines).into_iter();
        disturbances.extend(sentences.map(|sentence| format!("In step {number}, {sentence}.")));
    }
    (table(rows), disturbances)
}

fn label(line: &PlayedAct, script: &Script, sources: &[Source]) -> String {
    match &line.act {
        None => "(time passes)".into(),
        Some(Act::Work(_) | Act::TakeOver) => format!("(worker) {}", line.attempt.work),
        Some(Act::Send(delivery)) => {
            let command = &script.commands[delivery.command];
            let version = command.version.map(|at| format!(" at version {at}"));
            let name = &sources[command.source].name;
            let version = version.unwrap_or_default();
            format!("{name} {command:?}{version}")
        }
    }
}

fn what_went_wrong(step: Option<&ScriptStep>, lines: &[PlayedAct]) -> Vec<String> {
    let mut sentences = Vec::new();
    for PlayedAct { fault, attempt, .. } in lines {
        let strike = fault.zip(attempt.struck_at);
        sentences.extend(strike.map(|(fault, at)| fault.describe(&attempt.points[..at])));
    }
    let (Some(ScriptStep::Race { racers, timing }), [first, _, ..]) = (step, lines) else {
        return sentences;
    };
    if racers.contains(&Act::TakeOver) {
        sentences.push("a worker outlasted its lease, so a second one took the same job".into());
    }
    match (timing, first.attempt.paused_at) {
        (RaceTiming::Together(RacePace::PauseAfter(_)), Some(at)) => {
            let (when, what) = locate(&first.attempt.points[..at]);
            sentences.push(format!(
                "the first line waited {when} {what} while the rest ran"
            ));
        }
        (RaceTiming::BeforeRedelivery, _) => {
            sentences.push("the second line ran before that job was delivered again".into());
        }
        _ => {}
    }
    sentences
}

/// Advises `ignore` only for values that look like clocks or random tokens. Any other value that
/// differs, such as a balance or a state, is the symptom of a bug.
fn advice_on_noise(breach: &Breach) -> String {
    let texts =
        (breach.rows.iter().map(|difference| &*difference.row.cells)).chain(breach.detail.lines());
    let mut fields = Vec::new();
    for text in texts {
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let is_field = |pair: &&[&str]| {
            let after_name = text.split(pair[0]).skip(1);
            (after_name.map(|rest| rest.trim_start_matches(['"', '\\'])))
                .any(|rest| rest.starts_with(['=', ':']))
        };
        fields.extend(
            words
                .windows(2)
                .filter(is_field)
                .map(|pair| (pair[0], pair[1])),
        );
    }
    let looks_random = |value: &str| {
        let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
        value.len() >= 7
            && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase) && value.len() > 15)
    };
    let is_noise = |&(name, value): &(&str, &str)| {
        let mut values = fields
            .iter()
            .filter(|field| field.0 == name)
            .map(|field| field.1);
        values.clone().all(looks_random)
            && values.any(|other| other != value)
            && !is_money_name(name)
    };
    let noisy: BTreeSet<_> = fields
        .iter()
        .filter(|field| is_noise(field))
        .map(|f| f.0)
        .collect();
    let advice = noisy.iter().map(|name| {
        format!(
            "If `{name}` is a clock or a random token, leave it out with `.ignore(\"{name}\")`."
        )
    });
    match advice.collect::<Vec<_>>() {
        advice if advice.is_empty() => "Something other than the commands and the database decides \
                                        this, such as a process's memory, a clock or a random choice."
            .into(),
        advice => advice.join("\n"),
    }
}
