//! Changes to the application's rows, and the guarded updates that write them.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use sea_orm::Value;

use super::documents::{AnyRow, Table};
use crate::store::sets::{Keys, Update};
use crate::store::{DocumentId, Shape, Sql, value_text, whole_number};

pub(crate) use crate::store::sets::Role;

/// A CASE is searched once for each row, so this bounds a cost that grows as its square.
const MAX_ROWS_PER_UPDATE: usize = 256;

/// What one transition, `take` or `give` does to one row.
pub(crate) struct RowChange {
    pub table: Arc<Table>,
    pub id: DocumentId,
    pub before: Arc<dyn AnyRow>,
    /// Each column by its position in the entity.
    pub cells: Vec<(Role, usize, Value)>,
}

/// An UPDATE, and the number of rows that its guard must let through.
pub(super) struct Guarded {
    pub sql: Sql,
    pub table: &'static str,
    pub rows: RangeInclusive<u64>,
}

impl RowChange {
    /// Whether the row certainly differs afterwards.
    pub(super) fn alters_row(&self) -> bool {
        self.cells.iter().any(|(role, column, value)| match role {
            Role::Guard | Role::AtLeast => false,
            Role::Add => whole_number(value) != Some(0),
            // A value of another type may be rounded to the one that is stored.
            Role::Set => value_text(value).is_some() && self.before.value(*column) != *value,
        })
    }

    /// Whether the database will hold exactly the values that are written, or refuse them. It may
    /// round, pad or reorder others, so a later command has to read the row again.
    pub fn is_stored_exactly(&self, except: Option<usize>) -> bool {
        let mut written = self.cells.iter().filter(|cell| Some(cell.1) != except);
        written.all(
            |(_, column, value)| match (value, self.before.value(*column)) {
                (Value::Decimal(Some(new)), Value::Decimal(Some(old))) => {
                    let fits_float = new.mantissa().abs() < 10_i128.pow(15);
                    new.scale() == old.scale()
                        && (fits_float || !self.table.dialect.traits().stores_decimals_as_floats)
                }
                (Value::String(Some(text)), _) => !text.ends_with(' '),
                (Value::Bool(_), _) => true,
                _ => !value.is_some() || value_text(value).is_some(),
            },
        )
    }

    /// Makes the update fail if a number that it replaces has changed since it was read, or one
    /// that it takes from has become too small.
    pub(super) fn guard_numbers(&mut self) {
        let guard = |(role, column, value): &(Role, usize, Value)| match (
            role,
            self.before.value(*column),
            value,
        ) {
            (Role::Add, _, Value::BigInt(Some(change))) if *change < 0 => {
                Some((Role::AtLeast, *column, (-change).into()))
            }
            (Role::Set, old, _)
                if whole_number(&old).is_some() || matches!(old, Value::Decimal(Some(_))) =>
            {
                Some((Role::Guard, *column, old))
            }
            _ => None,
        };
        let guards: Vec<_> = self.cells.iter().filter_map(guard).collect();
        self.cells.extend(guards);
    }

    /// Merges the next change to the same row into this one, if skipping the version in between can
    /// make no difference: no constraint checks the columns that change, and the database cannot
    /// refuse their values.
    fn absorb(&mut self, next: &mut Self, shape: &Shape) -> bool {
        let can_skip =
            |((role, column, value), later): (&(Role, usize, Value), &(Role, usize, Value))| {
                let is_harmless = whole_number(value).is_some()
                    || matches!(value, Value::Bool(Some(_)))
                    || is_time(value);
                let is_checked = shape.checked.contains(&self.table.column_names[*column]);
                let stays =
                    *role != Role::Add && *value == later.2 && *value == self.before.value(*column);
                (*role, *column) == (later.0, later.1)
                    && (stays || *role != Role::Guard && is_harmless && !is_checked)
            };
        let is_alike =
            Arc::ptr_eq(&self.table, &next.table) && self.cells.len() == next.cells.len();
        if !is_alike || !self.cells.iter().zip(&next.cells).all(can_skip) {
            return false;
        }
        for ((role, _, value), (.., later)) in self.cells.iter_mut().zip(next.cells.drain(..)) {
            *value = match (role, &*value, later) {
                (Role::Add, Value::BigInt(Some(first)), Value::BigInt(Some(second))) => {
                    first.saturating_add(second).into()
                }
                (.., later) => later,
            };
        }
        true
    }
}

fn is_time(value: &Value) -> bool {
    use Value::*;
    matches!(
        value,
        ChronoDateTime(Some(_))
            | ChronoDateTimeUtc(Some(_))
            | ChronoDateTimeLocal(Some(_))
            | ChronoDateTimeWithTimeZone(Some(_))
            | TimeDateTime(Some(_))
            | TimeDateTimeWithTimeZone(Some(_))
    )
}

/// Sorts changes into rounds: the first change of every row, then the second, and so on. Every
/// version of a row is written, so its constraints see each, unless its table's `shape` is known
/// and shows that there is no need.
pub(super) fn into_rounds<'a>(
    changes: Vec<RowChange>,
    shape: impl Fn(&Table) -> Option<&'a Shape>,
) -> Vec<Vec<RowChange>> {
    let mut rounds = Vec::<Vec<RowChange>>::new();
    let mut latest = HashMap::<_, (usize, usize)>::with_capacity(changes.len());
    for mut change in changes {
        let row = (change.table.name, change.id.text.clone());
        let round = match latest.get(&row) {
            Some(&(round, at)) => {
                let earlier = &mut rounds[round][at];
                if shape(&change.table).is_some_and(|shape| earlier.absorb(&mut change, shape)) {
                    continue;
                }
                round + 1
            }
            None => 0,
        };
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        latest.insert(row, (round, rounds[round].len()));
        rounds[round].push(change);
    }
    rounds
}

/// One `UPDATE … WHERE id = ? AND state = previous` for each set of rows that write the same columns
/// of one table, in the order of each set's first change. No row may come twice.
pub(super) fn updates(changes: Vec<RowChange>) -> Vec<Guarded> {
    let mut sets = BTreeMap::<_, (usize, Vec<_>)>::new();
    for (index, change) in changes.into_iter().enumerate() {
        let cells = || change.cells.iter();
        let shape: Vec<_> = cells()
            .map(|(role, at, value)| (*role, *at, value.is_some()))
            .collect();
        let is_alone = cells().any(|(.., value)| !change.table.dialect.writes_in_sets(value));
        let set = (Arc::as_ptr(&change.table), shape, is_alone.then_some(index));
        sets.entry(set)
            .or_insert((index, Vec::new()))
            .1
            .push(change);
    }
    let mut sets: Vec<_> = sets.into_values().collect();
    sets.sort_unstable_by_key(|(first, _)| *first);
    let chunks = sets
        .iter()
        .flat_map(|(_, set)| set.chunks(MAX_ROWS_PER_UPDATE));
    chunks.map(update).collect()
}

fn update(changes: &[RowChange]) -> Guarded {
    let table = &*changes[0].table;
    let column = |(index, (role, at, _)): (usize, &(Role, usize, Value))| {
        let values = changes
            .iter()
            .map(|change| (table.storable)(*at, change.cells[index].2.clone()));
        (*role, table.field(*at), values.collect())
    };
    let fields = table.key_fields();
    let values = changes
        .iter()
        .flat_map(|change| change.id.values.iter().cloned());
    let mut sql = table.dialect.update(Update {
        table: &table.by_key(changes.len()),
        keys: Keys {
            fields: &fields,
            values: values.collect(),
        },
        columns: changes[0].cells.iter().enumerate().map(column).collect(),
    });
    (sql.is_counted, sql.is_on_users_table) = (true, true);
    let counts_all = table.dialect.traits().counts_unchanged_rows;
    let certain = changes
        .iter()
        .filter(|change| counts_all || change.alters_row());
    Guarded {
        sql,
        table: table.name,
        rows: certain.count() as u64..=changes.len() as u64,
    }
}
