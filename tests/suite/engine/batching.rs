//! Commands that share a transaction must not harm one another.

use std::collections::BTreeSet;

use onceflow::OutcomeKind::*;
use onceflow::{Error, Flow, Limits, Tx};
use sea_orm::{ColumnTrait, Condition, DbBackend, IsolationLevel, TransactionTrait};

use super::world::*;
use crate::support::Db;

on_each_database!(
    a_hot_row_keeps_arrival_order_and_every_history_row,
    a_command_that_fails_or_panics_fails_alone,
    an_apply_that_refuses_or_fails_is_undone_alone,
    commands_after_a_refused_apply_keep_their_order,
    a_later_command_sees_what_apply_wrote,
    held_rows_and_keys_do_not_hold_up_other_commands,
    a_held_row_does_not_hold_up_the_rest_of_a_bulk_call,
    work_that_waits_for_a_row_leaves_connections_for_commands,
    two_sweeps_move_each_document_once,
    a_sweep_matches_its_filter_under_the_lock,
    queues_are_bounded_and_shutdown_drains_them,
);

async fn a_hot_row_keeps_arrival_order_and_every_history_row(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    let digits = || (0..2000).map(|n| (n % 10).to_string());
    let notes = digits()
        .enumerate()
        .map(|(seq, digit)| world.orders.fire(1, note(&digit)).key("hot", seq));
    let versions: Vec<_> = world
        .orders
        .fire_all(notes)
        .await
        .into_iter()
        .map(|done| done.unwrap().version().unwrap())
        .collect();
    assert_eq!(versions, (1..=2000).collect::<Vec<_>>());
    let (row, history) = (world.order(1).await, world.orders.history(1).await.unwrap());
    assert_eq!((row.version, row.notes), (2000, digits().collect()));
    assert!(
        history
            .iter()
            .map(|transition| transition.data.as_str().unwrap())
            .eq(digits())
    );
    assert!(
        history
            .iter()
            .map(|transition| transition.at)
            .collect::<BTreeSet<_>>()
            .len()
            < 100,
        "they shared transactions"
    );
}

async fn a_command_that_fails_or_panics_fails_alone(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders(0..100, OrderState::Created).await;
    db.execute("UPDATE orders SET notes = 'cursed' WHERE id = 30")
        .await;
    db.execute("UPDATE orders SET tag = '#70' WHERE id = 0")
        .await;
    let text = |id: i64| match id % 3 {
        _ if id == 0 => "x".into(),
        0 => "untag".into(),
        1 => format!("#{id}"),
        _ => id.to_string(),
    };
    let commands = (0..100).map(|id| (id, text(id))).chain([
        (70, "next".into()),
        (70, "#70".into()),
        (500, "x".into()),
    ]);
    let commands = commands
        .enumerate()
        .map(|(seq, (id, text))| world.orders.fire(id, note(&text)).key("a", seq));
    for (index, result) in world
        .orders
        .fire_all(commands)
        .await
        .into_iter()
        .enumerate()
    {
        match index {
            30 => assert_fails!(result, Error::Panicked(_), "cursed"),
            // A duplicate in the application's table is not a duplicate request.
            70 | 101 => assert_fails!(result, Error::Database(_)),
            102 => assert_eq!(result.unwrap().kind(), NotFound),
            _ => assert_eq!(result.unwrap().kind(), Applied),
        }
    }
    assert_eq!(db.count("onceflow_receipts").await, 99);
    let rows = (
        world.order(70).await.notes,
        world.order(97).await.tag,
        world.order(98).await.notes,
    );
    assert_eq!(rows, ("next".into(), Some("#97".into()), "98".into()));
}

async fn an_apply_that_refuses_or_fails_is_undone_alone(db: &Db) {
    let world = World::new(db).await;
    let troubles = [
        Then::PayThenRefuse,
        Then::PayThenPanic,
        Then::Sql("SELECT nothing".into()),
    ];
    // A new process for each, because one that has met trouble stops sharing for a while.
    for (first, trouble) in (0..).step_by(100).zip(troubles) {
        let (process, ids) = (World::on(db.process().await), first..first + 100);
        world.insert_orders(ids.clone(), OrderState::Created).await;
        world
            .insert_payments(ids.clone(), PaymentState::Authorized)
            .await;
        let is_bad = |id: i64| id % 3 == 1;
        let capture = |id| {
            let then = if is_bad(id) {
                trouble.clone()
            } else {
                Then::PayOrder
            };
            process
                .payments
                .fire(id, PaymentEvent::Capture(then))
                .key("bank", id)
        };
        let results = process.payments.fire_all(ids.clone().map(capture)).await;
        for (id, result) in ids.zip(results) {
            let stored = (world.payment(id).await.state, world.order(id).await.state);
            let is_spent = db.flow.receipt(("bank", id)).await.unwrap().is_some();
            let untouched = (PaymentState::Authorized, OrderState::Created);
            let expected = match trouble {
                _ if !is_bad(id) => (
                    Ok(Applied),
                    (PaymentState::Captured, OrderState::Paid),
                    true,
                ),
                Then::PayThenRefuse => (Ok(Refused), untouched, true),
                Then::PayThenPanic => (Err("panicked"), untouched, false),
                _ => (Err("database"), untouched, false),
            };
            let told = result
                .map(|outcome| outcome.kind())
                .map_err(|error| error.name());
            assert_eq!((told, stored, is_spent), expected, "payment {id}");
        }
    }
}

async fn commands_after_a_refused_apply_keep_their_order(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    world.insert_payments([1], PaymentState::Authorized).await;
    let capture = |then| world.payments.fire(1, PaymentEvent::Capture(then));
    let commands = [
        capture(Then::PayThenRefuse),
        capture(Then::PayOrder),
        world.payments.fire(1, refund(5)).key("a", 1),
    ];
    let outcomes = world.payments.fire_all(commands).await.into_iter();
    let kinds: Vec<_> = outcomes.map(|outcome| outcome.unwrap().kind()).collect();
    assert_eq!(kinds, [Refused, Applied, Applied]);
    assert_eq!(world.events(1).await, ["pay"]);
}

async fn a_later_command_sees_what_apply_wrote(db: &Db) {
    let world = World::new(db).await;
    world.insert_payments(0..40, PaymentState::Authorized).await;
    let capture = |id, then| world.payments.fire(id, PaymentEvent::Capture(then));
    let pairs = (0..40).step_by(2).flat_map(|id| {
        [
            capture(id, Then::FailPayment(id + 1)),
            capture(id + 1, Then::PayOrderIfThere),
        ]
    });
    for (id, outcome) in (0..).zip(world.payments.fire_all(pairs).await) {
        // Whichever went first, the outcome, the row and the history agree.
        let (row, history) = (
            world.payment(id).await,
            world.payments.history(id).await.unwrap(),
        );
        assert_eq!(
            (outcome.unwrap().state(), history.len()),
            (Some(row.state), 1)
        );
    }

    world.insert_payments([50], PaymentState::Authorized).await;
    let shrink = capture(
        50,
        Then::Sql("UPDATE payments SET cents = 5 WHERE id = 50".into()),
    );
    assert_eq!(
        race([shrink, world.payments.fire(50, refund(10)).key("a", 1)]).await,
        [Applied, Refused]
    );
}

async fn held_rows_and_keys_do_not_hold_up_other_commands(db: &Db) {
    let (world, holder) = (World::new(db).await, World::on(db.process().await));
    world.insert_orders(0..300, OrderState::Created).await;
    world
        .insert_payments([0, 299], PaymentState::Authorized)
        .await;
    // More held rows than the pool has connections.
    let hold = async |tx: &Tx| {
        for id in 0..20 {
            tx.fire::<Orders>(id, note("held"))
                .for_anyone()
                .key("holder", id)
                .await?
                .applied()?;
        }
        Ok::<_, Error>(())
    };
    // Under SERIALIZABLE, MariaDB would have the holder lock the gaps where other keys go.
    let isolation = (db.backend != DbBackend::Sqlite).then_some(IsolationLevel::ReadCommitted);
    let txn = holder
        .flow
        .db()
        .begin_with_config(isolation, None)
        .await
        .unwrap();
    let (txn, ()) = holder.flow.within(txn, hold).await.unwrap();

    let send = |id: i64| {
        world
            .orders
            .fire(id, note("+"))
            .key("caller", id)
            .into_future()
    };
    let capture = |id| {
        world
            .payments
            .fire(id, PaymentEvent::Capture(Then::PayOrder))
            .into_future()
    };
    let before: Vec<_> = (20..150).map(send).collect();
    let (held, nested): (Vec<_>, _) = ((0..20).map(send).collect(), capture(0));
    // MySQL itself cannot give up on a key quickly.
    let can_skip_keys = db.backend != DbBackend::MySql
        || db
            .count("(SELECT 1 FROM DUAL WHERE VERSION() LIKE '%MariaDB%') m")
            .await
            == 1;
    let clash = world.orders.fire(150, note("+")).key("holder", 0);
    let clash = can_skip_keys.then(|| clash.into_future());
    let others = before
        .into_iter()
        .chain((151..299).map(send))
        .collect::<Vec<_>>();
    let others = async {
        assert!(race(others).await == [Applied; 278] && kind(capture(299)).await == Applied)
    };
    if db.backend == DbBackend::Sqlite {
        // Its one writer holds everything.
        txn.commit().await.unwrap();
        others.await;
    } else {
        others.await;
        txn.commit().await.unwrap();
    }
    assert_eq!(kind(nested).await, Applied);
    assert!(race(held).await[..19] == [Applied; 19]);
    assert_eq!(world.order(7).await.notes, "held+");
    if let Some(clash) = clash {
        assert_fails!(clash.await, Error::KeyReused);
    }
}

async fn a_held_row_does_not_hold_up_the_rest_of_a_bulk_call(db: &Db) {
    let (world, holder) = (World::new(db).await, World::on(db.process().await));
    world.insert_orders(0..1500, OrderState::Created).await;
    let hold = async |tx: &Tx| tx.fire::<Orders>(0, OrderEvent::Cancel).for_anyone().await;
    let isolation = (db.backend != DbBackend::Sqlite).then_some(IsolationLevel::ReadCommitted);
    let txn = holder.flow.db().begin_with_config(isolation, None).await;
    let (txn, _) = holder.flow.within(txn.unwrap(), hold).await.unwrap();

    let notes = (0..1500).map(|id| world.orders.fire(id, note("+")).key("a", id));
    let (outcomes, ()) = tokio::join!(world.orders.fire_all(notes), async {
        // SQLite's one writer holds everything.
        if db.backend != DbBackend::Sqlite {
            eventually(async || db.count("orders WHERE notes = '+'").await == 1499).await;
        }
        txn.commit().await.unwrap();
    });
    let kinds: Vec<_> = outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap().kind())
        .collect();
    assert!(kinds[0] == TooLate && kinds[1..] == [Applied; 1499]);
}

async fn work_that_waits_for_a_row_leaves_connections_for_commands(db: &Db) {
    let (world, holder) = (World::new(db).await, World::on(db.process().await));
    world.insert_orders([1, 2], OrderState::Created).await;
    let add_note = async |tx: &Tx, seq| {
        tx.fire::<Orders>(1, note("+"))
            .for_anyone()
            .key("a", seq)
            .await
    };
    let txn = holder.flow.db().begin().await.unwrap();
    let hold = async |tx: &Tx| add_note(tx, 0).await;
    let (txn, _) = holder.flow.within(txn, hold).await.unwrap();

    // More than the pool has connections. All have asked for one before the command does.
    let waiting = (1..=40).map(|seq| {
        world
            .flow
            .transaction(async move |tx| add_note(tx, seq).await)
    });
    let command = async {
        tokio::task::yield_now().await;
        // SQLite's one writer holds everything.
        if db.backend != DbBackend::Sqlite {
            assert_eq!(kind(world.orders.fire(2, PAY)).await, Applied);
        }
        assert_eq!(world.order(1).await.version, 0);
        txn.commit().await.unwrap();
    };
    let (outcomes, ()) = tokio::join!(biased; futures_util::future::try_join_all(waiting), command);
    assert_eq!(
        (outcomes.unwrap().len(), world.order(1).await.version),
        (40, 41)
    );
}

async fn two_sweeps_move_each_document_once(db: &Db) {
    let (world, others) = (World::new(db).await, World::processes(db, 2).await);
    world.insert_orders(0..1100, OrderState::Created).await;
    db.execute("UPDATE orders SET notes = 'cursed' WHERE id = 500")
        .await;
    let sweep = async |process: &World| {
        let mut sweep = process
            .orders
            .sweep(order::Column::Id.lt(1000), OrderEvent::Cancel)
            .chunk(150);
        let (mut moved, mut failed) = (Vec::new(), Vec::new());
        while let Some(chunk) = sweep.next().await.unwrap() {
            for (id, result) in chunk.outcomes {
                if result.is_ok_and(|outcome| outcome.kind() == Applied) {
                    &mut moved
                } else {
                    &mut failed
                }
                .push(id);
            }
            assert_eq!(
                (chunk.applied, chunk.failed),
                (moved.len() as u64, failed.len() as u64)
            );
        }
        assert_eq!(failed, [500]);
        moved
    };
    let (first, second) = tokio::join!(sweep(&others[0]), sweep(&others[1]));
    let mut moved = [first, second].concat();
    moved.sort_unstable();
    assert_eq!(moved, (0..1000).filter(|&id| id != 500).collect::<Vec<_>>());
    assert_eq!(
        (
            db.count("onceflow_history").await,
            db.count("onceflow_untimely").await
        ),
        (999, 0)
    );

    let annotate = || world.orders.sweep(order::Column::Id.gte(1000), note("x"));
    assert_fails!(annotate().run().await, Error::NeedsKey { .. });
    for expected in [100, 0] {
        assert_eq!(
            annotate().key("ops", "monday").run().await.unwrap().applied,
            expected
        );
    }
}

async fn a_sweep_matches_its_filter_under_the_lock(db: &Db) {
    let (world, holder) = (World::new(db).await, World::on(db.process().await));
    world.insert_orders([1, 2], OrderState::Created).await;
    let hold = async |tx: &Tx| {
        tx.fire::<Orders>(1, note("keep"))
            .for_anyone()
            .key("a", 1)
            .await
    };
    let (txn, _) = holder
        .flow
        .within(holder.flow.db().begin().await.unwrap(), hold)
        .await
        .unwrap();
    let sweep = tokio::spawn(
        world
            .orders
            .sweep(
                Condition::all().add(order::Column::Notes.eq("")),
                OrderEvent::Cancel,
            )
            .run(),
    );
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    txn.commit().await.unwrap();
    assert_eq!(sweep.await.unwrap().unwrap().applied, 1);
    assert_eq!(world.order(1).await.state, OrderState::Created);
}

async fn queues_are_bounded_and_shutdown_drains_them(db: &Db) {
    let holder = World::new(db).await;
    holder.insert_orders([1], OrderState::Created).await;
    let mut limits = Limits::default();
    limits.queued_commands = 10;
    let world = World::on(Flow::with_limits(db.process().await.db().clone(), limits).unwrap());
    let hold = async |tx: &Tx| {
        tx.fire::<Orders>(1, note(""))
            .for_anyone()
            .key("holder", 1)
            .await
    };
    let (txn, _) = holder
        .flow
        .within(holder.flow.db().begin().await.unwrap(), hold)
        .await
        .unwrap();

    let mut accepted = 0;
    for seq in 0..100 {
        // Accepted commands run even though nobody waits for them.
        match futures_util::FutureExt::now_or_never(
            world.orders.fire(1, note("x")).key("a", seq).into_future(),
        ) {
            None => accepted += 1,
            Some(refused) => assert_fails!(refused, Error::Overloaded(10), "queued_commands"),
        }
    }
    assert!((10..=20).contains(&accepted), "{accepted}");
    txn.commit().await.unwrap();
    world.flow.shutdown().await;
    assert_eq!(holder.order(1).await.notes.len(), accepted);
    assert_fails!(world.orders.fire(1, PAY).await, Error::ShutDown);
}
