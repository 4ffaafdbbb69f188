//! `Tx`, the caller's transaction, and calls that are dropped or cut off.

use std::pin::pin;
use std::time::Duration;

use onceflow::OutcomeKind::*;
use onceflow::{Error, Flow, Tx};
use sea_orm::{
    ConnectOptions, ConnectionTrait, Database, DbBackend, IsolationLevel, TransactionTrait,
};

use super::world::*;
use crate::support::Db;

on_each_database!(
    the_callers_rollback_leaves_nothing,
    the_callers_old_snapshot_never_answers,
    a_dropped_call_is_whole_or_absent_and_leaves_a_clean_connection,
    a_dropped_nested_call_stops_the_commit,
    swallowed_sql_errors_do_not_commit,
    attempt_survives_an_sql_error,
    the_pool_and_outer_levels_are_refused_inside_a_tx,
    nesting_is_bounded,
    joined_calls_on_one_tx_do_not_interleave,
    deadlocks_are_retried,
    work_with_no_statement_leaves_a_clean_connection,
);

async fn the_callers_rollback_leaves_nothing(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1, 2], OrderState::Created).await;
    let tables = [
        "onceflow_history",
        "onceflow_receipts",
        "onceflow_due",
        "onceflow_outbox",
        "onceflow_occurrences",
    ];
    for commits in [false, true] {
        let work = async |tx: &Tx| {
            tx.fire::<Orders>(1, pay(1))
                .for_anyone()
                .key("a", 1)
                .await?
                .applied()?;
            tx.fire::<Orders>(2, OrderEvent::Hold)
                .for_anyone()
                .key("a", 2)
                .await?
                .applied()?;
            assert_eq!(
                tx.fire::<Orders>(3, PAY).for_anyone().await?.kind(),
                NotFound
            );
            tx.history::<Orders>(1).await
        };
        let (txn, history) = db
            .flow
            .within(db.flow.db().begin().await.unwrap(), work)
            .await
            .unwrap();
        assert_eq!(history.len(), 1);
        if commits {
            txn.commit().await
        } else {
            txn.rollback().await
        }
        .unwrap();
        for table in tables {
            assert_eq!(db.count(table).await > 0, commits, "{table}");
        }
        assert_eq!(world.order(1).await.state == OrderState::Paid, commits);
    }
}

/// After each race the caller gets the true answer, or is told to restart.
async fn the_callers_old_snapshot_never_answers(db: &Db) {
    let world = World::new(db).await;
    world.create_orders(1..=5).await;
    world.insert_payments([1], PaymentState::Captured).await;
    macro_rules! check {
        ($meanwhile:expr, $workflow:ty, $id:expr, $event:expr, |$fire:ident| $options:expr, $expected:expr) => {
            let isolation =
                (db.backend != DbBackend::Sqlite).then_some(IsolationLevel::RepeatableRead);
            let txn = db
                .flow
                .db()
                .begin_with_config(isolation, None)
                .await
                .unwrap();
            txn.execute_unprepared("SELECT COUNT(*) FROM orders")
                .await
                .unwrap();
            $meanwhile;
            let work = async |tx: &Tx| {
                let $fire = tx.fire::<$workflow>($id, $event).for_anyone();
                $options.await
            };
            match db.flow.within(txn, work).await {
                Ok((txn, outcome)) => {
                    assert_eq!((outcome.kind(), outcome.is_replay()), $expected);
                    txn.commit().await.unwrap();
                }
                Err(error) => assert!(matches!(error, Error::Conflict(_)), "{error}"),
            }
        };
    }
    let (orders, cancel) = (&world.orders, OrderEvent::Cancel);
    check!(
        race([orders.fire(1, PAY), orders.fire(1, cancel)]).await,
        Orders,
        1,
        PAY,
        |fire| fire,
        (AlreadyDone, false)
    );
    check!(
        kind(orders.fire(2, pay(2))).await,
        Orders,
        2,
        pay(2),
        |fire| fire,
        (AlreadyDone, false)
    );
    check!(
        kind(orders.fire(3, note("x")).key("k", 3)).await,
        Orders,
        3,
        note("x"),
        |fire| fire.key("k", 3),
        (Applied, true)
    );
    let versioned = orders.fire(4, note("x")).key("k", 4).expect_version(0);
    check!(
        kind(versioned).await,
        Orders,
        4,
        note("x"),
        |fire| fire.key("k", 4).expect_version(0),
        (Applied, true)
    );
    check!(
        world.create_orders([6]).await,
        Orders,
        6,
        PAY,
        |fire| fire,
        (Applied, false)
    );
    let named = PaymentEvent::Refund {
        cents: 60,
        id: Some("r".into()),
    };
    check!(
        kind(world.payments.fire(1, named.clone())).await,
        Payments,
        1,
        named,
        |fire| fire,
        (AlreadyDone, false)
    );
    assert_eq!(world.order(3).await.notes, "x");
    assert_eq!(db.count("onceflow_untimely").await, 0);
}

/// Polls `call` at most `polls` times, and says whether it finished.
async fn poll_then_drop(polls: usize, call: impl Future) -> bool {
    let (mut call, mut left) = (pin!(call), polls);
    let limited = std::future::poll_fn(|context| match call.as_mut().poll(context) {
        std::task::Poll::Pending if left > 1 => {
            left -= 1;
            std::task::Poll::Pending
        }
        polled => std::task::Poll::Ready(polled.is_ready()),
    });
    limited.await
}

async fn a_dropped_call_is_whole_or_absent_and_leaves_a_clean_connection(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(0..400, OrderState::Created).await;
    db.execute("CREATE TABLE ledger (n INT)").await;
    let mut options = ConnectOptions::new(&db.url);
    options.max_connections(1).sqlx_logging(false);
    let narrow = World::on(Flow::new(Database::connect(options).await.unwrap()).unwrap());
    let mut polls = 0;
    for id in (0..400).step_by(2) {
        polls += 1;
        // The yield cuts the first one off, however quickly the database answers.
        let work = async move |tx: &Tx| {
            tx.fire::<Orders>(id, PAY).for_anyone().await?.applied()?;
            tokio::task::yield_now().await;
            Ok::<_, Error>(())
        };
        let finished = poll_then_drop(polls, narrow.flow.once(("once", id), &(), work)).await;
        poll_then_drop(
            1,
            narrow
                .orders
                .fire(id + 1, PAY)
                .key("fire", id)
                .into_future(),
        )
        .await;
        // On a connection left in a transaction, this would be acknowledged and never committed.
        narrow
            .flow
            .db()
            .execute_unprepared("INSERT INTO ledger VALUES (1)")
            .await
            .unwrap();
        assert_eq!(db.count("ledger").await, polls as i64);
        if finished && polls > 12 {
            break;
        }
    }
    narrow.flow.shutdown().await;
    let paid = db.count("orders WHERE state = 'paid'").await;
    assert!(
        paid > polls as i64 && paid < 2 * polls as i64,
        "some calls finished, and some did not"
    );
    for table in ["onceflow_history", "onceflow_receipts", "onceflow_outbox"] {
        assert_eq!(db.count(table).await, paid, "{table}");
    }
}

async fn a_dropped_nested_call_stops_the_commit(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    // On a busy machine SQLite's thread can answer before the first poll ends, so that try is repeated.
    let mut polls = 1;
    loop {
        let work = async |tx: &Tx| {
            Ok::<_, Error>(
                poll_then_drop(polls, tx.fire::<Orders>(1, PAY).for_anyone().into_future()).await,
            )
        };
        match db
            .flow
            .within(db.flow.db().begin().await.unwrap(), work)
            .await
        {
            Ok((txn, finished)) => {
                assert!(finished, "a dropped call went unnoticed");
                txn.rollback().await.unwrap();
                if polls > 1 {
                    return;
                }
            }
            failed => {
                assert_fails!(failed, Error::Interrupted);
                polls += 1;
            }
        }
        assert_eq!(db.count("onceflow_history").await, 0);
    }
}

async fn swallowed_sql_errors_do_not_commit(db: &Db) {
    db.execute("CREATE TABLE ledger (n INT PRIMARY KEY)").await;
    let implicit_commit = (db.backend == DbBackend::MySql).then_some("TRUNCATE ledger");
    for bad in [
        "INSERT INTO ledger VALUES (1)",
        "SELECT nonsense",
        " commit",
        "SELECT 1; COMMIT;",
    ]
    .into_iter()
    .chain(implicit_commit)
    {
        let work = async |tx: &Tx| {
            tx.execute_unprepared("INSERT INTO ledger VALUES (1)")
                .await?;
            assert!(tx.execute_unprepared(bad).await.is_err());
            assert!(
                tx.execute_unprepared("INSERT INTO ledger VALUES (2)")
                    .await
                    .is_err()
            );
            Ok::<_, Error>(())
        };
        assert_fails!(
            db.flow.once(("a", 1), &(), work).await,
            (Error::Database(_) | Error::Misuse(_))
        );
        assert_eq!(
            db.count("ledger").await + db.count("onceflow_receipts").await,
            0
        );
    }
}

async fn attempt_survives_an_sql_error(db: &Db) {
    db.execute("CREATE TABLE ledger (n INT PRIMARY KEY)").await;
    let work = async |tx: &Tx| {
        for (first, second, succeeds) in [(1, 2, true), (3, 1, false), (4, 5, true), (6, 6, false)]
        {
            let both = async |tx: &Tx| {
                tx.attempt(async |tx| {
                    tx.execute_unprepared(&format!("INSERT INTO ledger VALUES ({first})"))
                        .await
                        .map_err(Error::from)
                })
                .await?;
                Ok::<_, Error>(
                    tx.execute_unprepared(&format!("INSERT INTO ledger VALUES ({second})"))
                        .await?,
                )
            };
            assert_eq!(tx.attempt(both).await.is_ok(), succeeds);
        }
        Ok::<_, Error>(())
    };
    db.flow.transaction(work).await.unwrap();
    assert_eq!(
        (
            db.count("ledger").await,
            db.count("ledger WHERE n IN (1, 2, 4, 5)").await
        ),
        (4, 4)
    );
}

async fn the_pool_and_outer_levels_are_refused_inside_a_tx(db: &Db) {
    let world = World::new(db).await;
    let work = async |outer: &Tx| {
        assert_fails!(
            world.orders.fire(1, PAY).await,
            Error::Misuse(_),
            "through the `Tx`"
        );
        assert_fails!(world.orders.history(1).await, Error::Misuse(_));
        assert_fails!(
            db.flow.once(("a", 1), &(), async |_| Ok(())).await,
            Error::Misuse(_)
        );
        outer
            .attempt(async |_| outer.fire::<Orders>(1, PAY).for_anyone().await)
            .await
    };
    assert_fails!(db.flow.transaction(work).await, Error::Misuse(_), "outer");
    let stranger = db.process().await;
    assert_fails!(
        stranger
            .transaction(async |tx| tx.fire::<Orders>(1, PAY).for_anyone().await)
            .await,
        Error::Misuse(_),
        "register"
    );
    assert_fails!(
        db.flow.register(Payments),
        Error::Misuse(_),
        "already registered"
    );
}

async fn nesting_is_bounded(db: &Db) {
    async fn descend(tx: &Tx) -> onceflow::Result<()> {
        tx.attempt(async |tx| Box::pin(descend(tx)).await).await
    }
    assert_fails!(
        db.flow.transaction(descend).await,
        Error::Limit { max: 16, .. },
        "nested"
    );
}

async fn joined_calls_on_one_tx_do_not_interleave(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(1..=3, OrderState::Created).await;
    world.insert_payments(1..=3, PaymentState::Authorized).await;
    let work = async |tx: &Tx| {
        let thens = [
            (1, Then::PayOrder),
            (2, Then::PayThenRefuse),
            (3, Then::PayOrder),
        ];
        Ok::<_, Error>(
            race(thens.map(|(id, then)| {
                tx.fire::<Payments>(id, PaymentEvent::Capture(then))
                    .accept_refusal()
            }))
            .await,
        )
    };
    assert_eq!(
        db.flow.transaction(work).await.unwrap(),
        [Applied, Applied, Refused]
    );
    assert_eq!(
        (
            db.count("orders WHERE state = 'paid' AND id <> 2").await,
            db.count("onceflow_history").await
        ),
        (2, 4)
    );
}

/// Also: a payment that moves its order races an order that moves its payment.
async fn deadlocks_are_retried(db: &Db) {
    let (world, other) = (World::new(db).await, World::on(db.process().await));
    world.create_orders(0..3).await;
    world.insert_payments(0..3, PaymentState::Authorized).await;
    for id in 0..3 {
        let order_locked = tokio::sync::Notify::new();
        let cancel = other.flow.transaction(async |tx| {
            tx.fire::<Orders>(id, OrderEvent::Cancel)
                .for_anyone()
                .await?
                .applied()?;
            order_locked.notify_one();
            tokio::time::sleep(Duration::from_millis(50)).await;
            tx.fire::<Payments>(id, PaymentEvent::Fail)
                .accept_refusal()
                .await
        });
        let capture = async {
            order_locked.notified().await;
            kind(
                world
                    .payments
                    .fire(id, PaymentEvent::Capture(Then::PayOrder)),
            )
            .await
        };
        let (failed, captured) = tokio::join!(kind(cancel), capture);
        let serial = (failed, captured, world.events(id).await.join(" "));
        assert!(
            serial == (Applied, TooLate, "cancel".into())
                || serial == (TooLate, Applied, "pay cancel".into()),
            "{serial:?}"
        );
    }
}

async fn work_with_no_statement_leaves_a_clean_connection(db: &Db) {
    db.execute("CREATE TABLE ledger (n INT PRIMARY KEY)").await;
    for n in 0..8 {
        let end = move |commits: bool| commits.then_some(()).ok_or(Error::other("no"));
        let idle = db.flow.transaction(async move |_| end(n % 2 == 0)).await;
        assert_eq!(idle.is_ok(), n % 2 == 0);
        let insert = async move |tx: &Tx| {
            let insert = format!("INSERT INTO ledger VALUES ({n})");
            assert_eq!(tx.execute_unprepared(&insert).await?.rows_affected(), 1);
            end(n < 4)
        };
        assert_eq!(db.flow.transaction(insert).await.is_ok(), n < 4);
    }
    assert_eq!(
        (
            db.count("ledger").await,
            db.count("ledger WHERE n < 4").await
        ),
        (4, 4)
    );
}

/// On SQLite, BEGIN travels with the first statement.
#[test]
fn nothing_runs_after_a_begin_that_found_sqlite_busy() {
    async fn test(db: &Db) {
        db.execute("CREATE TABLE ledger (n INT)").await;
        let mut options = ConnectOptions::new(&db.url);
        options.map_sqlx_sqlite_opts(|options| options.busy_timeout(Duration::ZERO));
        let flow = Flow::new(Database::connect(options).await.unwrap()).unwrap();
        let writer = db.flow.db().begin().await.unwrap();
        writer
            .execute_unprepared("DELETE FROM ledger")
            .await
            .unwrap();

        let (writer, tries) = (
            &std::sync::Mutex::new(Some(writer)),
            &std::sync::Mutex::new(Vec::new()),
        );
        let work = async |tx: &Tx| {
            // A read needs no write lock, so only BEGIN can fail it.
            let read = tx.execute_unprepared("SELECT * FROM ledger").await;
            let writer = writer.lock().unwrap().take();
            if let Some(writer) = writer {
                writer.rollback().await?;
            }
            let write = tx.execute_unprepared("INSERT INTO ledger VALUES (1)").await;
            tries.lock().unwrap().push([read.is_ok(), write.is_ok()]);
            Ok::<_, Error>(())
        };
        flow.transaction(work).await.unwrap();
        assert_eq!(*tries.lock().unwrap(), [[false; 2], [true; 2]]);
        assert_eq!(db.count("ledger").await, 1);
    }
    crate::support::run(DbBackend::Sqlite, |db| Box::pin(test(db)));
}

#[tokio::test]
async fn a_transaction_left_open_in_sqlites_pool_fails_only_one_call() {
    let flow = Flow::connect("sqlite::memory:").await.unwrap();
    flow.db().execute_unprepared("BEGIN").await.unwrap();
    let read = async |tx: &Tx| Ok::<_, Error>(tx.execute_unprepared("SELECT 1").await?);
    assert_fails!(flow.transaction(read).await, Error::Database(_));
    flow.transaction(read).await.unwrap();
}
