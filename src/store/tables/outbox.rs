//! `onceflow_outbox` holds effects until they are settled, and `onceflow_delivered` afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Bell, Dialect, Row, Session, Sql, due, sql};
use crate::{Error, Result};

const OUTBOX: &str = "onceflow_outbox";
const DELIVERED: &str = "onceflow_delivered";
const KEY: &[Field] = &[
    Field::plain("workflow"),
    Field::plain("document"),
    Field::plain("id"),
];

/// Longer JSON is left out when effects are read in sets, which bounds the bytes of a set.
const MAX_INLINE_BYTES: usize = 4096;

/// Starts the name of a subscriber's channel. No other channel's name can have a colon.
const SUBSCRIBER: &str = "subscriber:";

/// How an effect may be handed over.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Guarantee {
    AtLeastOnce,
    AtMostOnce,
    /// At most once, and the one call has already been started.
    Started,
}

/// What has become of an effect.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Fate {
    /// It is in the outbox.
    Pending,
    /// Its handler returned `Ok`.
    Delivered,
    /// Its handler or an operator gave it up.
    Discarded,
}

/// One of a workflow's queues of effects.
#[derive(Debug)]
pub(crate) struct ChannelQueue {
    pub workflow: String,
    /// `None` for the default channel.
    pub name: Option<String>,
    /// It carries transitions to a subscriber. They are in the history, so none is kept once settled.
    pub is_subscriber: bool,
    /// The outbox's `workflow` column for its rows, which keeps each channel in its own order.
    key: String,
    /// Its queue in `onceflow_due`.
    pub queue: String,
    /// Rung when effects have been committed to it.
    pub bell: Bell,
}

/// The queue for the rows that have this in the outbox's `workflow` column.
pub(crate) fn queue(key: &str) -> String {
    format!("effects:{key}")
}

impl ChannelQueue {
    pub fn new(workflow: &str, name: Option<&str>, is_subscriber: bool) -> Self {
        let key = match (name, is_subscriber) {
            (None, _) => workflow.to_owned(),
            (Some(name), false) => format!("{workflow}#{name}"),
            (Some(name), true) => format!("{workflow}#{SUBSCRIBER}{name}"),
        };
        Self {
            workflow: workflow.to_owned(),
            name: name.map(str::to_owned),
            is_subscriber,
            queue: queue(&key),
            key,
            bell: Bell::default(),
        }
    }

    /// The channel that has this queue, whether or not the workflow still declares it.
    pub fn of_queue(workflow: &str, queue: &str) -> Option<Self> {
        let rest = queue.strip_prefix("effects:")?.strip_prefix(workflow)?;
        if rest.is_empty() {
            return Some(Self::new(workflow, None, false));
        }
        let name = rest.strip_prefix('#')?;
        let subscriber = name.strip_prefix(SUBSCRIBER);
        Some(Self::new(
            workflow,
            subscriber.or(Some(name)),
            subscriber.is_some(),
        ))
    }
}

#[derive(Clone)]
pub(crate) struct New {
    pub channel: Arc<ChannelQueue>,
    pub document: Arc<str>,
    pub json: String,
    pub guarantee: Guarantee,
}

pub(crate) struct Pending {
    pub document: Arc<str>,
    /// Orders one document's effects.
    pub position: i64,
    pub id: Uuid,
    /// `None` if it is long or cannot be read. [`take_json`] gives it in any case.
    pub json: Option<String>,
    /// `None` if the row is damaged, or was written by a later version of onceflow.
    pub guarantee: Option<Guarantee>,
    pub at_micros: i64,
}

/// An effect that leaves the outbox.
#[derive(Clone)]
pub(crate) struct Settled {
    pub document: Arc<str>,
    pub position: i64,
    pub fate: Fate,
    pub failures: i64,
    /// Its last failure, or why it was discarded. It may be empty.
    pub error: String,
}

/// Writes the effects, and makes their documents due.
pub(super) fn insert(dialect: &dyn Dialect, mut effects: Vec<New>, now: i64) -> Vec<Sql> {
    let rows = effects.iter_mut().map(|effect| {
        [
            (&effect.channel.key).into(),
            (&*effect.document).into(),
            Uuid::now_v7().into(),
            std::mem::take(&mut effect.json).into(),
            <&str>::from(effect.guarantee).into(),
            now.into(),
        ]
    });
    let columns = [
        "workflow",
        "document",
        "effect_id",
        "effect",
        "delivery",
        "at_micros",
    ];
    let mut writes = Insert::rows(dialect, OUTBOX, &columns, rows);
    let mut counts = BTreeMap::new();
    for effect in &effects {
        *counts
            .entry((&*effect.channel.queue, effect.document.clone()))
            .or_insert(0) += 1;
    }
    writes.extend(due::add_effects(dialect, counts, now));
    writes
}

fn pending_columns() -> String {
    let json =
        format!("CASE WHEN octet_length(effect) <= {MAX_INLINE_BYTES} THEN effect ELSE '' END");
    format!("document, id, effect_id, {json} AS effect, delivery, at_micros")
}

/// A cell that cannot be read becomes `None` in its own row, and does not fail the whole read.
fn read_pending(row: &mut Row) -> Result<Pending> {
    let (document, position, id) = (row.text()?.into(), row.get()?, row.get().ok());
    Ok(Pending {
        document,
        position,
        id: id.unwrap_or_default(),
        json: row.text().ok().filter(|json| !json.is_empty()),
        guarantee: row.word().ok().filter(|_| id.is_some()),
        at_micros: row.get().unwrap_or_default(),
    })
}

/// Every pending effect of these documents, in order.
pub(crate) async fn all_pending(
    session: &Session,
    channel: &ChannelQueue,
    documents: &[&str],
) -> Result<Vec<Pending>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let (table, rest) = (
        dialect.through(OUTBOX, "PRIMARY"),
        sql!(" AND workflow = ?", &channel.key),
    );
    let select = dialect.select(&pending_columns(), &table, keys, rest);
    let mut pending: Vec<_> = session.read(select, read_pending).await?;
    pending.sort_unstable_by_key(|effect| effect.position);
    Ok(pending)
}

/// A document's next `limit` effects after a position, which is 0 for the start.
pub(crate) async fn pending_after(
    session: &Session,
    channel: &ChannelQueue,
    document: &str,
    position: i64,
    limit: i64,
) -> Result<Vec<Pending>> {
    let select = format!(
        "SELECT {} FROM {} WHERE workflow = ? AND document = ? AND id > ? ORDER BY id LIMIT ?",
        pending_columns(),
        session.dialect.through(OUTBOX, "PRIMARY")
    );
    let select = sql!(select, &channel.key, document, position, limit);
    session.read(select, read_pending).await
}

/// Up to `limit` of a channel's effects, of any documents.
pub(crate) async fn sample(
    session: &Session,
    channel: &ChannelQueue,
    limit: i64,
) -> Result<Vec<Pending>> {
    let select = format!(
        "SELECT {} FROM {OUTBOX} WHERE workflow = ? LIMIT ?",
        pending_columns()
    );
    session
        .read(sql!(select, &channel.key, limit), read_pending)
        .await
}

fn on_row(mut statement: Sql, channel: &ChannelQueue, effect: &Pending) -> Sql {
    let condition = " WHERE workflow = ? AND document = ? AND id = ?";
    statement.append(sql!(
        condition,
        &channel.key,
        &*effect.document,
        effect.position
    ));
    statement
}

/// The effect's JSON, which takes a statement if it was not read with the row.
pub(crate) async fn take_json(
    session: &Session,
    channel: &ChannelQueue,
    effect: &mut Pending,
) -> Result<String> {
    if let Some(json) = effect.json.take() {
        return Ok(json);
    }
    let select = on_row(
        sql!(format!("SELECT effect FROM {OUTBOX}")),
        channel,
        effect,
    );
    let json = session.fetch(select).await?.pop().map(|mut row| row.text());
    json.and_then(Result::ok)
        .ok_or_else(|| Error::Encoding("its row cannot be read".into()))
}

pub(crate) async fn set_guarantee(
    session: &Session,
    channel: &ChannelQueue,
    effect: &Pending,
    to: Guarantee,
) -> Result<()> {
    let update = sql!(
        format!("UPDATE {OUTBOX} SET delivery = ?"),
        <&str>::from(to)
    );
    session
        .execute(on_row(update, channel, effect))
        .await
        .map(drop)
}

/// Statements that move effects out of the outbox. The caller holds their `onceflow_due` rows.
/// The database copies each row itself, so the statements stay small however large the effects are.
pub(crate) fn settle(
    dialect: &dyn Dialect,
    channel: &ChannelQueue,
    effects: &[&Settled],
    now: i64,
) -> Vec<Sql> {
    let keys = |effects: &[&Settled]| match dialect.traits().serial_is_key {
        true => Keys {
            fields: &KEY[2..],
            values: effects
                .iter()
                .map(|effect| effect.position.into())
                .collect(),
        },
        false => Keys {
            fields: KEY,
            values: (effects.iter())
                .flat_map(|e| {
                    [
                        (&channel.key).into(),
                        (&*e.document).into(),
                        e.position.into(),
                    ]
                })
                .collect(),
        },
    };
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for &effect in effects.iter().filter(|_| !channel.is_subscriber) {
        let ending = (<&str>::from(effect.fate), effect.failures, &*effect.error);
        alike.entry(ending).or_default().push(effect);
    }
    let (mut writes, table) = (Vec::new(), dialect.through(OUTBOX, "PRIMARY"));
    for ((fate, failures, error), effects) in alike {
        for effects in effects.chunks(512) {
            let insert = format!(
                "INSERT INTO {DELIVERED} (document, outbox_id, effect_id, effect, emitted_micros, \
                 workflow, fate, failures, error, at_micros) \
                 SELECT settled.*, ?, ?, ?, NULLIF(?, ''), ? FROM ("
            );
            let mut insert = sql!(insert, &channel.workflow, fate, failures, error, now);
            let list = "document, id, effect_id, effect, at_micros";
            insert.append(dialect.select(list, &table, keys(effects), Sql::default()));
            insert.push(") AS settled");
            writes.push(insert);
        }
    }
    let delete = |effects| dialect.delete(OUTBOX, keys(effects), Sql::default());
    writes.extend(effects.chunks(512).map(delete));
    writes
}

/// An effect in a document's list, settled or pending.
pub(crate) struct Listed {
    pub id: Uuid,
    pub json: String,
    pub fate: Fate,
    pub emitted_micros: i64,
    pub failures: i64,
    pub error: Option<String>,
}

/// A document's effects on all channels but those of subscribers: first the settled ones, and
/// then the pending ones in order.
pub(crate) async fn of_document(
    session: &Session,
    workflow: &str,
    document: &str,
) -> Result<Vec<Listed>> {
    let rows = due::of_documents(session, workflow, &[document]).await?;
    let named = rows
        .iter()
        .filter_map(|row| ChannelQueue::of_queue(workflow, &row.queue));
    let named = named.filter(|channel| channel.name.is_some() && !channel.is_subscriber);
    let select = format!(
        "SELECT effect_id, effect, fate, emitted_micros, failures, COALESCE(error, ''), \
         0 AS part, at_micros, outbox_id FROM {DELIVERED} WHERE workflow = ? AND document = ? UNION ALL \
         SELECT effect_id, effect, 'pending', at_micros, 0, '', 1, 0, id FROM {OUTBOX} \
         WHERE document = ? AND workflow IN (?"
    );
    let mut select = sql!(select, workflow, document, document, workflow);
    for channel in named {
        select.append(sql!(", ?", channel.key));
    }
    select.push(") ORDER BY part, at_micros, outbox_id, emitted_micros");
    let listed = session.read(select, |row| {
        Ok(Listed {
            id: row.get().unwrap_or_default(),
            json: row.text().unwrap_or_default(),
            fate: row.word()?,
            emitted_micros: row.get()?,
            failures: row.get()?,
            error: row.text().ok().filter(|error| !error.is_empty()),
        })
    });
    listed.await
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
