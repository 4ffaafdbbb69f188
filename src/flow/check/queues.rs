//! Checks that this version can read a workflow's timers, parked commands and effects, and that
//! some worker is taking them.

use std::time::Duration;

use super::report::Cases;
use super::{Checkup, ProblemKind as Kind};
use crate::engine::plan::ParkedRequest;
use crate::engine::{Engine, Runner};
use crate::flow::handlers::{decode_effect, decode_transition};
use crate::flow::timer_queue::event_of;
use crate::store::outbox::{self, ChannelQueue};
use crate::store::timers::{self, Timers};
use crate::store::{Lock, Session, backlog, clock, due, parked};
use crate::{Result, Workflow, json};

/// How many rows of each queue are read.
const SAMPLED: i64 = 10_000;
/// How many of a channel's large effects are read, since each takes a statement.
const SAMPLED_LARGE_EFFECTS: usize = 100;

const LONGEST_WAIT_FOR_A_WORKER: Duration = Duration::from_secs(60);

pub(super) async fn check<W: Workflow>(runner: &Runner<W>, checkup: &mut Checkup) -> Result<()> {
    let (reader, engine) = (&runner.context.reader().await?, &*runner.engine);
    let mut queues = vec![outbox::queue(W::NAME)];
    queues.extend(backlog::channel_queues(reader, W::NAME).await?);
    for queue in &queues {
        if let Some(channel) = ChannelQueue::of_queue(W::NAME, queue) {
            check_effects(reader, engine, &channel, checkup).await?;
        }
    }
    for kind in timers::TimerKind::BOTH {
        check_timers(reader, engine, &kind.queue(W::NAME), checkup).await?;
    }
    check_parked::<W>(reader, checkup).await
}

/// Looks at every queue, since a workflow that is renamed or removed leaves its work behind.
pub(super) async fn check_workers(
    reader: &Session,
    workflows: &[&'static str],
    checkup: &mut Checkup,
) -> Result<()> {
    let now = reader.now().await?;
    for queue in &backlog::all_queues(reader).await? {
        // A row that a worker has, or has tried, is due in the future or only just.
        let first = due::between(reader, queue, (0, now), 1, Lock::None)
            .await?
            .pop();
        let waited = first.map_or(0, |row| {
            now - due::waiting_since(row.due_micros).max(row.at_micros)
        });
        if waited > clock::micros(LONGEST_WAIT_FOR_A_WORKER) {
            let waited = humantime::format_duration(Duration::from_secs(waited as u64 / 1_000_000));
            let workflow =
                (workflows.iter().copied()).find(|name| due::is_of_workflow(queue, name));
            let remedy = match workflow {
                Some(_) => {
                    "run `flow.workers()` in some process, with a handler for each channel and subscriber; \
                     if they do run, they are not keeping up"
                }
                None => {
                    "register a workflow of that name and run its workers; a workflow's `NAME` must not change"
                }
            };
            checkup.add(
                Kind::NoWorker,
                workflow,
                format!("work in `{queue}` has waited {waited} for a worker"),
                remedy,
            );
        }
    }
    Ok(())
}

fn note_sample(checkup: &mut Checkup, rows: usize, queue: &str) {
    if rows as i64 == SAMPLED {
        checkup
            .sampled
            .push(format!("the first {SAMPLED} rows of `{queue}`"));
    }
}

async fn check_timers<W: Workflow>(
    reader: &Session,
    engine: &Engine<W>,
    queue: &str,
    checkup: &mut Checkup,
) -> Result<()> {
    let rows = due::between(reader, queue, (0, due::NEVER), SAMPLED, Lock::None).await?;
    note_sample(checkup, rows.len(), queue);
    let mut cases = Cases::default();
    for row in &rows {
        let Ok(timers) = Timers::of(row) else {
            cases.count(
                "timers in a form that this version cannot read".into(),
                &row.document,
            );
            continue;
        };
        for timer in timers
            .list
            .iter()
            .filter(|timer| event_of(engine, &timers, timer).is_err())
        {
            let what = match timer.command {
                Some(_) => format!(
                    "scheduled `{}` commands that this version cannot read",
                    timer.event_name()
                ),
                None => format!(
                    "`{}` timers in {:?}, which has no such timeout now",
                    timer.name, timers.state
                ),
            };
            cases.count(what, &row.document);
        }
    }
    let remedy = "keep the timeout, or the event with its fields, until they have fired; \
        or let them fall due, and `discard_all` them";
    checkup.add_cases(Kind::UnreadableTimer, W::NAME, cases, remedy);
    Ok(())
}

async fn check_parked<W: Workflow>(reader: &Session, checkup: &mut Checkup) -> Result<()> {
    let commands = parked::list(reader, W::NAME, None, SAMPLED).await?;
    note_sample(checkup, commands.len(), &due::parked_queue(W::NAME));
    let mut cases = Cases::default();
    for parked in commands {
        let request = json::from_str::<ParkedRequest>("a parked command", &parked.request);
        if request
            .and_then(|request| request.event::<W>(&parked.event))
            .is_err()
        {
            cases.count(
                format!(
                    "parked `{}` commands that this version cannot read",
                    parked.event
                ),
                &parked.id.document,
            );
        }
    }
    let remedy = "keep the event with its fields and serde's form until `parked` lists none, \
        or they will be listed for a person at their deadline";
    checkup.add_cases(Kind::UnreadableParkedCommand, W::NAME, cases, remedy);
    Ok(())
}

async fn check_effects<W: Workflow>(
    reader: &Session,
    engine: &Engine<W>,
    channel: &ChannelQueue,
    checkup: &mut Checkup,
) -> Result<()> {
    let (effects, queue) = (
        outbox::sample(reader, channel, SAMPLED).await?,
        &channel.queue,
    );
    note_sample(checkup, effects.len(), queue);
    let is_declared = engine
        .binding
        .channel(channel.name.as_deref(), channel.is_subscriber)
        .is_ok();
    let (mut cases, mut large) = (Cases::default(), 0);
    for mut effect in effects {
        if !is_declared {
            cases.count(
                format!("effects in `{queue}`, a channel that the workflow does not list"),
                &effect.document,
            );
            continue;
        }
        large += usize::from(effect.json.is_none());
        if effect.json.is_none() && large > SAMPLED_LARGE_EFFECTS {
            continue;
        }
        // It may have been delivered since it was listed.
        let Ok(json) = outbox::take_json(reader, channel, &mut effect).await else {
            continue;
        };
        let is_readable = match channel.is_subscriber {
            true => decode_transition(engine, &json).is_ok(),
            false => decode_effect::<W>(&json).is_ok(),
        };
        if !is_readable {
            cases.count(
                format!("effects in `{queue}` that this version cannot read whole"),
                &effect.document,
            );
        }
    }
    if large > SAMPLED_LARGE_EFFECTS {
        checkup.sampled.push(format!(
            "{SAMPLED_LARGE_EFFECTS} of the large effects in `{queue}`"
        ));
    }
    let remedy = "keep the channel, and each variant with its fields (`#[serde(alias)]` for a new name), until they are delivered";
    checkup.add_cases(Kind::UnreadableEffect, W::NAME, cases, remedy);
    Ok(())
}
