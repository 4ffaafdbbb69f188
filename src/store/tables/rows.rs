//! Guarded statements on the application's own tables.

use std::time::Duration;

use sea_orm::sea_query::{Expr, ExprTrait, IntoValueTuple, OnConflict};
use sea_orm::{
    ActiveModelTrait, ColumnTrait, ColumnType, Condition, ConnectionTrait, EntityTrait,
    FromQueryResult, Iterable, ModelTrait, PrimaryKeyToColumn, QueryFilter, QueryOrder,
    QueryResult, QuerySelect, QueryTrait, Statement, Value,
};

use crate::store::connection::failure::DbFailure;
use crate::store::dialect::WaitLimit;
use crate::store::{Row, Session, Store, leases, lost_race, sql};
use crate::{Error, Result};

/// The shortest limit that is set. Some limits cover the whole statement and not only its wait, so
/// they must leave time for its work.
const LEAST_WAIT: Duration = Duration::from_millis(50);

pub(crate) fn primary_key<E: EntityTrait>() -> impl Iterator<Item = E::Column> {
    E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column)
}

pub(crate) fn equal<C: ColumnTrait>(values: impl IntoIterator<Item = (C, Value)>) -> Condition {
    let each = values.into_iter().map(|(column, value)| column.eq(value));
    each.fold(Condition::all(), Condition::add)
}

pub(crate) fn with_id<E: EntityTrait>(id: impl IntoValueTuple) -> Condition {
    equal(primary_key::<E>().zip(id.into_value_tuple()))
}

pub(crate) async fn exists<E: EntityTrait>(
    db: &impl ConnectionTrait,
    row: Condition,
) -> Result<bool> {
    let select = E::find().select_only().expr(Expr::cust("1")).filter(row);
    Ok(db.query_one(&select.into_query()).await?.is_some())
}

/// Writes `changes` and the next version, if `version` is `expected`.
pub(crate) async fn update_at_version<A: ActiveModelTrait>(
    db: &impl ConnectionTrait,
    row: Condition,
    changes: A,
    version: <A::Entity as EntityTrait>::Column,
    expected: i64,
) -> Result<bool> {
    let update = A::Entity::update_many()
        .set(changes)
        .col_expr(version, Expr::col(version).add(1))
        .filter(row.add(version.eq(expected)));
    Ok(update.exec(db).await?.rows_affected > 0)
}

/// Adds `change` to `column`, if `guard` holds.
pub(crate) async fn add<E: EntityTrait>(
    db: &impl ConnectionTrait,
    guard: Condition,
    column: E::Column,
    change: i64,
) -> Result<bool> {
    let update = E::update_many().col_expr(column, Expr::col(column).add(change));
    Ok(update.filter(guard).exec(db).await?.rows_affected > 0)
}

pub(crate) async fn delete<E: EntityTrait>(
    db: &impl ConnectionTrait,
    row: Condition,
) -> Result<bool> {
    Ok(E::delete_many().filter(row).exec(db).await?.rows_affected > 0)
}

fn models<E: EntityTrait>(rows: &[QueryResult]) -> Result<Vec<E::Model>> {
    let model = |row| Ok(E::Model::from_query_result(row, "")?);
    rows.iter().map(model).collect()
}

async fn fetch<E: EntityTrait>(session: &Session, statement: Statement) -> Result<Vec<E::Model>> {
    let rows = session.attempt_built(statement, session.wait).await?;
    models::<E>(&rows.map_err(|error| session.break_with(error.into()))?)
}

/// The row with this `key`, and whether this call inserted it.
pub(crate) async fn insert_or_get<A: ActiveModelTrait>(
    store: &Store,
    session: &Session,
    row: A,
    key: Vec<(<A::Entity as EntityTrait>::Column, Value)>,
) -> Result<(<A::Entity as EntityTrait>::Model, bool)> {
    let backend = session.backend();
    let mut insert = A::Entity::insert(row).into_query();
    let (mut inserted, mut missing) = (false, lost_race());
    let select = || A::Entity::find().filter(equal(key.clone())).build(backend);
    let traits = session.dialect.traits();
    if !traits.has_on_conflict {
        // MySQL's ways to ignore a duplicate cannot be told from an insert, or hide other errors.
        match session
            .attempt_built(backend.build(&insert), session.wait)
            .await?
        {
            Ok(_) => inserted = true,
            Err(error) if DbFailure::of(&error) == DbFailure::Duplicate => missing = error.into(),
            Err(error) => return Err(session.break_with(error.into())),
        }
    } else {
        let columns = <A::Entity as EntityTrait>::Column::iter();
        let columns = columns.map(|column| column.select_as(column.into_returning_expr(backend)));
        let mut on_conflict = OnConflict::columns(key.iter().map(|(column, _)| *column));
        insert
            .on_conflict(on_conflict.do_nothing().to_owned())
            .returning(sea_orm::sea_query::Query::returning().exprs(columns));
        let rows = match session
            .attempt_built(backend.build(&insert), session.wait)
            .await?
        {
            Ok(rows) => rows,
            Err(error) => {
                let guard = session.break_on_drop();
                // On PostgreSQL two copies of a row can meet in another unique index first.
                let is_race = !traits.has_one_writer
                    && DbFailure::of(&error) == DbFailure::Duplicate
                    && is_committed(store, select()).await;
                guard.disarm();
                return Err(session.break_with(if is_race { lost_race() } else { error.into() }));
            }
        };
        if let Some(row) = models::<A::Entity>(&rows)?.pop() {
            return Ok((row, true));
        }
    }
    let mut select = select();
    select.sql.push_str(session.latest());
    let row = fetch::<A::Entity>(session, select).await?.pop();
    Ok((row.ok_or_else(|| session.break_with(missing))?, inserted))
}

/// Whether another connection finds a row.
async fn is_committed(store: &Store, select: Statement) -> bool {
    let Ok(outside) = store.reader().await else {
        return false;
    };
    matches!(outside.attempt_built(select, None).await, Ok(Ok(rows)) if !rows.is_empty())
}

/// Locks rows in the order of their primary key. `rows` has an alternative for each.
pub(crate) async fn lock<E: EntityTrait>(
    session: &Session,
    rows: Condition,
    shared: bool,
    wait: Duration,
) -> Result<Vec<E::Model>> {
    if !session.dialect.traits().is_cluster {
        return lock_on_this_node::<E>(session, rows, shared, wait).await;
    }
    // On a cluster the rows are also marked, and two transactions that mark a row conflict. So the
    // lock is always exclusive there.
    let locked = lock_on_this_node::<E>(session, rows, false, wait).await?;
    let id = |row: &E::Model| primary_key::<E>().map(|column| row.get(column)).collect();
    let ids = locked.iter().map(id).collect();
    leases::mark_rows(session, E::default().table_name(), ids).await?;
    Ok(locked)
}

/// SQLite has only this lock, which any earlier statement has already taken.
async fn lock_database(session: &Session, wait: Duration) -> Result<()> {
    let begin = async {
        // The pool's busy timeout may be shorter than `wait`.
        while let Err(error) = session.attempt_begin().await? {
            if DbFailure::of(&error) != DbFailure::LockWait {
                return Err(session.break_with(error.into()));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    };
    // Dropped after the timeout has been recorded as the cause.
    let mut begun = std::pin::pin!(begin);
    let waited = tokio::time::timeout(wait.max(LEAST_WAIT), &mut begun).await;
    waited.map_err(|_| session.break_with(Error::LockHeld))?
}

async fn lock_on_this_node<E: EntityTrait>(
    session: &Session,
    rows: Condition,
    shared: bool,
    wait: Duration,
) -> Result<Vec<E::Model>> {
    let (dialect, is_one_row) = (session.dialect, rows.len() == 1);
    let select = primary_key::<E>().fold(E::find().filter(rows), QueryOrder::order_by_asc);
    let mut select = select.build(session.backend());
    if dialect.traits().has_one_writer {
        lock_database(session, wait).await?;
        return fetch::<E>(session, select).await;
    }
    select.sql.push_str(if shared {
        dialect.traits().share_lock
    } else {
        " FOR UPDATE"
    });

    let mut restore = None;
    match dialect.limit_wait(&select.sql, wait.max(LEAST_WAIT)) {
        WaitLimit::InStatement(timed) => select.sql = timed,
        WaitLimit::BySetting(swap) => {
            // Setting the limit and putting it back take two round trips, which a free row can save.
            if is_one_row {
                let mut if_free = select.clone();
                if_free.sql.push_str(" SKIP LOCKED");
                let found = fetch::<E>(session, if_free).await?;
                if !found.is_empty() {
                    return Ok(found);
                }
            }
            let wait_ms = wait.as_millis().clamp(1, i32::MAX as u128);
            let before: String = session
                .read(sql!(swap, wait_ms.to_string()), Row::text)
                .await?;
            restore = Some(sql!(swap, before));
        }
    }
    let rows = session
        .attempt_built(select, None)
        .await?
        .map_err(|error| {
            session.break_with(match DbFailure::of(&error) {
                DbFailure::LockWait => Error::LockHeld,
                _ => error.into(),
            })
        })?;
    if let Some(restore) = restore {
        session.execute(restore).await?;
    }
    models::<E>(&rows)
}

pub(crate) fn checked_amount(amount: impl TryInto<i64>) -> Result<i64> {
    let amount = amount.try_into().ok().filter(|amount| *amount >= 0);
    amount.ok_or_else(|| Error::Amount(format!("an amount must be from 0 to {}", i64::MAX)))
}

/// The most that the entity's field can read back.
pub(crate) fn largest(column: impl ColumnTrait) -> Result<i64> {
    Ok(match column.def().get_column_type() {
        ColumnType::TinyInteger => i8::MAX.into(),
        ColumnType::SmallInteger => i16::MAX.into(),
        ColumnType::Integer => i32::MAX.into(),
        ColumnType::TinyUnsigned => u8::MAX.into(),
        ColumnType::SmallUnsigned => u16::MAX.into(),
        ColumnType::Unsigned => u32::MAX.into(),
        ColumnType::BigInteger | ColumnType::BigUnsigned => i64::MAX,
        _ => {
            let name = column.as_str();
            return Err(Error::Misuse(format!("`{name}` must be an integer column")));
        }
    })
}

pub(crate) fn overflow(column: &str) -> Error {
    Error::Amount(format!("`{column}` is NULL or would overflow"))
}
