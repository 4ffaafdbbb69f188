use std::sync::{Arc, Mutex};

use onceflow::{Error, Metadata, Outcome, Prediction};
use sea_orm::{ConnectionTrait, TransactionTrait};
use serde_json::json;

use super::world::*;
use crate::support::Db;

on_each_database!(
    a_dry_run_says_what_each_command_would_do_and_does_none,
    a_dry_run_waits_for_no_lock,
    a_page_of_documents_takes_two_queries,
    rules_see_who_is_asking,
    choices_need_no_rust_types,
);

async fn a_dry_run_says_what_each_command_would_do_and_does_none(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("new").await;
    world.place_and_pay("a").await;
    world.place_and_pay("b").await;
    let stored = async || {
        let tables = [
            "history", "untimely", "parked", "outbox", "refusals", "receipts",
        ];
        let mut counts = vec![db.count("stock WHERE boxes = 1").await];
        for table in tables {
            counts.push(db.count(&format!("onceflow_{table}")).await);
        }
        counts
    };
    let before = stored().await;
    let too_little = OrderEvent::Pay {
        payment_id: 5,
        cents: 1,
    };
    let address = ADDRESS.to_owned();
    let (commands, expected): (Vec<_>, Vec<_>) = [
        (("new", pay(1)), Prediction::Target(OrderState::Paid)),
        (("new", pay(1)), Prediction::Target(OrderState::Paid)),
        (
            ("new", too_little),
            Prediction::Refused(Refusal::WrongAmount { address }),
        ),
        (("new", OrderEvent::Ship), Prediction::NotLegal),
        (
            ("a", readdress("1 New Road")),
            Prediction::Target(OrderState::Paid),
        ),
        // There is one box, and either order could have it.
        (
            ("a", OrderEvent::Ship),
            Prediction::Target(OrderState::Shipped),
        ),
        (
            ("b", OrderEvent::Ship),
            Prediction::Target(OrderState::Shipped),
        ),
        (("nobody", pay(1)), Prediction::NotFound),
    ]
    .into_iter()
    .unzip();
    let dry_run = || world.orders.dry_run(commands.clone());
    assert_eq!(dry_run().owner(CUSTOMER).await.unwrap(), expected);
    assert_eq!(
        dry_run().owner(8).await.unwrap(),
        vec![Prediction::NotFound; 8]
    );
    assert!(matches!(dry_run().await, Err(Error::NeedsOwner { .. })));
    assert_eq!(stored().await, before);

    world.fire("a", OrderEvent::Ship).await.applied().unwrap();
    let sold_out = Prediction::Refused(Refusal::SoldOut);
    assert_eq!(dry_run().for_anyone().await.unwrap()[6], sold_out);
    db.execute("DELETE FROM stock").await;
    let no_row = Prediction::Fails("there is no such row in `stock`".into());
    assert_eq!(dry_run().for_anyone().await.unwrap()[6], no_row);
}

async fn a_dry_run_waits_for_no_lock(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place_and_pay("a").await;
    let other = db.process().await;
    let holder = other.db().begin().await.unwrap();
    for update in ["UPDATE orders SET cents = 1", "UPDATE stock SET boxes = 0"] {
        holder.execute_unprepared(update).await.unwrap();
    }
    let predictions = world.orders.dry_run([("a", OrderEvent::Ship)]).for_anyone();
    assert_eq!(
        predictions.await.unwrap(),
        [Prediction::Target(OrderState::Shipped)]
    );
    holder.rollback().await.unwrap();
}

async fn a_page_of_documents_takes_two_queries(db: &Db) {
    let world = World::new(&db.flow).await;
    let ids: Vec<_> = (0..50).map(|number| format!("order-{number}")).collect();
    futures_util::future::join_all(ids.iter().map(|id| world.place(id))).await;
    // A flow asks once for the server's version, which is no part of the dry run.
    db.flow.now().await.unwrap();
    let sent = Arc::new(Mutex::new(Vec::new()));
    let noted = sent.clone();
    let note = move |info: &sea_orm::metric::Info<'_>| {
        noted.lock().unwrap().push(info.statement.sql.clone());
    };
    db.flow.set_metric_callback(note);

    let events = [pay(1), OrderEvent::Ship, OrderEvent::Cancel];
    let commands = ids.iter().flat_map(|id| events.clone().map(|it| (id, it)));
    let predictions = world.orders.dry_run(commands).for_anyone().await.unwrap();
    assert_eq!(predictions[149], Prediction::Target(OrderState::Cancelled));
    let sent = sent.lock().unwrap();
    assert_eq!(sent.len(), 2, "{sent:#?}");
}

async fn rules_see_who_is_asking(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    let ask = async |who: &str| {
        let dry_run = world.orders.dry_run([("a", OrderEvent::Cancel)]);
        dry_run.for_anyone().metadata("who", who).await.unwrap()
    };
    assert_eq!(
        ask("intern").await,
        [Prediction::Refused(Refusal::NotAllowed)]
    );
    assert_eq!(
        ask("ada").await,
        [Prediction::Target(OrderState::Cancelled)]
    );
    let fact = world.orders.dry_run([("a", pay(1))]).for_anyone();
    assert_eq!(
        fact.metadata("who", "intern").await.unwrap(),
        [Prediction::Refused(Refusal::NotAllowed)]
    );
    let cancel = world.orders.fire("a", OrderEvent::Cancel).for_anyone();
    let outcome = cancel.metadata("who", "intern").await.unwrap();
    assert!(matches!(
        outcome,
        Outcome::Refused {
            reason: Refusal::NotAllowed,
            ..
        }
    ));
}

async fn choices_need_no_rust_types(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place_and_pay("a").await;
    let intern = Metadata::from_iter([("who".into(), "intern".into())]);
    let choices = world
        .admin
        .choices("order", &["nobody", "a"], &intern)
        .await;
    assert_eq!(
        json!(choices.unwrap()),
        json!([
            { "document": "nobody", "state": null, "events": [] },
            { "document": "a", "state": "paid", "events": [
                { "event": "readdress", "prediction": null },
                { "event": "ship", "prediction": { "target": "shipped" } },
                { "event": "cancel", "prediction": { "refused": "NotAllowed" } },
            ] },
        ])
    );
    for (workflow, event, data, fault) in [
        ("order", "ship", json!({}), ""),
        ("order", "pay", json!({ "cents": 1, "payment_id": 2 }), ""),
        ("order", "pay", json!(null), "missing field `payment_id`"),
        (
            "order",
            "readdress",
            json!({ "address": 1 }),
            "expected a string",
        ),
        ("order", "ship", json!({ "fast": true }), "`ship`"),
        (
            "order",
            "readdress",
            json!({ "address": "", "adress": "" }),
            "`adress`",
        ),
        ("payment", "capture", json!(null), ""),
        ("payment", "fail", json!({ "code": 51 }), ""),
        ("payment", "fail", json!({}), "missing field `code`"),
    ] {
        let checked = world.admin.check_event(workflow, event, &data);
        let message = checked.err().map(|it| it.to_string()).unwrap_or_default();
        assert!(
            message.contains(fault) && message.is_empty() == fault.is_empty(),
            "{event} {data}: {message}"
        );
    }
}
