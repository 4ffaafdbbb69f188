//! Alternates between reading and judging, until every request has an answer.
//!
//! A *wave* is one round of reads, for everything that the requests have asked for so far. Most
//! commands need only the first, which reads their receipts and locks their documents. A command
//! that turns out to need more, such as a linked row, is judged again after the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::lock::{lock_rows, lock_wanted};
use super::read::read_the_rest;
use crate::engine::plan::cache::{Cache, Slot, TableCache};
use crate::engine::plan::{Plan, Stop};
use crate::engine::request::{Answer, Request};
use crate::store::documents::Table;
use crate::store::{DocumentId, Lock, LockWait, Session, lost_race, occurrences, receipts};
use crate::{Error, Key, Result, Tx};

/// Bounds the waves, so that rules which ask for new rows every time cannot loop for ever. Each
/// level of links may need its row, its history and its parked commands, one after another.
const WAVES_FOR_EACH_LEVEL: usize = 8;

pub(super) fn most_waves(limits: &crate::Limits) -> usize {
    WAVES_FOR_EACH_LEVEL.saturating_mul(limits.nesting.max(1))
}

/// Judges the requests into `plan`, and gives their answers in the same order. Requests for the
/// same document must be next to each other.
///
/// `can_start_again` says that the transaction is onceflow's own and holds no other work, so that
/// losing a race to a duplicate costs only a retry.
pub(super) async fn judge_all(
    tx: &Tx,
    plan: &mut Plan<'_>,
    requests: &[Arc<dyn Request>],
    can_start_again: bool,
) -> Result<Vec<Result<Answer, Stop>>> {
    let session = tx.session();
    // Being optimistic means looking for receipts without first waiting for the documents' locks.
    // That is cheaper, but can miss the receipt of a duplicate that commits meanwhile. `confirm`
    // makes up for it. With one writer, nothing can commit meanwhile.
    let is_optimistic = can_start_again || session.dialect.traits().has_one_writer;
    first_wave(tx, plan, requests, is_optimistic).await?;
    let mut answers: Vec<_> = requests.iter().map(|_| Err(Stop::Unread)).collect();
    let mut waves_left = most_waves(&tx.context().limits);
    while judge_each(plan, requests, &mut answers) && waves_left > 0 {
        // Linked rows are worth a short wait, because whoever holds one is most likely another
        // batch that is about to commit.
        let lock = if session.wait == Some(LockWait::Never) {
            Lock::SkipHeld
        } else {
            Lock::Wait
        };
        let missing = missing_rows(&plan.cache);
        lock_rows(tx, &mut plan.cache, lock).await?;
        // A missing row cannot be locked, so the transaction that we have just waited for may have
        // inserted it. The plan would then rest on only half of that transaction's writes, so it
        // has to start again.
        for (table, ids) in missing {
            if !table
                .read(session, &ids.iter().collect::<Vec<_>>(), Lock::None)
                .await?
                .is_empty()
            {
                return Err(session
                    .break_with(Error::Conflict("it inserted a row that was missing".into())));
            }
        }
        read_the_rest(session, &mut plan.cache).await?;
        waves_left -= 1;
    }
    let may_have_missed_receipts = is_optimistic && !session.dialect.traits().has_one_writer;
    confirm(session, plan, requests, &answers, may_have_missed_receipts).await?;
    Ok(answers)
}

/// The rows that have been found missing, if further rows are about to be locked.
fn missing_rows(cache: &Cache) -> Vec<(Arc<Table>, Vec<DocumentId>)> {
    let will_lock = cache.tables.iter().any(|cached| !cached.wanted.is_empty());
    let of_table = |cached: &TableCache| {
        let missing = cached
            .rows
            .iter()
            .filter(|(_, slot)| matches!(slot, Slot::Missing));
        let ids = missing.filter_map(|(id, _)| cached.table.decode_id(id).ok());
        (cached.table.clone(), ids.collect())
    };
    cache
        .tables
        .iter()
        .filter(|_| will_lock)
        .map(of_table)
        .collect()
}

/// Judges each request that has no answer yet, and says whether any still waits for a read.
fn judge_each(
    plan: &mut Plan,
    requests: &[Arc<dyn Request>],
    answers: &mut [Result<Answer, Stop>],
) -> bool {
    let mut is_waiting = false;
    for (index, request) in requests.iter().enumerate() {
        if !matches!(answers[index], Err(Stop::Unread)) {
            continue;
        }
        let is_same = |other: &&Arc<dyn Request>| {
            other.document() == request.document() && other.workflow() == request.workflow()
        };
        let earlier = requests[..index]
            .last()
            .filter(is_same)
            .map(|_| &answers[index - 1]);
        // A request must not overtake an earlier one for its document. If that one waits for a
        // read, so does this. If that one has to run alone, this one follows it.
        answers[index] = match earlier {
            Some(Err(Stop::Unread)) => {
                _ = plan.look_ahead(request);
                Err(Stop::Unread)
            }
            Some(Err(Stop::Held | Stop::CannotShare(_))) => Err(Stop::CannotShare(None)),
            _ => plan.judge(request),
        };
        is_waiting |= matches!(answers[index], Err(Stop::Unread));
    }
    is_waiting
}

/// Reads the receipts, and locks the requests' own documents.
async fn first_wave(
    tx: &Tx,
    plan: &mut Plan<'_>,
    requests: &[Arc<dyn Request>],
    is_optimistic: bool,
) -> Result<()> {
    let (session, first) = (tx.session(), &requests[0]);
    let keys: Vec<_> = requests
        .iter()
        .filter_map(|request| Some(&request.keyed()?.key))
        .collect();
    // A batch skips locked rows, so that its other documents can go on. If all of its requests are
    // for one document there are no others, and a short wait keeps them together.
    let is_one_busy_document = session.wait == Some(LockWait::Briefly)
        && plan.is_batch
        && requests
            .iter()
            .all(|request| request.document() == first.document());
    let lock = if session.is_shared() && !is_one_busy_document {
        Lock::SkipHeld
    } else {
        Lock::Wait
    };

    if !is_optimistic {
        // The lock comes first. If a duplicate of this request holds it, only a read after the wait
        // can see the duplicate's receipt.
        requests.iter().for_each(|request| request.ask(plan));
        lock_rows(tx, &mut plan.cache, lock).await?;
        plan.cache.receipts = receipts::find(session, &keys, "").await?;
    } else if !lock_if_all_are_new(tx, plan, requests, &keys, lock).await? {
        // Creates lock no row, and a locking read is where the time usually comes from.
        if !keys.is_empty() && requests.iter().all(|request| request.is_create()) {
            let (found, now_micros) = receipts::find_with_time(session, &keys).await?;
            plan.cache.receipts = found;
            plan.cache.saw_time(now_micros);
        } else {
            plan.cache.receipts = receipts::find(session, &keys, "").await?;
        }
        first
            .hints()
            .expects_replays
            .store(!plan.cache.receipts.is_empty(), Relaxed);
        // A replay needs only its receipt, so its document is not locked.
        for request in requests {
            if request
                .keyed()
                .is_none_or(|keyed| !plan.cache.receipts.contains_key(&keyed.key))
            {
                request.ask(plan);
            }
        }
        lock_rows(tx, &mut plan.cache, lock).await?;
    }
    read_the_rest(session, &mut plan.cache).await
}

/// The fast path: locks the documents with a statement that finds them only if none of the keys has
/// a receipt. Returns false if it was not tried or found nothing, and then the caller reads the
/// receipts.
///
/// One replay in a batch wastes the statement, so batches skip it while replays keep coming.
async fn lock_if_all_are_new(
    tx: &Tx,
    plan: &mut Plan<'_>,
    requests: &[Arc<dyn Request>],
    keys: &[&Key],
    lock: Lock,
) -> Result<bool> {
    let first = &requests[0];
    let is_one_table = (requests.iter())
        .all(|request| !request.is_create() && request.workflow() == first.workflow());
    if keys.is_empty()
        || !is_one_table
        || keys.len() > 1 && first.hints().expects_replays.load(Relaxed)
    {
        return Ok(false);
    }
    requests.iter().for_each(|request| request.ask(plan));
    let unspent = receipts::and_unspent(tx.session().dialect, keys);
    let now_micros = lock_wanted(tx, &mut plan.cache.tables[0], lock, Some(unspent)).await?;
    match now_micros {
        Some(_) => plan.cache.saw_time(now_micros),
        None => plan.cache = Cache::default(),
    }
    Ok(now_micros.is_some())
}

/// Fails with a conflict if a receipt or an occurrence has appeared that the requests were judged
/// without. The transaction then runs again, and finds it.
///
/// A receipt can be missed if it was looked for before the lock was won, and either can be missed
/// in a caller's snapshot. A request that inserts its own receipt or occurrence finds out from the
/// unique index. This check is for the others, such as one that was judged `TooEarly`.
async fn confirm(
    session: &Session,
    plan: &Plan<'_>,
    requests: &[Arc<dyn Request>],
    answers: &[Result<Answer, Stop>],
    may_have_missed_receipts: bool,
) -> Result<()> {
    if !may_have_missed_receipts && !session.may_read_stale() {
        return Ok(());
    }
    let answered = requests
        .iter()
        .zip(answers)
        .filter(|(_, answer)| matches!(answer, Ok(_) | Err(Stop::Failed(_))));
    let keys = answered.filter_map(|(request, _)| Some(&request.keyed()?.key));
    let unspent: Vec<_> = keys
        .filter(|key| !plan.cache.receipts.contains_key(key))
        .collect();
    let mut is_stale = !receipts::find(session, &unspent, session.latest())
        .await?
        .is_empty();
    for workflow in plan
        .cache
        .workflows
        .iter()
        .filter(|_| session.may_read_stale())
    {
        let mut new = Vec::new();
        for (id, memory) in &workflow.documents {
            let unsettled = memory
                .occurrences
                .iter()
                .filter(|(_, outcome)| outcome.is_none());
            new.extend(unsettled.map(|(occurrence, _)| (&**id, &**occurrence)));
        }
        is_stale |= !occurrences::find(session, workflow.name, &new, session.latest())
            .await?
            .is_empty();
    }
    if is_stale {
        Err(session.break_with(lost_race()))
    } else {
        Ok(())
    }
}
