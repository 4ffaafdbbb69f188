//! Removes one document's payloads from every table, and leaves what commands are judged by.

use super::receipts::{ERASED, FORMAT_2};
use super::story::documents_in;
use crate::store::{Session, sql};
use crate::{Key, Result};

/// A receipt whose request touched the document.
pub(crate) struct Traced {
    pub key: Key,
    pub result: String,
    pub has_body: bool,
}

/// The receipts since a moment that name the document and are not erased yet. Only the time has an
/// index, since another on the documents would slow every command.
pub(crate) async fn traced_receipts(
    session: &Session,
    workflow: &str,
    document: &str,
    since_micros: Option<i64>,
) -> Result<Vec<Traced>> {
    let mention = serde_json::json!([workflow, document]).to_string();
    let escaped = mention
        .replace('!', "!!")
        .replace('%', "!%")
        .replace('_', "!_");
    let mut select = sql!(
        "SELECT source, seq, result, body, documents FROM onceflow_receipts \
         WHERE documents LIKE ? ESCAPE '!'",
        format!("%{escaped}%")
    );
    if let Some(micros) = since_micros {
        select.append(sql!(" AND at_micros >= ?", micros));
    }
    let found = session.read(select, |row| {
        let key = Key::from((row.exact()?, row.exact()?));
        let (result, body): (_, Vec<u8>) = (row.text()?, row.get()?);
        // LIKE may ignore letter case.
        let mut named = documents_in(&row.text()?).into_iter();
        let is_named = named.any(|named| named.workflow == workflow && named.document == document);
        let is_erased = (result.as_str(), &body[..]) == ERASED;
        let has_body = body != FORMAT_2;
        Ok((is_named && !is_erased).then_some(Traced {
            key,
            result,
            has_body,
        }))
    });
    let found: Vec<_> = found.await?;
    Ok(found.into_iter().flatten().collect())
}

/// The key stays spent.
pub(crate) async fn erase_receipt(session: &Session, key: &Key) -> Result<u64> {
    let [source, seq] = [&key.source, &key.seq].map(|part| session.dialect.exact(part));
    let update = "UPDATE onceflow_receipts SET result = ?, body = ? WHERE source = ? AND seq = ?";
    let update = sql!(update, ERASED.0, ERASED.1, source, seq);
    session.execute(update).await
}

/// Gives the number of records that it has emptied or deleted.
pub(crate) async fn erase_records(
    session: &Session,
    workflow: &str,
    document: &str,
) -> Result<u64> {
    let no_payload = "data = '{}', metadata = '{}'";
    let has_payload = "data <> '{}' OR metadata <> '{}'";
    let update = |table: &str, assignments: &str, condition: &str| {
        let table = session
            .dialect
            .through(&format!("onceflow_{table}"), "PRIMARY");
        format!("UPDATE {table} SET {assignments} WHERE ({condition}) AND")
    };
    let delete = |table: &str| format!("{} WHERE", session.dialect.delete_from(table));
    let statements = [
        update("history", no_payload, has_payload),
        update(
            "untimely",
            &format!("{no_payload}, reason = ''"),
            &format!("{has_payload} OR reason <> ''"),
        ),
        update(
            "unsettled",
            &format!("{no_payload}, resolution = ''"),
            &format!("{has_payload} OR resolution <> ''"),
        ),
        delete("onceflow_refusals"),
        delete("onceflow_delivered"),
    ];
    let mut erased = 0;
    for start in statements {
        let statement = format!("{start} workflow = ? AND document = ?");
        erased += session.execute(sql!(statement, workflow, document)).await?;
    }
    Ok(erased)
}

/// Replaces what an operator's action holds, and removes its reason.
pub(crate) async fn erase_action(
    session: &Session,
    entry: &super::actions::StoredAction,
) -> Result<u64> {
    let update = "UPDATE onceflow_actions SET detail = ?, result = ?, why = '' \
        WHERE workflow = ? AND document = ? AND id = ?";
    let (detail, result) = (&entry.detail, &entry.result);
    let update = sql!(
        update,
        detail,
        result,
        &entry.workflow,
        &entry.document,
        &entry.id
    );
    session.execute(update).await
}
