//! What an application would write by hand: one sea-orm transaction for each command.

use std::time::SystemTime;

use onceflow::Key;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr, IsolationLevel,
    QueryResult, SqlErr, SqliteTransactionMode, Statement, TransactionOptions, TransactionTrait,
    Value,
};
use sha2::{Digest, Sha256};

use crate::workflows::LIMIT_CENTS;
use crate::{Result, Scenario};

pub const DUE_COLUMNS: &str = "(queue, document, due_micros, pending, payload, claim, failures, panics, passes, error, at_micros)";
const DATA: &str = r#"{"cents":1}"#;
const MOVE: &str =
    "UPDATE documents SET state = ?, version = version + 1 WHERE id = ? AND state = ?";
const APPLIED: &str = r#"{"outcome":"applied","from":"open","state":"open","version":1}"#;

pub fn statement(
    db: &impl ConnectionTrait,
    text: &str,
    values: impl IntoIterator<Item = Value>,
) -> Statement {
    let backend = db.get_database_backend();
    let number = |(n, part)| {
        if n == 0 {
            String::from(part)
        } else {
            format!("${n}{part}")
        }
    };
    let text = if backend == DbBackend::Postgres {
        text.split('?').enumerate().map(number).collect()
    } else {
        text.to_owned()
    };
    Statement::from_sql_and_values(backend, text, values)
}

macro_rules! execute {
    ($db:expr, $text:expr $(, $value:expr)*) => {
        $db.execute_raw($crate::baseline::statement($db, $text, [$(sea_orm::Value::from($value)),*])).await
    };
}
pub(crate) use execute;

macro_rules! query {
    ($db:expr, $text:expr $(, $value:expr)*) => {
        $db.query_one_raw(statement($db, $text, [$(Value::from($value)),*])).await
    };
}

pub async fn credit(db: &impl ConnectionTrait, account: i64) -> std::result::Result<(), DbErr> {
    execute!(
        db,
        "UPDATE accounts SET credits = credits + 1 WHERE id = ?",
        account
    )
    .map(drop)
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as i64
}

pub fn exact(backend: DbBackend, text: &str) -> Value {
    if backend == DbBackend::Postgres {
        text.as_bytes().into()
    } else {
        text.into()
    }
}

/// Inserts a receipt. If the key is spent already, returns the first result.
pub async fn claim(
    txn: &DatabaseTransaction,
    key: &Key,
    request: &str,
    result: &str,
    now: i64,
) -> Result<Option<String>> {
    let backend = txn.get_database_backend();
    let (source, seq) = (exact(backend, &key.source), exact(backend, &key.seq));
    let fingerprint = Sha256::digest(request).to_vec();
    let insert = match backend {
        DbBackend::MySql => {
            "INSERT INTO onceflow_receipts (source, seq, fingerprint, result, body, at_micros) VALUES (?, ?, ?, ?, '', ?)"
        }
        _ => {
            "INSERT INTO onceflow_receipts (source, seq, fingerprint, result, body, at_micros) VALUES (?, ?, ?, ?, '', ?) ON CONFLICT DO NOTHING"
        }
    };
    let is_new = match execute!(
        txn,
        insert,
        source.clone(),
        seq.clone(),
        fingerprint.clone(),
        result,
        now
    ) {
        Err(error) if matches!(error.sql_err(), Some(SqlErr::UniqueConstraintViolation(_))) => {
            false
        }
        inserted => inserted?.rows_affected() == 1,
    };
    if is_new {
        return Ok(None);
    }
    let select = "SELECT fingerprint, result FROM onceflow_receipts WHERE source = ? AND seq = ?";
    let receipt = query!(txn, select, source, seq)?.ok_or("no receipt")?;
    if receipt.try_get_by_index::<Vec<u8>>(0)? != fingerprint {
        return Err("the key was reused".into());
    }
    Ok(Some(receipt.try_get_by_index(1)?))
}

/// Writes the rows that go with a document's transition.
pub struct Document<'a> {
    pub workflow: &'a str,
    pub id: String,
    pub now: i64,
}

impl Document<'_> {
    pub async fn record(
        &self,
        txn: &DatabaseTransaction,
        [cause, event, occurrence, from, to, data]: [&str; 6],
    ) -> Result<()> {
        let insert = "INSERT INTO onceflow_history \
            (workflow, document, cause, event, occurrence, from_state, to_state, data, metadata, at_micros) \
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, '{}', ?)";
        let occurrence = exact(txn.get_database_backend(), occurrence);
        execute!(
            txn,
            insert,
            self.workflow,
            &self.id,
            cause,
            event,
            occurrence,
            from,
            to,
            data,
            self.now
        )?;
        Ok(())
    }

    pub async fn emit(&self, txn: &DatabaseTransaction, effect: &str) -> Result<()> {
        let Self { workflow, id, now } = self;
        let insert = "INSERT INTO onceflow_outbox (workflow, document, effect_id, effect, delivery, at_micros) \
                      VALUES (?, ?, ?, ?, 'at_least_once', ?)";
        execute!(
            txn,
            insert,
            *workflow,
            id,
            uuid::Uuid::now_v7(),
            effect,
            *now
        )?;
        let on_conflict = match txn.get_database_backend() {
            DbBackend::MySql => "ON DUPLICATE KEY UPDATE",
            _ => "ON CONFLICT (document, queue) DO UPDATE SET",
        };
        let due = format!(
            "INSERT INTO onceflow_due {DUE_COLUMNS} VALUES (?, ?, ?, 1, '', 0, 0, 0, 0, '', ?) \
             {on_conflict} pending = onceflow_due.pending + 1"
        );
        execute!(txn, &due, format!("effects:{workflow}"), id, *now, *now)?;
        Ok(())
    }
}

/// Writers queue in the process on SQLite, as onceflow's do. That is faster than its busy handler.
pub struct Baseline {
    db: DatabaseConnection,
    writer: tokio::sync::Mutex<()>,
}

impl Baseline {
    /// On SQLite it keeps to one connection, whose page cache stays warm.
    pub async fn new(db: &DatabaseConnection) -> Result<Self> {
        let db = match db.get_database_backend() {
            DbBackend::Sqlite => {
                let options = (*db.get_sqlite_connection_pool().connect_options()).clone();
                let pool = sqlx::sqlite::SqlitePoolOptions::new()
                    .max_connections(1)
                    .test_before_acquire(false);
                pool.connect_with(options).await?.into()
            }
            _ => db.clone(),
        };
        Ok(Self {
            db,
            writer: Default::default(),
        })
    }

    pub async fn begin(
        &self,
        isolation_level: Option<IsolationLevel>,
    ) -> Result<(DatabaseTransaction, Option<tokio::sync::MutexGuard<'_, ()>>)> {
        let is_sqlite = self.db.get_database_backend() == DbBackend::Sqlite;
        let turn = if is_sqlite {
            Some(self.writer.lock().await)
        } else {
            None
        };
        let options = TransactionOptions {
            isolation_level,
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        Ok((self.db.begin_with_options(options).await?, turn))
    }

    fn lock(&self, clause: &'static str) -> &'static str {
        if self.db.get_database_backend() == DbBackend::Sqlite {
            ""
        } else {
            clause
        }
    }

    /// Returns whether it was a replay.
    pub async fn command(
        &self,
        scenario: Scenario,
        workflow: &str,
        id: i64,
        key: &str,
    ) -> Result<bool> {
        let (txn, _turn) = self.begin(None).await?;
        let (key, now) = (("bench", key).into(), now());
        let request = format!("{workflow} {id} pay {DATA}");
        if claim(&txn, &key, &request, APPLIED, now).await?.is_some() {
            txn.commit().await?;
            return Ok(true);
        }

        let guarded = if scenario == Scenario::Decide {
            let select = format!(
                "SELECT id, state, version, cents FROM documents WHERE id = ?{}",
                self.lock(" FOR UPDATE")
            );
            let cents = query!(&txn, &select, id)?
                .ok_or("no document")?
                .try_get_by_index::<i64>(3)?
                + 1;
            if cents > LIMIT_CENTS {
                return Err("refused".into());
            }
            let update = "UPDATE documents SET state = ?, version = version + 1, cents = ? WHERE id = ? AND state = ?";
            execute!(&txn, update, "open", cents, id, "open")?
        } else {
            execute!(&txn, MOVE, "open", id, "open")?
        };
        if guarded.rows_affected() != 1 {
            return Err("the guard failed".into());
        }
        let document = Document {
            workflow,
            id: id.to_string(),
            now,
        };
        document
            .record(&txn, ["command", "pay", "", "open", "open", DATA])
            .await?;
        match scenario {
            Scenario::Effects | Scenario::Subscribed => document.emit(&txn, &document.id).await?,
            Scenario::Apply => credit(&txn, id).await?,
            _ => {}
        }
        txn.commit().await?;
        Ok(false)
    }

    /// Delivers one effect, or fires one timer. Returns false if nothing is due.
    pub async fn take_one(&self, scenario: Scenario, now: i64) -> Result<bool> {
        // Under MySQL's default, the claims' gap locks would hold the other workers up.
        let isolation = (self.db.get_database_backend() == DbBackend::MySql)
            .then_some(IsolationLevel::ReadCommitted);
        let (txn, _turn) = self.begin(isolation).await?;
        let queue = if scenario == Scenario::Relay {
            "effects:effects"
        } else {
            "timers:plain"
        };
        let due = "SELECT document FROM onceflow_due WHERE queue = ? AND due_micros >= 0 AND due_micros <= ?";
        let due = format!(
            "{due} ORDER BY due_micros LIMIT 1{}",
            self.lock(" FOR UPDATE SKIP LOCKED")
        );
        let Some(due) = query!(&txn, &due, queue, now)? else {
            return Ok(false);
        };
        let document = text(&txn, &due, 0)?;

        if scenario == Scenario::Relay {
            let select = "SELECT id, effect_id, effect FROM onceflow_outbox WHERE workflow = 'effects' AND document = ? ORDER BY id LIMIT 1";
            let row = query!(&txn, select, &document)?.ok_or("no effect")?;
            let (position, id): (i64, uuid::Uuid) =
                (row.try_get_by_index(0)?, row.try_get_by_index(1)?);
            let delivered = "INSERT INTO onceflow_delivered (workflow, document, effect_id, outbox_id, effect, fate, emitted_micros, at_micros) \
                 VALUES ('effects', ?, ?, ?, ?, 'delivered', ?, ?)";
            execute!(
                &txn,
                delivered,
                &document,
                id,
                position,
                text(&txn, &row, 2)?,
                now,
                now
            )?;
            execute!(
                &txn,
                "DELETE FROM onceflow_outbox WHERE workflow = 'effects' AND document = ? AND id = ?",
                &document,
                position
            )?;
        } else {
            execute!(&txn, MOVE, "open", document.parse::<i64>()?, "waiting")?;
            let document = Document {
                workflow: "plain",
                id: document.clone(),
                now,
            };
            document
                .record(&txn, ["timeout", "expire", "", "waiting", "open", "{}"])
                .await?;
        }
        execute!(
            &txn,
            "DELETE FROM onceflow_due WHERE document = ? AND queue = ?",
            &document,
            queue
        )?;
        txn.commit().await?;
        Ok(true)
    }
}

fn text(db: &impl ConnectionTrait, row: &QueryResult, column: usize) -> Result<String> {
    Ok(match db.get_database_backend() {
        DbBackend::MySql => String::from_utf8(row.try_get_by_index(column)?)?,
        _ => row.try_get_by_index(column)?,
    })
}
