//! Writes a plan. New documents are inserted first, because their history and receipts need the ids
//! that the database gives them. Everything else is then sent together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;

use crate::engine::plan::cache::{Lazy, Slot};
use crate::engine::plan::{NewDocument, Plan};
use crate::engine::request::Answer;
use crate::store::changes::Role;
use crate::store::documents::AnyRow;
use crate::store::{Assumptions, Session, Writes};
use crate::{Error, Result, Tx};

/// Up to this many changes to one row are written one by one. That is cheaper than asking the
/// catalog whether they can be merged into one UPDATE.
const FEW_CHANGES: usize = 4;

#[derive(Default)]
pub(super) struct Written {
    /// The new documents' rows.
    rows: Vec<Arc<dyn AnyRow>>,
    /// A hook had to wait, for the database or anything else.
    pub hooks_waited: bool,
}

impl Written {
    /// Replaces a create's placeholder answer with the row that was inserted.
    pub fn complete(&self, answer: Answer) -> Answer {
        match answer {
            Answer::Inserting(index) => Answer::Inserted(self.rows[index].clone()),
            answer => answer,
        }
    }

    /// Awaits a hook, and notes whether it had to wait.
    pub async fn run_hook<F: Future + Unpin>(&mut self, mut hook: F) -> F::Output {
        match (&mut hook).now_or_never() {
            Some(result) => result,
            None => {
                self.hooks_waited = true;
                hook.await
            }
        }
    }
}

/// Writes the plan. Any error breaks the session, so that a plan that is partly written cannot
/// commit.
pub(super) async fn write(tx: &Tx, plan: &mut Plan<'_>) -> Result<Written> {
    let written = try_write(tx, plan).await;
    written.map_err(|error| {
        tx.session()
            .broken()
            .unwrap_or_else(|| tx.session().break_with(error))
    })
}

async fn try_write(tx: &Tx, plan: &mut Plan<'_>) -> Result<Written> {
    let session = tx.session();
    let assumed = assumptions(session, plan).await?;
    let now_micros = plan.cache.now_micros.get().copied().unwrap_or_default();
    let mut new = std::mem::take(&mut plan.new_documents);
    let mut written = Written::default();
    if plan.is_batch {
        written.rows = insert_in_sets(tx, &new).await?;
    }
    // A request that has the transaction to itself inserts its documents one by one, since their
    // hooks may run SQL and must see the earlier ones.
    let mut changes_sent = 0;
    for (index, document) in new.iter_mut().enumerate() {
        if !plan.is_batch {
            // An update that was planned before this insert may free a value in a unique index that
            // the new row needs, so it is sent first.
            let earlier = ..document.changes_before().saturating_sub(changes_sent);
            if plan.writes.rows[earlier]
                .iter()
                .any(|change| change.table.quoted == document.table().quoted)
            {
                let first = Writes {
                    rows: plan.writes.rows.drain(earlier).collect(),
                    ..Writes::default()
                };
                changes_sent += first.rows.len();
                first.send(session, &assumed, now_micros).await?;
            }
            written.run_hook(document.before_save(tx)).await?;
            written
                .rows
                .extend(insert_in_sets(tx, std::slice::from_ref(document)).await?);
        }
        let row = written.rows[index].clone();
        document.record(&*row, &mut plan.writes)?;
        written.rows[index] = match plan.hooks.must_not_run_sql() {
            false => written.run_hook(document.after_save(&*row, tx)).await?,
            true => match plan
                .hooks
                .try_without_sql(async |tx| document.after_save(&*row, tx).await)
            {
                Ok(Some(saved)) => saved?,
                // The row is already inserted, so the whole batch has to be rolled back. The hint
                // makes such creates go alone from now on.
                _ => {
                    document.hints().after_save_runs_sql.store(true, Relaxed);
                    return Err(Error::Conflict(
                        "an `after_save` needs a transaction of its own".into(),
                    ));
                }
            },
        };
    }
    // Work that encloses this request names these documents in its receipt. A batch is never
    // enclosed.
    if !session.is_shared() {
        let moved = plan
            .writes
            .history
            .iter()
            .map(|row| (row.workflow, &row.document));
        let turned_away = plan
            .writes
            .untimely
            .iter()
            .map(|row| (row.workflow, &row.document));
        for (workflow, document) in moved.chain(turned_away) {
            tx.trace().add(workflow, document);
        }
    }
    std::mem::take(&mut plan.writes)
        .send(session, &assumed, now_micros)
        .await?;
    for &(workflow, event, outcome) in &plan.linked {
        crate::engine::telemetry::count(workflow, event, outcome.into());
    }
    Ok(written)
}

/// Inserts every request's first new document, with a statement for each table, then every
/// request's second, and so on. That keeps each request's own inserts in order. Gives the rows in
/// the order of `new`.
async fn insert_in_sets(tx: &Tx, new: &[Box<dyn NewDocument>]) -> Result<Vec<Arc<dyn AnyRow>>> {
    let mut rows = vec![None; new.len()];
    let mut order: Vec<_> = (0..new.len()).collect();
    order.sort_by_key(|&at| new[at].rank());
    for first in order {
        if rows[first].is_some() {
            continue;
        } else if !tx.session().dialect.traits().returns_inserted_rows {
            rows[first] = Some(new[first].insert(tx).await?);
            continue;
        }
        let table = new[first].table();
        let set: Vec<_> = (first..new.len())
            .filter(|&at| {
                Arc::ptr_eq(new[at].table(), table) && new[at].rank() == new[first].rank()
            })
            .collect();
        let cells = set.iter().map(|&at| new[at].cells()).collect();
        for (at, row) in set.iter().zip(table.insert(tx.session(), cells).await?) {
            rows[*at] = Some(row);
        }
    }
    Ok(rows.into_iter().flatten().collect())
}

/// Finds out what the writes need to know of the application's tables.
async fn assumptions(session: &Session, plan: &mut Plan<'_>) -> Result<Assumptions> {
    let (changes, new) = (&plan.writes.rows, &plan.new_documents);
    let mut assumed = Assumptions::default();
    for cached in &mut plan.cache.tables {
        let is_written = changes
            .iter()
            .any(|change| Arc::ptr_eq(&change.table, &cached.table))
            || new
                .iter()
                .any(|new| Arc::ptr_eq(new.table(), &cached.table));
        if !is_written {
            continue;
        }
        cached.table.require_transactions(session).await?;
        if plan.is_batch && cached.triggers_are_assumed {
            assumed.without_triggers.push(cached.table.clone());
        }
        // A trigger on one of the command's rows may change another, so with triggers the rows are
        // written one at a time, in order.
        if !plan.is_batch && !changes.is_empty() && changes.len() + new.len() > 1 {
            assumed.is_ordered |= match cached.has_triggers.get() {
                Some(&has_triggers) => has_triggers,
                None => cached.table.read_triggers(session).await?,
            };
        }
        // One transition may free a value in a unique index that the next needs, so their order
        // matters too.
        let transitions = changes.iter().filter(|change| {
            Arc::ptr_eq(&change.table, &cached.table)
                && change.cells.iter().any(|cell| cell.0 == Role::Set)
        });
        assumed.is_ordered |= !plan.is_batch && transitions.count() > 1;
        let is_busy = |slot: &Slot| matches!(slot, Slot::Locked(row) if row.changes > FEW_CHANGES);
        let shape = match std::mem::take(&mut cached.shape) {
            Lazy::Read(shape) => shape,
            _ if plan.is_batch && cached.rows.values().any(is_busy) => {
                cached.table.read_shape(session).await?
            }
            _ => continue,
        };
        assumed.shapes.push((cached.table.clone(), shape));
    }
    Ok(assumed)
}
