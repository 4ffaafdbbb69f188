//! Finds documents by the start of their id, and receipts by their key.

use std::collections::BTreeSet;

use super::NEXT_DOCUMENTS;
use crate::store::{Row, Session, Sql, sql};
use crate::{Key, Result};

/// A receipt, as far as it leads to documents.
pub(crate) struct Spent {
    pub key: Key,
    pub at_micros: i64,
    /// JSON: a list of workflows and ids. Empty if it was not traced.
    pub documents: String,
}

/// The first `limit` ids that start with `prefix` and come after `after`, among the documents that
/// onceflow has any record of.
pub(crate) async fn ids_starting_with(
    session: &Session,
    workflow: &str,
    prefix: &str,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<String>> {
    let (beyond, start) = match after.filter(|after| *after >= prefix) {
        Some(after) => (">", after),
        None => (">=", prefix),
    };
    let mut ids = BTreeSet::new();
    for table in ["history", "summaries", "parked", "unsettled"] {
        let select = format!(
            "SELECT document FROM onceflow_{table} WHERE workflow = ? AND document {beyond} ? \
             {NEXT_DOCUMENTS}"
        );
        let select = sql!(select, workflow, start, limit as i64);
        ids.append(&mut session.read(select, Row::text).await?);
    }
    let matching = ids.into_iter().take_while(|id| id.starts_with(prefix));
    Ok(matching.take(limit).collect())
}

const SELECT: &str =
    "SELECT source, seq, at_micros, COALESCE(documents, '') FROM onceflow_receipts WHERE";

async fn read_spent(session: &Session, select: Sql) -> Result<Vec<Spent>> {
    let spent = session.read(select, |row| {
        Ok(Spent {
            key: (row.exact()?, row.exact()?).into(),
            at_micros: row.get()?,
            documents: row.text()?,
        })
    });
    spent.await
}

pub(crate) async fn by_key(session: &Session, key: &Key) -> Result<Option<Spent>> {
    let [source, seq] = [&key.source, &key.seq].map(|part| session.dialect.exact(part));
    let select = sql!(format!("{SELECT} source = ? AND seq = ?"), source, seq);
    Ok(read_spent(session, select).await?.pop())
}

/// No index starts with `seq`, so this reads every key.
pub(crate) async fn by_seq(
    session: &Session,
    seq: &str,
    after_source: &str,
    limit: usize,
) -> Result<Vec<Spent>> {
    let [seq, after] = [seq, after_source].map(|part| session.dialect.exact(part));
    let select = format!("{SELECT} seq = ? AND source > ? ORDER BY source LIMIT ?");
    read_spent(session, sql!(select, seq, after, limit as i64)).await
}
