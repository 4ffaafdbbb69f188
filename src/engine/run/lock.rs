//! Locks the application's rows that a plan has asked for, and works out why any did not come back.

use std::collections::HashSet;

use crate::engine::plan::cache::{Cache, LockedRow, Slot, TableCache};
use crate::store::{DocumentId, Lock, Session, Sql};
use crate::{Error, Result, Tx};

/// Locks the wanted rows table by table, in the same order in every transaction, to avoid
/// deadlocks.
///
/// While any document is wanted, the tables that only `take` and `give` need are left for a later
/// wave. Their rows are the most contended, so they should be locked for the shortest time, and
/// nothing that is read later depends on them.
pub(super) async fn lock_rows(tx: &Tx, cache: &mut Cache, lock: Lock) -> Result<()> {
    let wants_documents = cache.tables.iter().any(|table| table.wants_documents);
    let mut tables: Vec<_> = cache
        .tables
        .iter_mut()
        .filter(|table| !table.wanted.is_empty() && table.wants_documents == wants_documents)
        .collect();
    tables.sort_unstable_by(|a, b| a.table.quoted.cmp(&b.table.quoted));
    let mut now_micros = None;
    for table in tables {
        now_micros = now_micros.max(lock_wanted(tx, table, lock, None).await?);
    }
    cache.saw_time(now_micros);
    Ok(())
}

/// Locks one table's wanted rows, and gives the database's time if it locked any. With a
/// `condition`, finding no row does not show that the rows are missing, so nothing is cached.
pub(super) async fn lock_wanted(
    tx: &Tx,
    cache: &mut TableCache,
    lock: Lock,
    condition: Option<Sql>,
) -> Result<Option<i64>> {
    let (session, table, is_conditional) = (tx.session(), cache.table.clone(), condition.is_some());
    let wanted = std::mem::take(&mut cache.wanted);
    cache.wants_documents = false;
    let ids: Vec<_> = wanted.values().collect();
    let (rows, now_micros) = table
        .read_if(session, &ids, condition.unwrap_or_default(), lock)
        .await?;
    if is_conditional && rows.is_empty() {
        return Ok(None);
    }
    // The table's collation may match `ABC` to the row `abc`.
    let mut has_other_spelling = false;
    for found in rows {
        has_other_spelling |= !wanted.contains_key(&found.id.text);
        let id = found.id.text.clone();
        cache.rows.entry(id).or_insert(Slot::Locked(LockedRow {
            found,
            changes: 0,
            is_inexact: false,
        }));
    }
    let absent: Vec<_> = ids
        .iter()
        .copied()
        .filter(|id| !cache.rows.contains_key(&id.text))
        .collect();
    let traits = session.dialect.traits();
    // An id that found no row is certainly missing only if no row was skipped for being locked, and
    // none can have been matched under another spelling.
    let is_certain = !has_other_spelling
        && (ids.len() == 1 || !traits.matches_text_loosely && !traits.has_one_writer);
    if absent.is_empty() {
        return Ok(now_micros);
    } else if is_certain && (lock == Lock::Wait || traits.has_one_writer) {
        refuse_stale_absence(tx, cache, &absent).await?;
        cache
            .rows
            .extend(absent.iter().map(|id| (id.text.clone(), Slot::Missing)));
    } else {
        explain_absence(session, cache, &absent, has_other_spelling).await?;
    }
    Ok(now_micros)
}

/// Finds out, by reading without a lock, why each of these ids found no row. The row may be
/// missing, be locked by another transaction, or have its id spelled in another way.
async fn explain_absence(
    session: &Session,
    cache: &mut TableCache,
    absent: &[&DocumentId],
    has_other_spelling: bool,
) -> Result<()> {
    let rows = cache.table.read(session, absent, Lock::None).await?;
    let existing: HashSet<_> = rows.iter().map(|row| &row.id.text).collect();
    let is_ambiguous = has_other_spelling
        || absent
            .iter()
            .filter(|id| existing.contains(&id.text))
            .count()
            < rows.len();
    for &id in absent {
        let stored = match is_ambiguous {
            true => cache
                .table
                .read(session, &[id], Lock::None)
                .await?
                .pop()
                .map(|row| row.id.text),
            false => existing.contains(&id.text).then(|| id.text.clone()),
        };
        let slot = match stored {
            None => Slot::Missing,
            Some(stored) if matches!(cache.rows.get(&stored), Some(Slot::Locked(_))) => {
                Slot::Spelled(stored)
            }
            Some(_) => Slot::Held,
        };
        cache.rows.insert(id.text.clone(), slot);
    }
    Ok(())
}

/// In a caller's transaction that reads from a snapshot, even a locking read can miss a row that
/// was inserted since. `NotFound` would be wrong then, so this looks through another connection,
/// and fails with a conflict if the row is there.
async fn refuse_stale_absence(tx: &Tx, cache: &TableCache, absent: &[&DocumentId]) -> Result<()> {
    if !tx.session().is_blind_to_new_rows().await? {
        return Ok(());
    }
    let outside = tx.context().store.reader().await?;
    if cache
        .table
        .read(&outside, absent, Lock::None)
        .await?
        .is_empty()
    {
        return Ok(());
    }
    let newer = Error::Conflict("the document is newer than its snapshot".into());
    Err(tx.session().break_with(newer))
}
