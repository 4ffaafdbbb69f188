//! `onceflow_unsettled`: facts that were neither applied nor compensated, listed for a person.

use std::sync::Arc;

use crate::Result;
use crate::store::sets::Insert;
use crate::store::{Dialect, Session, Sql, sql};

const TABLE: &str = "onceflow_unsettled";
const COLUMNS: &[&str; 10] = &[
    "workflow",
    "document",
    "event",
    "occurrence",
    "why",
    "data",
    "metadata",
    "at_micros",
    "resolved_micros",
    "resolution",
];

/// Why a person has to settle a fact.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Why {
    /// It may have been applied before the document's history begins, so compensating could pay twice.
    Uncertain,
    /// It was late or refused, and the workflow has no compensation for it.
    NoCompensation,
    /// Its document had not appeared by the deadline.
    NoDocument,
    /// It was parked, and its document then appeared with another owner.
    OtherOwner,
    /// It was parked, and then could not be read back, failed until the deadline, or found the
    /// document at another version than it expected.
    CouldNotBeJudged,
    /// Version 0.1 recorded it as early, and its sender has not reported it again.
    NeverRetried,
    /// Version 0.1 recorded it as early. It may have been reported again and applied, in a part of
    /// the history that has been pruned.
    MaybeRetried,
}

impl Why {
    /// Those for which the occurrence is not settled, so that another report can still settle it.
    const PROVISIONAL: [Self; 3] = [Self::OtherOwner, Self::NeverRetried, Self::MaybeRetried];

    pub(crate) fn is_provisional(self) -> bool {
        Self::PROVISIONAL.contains(&self)
    }
}

pub(crate) struct Entry {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub event: String,
    /// Empty if there is none.
    pub occurrence: String,
    pub why: Why,
    pub data: String,
    pub metadata: String,
    pub at_micros: i64,
}

pub(crate) fn insert(dialect: &dyn Dialect, entries: Vec<Entry>) -> Vec<Sql> {
    let rows = entries.into_iter().map(|entry| {
        [
            entry.workflow.into(),
            (&*entry.document).into(),
            entry.event.into(),
            dialect.exact(&entry.occurrence),
            <&str>::from(entry.why).into(),
            entry.data.into(),
            entry.metadata.into(),
            entry.at_micros.into(),
            0_i64.into(),
            "".into(),
        ]
    });
    Insert::rows(dialect, TABLE, COLUMNS, rows)
}

/// Which of the open entries to read.
pub(crate) enum Selection<'a> {
    Oldest(i64),
    /// After this id, at most this many.
    After(i64, i64),
    WithId(i64),
    OfDocument(&'a str),
}

/// Starts a SELECT of the entries that nobody has resolved. A provisional one is left out once its
/// fact has been reported again.
fn select_open(list: &str, workflow: &str) -> Sql {
    let provisional = Why::PROVISIONAL.map(<&str>::from).join("', '");
    let [is_settled, is_parked] = ["onceflow_occurrences", "onceflow_parked"].map(|table| {
        format!(
            "EXISTS (SELECT 1 FROM {table} o WHERE o.workflow = u.workflow \
             AND o.document = u.document AND o.occurrence = u.occurrence)"
        )
    });
    let select = format!(
        "SELECT {list} FROM {TABLE} u WHERE workflow = ? AND resolved_micros = 0 \
         AND NOT (why IN ('{provisional}') AND occurrence <> '' AND ({is_settled} OR {is_parked}))"
    );
    sql!(select, workflow)
}

pub(crate) async fn count_open(session: &Session, workflow: &str) -> Result<i64> {
    let count = select_open("COUNT(*)", workflow);
    let counts: Vec<i64> = session.read(count, |row| row.get()).await?;
    Ok(counts.iter().sum())
}

/// Open entries, each with its id.
pub(crate) async fn open(
    session: &Session,
    workflow: &'static str,
    which: Selection<'_>,
) -> Result<Vec<(i64, Entry)>> {
    let mut select = select_open(&format!("id, {}", COLUMNS[1..8].join(", ")), workflow);
    select.append(match which {
        Selection::Oldest(limit) => sql!(" ORDER BY id LIMIT ?", limit),
        Selection::After(id, limit) => sql!(" AND id > ? ORDER BY id LIMIT ?", id, limit),
        Selection::WithId(id) => sql!(" AND id = ?", id),
        Selection::OfDocument(document) => sql!(" AND document = ?", document),
    });
    let entries = session.read(select, |row| {
        let id = row.get()?;
        let entry = Entry {
            workflow,
            document: row.text()?.into(),
            event: row.text()?,
            occurrence: row.exact()?,
            why: row.word()?,
            data: row.text()?,
            metadata: row.text()?,
            at_micros: row.get()?,
        };
        Ok((id, entry))
    });
    entries.await
}

/// False if somebody else has resolved it.
pub(crate) async fn resolve(
    session: &Session,
    id: i64,
    entry: &Entry,
    resolution: &str,
) -> Result<bool> {
    let update = format!(
        "UPDATE {TABLE} SET resolved_micros = {}, resolution = ? \
         WHERE workflow = ? AND document = ? AND id = ? AND resolved_micros = 0",
        session.now_sql()
    );
    let update = sql!(update, resolution, entry.workflow, &*entry.document, id);
    Ok(session.execute(update).await? == 1)
}
