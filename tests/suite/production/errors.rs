//! Whether an error is worth a retry follows from its code.

use std::error::Error as _;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceflow::{Error, Flow, Limits, OutcomeKind, Tx};
use sea_orm::{ConnectionTrait, DbBackend, DbErr, EntityTrait, Statement, TransactionTrait};

use super::{database_name, either, execute, flow_with};
use crate::engine::world::*;
use crate::support::Db;

on_each_database!(
    too_many_binds_are_one_definite_error,
    a_duplicate_is_definite_whatever_its_value_says,
    an_unavailable_pool_is_the_source_of_its_error,
);
on_each_server!(
    a_column_can_be_widened_under_prepared_statements,
    each_code_for_a_read_only_server_is_retryable,
    a_conflict_keeps_the_databases_error_as_its_source,
);
on_postgres!(
    a_roles_statement_timeout_does_not_end_a_wait_for_a_lock,
    work_that_hides_its_receipt_does_not_commit,
);

async fn too_many_binds_are_one_definite_error(db: &Db) {
    World::new(db).await;
    let runs = AtomicUsize::new(0);
    let work = async |tx: &Tx| {
        use sea_orm::{ColumnTrait, QueryFilter};
        runs.fetch_add(1, SeqCst);
        let many = order::Column::Id.is_in(0..66_000_i64);
        Ok::<_, Error>(order::Entity::find().filter(many).all(tx).await?)
    };
    assert_fails!(db.flow.transaction(work).await, Error::Database(_), "66000");
    assert_eq!(runs.load(SeqCst), 1);
}

async fn a_duplicate_is_definite_whatever_its_value_says(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1, 2], OrderState::Created).await;
    for tag in ["#PRIMARY", "#onceflow_receipts"] {
        let label = |id| world.orders.fire(id, note(tag)).key(tag, id);
        assert_eq!(kind(label(1)).await, OutcomeKind::Applied);
        assert_fails!(label(2).await, Error::Database(_));
    }
}

async fn an_unavailable_pool_is_the_source_of_its_error(db: &Db) {
    db.flow.db().close_by_ref().await.unwrap();
    let error = db.flow.receipt(("test", 1)).await.unwrap_err();
    let source = error.source().unwrap().downcast_ref();
    assert!(matches!(source, Some(sqlx::Error::PoolClosed)), "{error}");
}

async fn a_column_can_be_widened_under_prepared_statements(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(1..=20, OrderState::Created).await;
    for width in [40, 50, 60] {
        let notes = (1..=20).map(|id| world.orders.fire(id, note("x")).key(width, id));
        assert_eq!(race(notes).await, [OutcomeKind::Applied; 20]);
        let read = async |tx: &Tx| Ok::<_, Error>(order::Entity::find().all(tx).await?);
        assert_eq!(db.flow.transaction(read).await.unwrap().len(), 20);
        let change = either(db, "ALTER COLUMN state TYPE", "MODIFY state");
        db.execute(&format!("ALTER TABLE orders {change} VARCHAR({width})"))
            .await;
    }
}

async fn each_code_for_a_read_only_server_is_retryable(db: &Db) {
    let raises = match db.backend {
        DbBackend::Postgres => vec!["DO $$ BEGIN RAISE SQLSTATE '25006'; END $$".to_owned()],
        _ => ([1290, 1792, 1836].iter())
            .map(|code| format!("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}"))
            .collect(),
    };
    for raise in raises {
        assert_fails!(execute(&db.flow, &raise).await, Error::Unavailable(_));
    }
}

async fn a_conflict_keeps_the_databases_error_as_its_source(db: &Db) {
    let mut limits = Limits::default();
    limits.lock_wait = Duration::from_millis(20);
    let flow = Flow::with_limits(db.flow.db().clone(), limits).unwrap();
    let deadlock = either(
        db,
        "DO $$ BEGIN RAISE SQLSTATE '40P01'; END $$",
        "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213",
    );
    let error = execute(&flow, deadlock).await.unwrap_err();
    assert!(matches!(error, Error::Conflict(_)), "{error}");
    assert!(error.source().unwrap().is::<DbErr>());
}

async fn a_roles_statement_timeout_does_not_end_a_wait_for_a_lock(db: &Db) {
    World::new(db)
        .await
        .insert_orders([1], OrderState::Created)
        .await;
    let holder = db.flow.db().begin().await.unwrap();
    holder
        .execute_unprepared("UPDATE orders SET notes = 'held'")
        .await
        .unwrap();
    let name = database_name(db).await;
    db.execute(&format!(
        "ALTER ROLE CURRENT_USER IN DATABASE {name} SET statement_timeout = 200"
    ))
    .await;
    let world = World::on(flow_with(&db.url, 4, Limits::default()).await);
    let (paid, ()) = tokio::join!(kind(world.orders.fire(1, PAY)), async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        holder.commit().await.unwrap();
    });
    assert_eq!(paid, OutcomeKind::Applied);
}

async fn work_that_hides_its_receipt_does_not_commit(db: &Db) {
    let other = db.flow.in_schema("other").unwrap();
    other.migrate().await.unwrap();
    let answer = |number: u8| async move |_: &Tx| Ok::<_, Error>(number);
    other.once(("test", 2), &(), answer(9)).await.unwrap();
    for seq in [1, 2] {
        let wander = async |tx: &Tx| {
            let set = Statement::from_string(db.backend, "SET LOCAL search_path = other");
            tx.execute_raw(set).await?;
            Ok::<u8, Error>(1)
        };
        let once = db.flow.once(("test", seq), &(), wander).await;
        assert_fails!(once, Error::Misuse(_), "search_path");
        let once = db.flow.once(("test", seq), &(), answer(2)).await.unwrap();
        assert_eq!((once.value, once.is_replay), (2, false));
    }
    assert_eq!(other.receipt(("test", 2)).await.unwrap().unwrap().result, 9);
}
