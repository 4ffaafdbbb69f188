//! Inserts rows into an application's table, many in one statement.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use sea_orm::Value;

use super::{AnyRow, Table};
use crate::store::sets::Insert;
use crate::store::{Session, document_id};
use crate::{Error, Result};

impl Table {
    /// Inserts rows, each given as the columns that it sets, and returns them as they are stored,
    /// in the same order. It needs `Traits::returns_inserted_rows`.
    pub async fn insert(
        &self,
        session: &Session,
        rows: Vec<Vec<(usize, Value)>>,
    ) -> Result<Vec<Arc<dyn AnyRow>>> {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (index, row) in rows.iter().enumerate() {
            let shape: Vec<_> = row
                .iter()
                .map(|(at, value)| (*at, value.is_some()))
                .collect();
            let is_alone = row
                .iter()
                .any(|(_, value)| !self.dialect.writes_in_sets(value));
            sets.entry((shape, is_alone.then_some(index)))
                .or_default()
                .push(index);
        }
        let mut statements = Vec::new();
        let runs = sets.iter().flat_map(|((shape, _), set)| {
            self.split_at_references(set, &rows)
                .into_iter()
                .map(move |run| (shape, run))
        });
        for (shape, indexes) in runs {
            let cells = indexes.iter().flat_map(|&index| &rows[index]);
            statements.extend(
                self.dialect.insert(Insert {
                    table: &self.quoted,
                    fields: shape.iter().map(|(at, _)| self.field(*at)).collect(),
                    values: cells
                        .map(|(at, value)| (self.storable)(*at, value.clone()))
                        .collect(),
                }),
            );
        }
        for statement in &mut statements {
            // A foreign key waits for the row that it refers to.
            statement
                .push(" RETURNING ")
                .push(&self.model_list)
                .is_contended = true;
        }
        let results = session.fetch_all(statements).await?;
        let mut stored = Vec::with_capacity(rows.len());
        for (&index, result) in sets.values().flatten().zip(&results) {
            stored.push((index, (self.decode)(result)?));
        }
        // No database promises the order of the rows that it returns, so it is checked.
        let is_same = |(index, row): &(usize, Arc<dyn AnyRow>)| {
            let mut exact = rows[*index]
                .iter()
                .filter(|(_, value)| document_id::value_text(value).is_some());
            exact.all(|(at, value)| row.value(*at) == *value)
        };
        if results.len() != rows.len() || rows.len() > 1 && !stored.iter().all(is_same) {
            return Err(session.break_with(Error::Database(sea_orm::DbErr::RecordNotInserted)));
        }
        stored.sort_unstable_by_key(|(index, _)| *index);
        Ok(stored.into_iter().map(|(_, row)| row).collect())
    }

    /// A foreign key is checked when its statement ends, so rows that are inserted together could
    /// refer to each other. This starts a new statement at each row that an earlier one may refer to.
    fn split_at_references<'a>(
        &self,
        set: &'a [usize],
        rows: &[Vec<(usize, Value)>],
    ) -> Vec<&'a [usize]> {
        let (mut runs, mut start, mut mentioned) = (Vec::new(), 0, HashSet::new());
        for (at, &index) in set.iter().enumerate().filter(|_| set.len() > 1) {
            let texts = |is_key: bool| {
                let cells = rows[index]
                    .iter()
                    .filter(move |(column, _)| self.key.contains(column) == is_key);
                cells.filter_map(|(_, value)| document_id::value_text(value))
            };
            if texts(true).any(|part| mentioned.contains(&part)) {
                runs.push(&set[std::mem::replace(&mut start, at)..at]);
                mentioned.clear();
            }
            mentioned.extend(texts(false));
        }
        runs.push(&set[start..]);
        runs
    }
}
