//! Stores results, and renews the leases of work that is still running.

use std::collections::HashMap;
use std::sync::Arc;

use super::{ClaimEnd, Queue, WorkResult};
use crate::store::due::{self, Entry};
use crate::store::{Lock, LockWait, Session, clock, outbox};
use crate::tx::Context;
use crate::{Error, Result, Tx};

/// A document, and the number of the claim on its row.
pub(super) type Ticket = (Arc<str>, i64);

/// What [`tickets`] did, to be believed once its transaction has committed.
#[derive(Default)]
pub(super) struct Completed {
    /// Their results are stored, or their claims had been lost.
    pub released: Vec<Ticket>,
    pub renewed: Vec<Ticket>,
    /// A result made its row due again at once.
    pub has_more: bool,
}

/// Stores the result of each ticket that has one, and renews the others. A row that a command has
/// locked is left for the next round, so a worker never waits for a command.
pub(super) async fn tickets(
    session: &Session,
    queue: &Queue,
    tickets: &[(&Ticket, Option<&WorkResult>)],
    now: i64,
) -> Result<Completed> {
    let find = async |documents: Vec<&str>, lock| {
        let entries = due::find(session, &[&queue.name], &documents, lock).await?;
        let by_ticket = |entry: Entry| ((entry.document.clone(), entry.claim), entry);
        Ok::<HashMap<_, _>, Error>(entries.into_iter().map(by_ticket).collect())
    };
    let all = tickets.iter().map(|(ticket, _)| *ticket);
    let mut entries = find(
        all.clone().map(|ticket| &*ticket.0).collect(),
        Lock::SkipHeld,
    )
    .await?;
    let skipped = all.filter(|ticket| !entries.contains_key(ticket));
    let busy = find(skipped.map(|ticket| &*ticket.0).collect(), Lock::None).await?;

    let (mut completed, mut rows) = (Completed::default(), Vec::new());
    for &(ticket, result) in tickets
        .iter()
        .filter(|(ticket, _)| !busy.contains_key(ticket))
    {
        let entry = entries.remove(ticket);
        match entry.is_some() && result.is_none() {
            true => completed.renewed.push(ticket.clone()),
            false => completed.released.push(ticket.clone()),
        }
        rows.extend(entry.map(|entry| (entry, result)));
    }
    completed.has_more = store(session, queue, rows, now).await?;
    Ok(completed)
}

/// Stores one result in its own transaction. If the database refuses it, this tries it with plain
/// text, and at last stores only that it failed, so that the effect is listed and tried again.
pub(super) async fn by_itself(
    context: &Arc<Context>,
    queue: &Queue,
    ticket: &Ticket,
    result: WorkResult,
) -> Result<Completed> {
    let store = async |result: &WorkResult| {
        let tx = Tx::begin_waiting(context, LockWait::Never).await?;
        let stored = async {
            let now = tx.session().now().await?;
            tickets(tx.session(), queue, &[(ticket, Some(result))], now).await
        };
        let stored = stored.await;
        tx.end(stored).await?
    };
    let is_refused = |error: &Error| !error.is_transient();
    let mut stored = store(&result).await;
    if stored.as_ref().is_err_and(is_refused) {
        stored = store(&result.clone().in_ascii()).await;
    }
    match stored {
        Err(error) if is_refused(&error) => {
            let failed = ClaimEnd::failed(format!("its result cannot be stored: {error}"));
            store(&WorkResult::from(failed).in_ascii()).await
        }
        stored => stored,
    }
}

/// Writes rows that the session has locked, and says whether any is due again already.
pub(super) async fn store(
    session: &Session,
    queue: &Queue,
    rows: Vec<(Entry, Option<&WorkResult>)>,
    now: i64,
) -> Result<bool> {
    let (mut settled, mut emptied, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    for (entry, result) in rows {
        let Some(result) = result else {
            let due_micros = now + clock::micros(queue.pace.lease);
            changed.push(Entry {
                due_micros,
                ..entry
            });
            continue;
        };
        settled.extend(&result.settled);
        let document = entry.document.clone();
        match result.apply(entry, &queue.pace, now) {
            Some(entry) => changed.push(entry),
            None => emptied.push(document),
        }
    }
    let has_more = changed.iter().any(|entry| entry.due_micros <= now);
    let (dialect, mut writes) = (session.dialect, Vec::new());
    if let Some(channel) = &queue.channel {
        writes = outbox::settle(dialect, channel, &settled, now);
    }
    let emptied: Vec<_> = emptied.iter().map(|document| &**document).collect();
    writes.extend(due::delete(dialect, &queue.name, &emptied));
    writes.extend(due::save(dialect, changed));
    session.execute_all(writes).await?;
    Ok(has_more)
}
