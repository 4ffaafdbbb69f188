//! `onceflow_due`: a row for each document in each queue in which it has work.
//!
//! A workflow has a queue for its timers, one for its scheduled commands, one for its parked
//! commands, and one for each channel of effects.

use std::collections::BTreeMap;
use std::sync::Arc;

use sea_orm::Value;

use crate::Result;
use crate::store::sets::{Insert, Keys};
use crate::store::{Dialect, Lock, Row, Session, Sql, sql};

pub(super) const TABLE: &str = "onceflow_due";
pub(super) const COLUMNS: &[&str; 12] = &[
    "queue",
    "document",
    "due_micros",
    "pending",
    "payload",
    "claim",
    "failures",
    "panics",
    "passes",
    "error",
    "at_micros",
    "first_try_micros",
];

/// The due time of a dead letter.
pub(crate) const NEVER: i64 = i64::MAX;

/// A moment in 1973. The times from [`at_once`] are before it, and real times are after it.
pub(crate) const END_OF_FRESH: i64 = 100_000_000_000_000;

/// The due time of an effect that has not been tried yet. It is far in the past, so that one index
/// gives fresh effects in their order of arrival, and then the retries.
pub(crate) fn at_once(now_micros: i64) -> i64 {
    (now_micros / 1000).min(END_OF_FRESH - 1)
}

/// Since when a row with this due time has been waiting.
pub(crate) fn waiting_since(due_micros: i64) -> i64 {
    if due_micros < END_OF_FRESH {
        due_micros * 1000
    } else {
        due_micros
    }
}

pub(crate) fn parked_queue(workflow: &str) -> String {
    format!("parked:{workflow}")
}

/// Whether the queue is one of this workflow's, of any kind.
pub(crate) fn is_of_workflow(queue: &str, workflow: &str) -> bool {
    match queue.split_once(':') {
        Some(("effects", _)) => super::outbox::ChannelQueue::of_queue(workflow, queue).is_some(),
        Some((_, name)) => name == workflow,
        None => false,
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub queue: String,
    pub document: Arc<str>,
    /// While it is claimed, this is when the lease ends.
    pub due_micros: i64,
    /// How many effects or timers it stands for. For parked commands it is 1.
    pub pending: i64,
    pub payload: String,
    /// A random number while a worker holds it, and otherwise 0.
    pub claim: i64,
    pub failures: i64,
    pub panics: i64,
    /// How often a process that did not understand it left it for another.
    pub passes: i64,
    pub error: String,
    pub at_micros: i64,
    /// When its first effect was first claimed, or 0. The retry window runs from here.
    pub first_try_micros: i64,
}

impl Entry {
    /// Forgets the failures, because the item that had them is finished or starts afresh.
    pub fn clear_failures(&mut self) {
        (self.failures, self.panics, self.passes) = (0, 0, 0);
        self.error.clear();
    }

    /// For a row of effects whose lease has run out: notes in the payload that its worker may have
    /// tried any effect that was emitted before then.
    pub fn note_crash(&mut self) {
        let since = self
            .crash()
            .map_or(self.first_try_micros, |(since, _)| since);
        self.payload = format!("{since} {}", self.due_micros);
    }

    /// When a worker that crashed may first have tried an effect that was emitted at this time.
    pub fn maybe_tried_at(&self, emitted_micros: i64) -> Option<i64> {
        let (since, until) = self.crash()?;
        (emitted_micros <= until).then_some(since.max(emitted_micros))
    }

    fn crash(&self) -> Option<(i64, i64)> {
        let (since, until) = self.payload.split_once(' ')?;
        Some((since.parse().ok()?, until.parse().ok()?))
    }

    fn into_row(self) -> [Value; 12] {
        [
            self.queue.into(),
            (&*self.document).into(),
            self.due_micros.into(),
            self.pending.into(),
            self.payload.into(),
            self.claim.into(),
            self.failures.into(),
            self.panics.into(),
            self.passes.into(),
            self.error.into(),
            self.at_micros.into(),
            self.first_try_micros.into(),
        ]
    }

    pub(super) fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            queue: row.text()?,
            document: row.text()?.into(),
            due_micros: row.get()?,
            pending: row.get()?,
            // Text that cannot be read must not keep a worker from the other rows.
            payload: row.text().unwrap_or_default(),
            claim: row.get()?,
            failures: row.get()?,
            panics: row.get()?,
            passes: row.get()?,
            error: row.text().unwrap_or_else(|error| error.to_string()),
            at_micros: row.get()?,
            first_try_micros: row.get()?,
        })
    }
}

fn upsert(
    dialect: &dyn Dialect,
    entries: impl IntoIterator<Item = Entry>,
    assignments: impl Fn() -> String,
) -> Vec<Sql> {
    let finish = |mut insert: Sql| {
        insert.push(&dialect.on_conflict("document, queue", &assignments()));
        insert
    };
    let rows = entries.into_iter().map(Entry::into_row);
    let inserts = Insert::rows(dialect, TABLE, COLUMNS, rows);
    inserts.into_iter().map(finish).collect()
}

/// Writes rows that the caller has locked.
pub(crate) fn save(dialect: &dyn Dialect, entries: impl IntoIterator<Item = Entry>) -> Vec<Sql> {
    upsert(dialect, entries, || super::replacing(&COLUMNS[2..]))
}

/// Writes rows for a command. That ends any worker's claim on them.
pub(super) fn replace(dialect: &dyn Dialect, entries: impl IntoIterator<Item = Entry>) -> Vec<Sql> {
    let statements = save(dialect, entries);
    statements.into_iter().map(Sql::contended).collect()
}

/// Counts new effects, by queue and document. It always writes the row, so that a worker who is
/// about to delete it waits or sees the new count.
pub(super) fn add_effects(
    dialect: &dyn Dialect,
    counts: BTreeMap<(&str, Arc<str>), i64>,
    now: i64,
) -> Vec<Sql> {
    let entries = counts
        .into_iter()
        .map(|((queue, document), pending)| Entry {
            queue: queue.to_owned(),
            document,
            due_micros: at_once(now),
            pending,
            at_micros: now,
            ..Entry::default()
        });
    let add = upsert(dialect, entries, || {
        format!("pending = {TABLE}.pending + new(pending)")
    });
    add.into_iter().map(Sql::contended).collect()
}

/// Makes rows due now, unless a worker has them.
pub(crate) async fn wake(session: &Session, queue: &str, documents: &[&str]) -> Result<u64> {
    let (dialect, now) = (session.dialect, session.now_sql());
    let update = format!(
        "UPDATE {} SET due_micros = {now} WHERE queue = ? AND claim = 0 \
         AND due_micros > {now} AND ",
        dialect.through(TABLE, "PRIMARY")
    );
    let mut update = sql!(update, queue);
    dialect.matching(&mut update, &Keys::documents(documents.iter().copied()));
    session.execute(update).await
}

pub(crate) fn delete(dialect: &dyn Dialect, queue: &str, documents: &[&str]) -> Option<Sql> {
    let keys = (!documents.is_empty()).then(|| Keys::documents(documents.iter().copied()))?;
    Some(dialect.delete(TABLE, keys, sql!(" AND queue = ?", queue)))
}

/// Claims rows that the caller has locked. The time of a first try is noted here, before the
/// handler is called, so that a crash cannot hide it.
pub(crate) fn lease(
    dialect: &dyn Dialect,
    queue: &str,
    documents: &[&str],
    claim: i64,
    (now, until): (i64, i64),
) -> Option<Sql> {
    let keys = (!documents.is_empty()).then(|| Keys::documents(documents.iter().copied()))?;
    let update = format!(
        "UPDATE {} SET claim = ?, due_micros = ?, \
         first_try_micros = COALESCE(NULLIF(first_try_micros, 0), ?) WHERE queue = ? AND ",
        dialect.through(TABLE, "PRIMARY")
    );
    let mut update = sql!(update, claim, until, now, queue);
    dialect.matching(&mut update, &keys);
    Some(update)
}

/// Starts a SELECT by queue and due time. The bound is written as a literal, because the planner
/// cannot use the partial index for a parameter.
pub(super) fn by_time(dialect: &dyn Dialect, list: &str) -> Sql {
    let table = dialect.through(TABLE, "onceflow_due_time");
    sql!(format!("SELECT {list} FROM {table} WHERE due_micros >= 0"))
}

/// The first `limit` rows that fall due from `from` to `to`.
pub(crate) async fn between(
    session: &Session,
    queue: &str,
    (from, to): (i64, i64),
    limit: i64,
    lock: Lock,
) -> Result<Vec<Entry>> {
    let mut select = by_time(session.dialect, &COLUMNS.join(", "));
    let rest = " AND queue = ? AND due_micros >= ? AND due_micros <= ? ORDER BY due_micros LIMIT ?";
    select.append(sql!(rest, queue, from, to, limit));
    select.push(session.dialect.lock(lock));
    session.read(select, Entry::read).await
}

pub(super) fn by_document(dialect: &dyn Dialect, documents: &[&str], rest: Sql) -> Sql {
    let keys = Keys::documents(documents.iter().copied());
    let table = dialect.through(TABLE, "PRIMARY");
    dialect.select(&COLUMNS.join(", "), &table, keys, rest)
}

/// The rows that these documents have in these queues.
pub(crate) async fn find(
    session: &Session,
    queues: &[&str],
    documents: &[&str],
    lock: Lock,
) -> Result<Vec<Entry>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let mut rest = sql!(" AND queue IN (");
    rest.list(", ", queues, |sql, &queue| _ = sql.bind(queue.into()));
    rest.push(")").push(session.dialect.lock(lock));
    let select = by_document(session.dialect, documents, rest);
    session.read(select, Entry::read).await
}

/// The rows that these documents have in any of the workflow's queues.
pub(crate) async fn of_documents(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<Entry>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let select = by_document(session.dialect, documents, Sql::default());
    let mut entries: Vec<_> = session.read(select, Entry::read).await?;
    entries.retain(|entry| is_of_workflow(&entry.queue, workflow));
    Ok(entries)
}
