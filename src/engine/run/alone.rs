//! Runs one request in a transaction of its own, or inside the caller's `Tx`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{read, write};
use crate::engine::Abort;
use crate::engine::plan::{ApplyRefusal, Hooks, Plan, Stop};
use crate::engine::request::{Answer, Request, UserSql};
use crate::store::{LockWait, lost_race, receipts};
use crate::tx::{Context, Nest, Retry};
use crate::{Error, Result, Tx};

/// A request for a held row waits this long at a time, and then lets others have the connection.
const HELD_ROW_SLICE: Duration = Duration::from_secs(1);

/// Why an attempt has to be undone.
type Undo = Abort<ApplyRefusal>;

/// Waits for locks, and tries again after conflicts, until the deadline.
pub(super) async fn run(
    context: &Arc<Context>,
    request: &Arc<dyn Request>,
    deadline: Instant,
    is_held: bool,
) -> Result<Answer> {
    let lock_wait = context.limits.lock_wait;
    // One that has queued past its deadline still gets a fair try.
    let deadline = deadline.max(Instant::now() + lock_wait / 20);
    let (mut retry, mut refusals, mut has_seen_key_spent) =
        (Retry::until(deadline), Vec::new(), false);
    loop {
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
            // The usual wait is what a connection that has been kept ready will have.
            let wait = if left > lock_wait - lock_wait / 20 {
                lock_wait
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
                crate::engine::report::transaction(request.workflow(), 1);
                return Ok(answer);
            }
            Ok(Err(Abort::Refuse(refusal))) => refusals.push(refusal),
            // A copy of the request may have won the race, and its row be what the database refused.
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

/// Runs a request as a part of other work. If it fails, it has written nothing or broken the `Tx`.
pub(crate) async fn nested(tx: &Tx, request: Arc<dyn Request>) -> Result<Answer> {
    // Even a command that writes nothing makes the enclosing work's result one about its document.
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
) -> BoxFuture<'a, Result<Answer, Undo>> {
    let work = async move {
        let (context, hint) = (tx.context(), request.user_sql());
        let hooks = Hooks::alone(context, hint.get() == Some(UserSql::Hooks), refusals);
        let mut plan = Plan::new(&context.registry, &context.limits, hooks);
        plan.running = tx.documents_being_applied();
        let answers = read::judge_all(
            tx,
            &mut plan,
            std::slice::from_ref(request),
            is_whole_transaction,
        )
        .await?;
        let answer = match answers.into_iter().next() {
            Some(Ok(answer)) => answer,
            Some(Err(Stop::Failed(error))) => return Err(error.into()),
            // A row has appeared since it was looked for.
            Some(Err(Stop::Held)) => return Err(tx.session().break_with(lost_race()).into()),
            _ => return Err(Error::Misuse(format!(
                "the rules of `{}` link to other rows each time that they run; they must depend \
                 only on their arguments",
                request.workflow()
            ))
            .into()),
        };
        let runs_hooks = !plan.applies.is_empty() || !plan.new_documents.is_empty();
        let is_informative = runs_hooks || !plan.writes.rows.is_empty();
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

async fn write_and_apply(
    tx: &Tx,
    plan: &mut Plan<'_>,
    written: &mut write::Written,
) -> Result<(), Undo> {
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
