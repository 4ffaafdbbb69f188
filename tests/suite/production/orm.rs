//! What sea-orm's users expect of a connection and of its options.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use onceflow::{Error, Flow, Limits, Tx};
use sea_orm::{
    ConnectionTrait, Database, DbErr, EntityTrait, TransactionSession, TransactionTrait,
};

use super::value;
use crate::engine::world::{self, World, assert_fails};
use crate::support::Db;

on_each_database!(
    a_nested_save_commits_and_rolls_back_with_its_tx,
    a_failed_nested_save_leaves_nothing_and_the_tx_goes_on,
    a_nested_transaction_counts_only_if_it_is_committed,
    a_tx_that_waits_for_its_own_nested_transaction_fails,
    a_stream_can_be_read_between_other_statements,
    the_metric_callback_sees_commands_and_work,
);
on_postgres!(the_urls_statement_cache_capacity_wins);

mod basket {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "baskets")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i32,
        pub owner: String,
        #[sea_orm(has_many)]
        pub items: HasMany<super::item::Entity>,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

mod item {
    use sea_orm::entity::prelude::*;

    #[sea_orm::model]
    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "items")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i32,
        pub basket_id: i32,
        #[sea_orm(unique)]
        pub serial: i32,
        #[sea_orm(belongs_to, from = "basket_id", to = "id")]
        pub basket: HasOne<super::basket::Entity>,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

async fn create_tables(db: &Db) {
    db.create_table(basket::Entity).await;
    db.create_table(item::Entity).await;
}

async fn save_basket(tx: &Tx, serials: [i32; 2]) -> Result<(), DbErr> {
    let basket = basket::ActiveModel::builder().set_owner("ada");
    let add = |basket: basket::ActiveModelEx, serial| {
        basket.add_item(item::ActiveModel::builder().set_serial(serial))
    };
    serials
        .into_iter()
        .fold(basket, add)
        .save(tx)
        .await
        .map(drop)
}

async fn counts(db: &Db) -> (i64, i64) {
    (db.count("baskets").await, db.count("items").await)
}

async fn a_nested_save_commits_and_rolls_back_with_its_tx(db: &Db) {
    create_tables(db).await;
    let save_then_fail = async |tx: &Tx| {
        save_basket(tx, [1, 2]).await?;
        Err::<(), _>(Error::other("no"))
    };
    assert_fails!(db.flow.transaction(save_then_fail).await, Error::Other(_));
    assert_eq!(counts(db).await, (0, 0));

    let save_two = async |tx: &Tx| {
        Ok::<_, Error>(tokio::try_join!(
            save_basket(tx, [1, 2]),
            save_basket(tx, [3, 4])
        )?)
    };
    db.flow.once(("test", 1), &(), save_two).await.unwrap();
    assert_eq!(counts(db).await, (2, 4));
}

async fn a_failed_nested_save_leaves_nothing_and_the_tx_goes_on(db: &Db) {
    create_tables(db).await;
    let work = async |tx: &Tx| {
        save_basket(tx, [1, 1]).await.unwrap_err();
        save_basket(tx, [2, 3]).await?;
        // Here nothing follows the failure but COMMIT.
        save_basket(tx, [4, 2]).await.unwrap_err();
        Ok::<_, Error>(())
    };
    db.flow.transaction(work).await.unwrap();
    assert_eq!(counts(db).await, (1, 2));
}

async fn a_nested_transaction_counts_only_if_it_is_committed(db: &Db) {
    db.execute("CREATE TABLE writes (n INT)").await;
    let work = async |tx: &Tx| {
        let write = async |n: u8| {
            let nested = tx.begin().await?;
            nested
                .execute_unprepared(&format!("INSERT INTO writes VALUES ({n})"))
                .await?;
            Ok::<_, DbErr>(nested)
        };
        write(1).await?.commit().await?;
        write(2).await?.rollback().await?;
        let failed = write(3).await?;
        failed
            .execute_unprepared("SELECT nonsense")
            .await
            .unwrap_err();
        failed.commit().await.unwrap_err();
        drop(write(4).await?);
        Ok::<_, Error>(())
    };
    db.flow.transaction(work).await.unwrap();
    let (txn, ()) = db
        .flow
        .within(db.flow.db().begin().await.unwrap(), work)
        .await
        .unwrap();
    txn.commit().await.unwrap();
    assert_eq!(
        (
            db.count("writes").await,
            db.count("writes WHERE n = 1").await
        ),
        (2, 2)
    );

    let escape = async |tx: &Tx| Ok::<_, Error>(tx.begin().await?);
    assert_fails!(
        db.flow.transaction(escape).await,
        Error::Misuse(_),
        "still open"
    );
}

async fn a_tx_that_waits_for_its_own_nested_transaction_fails(db: &Db) {
    let mut limits = Limits::default();
    limits.lock_wait = Duration::from_secs(1);
    let flow = Flow::with_limits(db.flow.db().clone(), limits).unwrap();
    let work = async |tx: &Tx| {
        let _nested = tx.begin().await?;
        Ok::<_, Error>(tx.execute_unprepared("SELECT 1").await?)
    };
    assert_fails!(
        flow.transaction(work).await,
        Error::Database(_),
        "still open"
    );
}

async fn a_stream_can_be_read_between_other_statements(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(1..=3).await;
    let pay_each = async |tx: &Tx| {
        let mut orders = world::order::Entity::find().stream(tx).await?;
        while let Some(order) = orders.try_next().await? {
            tx.fire::<world::Orders>(order.id, world::PAY)
                .for_anyone()
                .await?
                .applied()?;
        }
        Ok::<_, Error>(())
    };
    db.flow.transaction(pay_each).await.unwrap();
    assert_eq!(db.count("orders WHERE state = 'paid'").await, 3);
}

async fn the_metric_callback_sees_commands_and_work(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    db.flow.set_metric_callback(move |info| {
        log.lock()
            .unwrap()
            .push((info.statement.sql.clone(), info.failed))
    });
    world
        .orders
        .fire(1, world::PAY)
        .await
        .unwrap()
        .applied()
        .unwrap();
    super::execute(&db.flow, "SELECT nonsense")
        .await
        .unwrap_err();
    let seen = seen.lock().unwrap();
    let failed = |text: &str| {
        seen.iter()
            .find(|(sql, _)| sql.contains(text))
            .map(|(_, failed)| *failed)
    };
    assert_eq!(
        (failed("INSERT INTO onceflow_history"), failed("nonsense")),
        (Some(false), Some(true))
    );
}

async fn the_urls_statement_cache_capacity_wins(db: &Db) {
    let url = db.url.split('?').next().unwrap();
    let flow = Flow::connect(&format!("{url}?statement-cache-capacity=0"))
        .await
        .unwrap();
    let prepared = async |tx: &Tx| {
        Ok::<i64, Error>(value(tx, "SELECT COUNT(*) FROM pg_prepared_statements").await)
    };
    assert_eq!(
        flow.once(("test", 1), &(), prepared).await.unwrap().value,
        0
    );
}

#[tokio::test]
async fn sqlite_keeps_wal_when_its_options_are_adjusted() {
    let folder = tempfile::tempdir().unwrap();
    let mut options =
        onceflow::connect_options(&format!("sqlite://{}/new.db", folder.path().display()));
    options.map_sqlx_sqlite_opts(|options| options.busy_timeout(Duration::from_secs(7)));
    let db = Database::connect(options).await.unwrap();
    assert_eq!(value::<String>(&db, "PRAGMA journal_mode").await, "wal");
    assert_eq!(value::<i64>(&db, "PRAGMA synchronous").await, 2);
    assert_eq!(value::<i64>(&db, "PRAGMA busy_timeout").await, 7000);
}
