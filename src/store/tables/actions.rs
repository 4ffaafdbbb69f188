//! `onceflow_actions`: what operators have done, who did it, and why.

use crate::Result;
use crate::store::sets::Insert;
use crate::store::{Row, Session, Sql, sql};

const TABLE: &str = "onceflow_actions";
const COLUMNS: &[&str; 9] = &[
    "workflow",
    "document",
    "id",
    "kind",
    "detail",
    "who",
    "why",
    "result",
    "at_micros",
];

pub(crate) struct StoredAction {
    pub workflow: String,
    pub document: String,
    pub id: String,
    pub kind: String,
    /// JSON, as is `result`.
    pub detail: String,
    pub who: String,
    pub why: String,
    pub result: String,
    pub at_micros: i64,
}

pub(crate) async fn insert(session: &Session, entry: StoredAction) -> Result<()> {
    let row = [
        entry.workflow.into(),
        entry.document.into(),
        entry.id.into(),
        entry.kind.into(),
        entry.detail.into(),
        entry.who.into(),
        entry.why.into(),
        entry.result.into(),
        entry.at_micros.into(),
    ];
    let insert = Insert::rows(session.dialect, TABLE, COLUMNS, [row]);
    session.execute_all(insert).await.map(drop)
}

fn read(row: &mut Row) -> Result<StoredAction> {
    Ok(StoredAction {
        workflow: row.text()?,
        document: row.text()?,
        id: row.text()?,
        kind: row.text()?,
        detail: row.text()?,
        who: row.text()?,
        why: row.text()?,
        result: row.text()?,
        at_micros: row.get()?,
    })
}

async fn select(session: &Session, condition: Sql) -> Result<Vec<StoredAction>> {
    let mut select = sql!(format!("SELECT {} FROM {TABLE} WHERE ", COLUMNS.join(", ")));
    select.append(condition);
    session.read(select, read).await
}

pub(crate) async fn find(
    session: &Session,
    workflow: &str,
    document: &str,
    id: &str,
) -> Result<Option<StoredAction>> {
    let key = "workflow = ? AND document = ? AND id = ?";
    let mut found = select(session, sql!(key, workflow, document, id)).await?;
    Ok(found.pop())
}

/// The latest entries that come before this time and id, of one workflow and document or of all.
pub(crate) async fn latest(
    session: &Session,
    document: Option<(&str, &str)>,
    (micros, id): (i64, &str),
    limit: usize,
) -> Result<Vec<StoredAction>> {
    let before = "at_micros <= ? AND (at_micros < ? OR id < ?)";
    let mut condition = sql!(before, micros, micros, id);
    if let Some((workflow, document)) = document {
        condition.append(sql!(
            " AND workflow = ? AND document = ?",
            workflow,
            document
        ));
    }
    let order = " ORDER BY at_micros DESC, id DESC LIMIT ?";
    condition.append(sql!(order, limit as i64));
    select(session, condition).await
}
