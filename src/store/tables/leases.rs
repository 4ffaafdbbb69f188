//! `onceflow_leases`: names that belong to an owner until a time.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use sea_orm::Value;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::Result;
use crate::store::sets::Insert;
use crate::store::{Lock, Row, Session, Sql, clock, sql, value_text};

const TABLE: &str = "onceflow_leases";
const COLUMNS: &[&str; 5] = &["kind", "scope", "name", "owner", "expires_micros"];
const KEY: &str = "scope, kind, name";

/// How long the database remembers who last passed a fence. A fence's expiry tells when that was.
const FENCE_MEMORY: Duration = Duration::from_hours(7 * 24);

/// The owner of a message that has been processed. Real owners are hexadecimal.
pub(crate) const DONE: &str = "done";
/// The owner of a token.
pub(crate) const NOBODY: &str = "nobody";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum LeaseKind {
    Lock,
    Fence,
    Token,
    Seen,
    Row,
    Rate,
    #[cfg(feature = "testing")]
    Clock,
    #[cfg(feature = "http")]
    Request,
}

/// What a lease is on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseId {
    pub kind: LeaseKind,
    pub scope: String,
    pub name: String,
}

/// What came of asking for a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grant {
    Won,
    Held,
    Done,
}

impl Grant {
    pub fn refused_by(owner: &str) -> Self {
        if owner == DONE {
            Self::Done
        } else {
            Self::Held
        }
    }
}

pub(crate) fn new_owner() -> String {
    hex::encode(Uuid::new_v4())
}

/// `statement`, for the leases of the same kind and scope as `id`.
fn in_scope(session: &Session, mut statement: Sql, id: &LeaseId) -> Sql {
    let (scope, kind) = (session.dialect.exact(&id.scope), <&str>::from(id.kind));
    statement.append(sql!(" WHERE scope = ? AND kind = ?", scope, kind));
    statement
}

/// `statement`, for one lease if it also meets `condition`.
fn on(session: &Session, statement: Sql, id: &LeaseId, condition: Sql) -> Sql {
    let mut statement = in_scope(session, statement, id);
    statement
        .append(sql!(" AND name = ?", session.dialect.exact(&id.name)))
        .append(condition);
    statement
}

fn live(session: &Session) -> Sql {
    sql!(format!(" AND expires_micros > {}", session.now_sql()))
}

fn held_by(session: &Session, owner: &str) -> Sql {
    let mut condition = live(session);
    condition.append(sql!(" AND owner = ?", owner));
    condition
}

fn select(session: &Session, column: &str) -> Sql {
    let table = session.dialect.through(TABLE, "PRIMARY");
    sql!(format!("SELECT {column} FROM {table}"))
}

fn insert(session: &Session, id: &LeaseId, owner: &str, term: Duration) -> Sql {
    let (dialect, now) = (session.dialect, session.now_sql());
    sql!(
        format!(
            "INSERT INTO {TABLE} ({}) VALUES (?, ?, ?, ?, {now} + ?)",
            COLUMNS.join(", ")
        ),
        <&str>::from(id.kind),
        dialect.exact(&id.scope),
        dialect.exact(&id.name),
        owner,
        clock::micros(term),
    )
}

fn update(session: &Session, owner: &str, term: Duration) -> Sql {
    let table = session.dialect.through(TABLE, "PRIMARY");
    let now = session.now_sql();
    let text = format!("UPDATE {table} SET owner = ?, expires_micros = {now} + ?");
    sql!(text, owner, clock::micros(term))
}

fn upsert(session: &Session, mut insert: Sql, assignments: &str) -> Sql {
    insert.push(&session.dialect.on_conflict(KEY, assignments));
    insert
}

pub(crate) async fn take(
    session: &Session,
    id: &LeaseId,
    owner: &str,
    term: Duration,
) -> Result<Grant> {
    let insert = insert(session, id, owner, term);
    if session.insert_if_absent(insert).await? {
        return Ok(Grant::Won);
    }
    if let Some(holder) = holder(session, id).await? {
        return Ok(Grant::refused_by(&holder));
    }
    let expired = sql!(format!(" AND expires_micros <= {}", session.now_sql()));
    let take_over = on(session, update(session, owner, term), id, expired);
    Ok(match session.execute(take_over).await? {
        0 => Grant::Held,
        _ => Grant::Won,
    })
}

pub(crate) async fn holder(session: &Session, id: &LeaseId) -> Result<Option<String>> {
    let mut select = on(session, select(session, "owner"), id, live(session));
    select.push(session.latest());
    let mut owners: Vec<_> = session.read(select, Row::text).await?;
    Ok(owners.pop())
}

pub(crate) async fn renew(
    session: &Session,
    id: &LeaseId,
    owner: &str,
    term: Duration,
) -> Result<bool> {
    let update = update(session, owner, term);
    let renew = on(session, update, id, held_by(session, owner));
    Ok(session.execute(renew).await? == 1)
}

pub(crate) async fn release(session: &Session, id: &LeaseId, owner: &str) -> Result<bool> {
    let delete = sql!(session.dialect.delete_from(TABLE));
    let release = on(session, delete, id, held_by(session, owner));
    Ok(session.execute(release).await? == 1)
}

/// Gives the lease to `owner`, whoever has it.
pub(crate) async fn assign(
    session: &Session,
    id: &LeaseId,
    owner: &str,
    term: Duration,
) -> Result<()> {
    let assignments = "owner = new(owner), expires_micros = new(expires_micros)";
    let assign = upsert(session, insert(session, id, owner, term), assignments);
    session.execute(assign).await.map(drop)
}

/// Locks a fence's row until the transaction ends, writes `owner` in it, and returns the previous
/// owner, or an empty text. The row keeps both owners, so that one statement can write the new one
/// and return the old.
///
/// `None` means that another owner passed the fence while `owner` believed that it `held` the lock.
pub(crate) async fn pass_fence(
    session: &Session,
    id: &LeaseId,
    owner: &str,
    held: Duration,
) -> Result<Option<String>> {
    let traits = session.dialect.traits();
    let last = format!("substr({TABLE}.owner, 1, {})", owner.len());
    let both = session.dialect.concat("new(owner)", &last);
    // Allows for clocks that run at different rates, count in milliseconds or are on other nodes.
    let surely_held = clock::micros((held - held / 100).saturating_sub(traits.clock_skew));
    // Both give the time of this call. With one writer the store's clock is this host's, but it is
    // read only after the wait to write.
    let (now, offset) = match traits.has_one_writer {
        true => (
            session.clock_offset_micros.to_string(),
            clock::micros(UNIX_EPOCH.elapsed().unwrap_or_default()),
        ),
        false => (session.now_sql(), 0),
    };
    let is_overtaken = format!("{last} <> new(owner) AND {TABLE}.expires_micros > {now} + ?");
    let assignments = format!(
        "owner = CASE WHEN {is_overtaken} THEN {TABLE}.owner ELSE {both} END, \
         expires_micros = new(expires_micros)"
    );
    let mut pass = insert(session, id, owner, FENCE_MEMORY);
    pass.append(sql!(
        session.dialect.on_conflict(KEY, &assignments),
        offset - surely_held + clock::micros(FENCE_MEMORY)
    ));
    if traits.has_on_conflict {
        pass.push(" RETURNING owner");
    } else if session.execute(pass).await? == 1 {
        // MySQL counts an upsert that updates as two rows, so this was an insert and there is no
        // previous owner.
        return Ok(Some(String::new()));
    } else {
        let lock = sql!(session.dialect.lock(Lock::Wait));
        pass = on(session, select(session, "owner"), id, lock);
    }
    let both: String = session.read(pass, Row::text).await?;
    Ok(both.strip_prefix(owner).map(str::to_owned))
}

/// On a cluster, makes this transaction conflict with any other that marks one of the same rows.
/// A row lock does not, and nor does an update that changes nothing.
pub(super) async fn mark_rows(session: &Session, table: &str, ids: Vec<Vec<Value>>) -> Result<()> {
    let dialect = session.dialect;
    let name = |id: Vec<Value>| {
        let part = |value: Value| value_text(&value).unwrap_or_else(|| value.to_string());
        let parts: Vec<_> = id.into_iter().map(part).collect();
        hex::encode(Sha256::digest(parts.join("/")))
    };
    let names: BTreeSet<_> = ids.into_iter().map(name).collect();
    let (kind, owner) = (<&str>::from(LeaseKind::Row), new_owner());
    let mark = |name| {
        [
            kind.into(),
            table.into(),
            Value::from(name),
            (&owner).into(),
            0_i64.into(),
        ]
    };
    for insert in Insert::rows(dialect, TABLE, COLUMNS, names.into_iter().map(mark)) {
        session
            .execute(upsert(session, insert, "owner = new(owner)"))
            .await?;
    }
    Ok(())
}

/// Adds a token, and drops the scope's oldest others beyond `cap`.
pub(crate) async fn issue(
    session: &Session,
    token: &LeaseId,
    lifetime: Duration,
    cap: u32,
) -> Result<()> {
    let insert = insert(session, token, NOBODY, lifetime);
    session.insert_if_absent(insert).await?;
    // The insert is visible by now, so the last of several racing calls counts them all.
    let mut surplus = in_scope(session, select(session, "name"), token);
    surplus.append(sql!(
        " AND name <> ? ORDER BY expires_micros DESC, name DESC LIMIT 1000 OFFSET ?",
        session.dialect.exact(&token.name),
        i64::from(cap) - 1,
    ));
    for name in session.read::<_, Vec<_>>(surplus, Row::exact).await? {
        let delete = sql!(session.dialect.delete_from(TABLE));
        let old = LeaseId {
            name,
            ..token.clone()
        };
        session.execute(on(session, delete, &old, sql!(""))).await?;
    }
    Ok(())
}

/// Deletes a live token, or turns it into the `next` one.
pub(crate) async fn spend(
    session: &Session,
    token: &LeaseId,
    next: Option<(&str, Duration)>,
) -> Result<bool> {
    let Some((next, lifetime)) = next else {
        return release(session, token, NOBODY).await;
    };
    let mut rename = update(session, NOBODY, lifetime);
    rename.append(sql!(", name = ?", session.dialect.exact(next)));
    let rename = on(session, rename, token, live(session));
    Ok(session.execute(rename).await? == 1)
}

/// The one lease of its kind in a scope. Its expiry is a number that all processes share.
fn shared_number(kind: LeaseKind, scope: &str) -> LeaseId {
    LeaseId {
        kind,
        scope: scope.to_owned(),
        name: NOBODY.to_owned(),
    }
}

async fn read_expiry(session: &Session, id: &LeaseId, lock: Lock) -> Result<Option<i64>> {
    let lock = sql!(session.dialect.lock(lock));
    let select = on(session, select(session, "expires_micros"), id, lock);
    let mut expiries: Vec<_> = session.read(select.contended(), Row::get).await?;
    Ok(expiries.pop())
}

/// Locks a queue's rate limit, and gives the time until which earlier calls have used it up.
pub(crate) async fn lock_rate(session: &Session, queue: &str) -> Result<i64> {
    let id = shared_number(LeaseKind::Rate, queue);
    let create = insert(session, &id, NOBODY, Duration::ZERO);
    session
        .execute(upsert(session, create, "owner = new(owner)").contended())
        .await?;
    Ok(read_expiry(session, &id, Lock::Wait).await?.unwrap_or(0))
}

pub(crate) async fn use_rate_until(session: &Session, queue: &str, micros: i64) -> Result<()> {
    let update = sql!(format!("UPDATE {TABLE} SET expires_micros = ?"), micros);
    let id = shared_number(LeaseKind::Rate, queue);
    session
        .execute(on(session, update, &id, sql!("")))
        .await
        .map(drop)
}

/// A test clock's lease expires this much later than its offset, so that it is never pruned.
#[cfg(feature = "testing")]
const CLOCK_ORIGIN: i64 = 1 << 62;

/// Tells other processes how far a test has moved the clock.
#[cfg(feature = "testing")]
pub(crate) async fn share_clock_offset(session: &Session, offset_micros: i64) -> Result<()> {
    let (id, expiry) = (
        shared_number(LeaseKind::Clock, TABLE),
        CLOCK_ORIGIN + offset_micros,
    );
    session
        .insert_if_absent(insert(session, &id, NOBODY, Duration::ZERO))
        .await?;
    let update = sql!(format!("UPDATE {TABLE} SET expires_micros = ?"), expiry);
    let unless_later = sql!(" AND expires_micros < ?", expiry);
    session
        .execute(on(session, update, &id, unless_later))
        .await
        .map(drop)
}

#[cfg(feature = "testing")]
pub(crate) async fn shared_clock_offset(session: &Session) -> Result<i64> {
    let expiry = read_expiry(session, &shared_number(LeaseKind::Clock, TABLE), Lock::None).await?;
    Ok(expiry.map_or(0, |expiry| (expiry - CLOCK_ORIGIN).max(0)))
}

pub(crate) async fn prune(session: &Session, now_micros: i64, limit: i64) -> Result<u64> {
    let expired = [TABLE, KEY, "expires_micros", "owner <> ''"];
    let delete = session
        .dialect
        .delete_oldest(expired, now_micros + 1, limit);
    session.execute(delete).await
}
