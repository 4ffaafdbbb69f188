//! `onceflow_receipts`: the dedup table.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::store::connection::failure::DbFailure;
use crate::store::sets::{Field, Insert, Keys};
use crate::store::{Dialect, LockWait, Row, Session, Sql, sql};
use crate::{Error, Result};

const TABLE: &str = "onceflow_receipts";
const KEY: &[Field] = &[Field::plain("source"), Field::plain("seq")];
const COLUMNS: &[&str; 7] = &[
    "source",
    "seq",
    "fingerprint",
    "result",
    "body",
    "at_micros",
    "documents",
];
/// How many of `COLUMNS` a replay reads: all but `documents`.
const TO_REPLAY: usize = 6;

/// Who asks, and their id for this request. Each part is 1 to 255 bytes, compared exactly.
///
/// Wherever a key is wanted, a `(source, seq)` pair will do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
pub struct Key {
    /// Who asks: a provider, a client, a queue.
    pub source: String,
    /// Their id for this request.
    pub seq: String,
}

impl<A: Display, B: Display> From<(A, B)> for Key {
    fn from((source, seq): (A, B)) -> Self {
        Self {
            source: source.to_string(),
            seq: seq.to_string(),
        }
    }
}

impl Key {
    pub(crate) fn check(&self) -> Result<()> {
        Error::check_limit("the bytes of a key's source", self.source.len(), 1, 255)?;
        Error::check_limit("the bytes of a key's seq", self.seq.len(), 1, 255)
    }
}

pub(crate) type Fingerprint = [u8; 32];

/// What `body` holds when there is no HTTP body, to show that the receipt is in format 2. Format 1
/// left it empty, and computed some fingerprints differently.
pub(crate) const FORMAT_2: &[u8] = b"2";

/// The `result` and `body` of a receipt whose result has been erased. No other receipt has both.
pub(crate) const ERASED: (&str, &[u8]) = ("null", b"erased");

/// A list of workflows and ids, as `documents` here and `links` in the history hold it.
pub(crate) fn documents_json<'a>(
    documents: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    serde_json::to_string(&Vec::from_iter(documents)).unwrap_or_default()
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub fingerprint: Vec<u8>,
    /// JSON. Empty between `reserve` and `complete`, which only the reserving transaction sees.
    pub result: String,
    /// Bytes that go with the result, such as an HTTP body.
    pub body: Vec<u8>,
    pub at_micros: i64,
}

pub(crate) struct New {
    pub key: Key,
    pub fingerprint: Fingerprint,
    pub result: String,
    /// The workflow and id of the document that it was for, unless a create was refused.
    pub document: Option<(&'static str, Arc<str>)>,
}

pub(crate) enum Reservation {
    Won,
    Spent(Stored),
    /// Another transaction holds the key.
    Held,
}

fn select(dialect: &dyn Dialect, list: &str, keys: &[&Key], ending: &str) -> Sql {
    let parts = keys.iter().flat_map(|key| [&key.source, &key.seq]);
    let keys = Keys {
        fields: KEY,
        values: parts.map(|part| dialect.exact(part)).collect(),
    };
    dialect.select(list, &dialect.through(TABLE, "PRIMARY"), keys, sql!(ending))
}

/// `ending` is empty, or `Session::latest`.
pub(crate) async fn find(
    session: &Session,
    keys: &[&Key],
    ending: &str,
) -> Result<HashMap<Key, Stored>> {
    if keys.is_empty() {
        return Ok(HashMap::new());
    }
    let select = select(
        session.dialect,
        &COLUMNS[..TO_REPLAY].join(", "),
        keys,
        ending,
    );
    session.read(select, read).await
}

/// As `find`, for one key or more, and gives the store's time from the same round trip.
pub(crate) async fn find_with_time(
    session: &Session,
    keys: &[&Key],
) -> Result<(HashMap<Key, Stored>, Option<i64>)> {
    let mut select = select(session.dialect, &COLUMNS[..TO_REPLAY].join(", "), keys, "");
    // No key is empty, so this row cannot be taken for a receipt.
    let (empty, no_bytes) = (|| session.dialect.exact(""), Vec::<u8>::new);
    let time = format!(" UNION ALL SELECT ?, ?, ?, '', ?, {}", session.now_sql());
    select.append(sql!(time, empty(), empty(), no_bytes(), no_bytes()));
    let mut receipts: HashMap<_, _> = session.read(select, read).await?;
    let time = receipts.remove(&Key::from(("", "")));
    Ok((receipts, time.map(|row| row.at_micros)))
}

fn read(row: &mut Row) -> Result<(Key, Stored)> {
    let key = Key {
        source: row.exact()?,
        seq: row.exact()?,
    };
    let stored = Stored {
        fingerprint: row.get()?,
        result: row.text()?,
        body: row.get()?,
        at_micros: row.get()?,
    };
    Ok((key, stored))
}

/// A condition for another table's SELECT: that none of the keys is spent.
pub(crate) fn and_unspent(dialect: &dyn Dialect, keys: &[&Key]) -> Sql {
    let mut condition = sql!(" AND NOT EXISTS (");
    condition.append(select(dialect, "1", keys, "")).push(")");
    condition
}

pub(super) fn insert(dialect: &dyn Dialect, mut receipts: Vec<New>, now: i64) -> Vec<Sql> {
    // In one order everywhere, so that two sets of keys cannot deadlock.
    receipts.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let row = |New {
                   key,
                   fingerprint,
                   result,
                   document,
               }| {
        let (source, seq) = (dialect.exact(&key.source), dialect.exact(&key.seq));
        [
            source,
            seq,
            fingerprint.to_vec().into(),
            result.into(),
            FORMAT_2.into(),
            now.into(),
            documents_json(document.iter().map(|(workflow, id)| (*workflow, &**id))).into(),
        ]
    };
    Insert::rows(dialect, TABLE, COLUMNS, receipts.into_iter().map(row))
}

/// Reserves the key for this transaction before its work runs, by inserting a receipt that has no
/// result yet. Where the database allows, this does not wait for another holder, unless `may_wait`.
pub(crate) async fn reserve(
    session: &Session,
    key: &Key,
    fingerprint: &Fingerprint,
    may_wait: bool,
) -> Result<Reservation> {
    let (dialect, skips_duplicates) = (session.dialect, session.dialect.traits().has_on_conflict);
    let mut insert = sql!(
        format!(
            "INSERT INTO {TABLE} ({}) SELECT ?, ?, ?, '', '', {}",
            COLUMNS[..TO_REPLAY].join(", "),
            session.now_sql()
        ),
        dialect.exact(&key.source),
        dialect.exact(&key.seq),
        fingerprint.to_vec(),
    );
    match (skips_duplicates, may_wait) {
        (true, true) => insert.push(" WHERE true ON CONFLICT DO NOTHING"),
        (true, false) => insert
            .append(dialect.unless_held(lock_number(session, key)))
            .push(" ON CONFLICT DO NOTHING"),
        (false, _) => &mut insert,
    };
    // On MariaDB, waiters for one key deadlock when its holder rolls back, so it never waits.
    let wait = Some(LockWait::Never);
    let inserted = if dialect.traits().returns_inserted_rows {
        // The work that follows often needs the time.
        insert.push(" RETURNING at_micros");
        let rows = session
            .attempt_built(insert.into_statement(dialect), wait)
            .await?;
        rows.map(|rows| {
            session.note_time(rows.first().and_then(|row| row.try_get_by_index(0).ok()));
            rows.len() as u64
        })
    } else {
        session.attempt_waiting(insert, wait).await?
    };
    match inserted.map_err(|error| (DbFailure::of(&error), error)) {
        Ok(1) => return Ok(Reservation::Won),
        Ok(_) => {}
        Err((DbFailure::Duplicate, _)) if !skips_duplicates => {}
        Err((DbFailure::LockWait, _)) if !skips_duplicates => {
            // Fails if `innodb_rollback_on_timeout` has ended the transaction.
            let ended = session
                .script("SAVEPOINT onceflow_alive; RELEASE SAVEPOINT onceflow_alive")
                .await;
            return ended
                .map(|()| Reservation::Held)
                .map_err(|_| session.break_with(crate::store::lost_race()));
        }
        Err((_, error)) => return Err(session.break_with(error.into())),
    }
    let mut found = find(session, &[key], session.latest()).await?;
    Ok(found
        .remove(key)
        .map_or(Reservation::Held, Reservation::Spent))
}

/// The number of the key's advisory lock. Such locks are shared by the whole database, so the
/// schema is part of the number, or one tenant's key could block another's.
fn lock_number(session: &Session, key: &Key) -> i64 {
    let hash = Sha256::new()
        .chain_update(session.schema().unwrap_or_default())
        .chain_update([key.source.len() as u8])
        .chain_update(&key.source);
    let hash = hash.chain_update(&key.seq).finalize();
    i64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

/// Stores the result of a key that this transaction has reserved.
pub(crate) async fn complete(
    session: &Session,
    key: &Key,
    result: String,
    body: Vec<u8>,
    documents: String,
) -> Result<()> {
    let (source, seq) = (
        session.dialect.exact(&key.source),
        session.dialect.exact(&key.seq),
    );
    let update = format!(
        "UPDATE {TABLE} SET result = ?, body = ?, documents = ? \
         WHERE source = ? AND seq = ? AND result = ''"
    );
    match session.execute(sql!(update, result, body, documents, source, seq)).await? {
        1 => Ok(()),
        _ => Err(session.break_with(Error::Misuse(
            "the work has hidden its own receipt; if it changes `search_path`, it must change that \
             back, or use `Flow::in_schema`"
                .into(),
        ))),
    }
}

/// Spends a key whose work is already done. False if it was spent before.
#[cfg(feature = "http")]
pub(crate) async fn record(
    session: &Session,
    key: &Key,
    fingerprint: &Fingerprint,
    (result, body, documents): (&str, &[u8], &str),
) -> Result<bool> {
    let (dialect, columns) = (session.dialect, COLUMNS.join(", "));
    let now = session.now_sql();
    let insert = sql!(
        format!("INSERT INTO {TABLE} ({columns}) VALUES (?, ?, ?, ?, ?, {now}, ?)"),
        dialect.exact(&key.source),
        dialect.exact(&key.seq),
        fingerprint.to_vec(),
        result,
        body,
        documents,
    );
    session.insert_if_absent(insert).await
}

pub(crate) async fn prune(session: &Session, before_micros: i64, limit: i64) -> Result<u64> {
    session
        .execute(session.dialect.delete_oldest(
            [TABLE, "source, seq", "at_micros", "true"],
            before_micros,
            limit,
        ))
        .await
}
