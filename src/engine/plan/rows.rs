//! The application's rows as a plan sees them, and when a request cannot share them with others.

use std::sync::Arc;

use sea_orm::{Condition, EntityTrait};

use super::cache::{Filter, LockedRow, Slot};
use super::{Plan, Stop, Undo};
use crate::Error;
use crate::engine::request::UserSql;
use crate::store::DocumentId;
use crate::store::changes::RowChange;
use crate::store::documents::{AnyRow, Found, Table};

/// What a request wants of a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Rules read all of it.
    Document,
    /// A `take` or a `give` reads one integer.
    Counter,
}

impl Plan<'_> {
    /// The row as the requests so far have left it, or `None` if it does not exist.
    pub(super) fn row(
        &mut self,
        table: &Arc<Table>,
        id: &DocumentId,
        access: Access,
    ) -> Result<Option<Found>, Stop> {
        let at = self.cache.table(table);
        let has_no_triggers = self.refuse_triggers(at);
        if !matches!(has_no_triggers, Err(Stop::CannotShare(_))) {
            self.cache.tables[at].want_row(id, access == Access::Document);
        }
        has_no_triggers?;
        let row = match self.cache.tables[at].slot(&id.text).ok_or(Stop::Unread)? {
            Slot::Locked(row) => row.clone(),
            Slot::Missing => return self.refuse_new_document(table, id).map(|()| None),
            Slot::Held | Slot::Spelled(_) => return Err(Stop::Held),
        };
        self.refuse_changed_twin(at, &row.found.id)?;
        if self.is_batch && self.is_out_of_date(at, &row, access)? {
            return Err(Stop::CannotShare(None));
        }
        Ok(Some(row.found))
    }

    /// Sends the request alone if the table has triggers. A trigger can read and change any row,
    /// even at COMMIT, so it could see the other requests' writes or miss them.
    pub(super) fn refuse_triggers(&mut self, table: usize) -> Result<(), Stop> {
        if self.is_batch
            && *self.cache.tables[table]
                .has_triggers
                .want()
                .ok_or(Stop::Unread)?
        {
            return Err(Stop::CannotShare(Some(UserSql::Triggers)));
        }
        Ok(())
    }

    /// Stops a request that finds a row missing when the plan may be about to insert that row.
    fn refuse_new_document(&self, table: &Table, id: &DocumentId) -> Result<(), Stop> {
        let mut new = self
            .new_documents
            .iter()
            .filter(|new| new.table().quoted == table.quoted);
        if self.is_batch {
            return new.next().map_or(Ok(()), |_| Err(Stop::CannotShare(None)));
        }
        match new.any(|new| new.id().is_some_and(|new| new.text == id.text)) {
            false => Ok(()),
            true => Err(Error::Misuse(format!(
                "a link leads to row `{}` of `{}`, which the same command is creating; give the \
                 new row its values directly, or emit an effect that sends the second command",
                id.text, table.name
            ))
            .into()),
        }
    }

    /// Stops a request if the plan has changed this row through another entity for the same table.
    /// Each entity has its own cached copy, so this one would be out of date.
    fn refuse_changed_twin(&self, at: usize, id: &DocumentId) -> Result<(), Stop> {
        let (tables, table) = (&self.cache.tables, &self.cache.tables[at].table);
        let mut twins = tables
            .iter()
            .filter(|twin| !Arc::ptr_eq(&twin.table, table) && twin.table.quoted == table.quoted);
        if !twins
            .any(|twin| matches!(twin.slot(&id.text), Some(Slot::Locked(copy)) if copy.changes > 0))
        {
            return Ok(());
        }
        Err(match self.is_batch {
            true => Stop::CannotShare(None),
            false => Stop::Failed(Error::Misuse(format!(
                "one command changes row `{}` of `{}` through two entities; use the same one for both",
                id.text, table.name
            ))),
        })
    }

    /// Whether an earlier request has changed the row in a way that the database may store
    /// differently, as by rounding a value or computing a column. Rules must see what is really
    /// stored, so the next request has to read the row again.
    fn is_out_of_date(&mut self, at: usize, row: &LockedRow, access: Access) -> Result<bool, Stop> {
        if row.changes == 0 || access == Access::Counter {
            return Ok(false);
        }
        Ok(row.is_inexact
            || self.cache.tables[at]
                .shape
                .want()
                .ok_or(Stop::Unread)?
                .settles_later)
    }

    /// Plans a change to a row, and updates the cached copy. `clock` is the position of the
    /// `UPDATED_AT` column, if there is one. Rounding of that column does not count as inexact.
    pub(super) fn change_row(
        &mut self,
        change: RowChange,
        after: Arc<dyn AnyRow>,
        clock: Option<usize>,
    ) {
        let at = self.cache.table(&change.table);
        if let Some(Slot::Locked(row)) = self.cache.tables[at].rows.get_mut(&change.id.text) {
            self.undo_log.push(Undo::Row(
                at,
                change.id.text.clone(),
                Slot::Locked(row.clone()),
            ));
            row.found.row = Ok(after);
            row.changes += 1;
            row.is_inexact |= self.is_batch && !change.is_stored_exactly(clock);
        }
        self.writes.rows.push(change);
    }

    /// Whether a locked row matches a sweep's condition.
    pub(super) fn matches<E: EntityTrait>(
        &mut self,
        table: &Arc<Table>,
        id: &DocumentId,
        condition: &Arc<Condition>,
    ) -> Result<bool, Stop> {
        let at = self.cache.table(table);
        let cached = &mut self.cache.tables[at];
        // SQL cannot see a change that is only planned.
        if matches!(cached.slot(&id.text), Some(Slot::Locked(row)) if row.changes > 0) {
            return Err(Stop::CannotShare(None));
        }
        let known = cached
            .filters
            .iter()
            .position(|known| Arc::ptr_eq(&known.condition, condition));
        let known = known.unwrap_or_else(|| {
            cached.filters.push(Filter {
                condition: condition.clone(),
                query: Table::filter_query::<E>,
                wanted: Vec::new(),
                matches: Default::default(),
            });
            cached.filters.len() - 1
        });
        let filter = &mut cached.filters[known];
        filter.matches.get(&id.text).copied().ok_or_else(|| {
            filter.wanted.push(id.clone());
            Stop::Unread
        })
    }
}
