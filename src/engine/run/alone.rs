//! Runs one request in a transaction of its own, or inside the caller's `Tx`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{waves, write};
use crate::engine::Abort;
use crate::engine::plan::{ApplyRefusal, Hooks, Plan, Stop};
use crate::engine::request::{Answer, Request, UserSql};
use crate::store::{LockWait, lost_race, receipts};
use crate::tx::{Context, Nest, Retry};
use crate::{Error, Result, Tx};

/// A request for a held row waits this long at a time, and then lets others have the connection.
const HELD_ROW_SLICE: Duration = Duration::from_secs(1);

/// Why an attempt has to be rolled back: it failed, or `apply` refused it after the writes.
type AttemptError = Abort<ApplyRefusal>;

/// Runs a request in its own transaction. It waits for locks, and tries again after conflicts,
/// until the deadline. `is_held` says that a batch has already found one of its rows locked.
pub(super) async fn run(
    context: &Arc<Context>,
    request: &Arc<dyn Request>,
    deadline: Instant,
    is_held: bool,
) -> Result<Answer> {
    let lock_wait = context.limits.lock_wait;
    // A request that spent all of its time in the queue still gets a short wait for its locks.
    let deadline = deadline.max(Instant::now() + lock_wait / 20);
    let (mut retry, mut refusals, mut has_seen_key_spent) =
        (Retry::until(deadline), Vec::new(), false);
    loop {
        let longest = retry.lock_wait(context);
        let ended = async {
            // Without this, requests for held rows could take every connection that may wait.
            let _permit = match is_held {
                true => Some(
                    tokio::time::timeout_at(deadline.into(), context.held_row_permits.acquire())
                        .await
                        .map_err(|_| Error::Conflict("it holds the document".into()))?,
                ),
                false => None,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            // If nearly that much time is left, it asks for exactly the usual wait. An idle
            // connection may already have begun a transaction with that timeout, which saves a
            // round trip.
            let wait = if left > longest - longest / 20 {
                longest
            } else {
                left
            };
            let wait = if is_held {
                wait.min(HELD_ROW_SLICE)
            } else {
                wait
            };
            let tx = Tx::begin_waiting(context, LockWait::UpTo(wait)).await?;
            let result = tx.scope(attempt(&tx, request, &refusals, true)).await;
            tx.end(result).await
        };
        match ended.await {
            Ok(Ok(answer)) => {
                crate::engine::telemetry::transaction(request.workflow(), 1);
                return Ok(answer);
            }
            // `apply` refused, and the writes have been rolled back. The next attempt records the
            // refusal.
            Ok(Err(Abort::Refuse(refusal))) => refusals.push(refusal),
            // A duplicate may have committed first, and the error be a collision with the row that
            // it wrote. If the key now has a receipt, one more attempt replays that.
            Ok(Err(Abort::Fail(Error::Database(_) | Error::IdReused { .. })))
                if !has_seen_key_spent && is_spent(context, &**request).await =>
            {
                has_seen_key_spent = true
            }
            Ok(Err(Abort::Fail(error))) | Err(error) => retry.after(error).await?,
        }
    }
}

async fn is_spent(context: &Arc<Context>, request: &dyn Request) -> bool {
    let Some(keyed) = request.keyed() else {
        return false;
    };
    let find = async { receipts::find(&context.reader().await?, &[&keyed.key], "").await };
    find.await.is_ok_and(|found| !found.is_empty())
}

/// Runs a request inside the caller's `Tx`. If it fails, either it has written nothing or the `Tx`
/// can no longer commit.
pub(crate) async fn nested(tx: &Tx, request: Arc<dyn Request>) -> Result<Answer> {
    // The enclosing work's stored result may describe this document even if the command writes
    // nothing, so erasing the document has to find that result.
    if !request.is_create() {
        tx.trace().add(request.workflow(), request.document());
    }
    let mut refusals = Vec::new();
    loop {
        let nest = Nest {
            has_savepoint: false,
            is_counted: false,
            ..Nest::default()
        };
        match tx
            .nested(nest, async |tx| {
                attempt(tx, &request, &refusals, false).await
            })
            .await?
        {
            Ok(answer) => return Ok(answer),
            Err(Abort::Refuse(refusal)) => refusals.push(refusal),
            Err(Abort::Fail(error)) => return Err(error),
        }
    }
}

/// Reads, decides, writes, and runs `apply`. After a refusal by `apply` the request is judged
/// again with that refusal, so that it is recorded like any other.
fn attempt<'a>(
    tx: &'a Tx,
    request: &'a Arc<dyn Request>,
    refusals: &'a [ApplyRefusal],
    is_whole_transaction: bool,
) -> BoxFuture<'a, Result<Answer, AttemptError>> {
    let work = async move {
        let (context, hint) = (tx.context(), request.user_sql());
        let hooks = Hooks::alone(context, hint.get() == Some(UserSql::Hooks), refusals);
        let mut plan = Plan::new(&context.registry, &context.limits, hooks);
        plan.running = tx.documents_being_applied();
        let answers = waves::judge_all(
            tx,
            &mut plan,
            std::slice::from_ref(request),
            is_whole_transaction,
        )
        .await?;
        let answer = match answers.into_iter().next() {
            Some(Ok(answer)) => answer,
            Some(Err(Stop::Failed(error))) => return Err(error.into()),
            // A transaction that waits for its locks skips no row. So this one was inserted after
            // the locking read had missed it, and a retry will find it.
            Some(Err(Stop::Held)) => return Err(tx.session().break_with(lost_race()).into()),
            _ => return Err(Error::Misuse(format!(
                "the rules of `{}` link to other rows each time that they run; they must depend \
                 only on their arguments",
                request.workflow()
            ))
            .into()),
        };
        let runs_hooks = !plan.applies.is_empty() || !plan.new_documents.is_empty();
        // A request that wrote nothing, such as a replay, does not show whether the next one with
        // its event will run the application's SQL.
        let is_informative = runs_hooks || !plan.writes.rows.is_empty();
        // If `apply` refuses, the writes have to be undone. Inside other work that takes a
        // savepoint.
        let has_savepoint = !is_whole_transaction && !plan.applies.is_empty();
        let nest = Nest {
            has_savepoint,
            is_counted: false,
            ..Nest::default()
        };
        let mut written = write::Written::default();
        let ended = tx
            .nested(nest, async |tx| {
                write_and_apply(tx, &mut plan, &mut written).await
            })
            .await;
        if is_informative && refusals.is_empty() && matches!(ended, Ok(Ok(()))) {
            let has_triggers = plan
                .cache
                .tables
                .iter()
                .any(|cached| cached.table.has_triggers() == Some(true));
            hint.set(
                written
                    .hooks_waited
                    .then_some(UserSql::Hooks)
                    .or(has_triggers.then_some(UserSql::Triggers)),
            );
        }
        match (
            ended.unwrap_or_else(|error| Err(error.into())),
            plan.compensated.first(),
        ) {
            // A compensation, such as a refund, is rolled back with the rest. The error has to say
            // so.
            (Err(Abort::Fail(cause)), Some(compensated)) if !cause.restarts() => {
                Err(compensated.undone(Some(cause)).into())
            }
            (Err(undo), _) => Err(undo),
            (Ok(()), compensated) => {
                compensated.inspect(|compensated| tx.note_compensation(**compensated));
                Ok(written.complete(answer))
            }
        }
    };
    let broken = move |panic| Err(tx.session().break_with(Error::from_panic(panic)).into());
    Box::pin(
        AssertUnwindSafe(work)
            .catch_unwind()
            .map(move |result| result.unwrap_or_else(broken)),
    )
}

/// Writes the plan, and then runs each `apply` that had to wait for the writes.
async fn write_and_apply(
    tx: &Tx,
    plan: &mut Plan<'_>,
    written: &mut write::Written,
) -> Result<(), AttemptError> {
    *written = write::write(tx, plan).await?;
    for pending in &plan.applies {
        let nest = Nest {
            has_savepoint: false,
            document: Some(pending.call.step.clone()),
            metadata: Some(pending.metadata.entries.clone()),
            ..Nest::default()
        };
        let applied = tx.nested(nest, async |tx| {
            written.run_hook(pending.transition.apply(tx)).await
        });
        applied.await?.map_err(|abort| match abort {
            Abort::Fail(error) => Abort::Fail(error),
            Abort::Refuse(reason_json) => Abort::Refuse(ApplyRefusal {
                call: pending.call.clone(),
                reason_json,
            }),
        })?;
        if let Some(follow_up) = pending.transition.follow_up(&tx.context().limits)? {
            nested(tx, follow_up).await?;
        }
    }
    Ok(())
}
