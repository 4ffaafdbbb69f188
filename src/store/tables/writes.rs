//! Everything that a set of commands writes, sent in the fewest round trips.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::changes::{self, Guarded, RowChange};
use super::documents::Table;
use super::{
    history, leases, occurrences, outbox, parked, receipts, refusals, summaries, timers, unsettled,
    untimely,
};
use crate::store::{Dialect, Session, Shape, Sql, sql};
use crate::{Error, Result};

/// Declares the lists, so that none can be left out of `counts` or `truncate`.
macro_rules! writes {
    ($($(#[$doc:meta])* $list:ident: $row:ty,)+) => {
        /// Rows in the order in which they were planned.
        #[derive(Default)]
        pub(crate) struct Writes {
            $($(#[$doc])* pub $list: Vec<$row>,)+
        }

        /// The length of each list at one moment.
        pub(crate) struct WriteCounts {
            $(pub $list: usize,)+
        }

        impl Writes {
            pub fn counts(&self) -> WriteCounts {
                WriteCounts { $($list: self.$list.len(),)+ }
            }

            /// Drops what has been planned since `counts` were taken.
            pub fn truncate(&mut self, counts: &WriteCounts) {
                $(self.$list.truncate(counts.$list);)+
            }
        }
    };
}

writes! {
    rows: RowChange,
    receipts: receipts::New,
    history: history::Entry,
    occurrences: occurrences::Settled,
    untimely: untimely::Record,
    unsettled: unsettled::Entry,
    refusals: refusals::RefusedRequest,
    effects: outbox::New,
    /// The last for each document counts.
    timers: timers::NewTimers,
    /// The last for each document counts.
    summaries: summaries::NewSummary,
    parked: parked::Entry,
    unparked: parked::Id,
    /// The workflow and id of each document that has just been inserted.
    created: (&'static str, Arc<str>),
}

/// What the planner knew or assumed of the application's tables.
#[derive(Default)]
pub(crate) struct Assumptions {
    pub shapes: Vec<(Arc<Table>, Shape)>,
    /// The plan holds only if these tables still have no triggers.
    pub without_triggers: Vec<Arc<Table>>,
    /// The order of the changes may matter, so each is written by itself.
    pub is_ordered: bool,
}

/// What a statement's count of rows must be, and what it means if it is not.
enum ExpectedCount {
    Updated(&'static str, RangeInclusive<u64>),
    NoTriggers(Arc<Table>),
    NoPast(&'static str),
}

impl Writes {
    /// Sends the checks, the rows of onceflow's own tables and the guarded updates, in one round
    /// trip where the database allows. It then checks each statement's count of rows.
    pub async fn send(mut self, session: &Session, assumed: &Assumptions, now: i64) -> Result<()> {
        let dialect = session.dialect;
        if dialect.traits().is_cluster {
            self.mark_rows(session).await?;
        }
        for effect in &self.effects {
            session.ring_on_commit(&effect.channel.bell);
        }
        let mut statements = Vec::<(Sql, Option<ExpectedCount>)>::new();
        let mut ask = |mut query: Sql, check| {
            (query.is_query, query.is_counted) = (true, true);
            statements.push((query, Some(check)));
        };
        for table in &assumed.without_triggers {
            ask(
                table.new_triggers_query(session),
                ExpectedCount::NoTriggers(table.clone()),
            );
        }
        // A new document must have no history. If it has, its id belonged to a deleted row, whose
        // records would be taken for its own.
        let mut created = BTreeMap::<_, Vec<_>>::new();
        for (workflow, document) in &self.created {
            created.entry(*workflow).or_default().push(&**document);
        }
        for (workflow, documents) in created {
            let mut past = sql!("SELECT 1 WHERE EXISTS (");
            past.append(history::any(dialect, workflow, &documents))
                .push(") OR EXISTS (")
                .append(summaries::any(dialect, workflow, &documents))
                .push(")");
            ask(past, ExpectedCount::NoPast(workflow));
        }
        let rows = std::mem::take(&mut self.rows);
        statements.extend(
            self.own_tables(dialect, now)
                .into_iter()
                .map(|sql| (sql, None)),
        );

        for (index, round) in rounds(rows, assumed).into_iter().enumerate() {
            let mut must_follow = index > 0 || assumed.is_ordered;
            for Guarded {
                mut sql,
                table,
                rows,
            } in changes::updates(round)
            {
                sql.must_follow = std::mem::take(&mut must_follow);
                statements.push((sql, Some(ExpectedCount::Updated(table, rows))));
            }
        }
        let (statements, checks): (Vec<_>, Vec<_>) = statements.into_iter().unzip();
        let counts = session.execute_all(statements).await?;
        let mut failures = checks
            .into_iter()
            .zip(counts)
            .filter_map(|(check, count)| check?.failure(count));
        failures
            .next()
            .map_or(Ok(()), |error| Err(session.break_with(error)))
    }

    /// On a cluster, makes this transaction conflict with any other that changes the same rows. Row
    /// locks hold on one node only, and nodes detect a conflict only if both transactions really
    /// alter a row. A version that is counted up ensures that, and other rows get a mark in the
    /// lease table.
    async fn mark_rows(&self, session: &Session) -> Result<()> {
        let mut unaltered = BTreeMap::<_, Vec<_>>::new();
        let is_counted_up = |change: &&RowChange| {
            let mut cells = change.cells.iter();
            cells.clone().any(|cell| cell.0 == changes::Role::Guard)
                && cells.any(|cell| cell.0 == changes::Role::Add)
        };
        for change in self.rows.iter().filter(|change| !is_counted_up(change)) {
            unaltered
                .entry(change.table.name)
                .or_default()
                .push(change.id.values.clone());
        }
        for (table, ids) in unaltered {
            leases::mark_rows(session, table, ids).await?;
        }
        Ok(())
    }

    fn own_tables(self, dialect: &dyn Dialect, now: i64) -> Vec<Sql> {
        let mut own = receipts::insert(dialect, self.receipts, now);
        own.extend(occurrences::insert(dialect, self.occurrences));
        own.extend(untimely::insert(dialect, self.untimely));
        own.extend(unsettled::insert(dialect, self.unsettled));
        own.extend(refusals::save(dialect, self.refusals));
        own.extend(history::insert(dialect, self.history));
        own.extend(outbox::insert(dialect, self.effects, now));
        own.extend(timers::write(dialect, self.timers));
        own.extend(summaries::save(dialect, self.summaries));
        own.extend(parked::delete(dialect, &self.unparked));
        own.extend(parked::insert(dialect, self.parked, now));
        own
    }
}

/// Groups the changes into rounds. Those of one round can be written together, and each round
/// follows the one before.
fn rounds(rows: Vec<RowChange>, assumed: &Assumptions) -> Vec<Vec<RowChange>> {
    if !assumed.is_ordered {
        return changes::into_rounds(rows, |table| assumed.shape_of(table));
    }
    // One row's trigger may change the next, and that must not be overwritten unseen.
    let by_itself = |mut change: RowChange| {
        change.guard_numbers();
        vec![change]
    };
    rows.into_iter().map(by_itself).collect()
}

impl Assumptions {
    pub fn shape_of(&self, table: &Table) -> Option<&Shape> {
        let known = self
            .shapes
            .iter()
            .find(|(known, _)| std::ptr::eq(&**known, table));
        known.map(|(_, shape)| shape)
    }
}

impl ExpectedCount {
    fn failure(self, count: u64) -> Option<Error> {
        match self {
            Self::Updated(_, rows) if rows.contains(&count) => None,
            Self::Updated(table, rows) => Some(Error::Database(sea_orm::DbErr::Custom(format!(
                "the guarded update of `{table}` changed {count} of {} locked rows; a trigger or a \
                 row policy may be stopping it, or have changed the row since it was read",
                rows.end()
            )))),
            Self::NoTriggers(_) if count == 0 => None,
            Self::NoTriggers(table) => {
                table.note_triggers(true);
                Some(Error::Conflict(
                    format!("`{}` has a new trigger", table.name).into(),
                ))
            }
            Self::NoPast(workflow) => (count > 0).then_some(Error::IdReused { workflow }),
        }
    }
}
