//! Writes to any entity that stay right when callers race.
//!
//! Each is decided by the database, in the statement that writes. None runs sea-orm's
//! `before_save` or `before_delete`. Call [`take`] and [`give`] inside
//! [`once`](crate::Flow::once) or a keyed command, or a retry will run them twice.

use std::time::Duration;

use sea_orm::{
    ActiveModelTrait, ColumnTrait, Condition, ConnectionTrait, EntityTrait, IdenStatic,
    PrimaryKeyTrait, Value,
};

use crate::store::rows::{self, checked_amount, largest, overflow};
use crate::{Error, Result, Tx};

type Id<E> = <<E as EntityTrait>::PrimaryKey as PrimaryKeyTrait>::ValueType;
type Column<A> = <<A as ActiveModelTrait>::Entity as EntityTrait>::Column;
type Model<A> = <<A as ActiveModelTrait>::Entity as EntityTrait>::Model;

/// What became of [`update_if_version`].
#[must_use = "the row may not have been updated"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Update {
    /// The row was written, and this is its new version.
    Updated(i64),
    /// The row has another version, and was left alone.
    VersionChanged,
    /// There is no such row.
    NotFound,
}

/// What became of [`take`].
#[must_use = "the amount may not have been taken"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Take {
    /// The amount was subtracted.
    Taken,
    /// Less than the amount remains, and nothing was subtracted.
    NotEnough,
    /// There is no such row.
    NotFound,
}

/// The row that [`insert_or_get`] ended with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_structs, reason = "callers destructure it")]
pub struct Unique<M> {
    /// The row as it is stored.
    pub row: M,
    /// This call inserted it.
    pub is_new: bool,
}

/// Whom [`lock`] keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockFor {
    /// Writers, and every other lock.
    Update,
    /// Writers, and locks for update. On Galera, other locks too.
    Share,
}

/// Writes the fields of `row` that are `Set` and raises `version` by one, if the stored version
/// is `expected`.
pub async fn update_if_version<A: ActiveModelTrait>(
    db: &impl ConnectionTrait,
    mut row: A,
    version: Column<A>,
    expected: i64,
) -> Result<Update> {
    let id = rows::equal(values(&row, rows::primary_key::<A::Entity>())?);
    if expected >= largest(version)? {
        return Err(overflow(version.as_str()));
    }
    for column in rows::primary_key::<A::Entity>().chain([version]) {
        row.not_set(column);
    }
    if rows::update_at_version(db, id.clone(), row, version, expected).await? {
        return Ok(Update::Updated(expected + 1));
    }
    Ok(match rows::exists::<A::Entity>(db, id).await? {
        true => Update::VersionChanged,
        false => Update::NotFound,
    })
}

/// Subtracts `amount` from an integer column, such as stock or a balance, if that much remains:
/// `take::<product::Entity>(tx, sku, product::Column::Stock, 2)`.
///
/// An amount that is negative or above `i64::MAX` is [`Error::Amount`].
pub async fn take<E: EntityTrait>(
    db: &impl ConnectionTrait,
    id: impl Into<Id<E>>,
    column: E::Column,
    amount: impl TryInto<i64>,
) -> Result<Take> {
    largest(column)?;
    let (id, amount) = (rows::with_id::<E>(id.into()), checked_amount(amount)?);
    let enough = id.clone().add(column.gte(amount));
    if amount > 0 && rows::add::<E>(db, enough, column, -amount).await? {
        return Ok(Take::Taken);
    }
    Ok(match rows::exists::<E>(db, id).await? {
        true if amount == 0 => Take::Taken,
        true => Take::NotEnough,
        false => Take::NotFound,
    })
}

/// Adds `amount` to an integer column.
///
/// A row that does not exist is [`Error::RowMissing`]. A negative amount, or a sum that the column
/// cannot hold, is [`Error::Amount`].
pub async fn give<E: EntityTrait>(
    db: &impl ConnectionTrait,
    id: impl Into<Id<E>>,
    column: E::Column,
    amount: impl TryInto<i64>,
) -> Result<()> {
    let (id, amount) = (rows::with_id::<E>(id.into()), checked_amount(amount)?);
    let fits = id.clone().add(column.lte(largest(column)? - amount));
    if amount > 0 && rows::add::<E>(db, fits, column, amount).await? {
        return Ok(());
    }
    match rows::exists::<E>(db, id).await? {
        true if amount > 0 => Err(overflow(column.as_str())),
        true => Ok(()),
        false => Err(Error::RowMissing {
            table: E::default().table_name(),
        }),
    }
}

/// Locks up to 500 rows until `tx` ends, and returns those that exist, by primary key.
///
/// They are locked in that order, so two such calls cannot deadlock. If a row stays held for
/// `wait`, this fails with [`Error::LockHeld`] and `tx` cannot go on. On SQLite the lock is on the
/// whole database, and a transaction's first statement takes it: `wait` applies if that is this
/// one, and otherwise [`Limits::lock_wait`](crate::Limits::lock_wait) does.
pub async fn lock<E: EntityTrait>(
    tx: &Tx,
    ids: impl IntoIterator<Item = impl Into<Id<E>>>,
    purpose: LockFor,
    wait: Duration,
) -> Result<Vec<E::Model>> {
    let each = ids.into_iter().map(|id| rows::with_id::<E>(id.into()));
    let any = each.fold(Condition::any(), Condition::add);
    Error::check_limit("the rows to lock", any.len(), 0, 500)?;
    if any.is_empty() {
        return Ok(Vec::new());
    }
    let _exclusive = tx.exclusive().await?;
    rows::lock::<E>(tx.session(), any, purpose == LockFor::Share, wait).await
}

/// Inserts `row`, or returns the one that has the same values in the columns of `key`.
///
/// Those columns must have a unique index. A clash in another unique index is an error.
pub async fn insert_or_get<A: ActiveModelTrait>(
    tx: &Tx,
    row: A,
    key: impl IntoIterator<Item = Column<A>>,
) -> Result<Unique<Model<A>>> {
    let key = values(&row, key)?;
    Error::check_limit("the columns of a unique key", key.len(), 1, 32)?;
    let _exclusive = tx.exclusive().await?;
    let (row, is_new) = rows::insert_or_get(&tx.context().store, tx.session(), row, key).await?;
    Ok(Unique { row, is_new })
}

/// Deletes a row, and says whether it was there. Of racing callers, one is told so.
pub async fn delete<E: EntityTrait>(
    db: &impl ConnectionTrait,
    id: impl Into<Id<E>>,
) -> Result<bool> {
    rows::delete::<E>(db, rows::with_id::<E>(id.into())).await
}

fn values<A: ActiveModelTrait>(
    row: &A,
    columns: impl IntoIterator<Item = Column<A>>,
) -> Result<Vec<(Column<A>, Value)>> {
    let value = |column: Column<A>| match row.get(column).into_value() {
        Some(value) if value.is_some() => Ok((column, value)),
        _ => Err(Error::Misuse(format!(
            "`{}` identifies the row, so give it a value that is not NULL",
            column.as_str()
        ))),
    };
    columns.into_iter().map(value).collect()
}
