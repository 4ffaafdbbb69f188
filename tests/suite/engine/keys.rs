//! Keys, fingerprints and `once`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use onceflow::OutcomeKind::*;
use onceflow::{Error, Flow, Once, Tx};
use sea_orm::ConnectionTrait;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::world::*;
use crate::support::Db;

on_each_database!(
    keys_compare_byte_for_byte,
    one_key_raced_by_many_processes_runs_once,
    a_replay_runs_nothing_and_a_reuse_is_an_error,
    when_the_first_of_three_rolls_back_one_runs_and_one_replays,
    field_order_does_not_matter_and_large_ids_do,
    an_undecodable_result_is_an_error_and_not_a_rerun,
    limits_are_named_and_write_nothing,
    nested_once_shares_the_transaction,
);

async fn echo(flow: &Flow, key: (&str, &str), request: Value) -> onceflow::Result<Once<Value>> {
    flow.once(key, &request, async |_| Ok(request.clone()))
        .await
}

async fn keys_compare_byte_for_byte(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let keys = [
        ("s", "abc"),
        ("s", "ABC"),
        ("s", "abc "),
        ("a:b", "c"),
        ("a", "b:c"),
        ("s", "abc\0"),
        ("s", "é"),
        ("s", "e"),
    ];
    for is_replay in [false, true] {
        let notes = world
            .orders
            .fire_all(keys.map(|(source, seq)| world.orders.fire(1, note("x")).key(source, seq)))
            .await;
        assert!(
            notes
                .into_iter()
                .all(|outcome| outcome.unwrap().is_replay() == is_replay)
        );
        for (source, seq) in keys {
            let once = echo(&db.flow, (&format!("once {source}"), seq), json!(1))
                .await
                .unwrap();
            assert_eq!(once.is_replay, is_replay);
        }
    }
    assert_eq!(world.order(1).await.notes.len(), keys.len());
}

async fn one_key_raced_by_many_processes_runs_once(db: &Db) {
    let (world, others) = (World::new(db).await, World::processes(db, 4).await);
    world.create_orders(0..40).await;
    for id in 0..40 {
        // The losers would find the version changed, if they did not find the receipt.
        let sends = others.iter().flat_map(|process| [process; 3]);
        let sends = sends.map(|process| {
            process
                .orders
                .fire(id, note("x"))
                .expect_version(0)
                .key("k", id)
                .into_future()
        });
        let outcomes = futures_util::future::try_join_all(sends).await.unwrap();
        assert!(
            outcomes.iter().all(|outcome| outcome.kind() == Applied),
            "{outcomes:?}"
        );
        assert_eq!(
            outcomes
                .iter()
                .filter(|outcome| !outcome.is_replay())
                .count(),
            1
        );
    }
    for seq in 0..10 {
        let sends = others.iter().zip(0..).map(|(process, id)| {
            process
                .orders
                .fire(id, note("y"))
                .key("shared", seq)
                .into_future()
        });
        let results = futures_util::future::join_all(sends).await;
        assert_eq!(
            results
                .iter()
                .filter(|result| matches!(result, Err(Error::KeyReused)))
                .count(),
            3,
            "{results:?}"
        );
    }
    assert_eq!(db.count("onceflow_history WHERE event = 'note'").await, 50);
}

async fn a_replay_runs_nothing_and_a_reuse_is_an_error(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1, 2]).await;
    db.execute("UPDATE orders SET notes = 'frozen'").await;
    let send = |id, event| world.orders.fire(id, event).key("bank", 1);
    assert_eq!(kind(send(1, pay(1))).await, Refused);
    let decisions = || world.orders.workflow().decisions.load(SeqCst);
    let before_replays = decisions();
    db.execute("UPDATE orders SET notes = ''").await;
    let replay = send(1, pay(1)).metadata("try", 2).await.unwrap();
    assert!(
        matches!(replay, onceflow::Outcome::Refused { reason, is_replay: true, .. } if reason == "frozen")
    );
    assert_fails!(send(1, pay(2)).await, Error::KeyReused);
    assert_fails!(send(2, pay(1)).await, Error::KeyReused);
    assert_fails!(
        echo(&db.flow, ("bank", "1"), json!(1)).await,
        Error::KeyReused
    );
    assert_eq!(decisions(), before_replays);
    let receipt = world.flow.receipt(("bank", 1)).await.unwrap().unwrap();
    assert_eq!(
        receipt.result,
        json!({"outcome": "refused", "state": "created", "version": 0, "reason": "frozen"})
    );
}

async fn when_the_first_of_three_rolls_back_one_runs_and_one_replays(db: &Db) {
    let flows = [db.process().await, db.process().await, db.process().await];
    for round in 0..15 {
        let (runs, entered) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
        let call = |flow: &Flow| {
            let (flow, runs, entered) = (flow.clone(), runs.clone(), entered.clone());
            let work = async move |_: &Tx| {
                if runs.fetch_add(1, SeqCst) > 0 {
                    return Ok(7);
                }
                entered.notify_one();
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                Err(Error::other("declined"))
            };
            tokio::spawn(async move { flow.once(("case", round), &(), work).await })
        };
        let first = call(&flows[0]);
        entered.notified().await;
        let (second, third) = tokio::join!(call(&flows[1]), call(&flows[2]));
        let (second, third) = (second.unwrap().unwrap(), third.unwrap().unwrap());
        assert_fails!(first.await.unwrap(), Error::Other(_), "declined");
        assert_eq!((second.value, third.value, runs.load(SeqCst)), (7, 7, 2));
        assert_ne!(second.is_replay, third.is_replay);
    }
}

async fn field_order_does_not_matter_and_large_ids_do(db: &Db) {
    #[derive(serde::Serialize)]
    struct Reordered {
        z: Option<u8>,
        id: u64,
        a: u8,
    }
    let first = echo(&db.flow, ("api", "1"), json!({"a": 1, "id": 1_u64 << 53}))
        .await
        .unwrap();
    let again = Reordered {
        z: None,
        id: 1 << 53,
        a: 1,
    };
    let again = db
        .flow
        .once(("api", 1), &again, async |_| Ok::<_, Error>(Value::Null))
        .await
        .unwrap();
    assert_eq!(
        again,
        Once {
            value: first.value,
            is_replay: true
        }
    );
    assert_fails!(
        echo(
            &db.flow,
            ("api", "1"),
            json!({"a": 1, "id": (1_u64 << 53) + 1})
        )
        .await,
        Error::KeyReused
    );
}

async fn an_undecodable_result_is_an_error_and_not_a_rerun(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let send = || world.orders.fire(1, note("x")).key("a", 1);
    assert_eq!(kind(send()).await, Applied);
    echo(&db.flow, ("b", "1"), json!(1)).await.unwrap();
    db.execute("UPDATE onceflow_receipts SET result = '{'")
        .await;
    assert_fails!(send().await, Error::Encoding(_));
    assert_fails!(
        echo(&db.flow, ("b", "1"), json!(1)).await,
        Error::Encoding(_)
    );
    assert_eq!(world.order(1).await.notes, "x");
}

async fn limits_are_named_and_write_nothing(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    let (long, huge) = ("é".repeat(128), "x".repeat(1 << 20));
    let send = |text: &str| world.orders.fire(1, note(text));
    assert_fails!(send("x").key("", 1).await, Error::Limit { .. }, "source");
    assert_fails!(
        send("x").key("a", &long).await,
        Error::Limit { actual: 256, .. },
        "seq"
    );
    assert_fails!(
        send(&huge).key("a", 1).await,
        Error::Limit { .. },
        "event's data"
    );
    assert_fails!(
        send("x").key("a", 1).metadata("why", &*huge).await,
        Error::Limit { .. },
        "metadata"
    );
    assert_fails!(
        echo(&db.flow, ("a", "1"), json!(huge)).await,
        Error::Limit { .. },
        "stored result"
    );
    assert_eq!(
        db.count("onceflow_receipts").await + db.count("onceflow_history").await,
        0
    );

    let largest = (0..20).map(|seq| send(&huge[2..]).key(&long[2..], format!("{seq:0>255}")));
    assert_eq!(race(largest).await, [Applied; 20]);
}

async fn nested_once_shares_the_transaction(db: &Db) {
    db.execute("CREATE TABLE ledger (n INT)").await;
    let credit = async |tx: &Tx| {
        Ok::<_, Error>(
            tx.execute_unprepared("INSERT INTO ledger VALUES (1)")
                .await?
                .rows_affected(),
        )
    };
    let work = async |tx: &Tx| {
        let failed = tx
            .once(("inner", 1), &(), async |tx| {
                credit(tx).await.and(Err::<u64, _>(Error::other("no")))
            })
            .await;
        assert_fails!(failed, Error::Other(_));
        assert_fails!(
            tx.once(("outer", 1), &(), credit).await,
            Error::Misuse(_),
            "enclosing"
        );
        Ok::<_, Error>([
            tx.once(("inner", 1), &(), credit).await?.is_replay,
            tx.once(("inner", 1), &(), credit).await?.is_replay,
        ])
    };
    assert_eq!(
        db.flow.once(("outer", 1), &(), work).await.unwrap().value,
        [false, true]
    );
    assert_eq!(
        (
            db.count("ledger").await,
            db.count("onceflow_receipts").await
        ),
        (1, 2)
    );
}
