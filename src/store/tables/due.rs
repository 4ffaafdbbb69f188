//! `onceflow_due`: a document has a row for its timer, one for its effects, and one for its parked commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use sea_orm::Value;

use crate::Result;
use crate::store::sets::{Insert, Keys};
use crate::store::{Dialect, Lock, Row, Session, Sql, history, sql};

const TABLE: &str = "onceflow_due";
const COLUMNS: &[&str; 11] = &[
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
];

/// A cluster's nodes may disagree by this much without a timer looking outdated.
const CLOCK_SLACK_MICROS: i64 = 1_000_000;

/// The due time of a dead letter.
pub(crate) const NEVER: i64 = i64::MAX;

pub(crate) fn timer_queue(workflow: &str) -> String {
    format!("timers:{workflow}")
}

pub(crate) fn effect_queue(workflow: &str) -> String {
    format!("effects:{workflow}")
}

pub(crate) fn parked_queue(workflow: &str) -> String {
    format!("parked:{workflow}")
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub document: Arc<str>,
    /// While it is claimed, this is when the lease ends.
    pub due_micros: i64,
    /// The document's effects in the outbox, and otherwise 1.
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
}

pub(crate) struct TimerChange {
    pub workflow: &'static str,
    pub document: Arc<str>,
    /// The new timer's due time and payload, or `None` to disarm it.
    pub armed: Option<(i64, String)>,
}

/// A stored timer, as the command that fires or changes it needs to know it.
#[derive(Clone, Copy)]
pub(crate) struct Armed {
    pub claim: i64,
    /// A process that did not know this timeout has since moved the document and left the timer.
    pub is_outdated: bool,
}

fn new_row(
    queue: &str,
    document: &str,
    due: i64,
    pending: i64,
    payload: String,
    now: i64,
) -> [Value; 11] {
    let zero = || 0_i64.into();
    let (queue, document, error) = (queue.into(), document.into(), "".into());
    [
        queue,
        document,
        due.into(),
        pending.into(),
        payload.into(),
        zero(),
        zero(),
        zero(),
        zero(),
        error,
        now.into(),
    ]
}

fn upsert(
    dialect: &dyn Dialect,
    rows: impl IntoIterator<Item = [Value; 11]>,
    assignments: impl Fn() -> String,
) -> Vec<Sql> {
    let finish = |mut insert: Sql| {
        insert.push(&dialect.on_conflict("document, queue", &assignments()));
        insert
    };
    Insert::rows(dialect, TABLE, COLUMNS, rows)
        .into_iter()
        .map(finish)
        .collect()
}

/// Always writes the row, so that a worker who is about to delete it waits or sees the new count.
pub(super) fn add_effects(
    dialect: &dyn Dialect,
    counts: BTreeMap<(&str, Arc<str>), i64>,
    now: i64,
) -> Vec<Sql> {
    let rows = counts.iter().map(|((workflow, document), &count)| {
        new_row(
            &effect_queue(workflow),
            document,
            now,
            count,
            String::new(),
            now,
        )
    });
    let add = upsert(dialect, rows, || {
        format!("pending = {TABLE}.pending + new(pending)")
    });
    add.into_iter().map(Sql::contended).collect()
}

/// Writes rows of (queue, document, due time, payload) anew, which ends any worker's claim on them.
pub(super) fn replace(
    dialect: &dyn Dialect,
    rows: impl IntoIterator<Item = (String, Arc<str>, i64, String)>,
    now: i64,
) -> Vec<Sql> {
    let row = |(queue, document, due, payload): (String, Arc<str>, _, _)| {
        new_row(&queue, &document, due, 1, payload, now)
    };
    let replace = upsert(dialect, rows.into_iter().map(row), replace_all);
    replace.into_iter().map(Sql::contended).collect()
}

/// The last change for each document counts.
pub(super) fn change_timers(
    dialect: &dyn Dialect,
    changes: Vec<TimerChange>,
    now: i64,
) -> Vec<Sql> {
    let by_document = |change: TimerChange| ((change.workflow, change.document), change.armed);
    let (mut armed, mut disarmed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for ((workflow, document), timer) in changes
        .into_iter()
        .map(by_document)
        .collect::<BTreeMap<_, _>>()
    {
        match timer {
            Some((due, payload)) => armed.push((timer_queue(workflow), document, due, payload)),
            None => disarmed.entry(workflow).or_default().push(document),
        }
    }
    let mut statements = replace(dialect, armed, now);
    for (workflow, documents) in disarmed {
        let documents: Vec<_> = documents.iter().map(|document| &**document).collect();
        statements.extend(delete(dialect, &timer_queue(workflow), &documents).map(Sql::contended));
    }
    statements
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

/// The timers of documents that the caller has locked.
pub(crate) async fn armed(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<(String, Armed)>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let rest = sql!(" AND queue = ?", timer_queue(workflow));
    let timers = dialect.select(
        "document, claim, at_micros",
        &dialect.through(TABLE, "PRIMARY"),
        keys,
        rest,
    );
    let mut select = sql!(
        format!(
            "SELECT document, claim, at_micros, {} FROM (",
            history::last_move()
        ),
        workflow
    );
    select.append(timers).push(") AS onceflow_due");
    let armed = session.read(select, |row| {
        let (document, claim, armed_at) = (row.text()?, row.get()?, row.get::<i64>()?);
        let is_outdated = row
            .get::<Option<i64>>()?
            .is_some_and(|moved_at| moved_at > armed_at.saturating_add(CLOCK_SLACK_MICROS));
        Ok((document, Armed { claim, is_outdated }))
    });
    armed.await
}

fn read_entry(row: &mut Row) -> Result<Entry> {
    Ok(Entry {
        document: row.text()?.into(),
        due_micros: row.get()?,
        pending: row.get()?,
        payload: row.text()?,
        claim: row.get()?,
        failures: row.get()?,
        panics: row.get()?,
        passes: row.get()?,
        error: row.text()?,
        at_micros: row.get()?,
    })
}

/// Starts a SELECT of one queue's rows by due time. The literal bound admits the partial index.
fn by_time(dialect: &dyn Dialect, list: &str, queue: &str) -> Sql {
    let table = dialect.through(TABLE, "onceflow_due_time");
    sql!(
        format!("SELECT {list} FROM {table} WHERE queue = ? AND due_micros >= 0"),
        queue
    )
}

/// The first `limit` rows that fall due from `from` to `to`.
pub(crate) async fn between(
    session: &Session,
    queue: &str,
    (from, to): (i64, i64),
    limit: i64,
    lock: Lock,
) -> Result<Vec<Entry>> {
    let mut select = by_time(session.dialect, &COLUMNS[1..].join(", "), queue);
    select.append(sql!(
        " AND due_micros >= ? AND due_micros <= ? ORDER BY due_micros LIMIT ?",
        from,
        to,
        limit
    ));
    select.push(session.dialect.lock(lock));
    session.read(select, read_entry).await
}

pub(crate) async fn find(
    session: &Session,
    queue: &str,
    documents: &[&str],
    lock: Lock,
) -> Result<Vec<Entry>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let rest = sql!(format!(" AND queue = ?{}", dialect.lock(lock)), queue);
    let select = dialect.select(
        &COLUMNS[1..].join(", "),
        &dialect.through(TABLE, "PRIMARY"),
        keys,
        rest,
    );
    session.read(select, read_entry).await
}

/// Claims locked rows.
pub(crate) fn lease(
    dialect: &dyn Dialect,
    queue: &str,
    documents: &[&str],
    claim: i64,
    until: i64,
) -> Option<Sql> {
    let keys = (!documents.is_empty()).then(|| Keys::documents(documents.iter().copied()))?;
    let table = dialect.through(TABLE, "PRIMARY");
    let mut update = sql!(
        format!("UPDATE {table} SET claim = ?, due_micros = ? WHERE queue = ? AND "),
        claim,
        until,
        queue
    );
    dialect.matching(&mut update, &keys);
    Some(update)
}

/// Writes locked rows back.
pub(crate) fn save(dialect: &dyn Dialect, queue: &str, entries: Vec<Entry>) -> Vec<Sql> {
    let row = |e: Entry| {
        let [due, pending, claim, failures, panics, passes, at] = [
            e.due_micros,
            e.pending,
            e.claim,
            e.failures,
            e.panics,
            e.passes,
            e.at_micros,
        ]
        .map(Value::from);
        let (document, payload, error) = ((&*e.document).into(), e.payload.into(), e.error.into());
        [
            queue.into(),
            document,
            due,
            pending,
            payload,
            claim,
            failures,
            panics,
            passes,
            error,
            at,
        ]
    };
    upsert(dialect, entries.into_iter().map(row), replace_all)
}

fn replace_all() -> String {
    super::replacing(&COLUMNS[2..])
}

/// Totals over a queue: items waiting, rows failing, rows dead, and the earliest due time.
pub(crate) async fn totals(session: &Session, queue: &str) -> Result<[i64; 4]> {
    let sum = |of: &str| session.dialect.as_int(&format!("COALESCE(SUM({of}), 0)"));
    let list = [
        sum("pending"),
        sum(&format!(
            "CASE WHEN error <> '' AND due_micros < {NEVER} THEN 1 ELSE 0 END"
        )),
        sum(&format!("CASE WHEN due_micros = {NEVER} THEN 1 ELSE 0 END")),
        session
            .dialect
            .as_int(&format!("COALESCE(MIN(due_micros), {NEVER})")),
    ];
    let select = by_time(session.dialect, &list.join(", "), queue);
    let totals: Vec<_> = session
        .read(select, |row| {
            Ok([row.get()?, row.get()?, row.get()?, row.get()?])
        })
        .await?;
    Ok(totals.first().copied().unwrap_or([0, 0, 0, NEVER]))
}

/// How many rows of a queue carry each payload.
pub(crate) async fn count_payloads(session: &Session, queue: &str) -> Result<Vec<(String, i64)>> {
    let mut select = by_time(session.dialect, "payload, COUNT(*)", queue);
    select.push(" GROUP BY payload");
    session
        .read(select, |row| Ok((row.text()?, row.get()?)))
        .await
}

/// Ends the back-off of effects that have failed, and says whether there were any.
#[cfg(feature = "testing")]
pub(crate) async fn end_back_offs(session: &Session) -> Result<bool> {
    let waiting = format!("queue LIKE ? AND claim = 0 AND due_micros < {NEVER}");
    let update = format!("UPDATE {TABLE} SET due_micros = 0 WHERE {waiting}");
    Ok(session.execute(sql!(update, effect_queue("%"))).await? > 0)
}
