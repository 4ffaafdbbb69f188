//! Runs a batch in one transaction, in such a way that one request cannot make the others fail.
//!
//! An SQL error ends the whole transaction and does not say which request caused it. So a batch
//! that fails is split and its parts are run again, until the request at fault is by itself.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;

use super::job::{AloneJobs, Job};
use super::{waves, write};
use crate::engine::plan::{Hooks, Plan, Stop};
use crate::engine::request::{Answer, Request};
use crate::store::LockWait;
use crate::tx::Context;
use crate::{Error, Result, Tx};

/// A batch that fails is split into this many parts. Each level of splitting costs another failed
/// transaction, so a wide split is cheaper than halving.
const PARTS: usize = 8;

/// Answers the jobs, except for those that it returns to be run alone. The jobs for one document
/// are next to each other, and stay in order.
pub(super) async fn run(context: &Arc<Context>, batch: Vec<Job>) -> Vec<AloneJobs> {
    let mut going_alone = Vec::<AloneJobs>::new();
    let (mut parts, mut wait) = (vec![batch], LockWait::Briefly);
    while let Some(part) = parts.pop() {
        let mut jobs: Vec<_> = part
            .into_iter()
            .filter_map(|job| queue_behind(&mut going_alone, job))
            .collect();
        if jobs.is_empty() {
            continue;
        }
        let requests: Vec<_> = jobs.iter().map(|job| job.request.clone()).collect();
        let result = transact(context, &requests, wait).await;
        // Only the first try may wait for locks. The parts run one after another, so if each of
        // them waited, the delays would add up for the last.
        let is_first_try = std::mem::replace(&mut wait, LockWait::Never) == LockWait::Briefly;
        match result {
            Ok(answers) => (jobs.into_iter().zip(answers))
                .for_each(|(job, answer)| answer_or_set_aside(&mut going_alone, job, answer)),
            // These errors are not caused by any one request, so neither another try nor a smaller
            // batch could help.
            Err(
                error @ (Error::Unavailable(_) | Error::CommitUnknown(_) | Error::NotMigrated(_)),
            ) => {
                jobs.into_iter()
                    .for_each(|job| job.answer(Err(error.clone())));
            }
            Err(error) => {
                if error.restarts() {
                    // On SQLite a conflict means that another writer has the whole database. A job
                    // that has run out of time would only wait for it again.
                    let overdue = jobs
                        .extract_if(.., |job| job.is_overdue() && context.store.has_one_writer());
                    overdue.for_each(|job| job.answer(Err(error.clone())));
                    metrics::counter!("onceflow_retries_total", "error" => error.name())
                        .increment(1);
                }
                match jobs.len() {
                    // The error may come from sharing itself, such as the short lock timeout. The
                    // job runs alone, and its caller gets whatever happens there.
                    0 | 1 => jobs
                        .into_iter()
                        .for_each(|job| set_aside(&mut going_alone, job, error.restarts())),
                    // A conflict is often gone a moment later, so the batch is tried whole once
                    // more.
                    _ if is_first_try && error.restarts() => parts.push(jobs),
                    count => {
                        while !jobs.is_empty() {
                            parts.push(
                                jobs.split_off(jobs.len().saturating_sub(count.div_ceil(PARTS))),
                            );
                        }
                    }
                }
            }
        }
    }
    going_alone
}

/// Begins a transaction, judges the requests, writes and commits. The outer error is that of the
/// whole transaction. An inner one means that the request has written nothing.
async fn transact(
    context: &Arc<Context>,
    requests: &[Arc<dyn Request>],
    wait: LockWait,
) -> Result<Vec<Result<Answer, Stop>>> {
    let tx = Tx::begin_waiting(context, wait).await?;
    let work = async {
        let mut plan = Plan::new(&context.registry, &context.limits, Hooks::shared(context));
        plan.is_batch = requests.len() > 1;
        let answers = waves::judge_all(&tx, &mut plan, requests, true).await?;
        let hint = requests[0].take_or_give_hint();
        hint.store(plan.uses_take_or_give, Relaxed);
        let written = write::write(&tx, &mut plan).await?;
        Ok(answers
            .into_iter()
            .map(|answer| answer.map(|answer| written.complete(answer)))
            .collect::<Vec<_>>())
    };
    let answers = AssertUnwindSafe(work).catch_unwind().await;
    // This is the COMMIT. No caller is answered before it has succeeded.
    let answers = tx
        .end(answers.unwrap_or_else(|panic| Err(Error::from_panic(panic))))
        .await??;
    let answered = answers
        .iter()
        .filter(|answer| matches!(answer, Ok(_) | Err(Stop::Failed(_))));
    crate::engine::telemetry::transaction(requests[0].workflow(), answered.count());
    Ok(answers)
}

fn answer_or_set_aside(going_alone: &mut Vec<AloneJobs>, job: Job, answer: Result<Answer, Stop>) {
    match answer {
        Ok(answer) => job.answer(Ok(answer)),
        Err(Stop::Failed(error)) => job.answer(Err(error)),
        Err(Stop::Held) => set_aside(going_alone, job, true),
        Err(Stop::CannotShare(Some(how))) => {
            job.request.user_sql().set(Some(how));
            set_aside(going_alone, job, false);
        }
        Err(Stop::CannotShare(None) | Stop::Unread) => set_aside(going_alone, job, false),
    }
}

fn set_aside(going_alone: &mut Vec<AloneJobs>, job: Job, is_held: bool) {
    if let Some(job) = queue_behind(going_alone, job) {
        going_alone.push(AloneJobs {
            document: job.address(),
            jobs: [job].into(),
            is_held,
        });
    }
}

/// If the previous job for the same document has been set aside, puts this one behind it, which
/// keeps the document's jobs in order. Otherwise it gives the job back.
fn queue_behind(going_alone: &mut [AloneJobs], job: Job) -> Option<Job> {
    match going_alone
        .last_mut()
        .filter(|last| last.document == job.address())
    {
        Some(last) => last.jobs.push_back(job),
        None => return Some(job),
    }
    None
}
