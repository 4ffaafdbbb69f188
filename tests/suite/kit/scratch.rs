//! The kit's own database, and the user's that it leaves alone.

use std::cell::RefCell;
use std::rc::Rc;

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Law};
use sea_orm::{ConnectionTrait, DbBackend, Statement};

use super::orders::*;
use crate::support::Db;

async fn the_database_in_the_url_is_left_alone(db: &Db) {
    db.create_table(wallet::Entity).await;
    db.execute("INSERT INTO wallets VALUES (1, 77), (2, 77)")
        .await;
    let url = match (db.backend, db.url.rsplit_once('/')) {
        // This parameter outranks the URL's path.
        (DbBackend::Postgres, Some((_, name))) => format!("{}?dbname={name}", db.url),
        _ => db.url.clone(),
    };
    let (scheme, rest) = url.split_once(':').unwrap();
    let check = with_wallet().database(format!(" {}:{rest}\n", scheme.to_uppercase()));
    check
        .requests("top up", 1..9_i64, top_up)
        .cases(2)
        .run()
        .await;
    assert_eq!(db.count("wallets WHERE cents = 77").await, 2);
    assert_eq!(db.count("onceflow_receipts").await, 0);
}

async fn the_scratch_database_is_dropped_even_after_a_panic(db: &Db) {
    let own_name = match db.backend {
        DbBackend::Postgres => "SELECT current_database()::text",
        DbBackend::MySql => "SELECT CAST(DATABASE() AS CHAR)",
        _ => "SELECT file FROM pragma_database_list",
    };
    let name = Rc::new(RefCell::new(String::new()));
    let own_name = Statement::from_string(db.backend, own_name);
    let seen = name.clone();
    let check = Check::new().database(&db.url).given(async move |world| {
        let row = world.db().query_one_raw(own_name.clone()).await?;
        seen.replace(row.unwrap().try_get_by_index(0)?);
        std::panic::resume_unwind(Box::new("in the set-up"))
    });
    let finding = check.try_run().await.unwrap_err();
    assert!(finding.to_string().contains("in the set-up"), "{finding}");
    let name = name.take();
    assert!(
        name.starts_with("onceflow_kit_") || name.ends_with("scratch.db"),
        "{name}"
    );
    let left = match db.backend {
        DbBackend::Postgres => {
            db.count(&format!("pg_database WHERE datname = '{name}'"))
                .await
        }
        DbBackend::MySql => {
            db.count(&format!(
                "information_schema.schemata WHERE schema_name = '{name}'"
            ))
            .await
        }
        _ => std::path::Path::new(&name).exists().into(),
    };
    assert_eq!(left, 0);
}

async fn starting_rows_come_back_through_foreign_keys_and_computed_columns(db: &Db) {
    let schema = [
        "CREATE TABLE wallets (id BIGINT PRIMARY KEY, cents BIGINT, \
         twice BIGINT GENERATED ALWAYS AS (cents * 2) STORED)",
        "CREATE TABLE a_card (wallet BIGINT, FOREIGN KEY (wallet) REFERENCES wallets (id))",
        "CREATE TABLE z_card (wallet BIGINT, FOREIGN KEY (wallet) REFERENCES wallets (id))",
        "INSERT INTO wallets (id, cents) VALUES (1, 500)",
        "INSERT INTO a_card VALUES (1)",
        "INSERT INTO z_card VALUES (1)",
    ];
    Check::new()
        .database(&db.url)
        .schema(async move |db| Ok(db.execute_unprepared(&schema.join("; ")).await.map(drop)?))
        .requests("top up", 1..9_i64, top_up)
        .invariant("the balance is the sum", async |world| {
            Ok(balance(world.db()).await? == 500 + world.requests::<i64>().iter().sum::<i64>())
        })
        .cases(3)
        .run()
        .await;
}

entity!(elsewhere, #[sea_orm(schema_name = "billing", table_name = "notes")] {
    #[sea_orm(primary_key)]
    pub id: i64,
});

async fn a_named_schema_is_used_only_where_it_is_inside(db: &Db) {
    let check = Check::new().database(&db.url).table(elsewhere::Entity);
    let check = check.requests("note", Just(()), async |world, _, ()| {
        let insert = "INSERT INTO billing.notes DEFAULT VALUES";
        Ok(world.db().execute_unprepared(insert).await.map(drop)?)
    });
    let text = check.try_run().await.unwrap_err().to_string();
    let expected = match db.backend {
        DbBackend::Postgres => "+ notes  id=<id>",
        _ => "lies outside the kit's own database",
    };
    assert!(text.contains(expected), "{text}");
}

on_each_database!(
    the_database_in_the_url_is_left_alone,
    the_scratch_database_is_dropped_even_after_a_panic,
    starting_rows_come_back_through_foreign_keys_and_computed_columns,
    a_named_schema_is_used_only_where_it_is_inside,
);

#[tokio::test]
async fn a_bad_url_is_refused_without_its_password() {
    for url in [
        "oracle://me:hunter2@127.0.0.1/db",
        "postgres://me:hunter2@[/db",
        "",
    ] {
        let finding = walked_order(true)
            .database(url)
            .try_run()
            .await
            .unwrap_err();
        assert_eq!(finding.law(), Law::Runs);
        assert!(!finding.to_string().contains("hunter2"), "{finding}");
    }
}
