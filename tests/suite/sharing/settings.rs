//! What one caller or onceflow sets on a transaction reaches nobody else's SQL.

use onceflow::{Error, Tx};
use sea_orm::sea_query::Expr;
use sea_orm::{ConnectionTrait, DbBackend, Statement};

use super::bank::AccountEvent::{Add, Close, Sql};
use super::bank::*;
use super::observe::*;
use super::schema::trigger;
use crate::support::Db;

only_on!(
    postgres: a_read_only_transaction_leaves_the_next_one_writable,
    an_isolation_level_does_not_reach_the_next_transaction,
    a_local_setting_in_apply_reaches_no_other_command,
    triggers_and_apply_run_with_the_default_planner_settings,
    a_sweeps_filter_runs_with_the_default_planner_settings,
);
only_on!(
    mysql: triggers_and_apply_run_with_the_default_planner_settings,
    a_sweeps_filter_runs_with_the_default_planner_settings,
);

async fn run(db: &Db, sql: &str) -> Result<(), Error> {
    let work = async |tx: &Tx| Ok(tx.execute_unprepared(sql).await.map(drop)?);
    db.flow.transaction(work).await
}

async fn a_read_only_transaction_leaves_the_next_one_writable(db: &Db) {
    let accounts = bank(db, 1, &[]).await;
    for _ in 0..50 {
        run(db, "SET TRANSACTION READ ONLY").await.unwrap();
        let deposit = "UPDATE accounts SET cents = cents + 1";
        run(db, deposit).await.unwrap();
        run(db, "SET TRANSACTION READ ONLY").await.unwrap();
        assert_eq!(together(&accounts, [(1, Add(1))]).await, [APPLIED]);
    }
    assert_eq!(stored(db, 1).await.cents, 100);
}

async fn an_isolation_level_does_not_reach_the_next_transaction(db: &Db) {
    let isolation = async |tx: &Tx| {
        let show = Statement::from_string(db.backend, "SHOW transaction_isolation");
        let row = tx.query_one_raw(show).await?.unwrap();
        Ok::<String, Error>(row.try_get_by_index(0)?)
    };
    for _ in 0..50 {
        let serializable = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE";
        run(db, serializable).await.unwrap();
        let next = db.flow.transaction(isolation).await;
        assert_eq!(next.unwrap(), "read committed");
    }
}

async fn a_local_setting_in_apply_reaches_no_other_command(db: &Db) {
    open_accounts(db, 100, &[]).await;
    let tellers = db.flow.register(Tellers).unwrap();
    let command = |id: i64| match id % 2 {
        0 => "SET LOCAL app.tenant = 'leaked'".to_owned(),
        _ => format!(
            "UPDATE accounts SET tag = current_setting('app.tenant', TRUE), cents = 1 WHERE id = {id}"
        ),
    };
    let commands = (1..=100).map(|id| (id, Sql(command(id))));
    assert_eq!(together(&tellers, commands).await, [APPLIED; 100]);
    assert_eq!(db.count("accounts WHERE cents = 1").await, 50);
    assert_eq!(db.count("accounts WHERE tag = 'leaked'").await, 0);
}

/// Stores the planner's settings before any command has run, in the table `defaults`, and returns
/// the expression that reads them.
async fn record_planner_settings(db: &Db) -> &'static str {
    let settings = match db.backend {
        DbBackend::Postgres => {
            "(SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
              WHERE category LIKE 'Query Tuning%')"
        }
        _ => "CONCAT(@@optimizer_switch, @@optimizer_search_depth, @@max_seeks_for_key)",
    };
    db.execute("CREATE TABLE defaults (settings TEXT)").await;
    db.execute(&format!("INSERT INTO defaults VALUES ({settings})"))
        .await;
    settings
}

async fn triggers_and_apply_run_with_the_default_planner_settings(db: &Db) {
    let accounts = bank(db, 20, &[]).await;
    let tellers = db.flow.register(Tellers).unwrap();
    let settings = record_planner_settings(db).await;
    db.execute("CREATE TABLE seen (settings TEXT)").await;
    let record = format!("INSERT INTO seen VALUES ({settings})");
    let (moment, is_deposit) = ("AFTER UPDATE ON accounts", "NEW.cents > OLD.cents");
    trigger(db, "record", moment, is_deposit, &record).await;

    let deposits = (1..=20).map(|id| (id, Add(1)));
    assert_eq!(together(&accounts, deposits).await, [APPLIED; 20]);
    let scripts = (1..=20).map(|id| (id, Sql(record.clone())));
    assert_eq!(together(&tellers, scripts).await, [APPLIED; 20]);
    // Afterwards too, on whichever connections the commands used.
    for _ in 0..20 {
        run(db, &record).await.unwrap();
        db.execute(&record).await;
    }
    assert_eq!(db.count("seen").await, 80);
    let seen = rows(db, "SELECT DISTINCT settings FROM seen").await;
    assert_eq!(seen, rows(db, "SELECT settings FROM defaults").await);
}

async fn a_sweeps_filter_runs_with_the_default_planner_settings(db: &Db) {
    let accounts = bank(db, 50, &[]).await;
    let settings = record_planner_settings(db).await;
    let has_defaults = format!("EXISTS (SELECT 1 FROM defaults WHERE settings = {settings})");
    let swept = accounts.sweep(Expr::cust(has_defaults), Close).run().await;
    assert_eq!(swept.unwrap().applied, 50);
}
