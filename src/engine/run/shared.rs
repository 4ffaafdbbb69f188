//! Runs a batch in one transaction, and keeps one request's trouble from the rest.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;

use super::scheduler::{Aside, Job};
use super::{read, write};
use crate::engine::plan::{Hooks, Plan, Stop};
use crate::engine::request::{Answer, Request};
use crate::store::LockWait;
use crate::tx::Context;
use crate::{Error, Result, Tx};

/// A batch that fails is split into this many. Each level of splitting meets the trouble again,
/// so there should be few.
const PARTS: usize = 8;

/// Answers the jobs, except for those that it returns to be run alone. The jobs for one document
/// are next to each other, and stay in order.
pub(super) async fn run(context: &Arc<Context>, batch: Vec<Job>) -> Vec<Aside> {
    let mut asides = Vec::<Aside>::new();
    let (mut parts, mut wait) = (vec![batch], LockWait::Briefly);
    while let Some(part) = parts.pop() {
        let mut jobs: Vec<_> = part
            .into_iter()
            .filter_map(|job| queue_behind(&mut asides, job))
            .collect();
        if jobs.is_empty() {
            continue;
        }
        let requests: Vec<_> = jobs.iter().map(|job| job.request.clone()).collect();
        let result = transact(context, &requests, wait).await;
        // From here on the parts are waiting for one another, so none may wait for a lock.
        let is_first_try = std::mem::replace(&mut wait, LockWait::Never) == LockWait::Briefly;
        match result {
            Ok(answers) => (jobs.into_iter().zip(answers))
                .for_each(|(job, answer)| settle(&mut asides, job, answer)),
            // Neither another try nor a smaller batch could help.
            Err(
                error @ (Error::Unavailable(_) | Error::CommitUnknown(_) | Error::NotMigrated(_)),
            ) => {
                jobs.into_iter()
                    .for_each(|job| job.answer(Err(error.clone())));
            }
            Err(error) => {
                if error.restarts() {
                    let overdue = jobs
                        .extract_if(.., |job| job.is_overdue() && context.store.has_one_writer());
                    overdue.for_each(|job| job.answer(Err(error.clone())));
                    metrics::counter!("onceflow_retries_total", "error" => error.name())
                        .increment(1);
                }
                match jobs.len() {
                    // Only a transaction of its own shows whether the error is really the request's.
                    0 | 1 => jobs
                        .into_iter()
                        .for_each(|job| set_aside(&mut asides, job, error.restarts())),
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
    asides
}

async fn transact(
    context: &Arc<Context>,
    requests: &[Arc<dyn Request>],
    wait: LockWait,
) -> Result<Vec<Result<Answer, Stop>>> {
    let tx = Tx::begin_waiting(context, wait).await?;
    let work = async {
        let mut plan = Plan::new(&context.registry, &context.limits, Hooks::shared(context));
        plan.has_neighbours = requests.len() > 1;
        let answers = read::judge_all(&tx, &mut plan, requests, true).await?;
        let first = &requests[0];
        first.hints().counts[usize::from(first.is_create())].store(plan.has_counted, Relaxed);
        let written = write::write(&tx, &mut plan).await?;
        Ok(answers
            .into_iter()
            .map(|answer| answer.map(|answer| written.complete(answer)))
            .collect::<Vec<_>>())
    };
    let answers = AssertUnwindSafe(work).catch_unwind().await;
    let answers = tx
        .end(answers.unwrap_or_else(|panic| Err(Error::from_panic(panic))))
        .await??;
    let answered = answers
        .iter()
        .filter(|answer| matches!(answer, Ok(_) | Err(Stop::Failed(_))));
    crate::engine::report::transaction(requests[0].workflow(), answered.count());
    Ok(answers)
}

fn settle(asides: &mut Vec<Aside>, job: Job, answer: Result<Answer, Stop>) {
    match answer {
        Ok(answer) => job.answer(Ok(answer)),
        Err(Stop::Failed(error)) => job.answer(Err(error)),
        Err(Stop::Held) => set_aside(asides, job, true),
        Err(Stop::CannotShare(Some(how))) => {
            job.request.user_sql().set(Some(how));
            set_aside(asides, job, false);
        }
        Err(Stop::CannotShare(None) | Stop::Unread) => set_aside(asides, job, false),
    }
}

fn set_aside(asides: &mut Vec<Aside>, job: Job, is_held: bool) {
    if let Some(job) = queue_behind(asides, job) {
        asides.push(Aside {
            line: job.line(),
            jobs: [job].into(),
            is_held,
        });
    }
}

/// Gives the job back, unless the one before it is for the same document and has been set aside.
fn queue_behind(asides: &mut [Aside], job: Job) -> Option<Job> {
    match asides.last_mut().filter(|aside| aside.line == job.line()) {
        Some(aside) => aside.jobs.push_back(job),
        None => return Some(job),
    }
    None
}
