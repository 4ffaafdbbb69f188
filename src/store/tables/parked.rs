//! `onceflow_parked`: commands that wait for their document to move or to appear.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::NEXT_DOCUMENTS;
use super::due;
use crate::Result;
use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Dialect, Row, Session, Sql, sql};

const TABLE: &str = "onceflow_parked";
const KEY: &[Field] = &[
    Field::plain("workflow"),
    Field::plain("document"),
    Field::plain("id"),
];
const COLUMNS: &[&str; 12] = &[
    "workflow",
    "document",
    "id",
    "place",
    "event",
    "occurrence",
    "request",
    "data",
    "metadata",
    "judged_in",
    "deadline_micros",
    "at_micros",
];

#[derive(Clone)]
pub(crate) struct Id {
    pub workflow: &'static str,
    pub document: Arc<str>,
    /// A hash of what makes it the same command when it is sent again.
    pub hash: String,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub id: Id,
    /// Orders one document's commands.
    pub place: i64,
    pub event: String,
    /// Empty if there is none.
    pub occurrence: String,
    /// JSON from which the command can be made again.
    pub request: String,
    pub data: String,
    pub metadata: String,
    /// See [`judged_in`].
    pub judged_in: String,
    pub deadline_micros: i64,
    pub at_micros: i64,
}

/// Where the document stood when a command was last judged. It is judged again when that changes.
pub(crate) fn judged_in(state: Option<&str>) -> String {
    state.map_or_else(String::new, |state| format!("state:{state}"))
}

/// Parks the commands, and makes their documents due, so that a worker learns their deadlines.
pub(super) fn insert(dialect: &dyn Dialect, entries: Vec<Entry>, now: i64) -> Vec<Sql> {
    let due = |entry: &Entry| {
        (
            due::parked_queue(entry.id.workflow),
            entry.id.document.clone(),
        )
    };
    let documents: BTreeSet<_> = entries.iter().map(due).collect();
    let rows = entries.into_iter().map(|entry| {
        [
            entry.id.workflow.into(),
            (&*entry.id.document).into(),
            entry.id.hash.into(),
            entry.place.into(),
            entry.event.into(),
            dialect.exact(&entry.occurrence),
            entry.request.into(),
            entry.data.into(),
            entry.metadata.into(),
            entry.judged_in.into(),
            entry.deadline_micros.into(),
            entry.at_micros.into(),
        ]
    });
    let mut statements = Insert::rows(dialect, TABLE, COLUMNS, rows);
    let due_now = documents.into_iter().map(|(queue, document)| due::Entry {
        queue,
        document,
        due_micros: now,
        pending: 1,
        at_micros: now,
        ..due::Entry::default()
    });
    statements.extend(due::replace(dialect, due_now));
    statements
}

fn keys(ids: &[Id]) -> Keys<'static> {
    let key = |id: &Id| {
        [
            id.workflow.into(),
            (&*id.document).into(),
            (&id.hash).into(),
        ]
    };
    Keys {
        fields: KEY,
        values: ids.iter().flat_map(key).collect(),
    }
}

pub(crate) fn delete(dialect: &dyn Dialect, ids: &[Id]) -> Option<Sql> {
    (!ids.is_empty()).then(|| dialect.delete(TABLE, keys(ids), Sql::default()))
}

pub(crate) async fn set_judged_in(session: &Session, id: &Id, judged_in: &str) -> Result<()> {
    let mut update = sql!(
        format!("UPDATE {TABLE} SET judged_in = ? WHERE "),
        judged_in
    );
    session
        .dialect
        .matching(&mut update, &keys(std::slice::from_ref(id)));
    session.execute(update).await.map(drop)
}

/// The document, hash and place of each command that is parked for one of these documents.
pub(crate) async fn places(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<(String, (String, i64))>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let rest = sql!(format!(" AND workflow = ?{}", session.latest()), workflow);
    let select = dialect.select(
        "document, id, place",
        &dialect.through(TABLE, "PRIMARY"),
        keys,
        rest,
    );
    session
        .read(select, |row| Ok((row.text()?, (row.text()?, row.get()?))))
        .await
}

pub(crate) async fn count(session: &Session, workflow: &str) -> Result<usize> {
    let count = sql!(
        format!("SELECT COUNT(*) FROM {TABLE} WHERE workflow = ?"),
        workflow
    );
    let counts: Vec<i64> = session.read(count, Row::get).await?;
    Ok(counts.iter().sum::<i64>() as usize)
}

/// The next documents with parked commands, each with where it stood when they were judged.
pub(crate) async fn page(
    session: &Session,
    workflow: &str,
    after: Option<&str>,
    limit: i64,
) -> Result<Vec<(String, [String; 2])>> {
    let beyond = if after.is_some() { ">" } else { ">=" };
    let select = format!(
        "SELECT document, MIN(judged_in), MAX(judged_in) FROM {TABLE} \
         WHERE workflow = ? AND document {beyond} ? \
         {NEXT_DOCUMENTS}"
    );
    let select = sql!(select, workflow, after.unwrap_or_default(), limit);
    session
        .read(select, |row| Ok((row.text()?, [row.text()?, row.text()?])))
        .await
}

/// The oldest `limit` commands, of one document or of all.
pub(crate) async fn list(
    session: &Session,
    workflow: &'static str,
    document: Option<&str>,
    limit: i64,
) -> Result<Vec<Entry>> {
    let list = COLUMNS[1..].join(", ");
    let mut select = sql!(
        format!("SELECT {list} FROM {TABLE} WHERE workflow = ?"),
        workflow
    );
    match document {
        Some(document) => select.append(sql!(
            " AND document = ? ORDER BY place, at_micros",
            document
        )),
        None => select.push(" ORDER BY at_micros, place"),
    };
    select.append(sql!(" LIMIT ?", limit));
    let entries = session.read(select, |row| {
        Ok(Entry {
            id: Id {
                workflow,
                document: row.text()?.into(),
                hash: row.text()?,
            },
            place: row.get()?,
            event: row.text()?,
            occurrence: row.exact()?,
            request: row.text()?,
            data: row.text()?,
            metadata: row.text()?,
            judged_in: row.text()?,
            deadline_micros: row.get()?,
            at_micros: row.get()?,
        })
    });
    entries.await
}

/// This and any later deadline is never reached.
pub(crate) const NO_DEADLINE: i64 = i64::MAX / 4;
