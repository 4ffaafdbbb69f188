//! One process's view of one workflow, with what the tests do to it and read from it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use onceflow::{Documents, Flow, OutcomeOf, Retention, Why, Workflow};
use sea_orm::{DbBackend, EntityTrait};

use super::orders::{CUSTOMER, OrderEvent, OrderState, new_order, order, product};
use crate::support::Db;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);
pub const PAST_THE_DEADLINE: Duration = Duration::from_secs(73 * 3600);

/// A number that no other call is given.
pub fn fresh() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub struct Desk<W: Workflow> {
    pub flow: Flow,
    pub documents: Documents<W>,
}

pub async fn shop<W: Workflow<Entity = order::Entity>>(db: &Db, workflow: W) -> Desk<W> {
    db.create_table(order::Entity).await;
    db.create_table(product::Entity).await;
    Desk::on(db.flow.clone(), workflow)
}

impl<W: Workflow> Desk<W> {
    pub fn on(flow: Flow, workflow: W) -> Self {
        let documents = flow.register(workflow).unwrap();
        Self { flow, documents }
    }

    /// Runs timers and parked commands. Effects stay in the outbox.
    pub async fn work(&self) {
        self.flow.workers().drain().await.unwrap();
    }

    pub async fn pass(&self, time: Duration) {
        self.flow.fast_forward(time).await.unwrap();
        self.work().await;
    }

    pub async fn deliver(&self) {
        let workers = self.flow.workers().relay(&self.documents, async |_| Ok(()));
        workers.drain().await.unwrap();
    }

    /// Prunes all that can be pruned, and returns the number of history rows.
    pub async fn prune(&self) -> u64 {
        // Only what is older than now goes, and SQLite's clock counts milliseconds.
        tokio::time::sleep(Duration::from_millis(2)).await;
        let retention = Retention {
            receipts: Some(Duration::ZERO),
            effects: Some(Duration::ZERO),
            history: Some(Duration::ZERO),
        };
        self.flow.prune(retention).await.unwrap().history
    }

    pub async fn count_parked(&self) -> usize {
        self.documents.parked(u32::MAX).await.unwrap().len()
    }

    /// The occurrences that wait for a person, oldest first.
    pub async fn listed(&self) -> Vec<(String, Why)> {
        let listed = self
            .documents
            .unsettled(u32::MAX)
            .await
            .unwrap()
            .into_iter();
        listed
            .map(|fact| (fact.occurrence.unwrap_or_default(), fact.why))
            .collect()
    }

    pub async fn effects(&self, id: impl Into<onceflow::IdOf<W>>) -> Vec<W::Effect> {
        let effects = self.documents.effects(id).await.unwrap();
        effects.into_iter().map(|emitted| emitted.effect).collect()
    }

    pub async fn row(&self, id: impl Into<onceflow::IdOf<W>>) -> onceflow::RowOf<W> {
        let row = W::Entity::find_by_id(id.into()).one(self.flow.db()).await;
        row.unwrap().unwrap()
    }
}

impl<W: Workflow<Entity = order::Entity, State = OrderState>> Desk<W> {
    /// Creates an order, and takes it through `events`.
    pub async fn place(&self, id: i64, events: impl IntoIterator<Item = OrderEvent>) {
        self.documents
            .create(("place", id), new_order(id))
            .await
            .unwrap();
        for event in events {
            self.report(id, event).await.applied().unwrap();
        }
    }

    /// Under a new key.
    pub async fn report(&self, id: i64, event: OrderEvent) -> OutcomeOf<W> {
        self.send(id, event, &fresh().to_string()).await
    }

    pub async fn send(&self, id: i64, event: OrderEvent, key: &str) -> OutcomeOf<W> {
        let command = self.documents.fire(id, event).key("test", key);
        command.owner(CUSTOMER).await.unwrap()
    }
}

/// Inserts an order as other code would, with no history and no timer.
pub async fn insert_order(db: &Db, id: i64, state: &str, customer: i32) {
    let columns = "id, state, customer, cents, is_deleted, is_filtered";
    let values = format!("{id}, '{state}', {customer}, 100, FALSE, FALSE");
    db.execute(&format!("INSERT INTO orders ({columns}) VALUES ({values})"))
        .await;
}

/// Hides a table's rows that have `is_filtered` set, by the database's own means.
pub struct Filter<'a> {
    db: &'a Db,
    table: &'static str,
    /// What a process that cannot see those rows connects to.
    url: String,
    /// The name under which `db` sees every row.
    pub whole_table: String,
}

impl<'a> Filter<'a> {
    pub async fn install(db: &'a Db, table: &'static str) -> Self {
        // Roles belong to the server, so tests share this one. It cannot log in.
        const ROLE: &str = "onceflow_test_filtered";
        let mut filter = Self {
            db,
            table,
            url: db.url.clone(),
            whole_table: table.into(),
        };
        match db.backend {
            DbBackend::Postgres => {
                db.execute(&format!(
                    "DO $$ BEGIN CREATE ROLE {ROLE} NOSUPERUSER NOBYPASSRLS;
                     EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$;
                     GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {ROLE};
                     GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {ROLE};
                     ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
                     CREATE POLICY unfiltered ON {table} USING (NOT is_filtered)"
                ))
                .await;
                filter.url += &format!("?options[role]={ROLE}");
            }
            DbBackend::MySql => {
                filter.whole_table = format!("all_{table}");
                filter.put_view_in_place().await;
            }
            _ => {}
        }
        filter
    }

    async fn put_view_in_place(&self) {
        let table = self.table;
        self.execute(&format!(
            "ALTER TABLE {table} RENAME TO all_{table};
                 CREATE VIEW {table} AS SELECT * FROM all_{table} WHERE NOT is_filtered"
        ))
        .await;
    }

    async fn execute(&self, sql: &str) {
        // A read first, or a pooled SQLite connection checks `sql` against the schema that it last saw.
        self.db
            .execute(&format!("SELECT COUNT(*) FROM {}; {sql}", self.table))
            .await;
    }

    pub async fn process<W: Workflow>(&self, workflow: W) -> Desk<W> {
        Desk::on(Flow::connect(&self.url).await.unwrap(), workflow)
    }

    /// Sets the `is_deleted` that `visible` reads.
    pub async fn soft_delete(&self, id: i64, is_deleted: bool) {
        self.set(id, "is_deleted", is_deleted).await;
    }

    /// A SQLite view cannot be updated, so there it stands in for the table only until the row is
    /// shown again, and no row can move meanwhile.
    pub async fn hide(&self, id: i64, is_hidden: bool) {
        let (table, is_sqlite) = (self.table, self.db.backend == DbBackend::Sqlite);
        if is_sqlite && !is_hidden {
            self.execute(&format!(
                "DROP VIEW {table}; ALTER TABLE all_{table} RENAME TO {table}"
            ))
            .await;
        }
        self.set(id, "is_filtered", is_hidden).await;
        if is_sqlite && is_hidden {
            self.put_view_in_place().await;
        }
    }

    async fn set(&self, id: i64, column: &str, value: bool) {
        let update = format!(
            "UPDATE {} SET {column} = {value} WHERE id = {id}",
            self.whole_table
        );
        self.execute(&update).await;
    }
}

/// Waits for something that another task or the database does by itself.
pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..3_000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never happened");
}

macro_rules! assert_is {
    ($value:expr, $pattern:pat) => {
        let value = $value;
        assert!(
            matches!(value, $pattern),
            "expected {}, not {value:?}",
            stringify!($pattern)
        );
    };
}
pub(super) use assert_is;
