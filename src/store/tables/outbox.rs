//! `onceflow_outbox` holds effects until they are settled, and `onceflow_delivered` afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::Result;
use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Dialect, Row, Session, Sql, due, sql};

const OUTBOX: &str = "onceflow_outbox";
const DELIVERED: &str = "onceflow_delivered";
const PENDING: &str = "document, id, effect_id, effect, delivery, at_micros";

/// How an effect may be handed over.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Guarantee {
    AtLeastOnce,
    AtMostOnce,
    /// At most once, and that once has begun.
    Started,
}

/// What has become of an effect.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fate {
    /// It is in the outbox.
    Pending,
    /// Its handler returned `Ok`.
    Delivered,
    /// It was a dead letter, and an operator gave it up.
    Discarded,
}

pub(crate) struct New {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub json: String,
    pub guarantee: Guarantee,
}

#[derive(Clone)]
pub(crate) struct Pending {
    pub document: Arc<str>,
    /// Orders one document's effects.
    pub position: i64,
    pub id: Uuid,
    pub json: String,
    pub guarantee: Guarantee,
    pub at_micros: i64,
}

/// Writes the effects, and makes their documents due.
pub(super) fn insert(dialect: &dyn Dialect, effects: Vec<New>, now: i64) -> Vec<Sql> {
    let mut counts = BTreeMap::new();
    for effect in &effects {
        *counts
            .entry((effect.workflow, effect.document.clone()))
            .or_insert(0) += 1;
    }
    let row = |New {
                   workflow,
                   document,
                   json,
                   guarantee,
               }| {
        let (id, guarantee) = (Uuid::now_v7(), <&str>::from(guarantee));
        [
            workflow.into(),
            (&*document).into(),
            id.into(),
            json.into(),
            guarantee.into(),
            now.into(),
        ]
    };
    let columns = [
        "workflow",
        "document",
        "effect_id",
        "effect",
        "delivery",
        "at_micros",
    ];
    let mut writes = Insert::rows(dialect, OUTBOX, &columns, effects.into_iter().map(row));
    writes.extend(due::add_effects(dialect, counts, now));
    writes
}

fn read_pending(row: &mut Row) -> Result<Pending> {
    Ok(Pending {
        document: row.text()?.into(),
        position: row.get()?,
        id: row.get()?,
        json: row.text()?,
        guarantee: row.word()?,
        at_micros: row.get()?,
    })
}

/// Every pending effect of these documents, in order.
pub(crate) async fn all_pending(
    session: &Session,
    workflow: &str,
    documents: &[&str],
) -> Result<Vec<Pending>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let select = dialect.select(
        PENDING,
        &dialect.through(OUTBOX, "PRIMARY"),
        keys,
        sql!(" AND workflow = ?", workflow),
    );
    let mut pending: Vec<_> = session.read(select, read_pending).await?;
    pending.sort_unstable_by_key(|effect| effect.position);
    Ok(pending)
}

pub(crate) async fn first_pending(
    session: &Session,
    workflow: &str,
    document: &str,
    limit: i64,
) -> Result<Vec<Pending>> {
    let table = session.dialect.through(OUTBOX, "PRIMARY");
    let select = format!(
        "SELECT {PENDING} FROM {table} WHERE workflow = ? AND document = ? ORDER BY id LIMIT ?"
    );
    session
        .read(sql!(select, workflow, document, limit), read_pending)
        .await
}

pub(crate) async fn set_guarantee(
    session: &Session,
    workflow: &str,
    effect: &Pending,
    to: Guarantee,
) -> Result<()> {
    let update =
        format!("UPDATE {OUTBOX} SET delivery = ? WHERE workflow = ? AND document = ? AND id = ?");
    session
        .execute(sql!(
            update,
            <&str>::from(to),
            workflow,
            &*effect.document,
            effect.position
        ))
        .await
        .map(drop)
}

/// Statements that move effects out of the outbox. The caller holds their `onceflow_due` rows.
pub(crate) fn settle(
    dialect: &dyn Dialect,
    workflow: &str,
    effects: &[&Pending],
    fate: Fate,
    now: i64,
) -> Vec<Sql> {
    const KEY: &[Field] = &[
        Field::plain("workflow"),
        Field::plain("document"),
        Field::plain("id"),
    ];
    let key = |effect: &&Pending| {
        [
            workflow.into(),
            (&*effect.document).into(),
            effect.position.into(),
        ]
    };
    let row = |effect: &&Pending| {
        let [workflow, document, position] = key(effect);
        let (json, fate) = (effect.json.as_str(), <&str>::from(fate));
        [
            workflow,
            document,
            position,
            effect.id.into(),
            json.into(),
            fate.into(),
            effect.at_micros.into(),
            now.into(),
        ]
    };
    let columns = [
        "workflow",
        "document",
        "outbox_id",
        "effect_id",
        "effect",
        "fate",
        "emitted_micros",
        "at_micros",
    ];
    let mut writes = Insert::rows(dialect, DELIVERED, &columns, effects.iter().map(row));
    writes.extend(effects.chunks(512).map(|effects| {
        let keys = match dialect.traits().serial_is_key {
            true => Keys {
                fields: &KEY[2..],
                values: effects.iter().map(|e| e.position.into()).collect(),
            },
            false => Keys {
                fields: KEY,
                values: effects.iter().flat_map(key).collect(),
            },
        };
        dialect.delete(OUTBOX, keys, Sql::default())
    }));
    writes
}

/// A document's effects in order, settled and pending: id, JSON, fate and when it was emitted.
pub(crate) async fn of_document(
    session: &Session,
    workflow: &str,
    document: &str,
) -> Result<Vec<(Uuid, String, Fate, i64)>> {
    let select = format!(
        "SELECT effect_id, effect, fate, emitted_micros, 0 AS part, at_micros, outbox_id \
         FROM {DELIVERED} WHERE workflow = ? AND document = ? UNION ALL \
         SELECT effect_id, effect, 'pending', at_micros, 1, 0, id FROM {OUTBOX} WHERE workflow = ? AND document = ? \
         ORDER BY part, at_micros, outbox_id, emitted_micros"
    );
    let select = sql!(select, workflow, document, workflow, document);
    session
        .read(select, |row| {
            Ok((row.get()?, row.text()?, row.word()?, row.get()?))
        })
        .await
}

pub(crate) async fn prune(session: &Session, before_micros: i64, limit: i64) -> Result<u64> {
    let delete = session.dialect.delete_oldest(
        [
            DELIVERED,
            "workflow, document, effect_id",
            "at_micros",
            "true",
        ],
        before_micros,
        limit,
    );
    session.execute(delete).await
}
