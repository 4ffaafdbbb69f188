//! `onceflow_history`: a row for each transition.

use std::sync::Arc;

use super::NEXT_DOCUMENTS;
use crate::Result;
use crate::store::sets::{Insert, Keys};
use crate::store::{Dialect, Row, Session, Sql, sql};

const TABLE: &str = "onceflow_history";
const COLUMNS: &[&str; 11] = &[
    "workflow",
    "document",
    "cause",
    "event",
    "occurrence",
    "from_state",
    "to_state",
    "data",
    "metadata",
    "at_micros",
    "links",
];

/// One command may link to a thousand documents, and each of their rows names the others.
const MOST_LINKS: usize = 32;

/// What moved a document.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It was created, in its initial state.
    Create,
    /// A command.
    Command,
    /// Its state's timeout.
    Timeout,
    /// An operator, around the graph.
    Force,
}

/// A row. Text that does not apply is empty.
pub(crate) struct Entry {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub cause: Cause,
    pub event: String,
    pub occurrence: String,
    pub from: String,
    pub to: String,
    pub data: String,
    pub metadata: String,
    pub at_micros: i64,
    /// Among rows that are written together, those of one request have the same number. It is not stored.
    pub request: usize,
}

/// How often a document took one edge.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tally {
    pub cause: Cause,
    pub event: String,
    pub from: String,
    pub to: String,
    pub has_occurrence: bool,
    pub times: i64,
}

impl Tally {
    /// Adds this to the tallies of the same document.
    pub fn add_to(self, tallies: &mut Vec<Self>) {
        fn edge(tally: &Tally) -> (Cause, &str, &str, &str) {
            (tally.cause, &tally.event, &tally.from, &tally.to)
        }
        match tallies.iter_mut().find(|known| edge(known) == edge(&self)) {
            Some(known) => {
                known.times += self.times;
                known.has_occurrence &= self.has_occurrence;
            }
            None => tallies.push(self),
        }
    }
}

pub(super) fn insert(dialect: &dyn Dialect, entries: Vec<Entry>) -> Vec<Sql> {
    let links = links(&entries);
    let row = |(entry, links): (Entry, String)| {
        [
            entry.workflow.into(),
            (&*entry.document).into(),
            <&str>::from(entry.cause).into(),
            entry.event.into(),
            dialect.exact(&entry.occurrence),
            entry.from.into(),
            entry.to.into(),
            entry.data.into(),
            entry.metadata.into(),
            entry.at_micros.into(),
            links.into(),
        ]
    };
    Insert::rows(
        dialect,
        TABLE,
        COLUMNS,
        entries.into_iter().zip(links).map(row),
    )
}

/// For each entry, the other documents that its request moves or creates. It is empty if there are none.
fn links(entries: &[Entry]) -> Vec<String> {
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&at| entries[at].request);
    let document = |at: usize| (entries[at].workflow, &*entries[at].document);
    let mut links = vec![String::new(); entries.len()];
    for request in order.chunk_by(|&a, &b| entries[a].request == entries[b].request) {
        for &own in request.iter().filter(|_| request.len() > 1) {
            let others = request.iter().map(|&at| document(at));
            let others = others.filter(|other| *other != document(own));
            links[own] = super::receipts::documents_json(others.take(MOST_LINKS));
        }
    }
    links
}

/// A query that finds a row if one of these documents has any history.
pub(super) fn any(dialect: &dyn Dialect, workflow: &str, documents: &[&str]) -> Sql {
    let (table, keys) = (
        dialect.through(TABLE, "PRIMARY"),
        Keys::documents(documents.iter().copied()),
    );
    // The order makes the primary key's index the cheapest way, even on a table that is new.
    let rest = sql!(
        " AND workflow = ? ORDER BY workflow, document LIMIT 1",
        workflow
    );
    dialect.select("1", &table, keys, rest)
}

/// Oldest first.
pub(crate) async fn of_document(
    session: &Session,
    workflow: &'static str,
    document: &str,
) -> Result<Vec<Entry>> {
    let list = COLUMNS[1..10].join(", ");
    let select =
        format!("SELECT {list} FROM {TABLE} WHERE workflow = ? AND document = ? ORDER BY id");
    let entries = session.read(sql!(select + session.latest(), workflow, document), |row| {
        Ok(Entry {
            workflow,
            document: row.text()?.into(),
            cause: row.word()?,
            event: row.text()?,
            occurrence: row.exact()?,
            from: row.text()?,
            to: row.text()?,
            data: row.text()?,
            metadata: row.text()?,
            at_micros: row.get()?,
            request: 0,
        })
    });
    entries.await
}

/// The edges that each document has taken, without the rows themselves, which may be many.
pub(crate) async fn tallies(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<(String, Tally)>> {
    tallies_after(session, workflow, documents, 0).await
}

/// As `tallies`, of the rows whose id is above `id`.
pub(super) async fn tallies_after(
    session: &Session,
    workflow: &str,
    documents: &[&str],
    id: i64,
) -> Result<Vec<(String, Tally)>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect;
    let edge = "document, cause, event, from_state, to_state";
    let without = dialect.as_int("MAX(CASE WHEN occurrence = '' THEN 1 ELSE 0 END)");
    let rest = sql!(
        format!(
            " AND workflow = ? AND id > ? GROUP BY {edge}{}",
            session.latest()
        ),
        workflow,
        id
    );
    let (table, keys) = (
        dialect.through(TABLE, "PRIMARY"),
        Keys::documents(documents.iter().copied()),
    );
    let tallies = session.read(
        dialect.select(&format!("{edge}, {without}, COUNT(*)"), &table, keys, rest),
        |row| {
            let (document, cause, event, from, to) = (
                row.text()?,
                row.word()?,
                row.text()?,
                row.text()?,
                row.text()?,
            );
            let (has_occurrence, times) = (row.get::<i64>()? == 0, row.get()?);
            Ok((
                document,
                Tally {
                    cause,
                    event,
                    from,
                    to,
                    has_occurrence,
                    times,
                },
            ))
        },
    );
    tallies.await
}

/// For each document that has any history, the id of its last row and the state that it leads to.
pub(crate) async fn last_states(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<Option<(i64, String)>>> {
    let mut states = Vec::new();
    let last = format!("FROM {TABLE} WHERE workflow = ? AND document = ? ORDER BY id DESC LIMIT 1");
    let both = format!("COALESCE((SELECT id {last}), 0), COALESCE((SELECT to_state {last}), '')");
    for documents in documents.chunks(200) {
        let mut select = sql!("SELECT ");
        select.list(", ", documents, |select, &document| {
            _ = select.append(sql!(both, workflow, document, workflow, document))
        });
        for mut row in session.fetch(select).await? {
            for _ in documents {
                let (id, state) = (row.get()?, row.text()?);
                states.push((id != 0).then_some((id, state)));
            }
        }
    }
    Ok(states)
}

/// Whether any document of the workflow has history.
pub(crate) async fn has_any(session: &Session, workflow: &str) -> Result<bool> {
    let select = format!("SELECT 1 FROM {TABLE} WHERE workflow = ? LIMIT 1");
    session.finds(sql!(select, workflow)).await
}

/// An expression for when the document of the `onceflow_due` row in scope last changed state.
pub(super) fn last_move() -> String {
    format!(
        "(SELECT h.at_micros FROM {TABLE} h WHERE h.workflow = ? AND h.document = onceflow_due.document \
         AND h.from_state <> h.to_state ORDER BY h.id DESC LIMIT 1)"
    )
}

/// The id of a document's last row, or 0.
pub(super) async fn last_id(session: &Session, workflow: &str, document: &str) -> Result<i64> {
    let table = session.dialect.through(TABLE, "PRIMARY");
    let select = format!(
        "SELECT id FROM {table} WHERE workflow = ? AND document = ? ORDER BY id DESC LIMIT 1"
    );
    let ids: Vec<_> = session
        .read(sql!(select, workflow, document), Row::get)
        .await?;
    Ok(ids.first().copied().unwrap_or_default())
}

/// The next documents that have history, each with the time of its last row and its number of rows.
pub(crate) async fn page(
    session: &Session,
    workflow: &str,
    after: Option<&str>,
    limit: i64,
) -> Result<Vec<(String, i64, i64)>> {
    let beyond = if after.is_some() { ">" } else { ">=" };
    let select = format!(
        "SELECT document, MAX(at_micros), COUNT(*) FROM {TABLE} WHERE workflow = ? AND document {beyond} ? \
         {NEXT_DOCUMENTS}"
    );
    let select = sql!(select, workflow, after.unwrap_or_default(), limit);
    session
        .read(select, |row| Ok((row.text()?, row.get()?, row.get()?)))
        .await
}

/// Those of the documents that have a row from `micros` or later.
pub(crate) async fn moved_since(
    session: &Session,
    workflow: &str,
    documents: &[&str],
    micros: i64,
) -> Result<Vec<String>> {
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let rest = sql!(
        " AND workflow = ? AND at_micros >= ? GROUP BY document",
        workflow,
        micros
    );
    let select = dialect.select("document", &dialect.through(TABLE, "PRIMARY"), keys, rest);
    session.read(select, Row::text).await
}

/// Forced moves stay, since they say who overrode the rules, and why.
pub(crate) async fn delete_unforced(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<u64> {
    super::checkpoints::delete(session, workflow, documents).await?;
    let keys = Keys::documents(documents.iter().copied());
    let rest = sql!(" AND workflow = ? AND cause <> 'force'", workflow);
    session
        .execute(session.dialect.delete(TABLE, keys, rest))
        .await
}
