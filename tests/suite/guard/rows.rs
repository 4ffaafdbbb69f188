//! Row helpers.

use std::time::Duration;

use onceflow::guard::rows::{self, LockFor, Take, Update};
use onceflow::{Error, Flow, Limits, Tx};
use sea_orm::{ActiveModelTrait, DbBackend, EntityTrait, Set};

use super::at_once;
use crate::engine::world::{assert_fails, eventually};
use crate::support::Db;
use item::Column::{Code, Shop, Sku, Stock, Version};

on_each_database!(
    two_hundred_buyers_get_fifty_items,
    negative_amounts_and_overflow_are_refused,
    one_of_many_updates_at_a_version_wins,
    racing_inserts_end_with_one_row,
    a_clash_in_another_index_is_an_error,
    one_of_many_deletes_finds_the_row,
    locked_rows_lose_no_update_whatever_order_they_are_named_in,
    a_held_row_times_out,
);

entity!(item, #[sea_orm(table_name = "items")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub shop: i32,
    #[sea_orm(primary_key, auto_increment = false)]
    pub sku: i64,
    #[sea_orm(unique)]
    pub code: String,
    pub stock: i32,
    pub version: i64,
});
type Items = item::Entity;

const LONG: Duration = Duration::from_secs(60);

fn new_item(sku: i64, code: &str) -> item::ActiveModel {
    item::ActiveModel {
        shop: Set(1),
        sku: Set(sku),
        code: Set(code.into()),
        stock: Set(50),
        version: Set(0),
    }
}

async fn stock_up(db: &Db) {
    db.create_table(item::Entity).await;
    let items = Items::insert_many([new_item(1, "a"), new_item(2, "b")]);
    items.exec_without_returning(db.flow.db()).await.unwrap();
}

async fn stocks(db: &Db) -> Vec<i32> {
    let mut items = Items::find().all(db.flow.db()).await.unwrap();
    items.sort_by_key(|item| item.sku);
    items.iter().map(|item| item.stock).collect()
}

async fn two_hundred_buyers_get_fifty_items(db: &Db) {
    stock_up(db).await;
    let buy = async |tx: &Tx| rows::take::<Items>(tx, (1, 1), Stock, 1).await;
    let results = at_once(200, |_| {
        let flow = db.flow.clone();
        async move { flow.transaction(buy).await.unwrap() }
    })
    .await;
    let count = |wanted| results.iter().filter(|take| **take == wanted).count();
    assert_eq!((count(Take::Taken), count(Take::NotEnough)), (50, 150));
    assert_eq!(stocks(db).await, [0, 50]);
}

async fn negative_amounts_and_overflow_are_refused(db: &Db) {
    stock_up(db).await;
    let pool = db.flow.db();
    let take = |sku, amount: i128| rows::take::<Items>(pool, (1, sku), Stock, amount);
    let give = |sku, amount: i64| rows::give::<Items>(pool, (1, sku), Stock, amount);
    for amount in [-1, i64::MIN.into(), u64::MAX.into()] {
        assert_fails!(take(1, amount).await, Error::Amount(_));
    }
    for amount in [-1, i64::from(i32::MAX) - 49, i64::MAX] {
        assert_fails!(give(1, amount).await, Error::Amount(_));
    }
    assert_eq!(take(1, i64::MAX.into()).await.unwrap(), Take::NotEnough);
    assert_eq!(take(1, 0).await.unwrap(), Take::Taken);
    assert_eq!(take(3, 1).await.unwrap(), Take::NotFound);
    assert_fails!(give(3, 1).await, Error::RowMissing { .. });
    give(2, i64::from(i32::MAX) - 50).await.unwrap();
    assert_fails!(
        rows::take::<Items>(pool, (1, 1), Code, 1).await,
        Error::Misuse(_),
        "code"
    );
    assert_eq!(stocks(db).await, [50, i32::MAX]);
}

async fn one_of_many_updates_at_a_version_wins(db: &Db) {
    stock_up(db).await;
    let update = |row: item::ActiveModel, expected| {
        let flow = db.flow.clone();
        let work = async move |tx: &Tx| rows::update_if_version(tx, row, Version, expected).await;
        async move { flow.transaction(work).await }
    };
    let mut row = new_item(1, "a");
    row.stock = Set(7);
    let mut results = at_once(20, |_| update(row.clone(), 0)).await;
    results.retain(|result| !matches!(result, Ok(Update::VersionChanged)));
    assert!(
        matches!(results[..], [Ok(Update::Updated(1))]),
        "{results:?}"
    );
    assert_eq!(stocks(db).await, [7, 50]);

    assert_eq!(update(row.clone(), 1).await.unwrap(), Update::Updated(2));
    assert_eq!(update(new_item(3, "c"), 0).await.unwrap(), Update::NotFound);
    assert_fails!(
        update(row.clone(), i64::MAX).await,
        Error::Amount(_),
        "version"
    );
    row.not_set(Sku);
    assert_fails!(update(row, 2).await, Error::Misuse(_), "sku");
}

async fn racing_inserts_end_with_one_row(db: &Db) {
    db.create_table(item::Entity).await;
    let results = at_once(50, |sku| {
        let (flow, row) = (db.flow.clone(), new_item(sku as i64, "same"));
        let insert = async move |tx: &Tx| rows::insert_or_get(tx, row, [Code]).await;
        async move { flow.transaction(insert).await.unwrap() }
    })
    .await;
    assert_eq!(results.iter().filter(|unique| unique.is_new).count(), 1);
    assert!(results.iter().all(|unique| unique.row == results[0].row));
    assert_eq!(db.count("items").await, 1);
}

#[test]
#[ignore = "needs ONCEFLOW_POSTGRES_URL"]
fn copies_of_a_row_that_meet_in_another_index_end_with_one_row() {
    async fn test(db: &Db) {
        db.create_table(item::Entity).await;
        // Indexes are written oldest first, so this holds a row between its primary key and its code.
        db.execute(
            "CREATE FUNCTION slow(BIGINT) RETURNS INT IMMUTABLE LANGUAGE plpgsql \
                 AS 'BEGIN PERFORM pg_sleep(0.3); RETURN 1; END';
             ALTER TABLE items DROP CONSTRAINT items_code_key;
             CREATE INDEX ON items (slow(sku));
             CREATE UNIQUE INDEX ON items (code)",
        )
        .await;
        let results = at_once(4, |_| {
            let flow = db.flow.clone();
            let insert = async |tx: &Tx| rows::insert_or_get(tx, new_item(1, "same"), [Code]).await;
            async move { flow.transaction(insert).await.unwrap() }
        });
        assert_eq!(
            results.await.iter().filter(|unique| unique.is_new).count(),
            1
        );
    }
    crate::support::run(DbBackend::Postgres, |db| Box::pin(test(db)));
}

async fn a_clash_in_another_index_is_an_error(db: &Db) {
    stock_up(db).await;
    let insert = |row| {
        let work = async move |tx: &Tx| rows::insert_or_get(tx, row, [Shop, Sku]).await;
        db.flow.transaction(work)
    };
    assert_fails!(insert(new_item(3, "a")).await, Error::Database(_));
    assert_eq!(insert(new_item(1, "z")).await.unwrap().row.code, "a");
}

async fn one_of_many_deletes_finds_the_row(db: &Db) {
    stock_up(db).await;
    let results = at_once(20, |_| {
        let flow = db.flow.clone();
        async move { rows::delete::<Items>(flow.db(), (1, 1)).await.unwrap() }
    });
    assert_eq!(results.await.iter().filter(|found| **found).count(), 1);
    assert_eq!(db.count("items").await, 1);
}

async fn locked_rows_lose_no_update_whatever_order_they_are_named_in(db: &Db) {
    stock_up(db).await;
    at_once(40, |caller| {
        let mut ids = [(1, 1), (1, 2), (1, 3)];
        ids.rotate_left(caller % 3);
        let restock = async move |tx: &Tx| {
            // A retry would hide a deadlock.
            let items = rows::lock::<Items>(tx, ids, LockFor::Update, LONG)
                .await
                .unwrap();
            assert_eq!(
                items.iter().map(|item| item.sku).collect::<Vec<_>>(),
                [1, 2]
            );
            for item in items {
                let mut row = new_item(item.sku, &item.code);
                row.stock = Set(item.stock + 1);
                row.update(tx).await?;
            }
            Ok::<_, Error>(())
        };
        let flow = db.flow.clone();
        async move { flow.transaction(restock).await.unwrap() }
    })
    .await;
    assert_eq!(stocks(db).await, [90, 90]);
}

async fn a_held_row_times_out(db: &Db) {
    stock_up(db).await;
    let (brief, mut limits) = (Duration::from_millis(200), Limits::default());
    limits.lock_wait = LONG * 60;
    let mut options = sea_orm::ConnectOptions::new(&db.url);
    options.map_sqlx_sqlite_opts(move |options| options.busy_timeout(brief / 4));
    let other = sea_orm::Database::connect(options).await.unwrap();
    let other = Flow::with_limits(other, limits).unwrap();
    let lock = async |flow: &Flow, purpose| {
        let lock = async move |tx: &Tx| rows::lock::<Items>(tx, [(1, 1)], purpose, brief).await;
        let flow = flow.clone();
        tokio::spawn(async move { flow.transaction(lock).await })
            .await
            .unwrap()
    };
    let can_share = db.backend != DbBackend::Sqlite && !db.is_galera().await;
    let hold = async |tx: &Tx| {
        rows::lock::<Items>(tx, [(1, 1)], LockFor::Share, LONG).await?;
        for flow in [&db.flow, &other] {
            match can_share {
                true => assert_eq!(lock(flow, LockFor::Share).await?.len(), 1),
                false => assert_fails!(lock(flow, LockFor::Share).await, Error::LockHeld),
            }
            assert_fails!(lock(flow, LockFor::Update).await, Error::LockHeld);
        }
        Ok::<_, Error>(())
    };
    db.flow.transaction(hold).await.unwrap();
    for flow in [&db.flow, &other] {
        // On SQLite a try that timed out may still have the writer for a moment.
        if db.backend == DbBackend::Sqlite {
            eventually(async || lock(flow, LockFor::Update).await.is_ok()).await;
        }
        assert_eq!(lock(flow, LockFor::Update).await.unwrap().len(), 1);
    }
}
