use std::time::Duration;

use futures_util::future::join_all;
use onceflow::admin::{Action, ActionResult, Paging, Signature};
use onceflow::{Error, Retention};
use serde_json::{Value, json};

use super::world::*;
use super::{act, in_pairs, outline, story};
use crate::support::Db;

on_each_database!(
    an_action_happens_once_however_often_it_is_sent,
    an_action_says_what_came_of_it,
    a_failed_action_leaves_no_record_and_can_be_corrected,
    every_kind_of_incident_can_be_mended,
    all_that_fails_can_be_retried_at_once,
    a_timer_that_is_no_longer_as_it_was_seen_is_not_moved,
    a_fact_that_is_parked_is_reported_so,
    forgetting_a_document_keeps_the_log,
);

fn fire(event: &str, data: Value, from: &str) -> Action {
    let (event, from) = (event.into(), from.into());
    Action::Fire { event, data, from }
}

const SIGNATURE: Signature = Signature {
    id: "ticket-1",
    who: "ada",
    why: "the customer has moved",
};

async fn an_action_happens_once_however_often_it_is_sent(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    let action = fire("readdress", json!({ "address": "1 New Road" }), "created");
    let send = async || {
        world
            .admin
            .act("order", "a", &action, SIGNATURE)
            .await
            .unwrap()
    };
    let answers = join_all((0..8).map(|_| send())).await;
    assert_eq!(answers.iter().filter(|answer| !answer.is_replay).count(), 1);
    assert!(
        answers
            .iter()
            .all(|answer| answer.value == answers[0].value)
    );
    let other = world
        .admin
        .act("order", "a", &Action::Erase, SIGNATURE)
        .await;
    assert!(matches!(other, Err(Error::KeyReused)));

    world.wait_minutes(2).await;
    let receipts = Some(Duration::from_mins(1));
    let retention = Retention {
        receipts,
        ..Retention::default()
    };
    assert!(db.flow.prune(retention).await.unwrap().receipts > 0);
    assert!(send().await.is_replay);
    assert_eq!(
        db.count("onceflow_history WHERE event = 'readdress'").await,
        1
    );
    assert_eq!(db.count("onceflow_actions").await, 1);
}

async fn an_action_says_what_came_of_it(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    let force = |from: &str, to: &str| Action::Force {
        from: from.into(),
        to: to.into(),
    };
    for action in [
        fire("readdress", json!({ "address": "Atlantis" }), "created"),
        fire("ship", Value::Null, "created"),
        force("created", "paid"),
        fire("cancel", Value::Null, "created"),
        force("created", "shipped"),
        fire("ship", Value::Null, "paid"),
    ] {
        act(&world.admin, "a", action).await.unwrap();
        world.wait_minutes(1).await;
    }
    let log = in_pairs(async |paging: &Paging| world.admin.actions(paging).await)
        .await
        .concat();
    let results = Vec::from_iter(log.iter().rev().map(|record| &record.result));
    assert_eq!(
        outline(&json!(results), &["result", "to", "outcome", "reason"]),
        [
            r#"refused {"Undeliverable":{"address":"Atlantis"}}"#,
            "turned_away too_early",
            "moved paid",
            "outdated",
            "outdated",
            "moved shipped",
        ]
    );
    assert!(
        log.iter()
            .all(|it| (&*it.who, &*it.why) == ("ada", "the customer rang"))
    );
    assert_eq!(db.count("stock WHERE boxes = 0").await, 1);
}

async fn a_failed_action_leaves_no_record_and_can_be_corrected(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    let (admin, good) = (&world.admin, fire("cancel", Value::Null, "created"));
    for (action, signature, part) in [
        (
            &good,
            Signature {
                why: " ",
                ..SIGNATURE
            },
            "reason",
        ),
        (
            &good,
            Signature {
                who: "",
                ..SIGNATURE
            },
            "name",
        ),
        (
            &good,
            Signature {
                id: "a b",
                ..SIGNATURE
            },
            "id",
        ),
        (
            &fire("pay", json!({ "cents": 1 }), "created"),
            SIGNATURE,
            "payment_id",
        ),
        (
            &fire("refund", Value::Null, "created"),
            SIGNATURE,
            "no event",
        ),
    ] {
        let error = admin
            .act("order", "a", action, signature)
            .await
            .unwrap_err();
        assert!(error.to_string().contains(part), "{error}");
    }
    assert_eq!(db.count("onceflow_actions").await, 0);
    assert!(
        !admin
            .act("order", "a", &good, SIGNATURE)
            .await
            .unwrap()
            .is_replay
    );
}

async fn every_kind_of_incident_can_be_mended(db: &Db) {
    let world = World::new(&db.flow).await;
    world.make_trouble().await;
    let (admin, first) = (&world.admin, Paging::default());
    let incidents = admin.incidents(None, &first).await.unwrap().items;
    let id = |at: usize| incidents[at].id.clone();
    let from = incidents[3].at.unwrap();
    let to = admin.now().await.unwrap() + Duration::from_hours(5);
    let wrong_document = act(admin, "failing", Action::Discard { incident: id(1) }).await;
    assert_eq!(wrong_document.unwrap(), ActionResult::Outdated);
    for (order, action) in [
        ("unsettled", Action::Resolve { incident: id(0) }),
        ("dead", Action::Discard { incident: id(1) }),
        ("failing", Action::Retry { incident: id(2) }),
        (
            "overdue",
            Action::MoveTimer {
                name: "expire".into(),
                from,
                to,
            },
        ),
    ] {
        let result = act(admin, order, action).await.unwrap();
        assert_eq!(result, ActionResult::Done { changed: 1 }, "{order}");
    }
    world.deliver(|_| Ok(())).await;
    assert_eq!(admin.incidents(None, &first).await.unwrap().items, []);
    for (order, fate) in [("dead", "discarded"), ("failing", "delivered")] {
        assert_eq!(
            story(admin, order).await["entries"]["items"][2]["fate"],
            fate
        );
    }
    assert_eq!(story(admin, "overdue").await["state"], "created");
    world.wait_minutes(5 * 60 + 1).await;
    world.deliver(|_| Ok(())).await;
    assert_eq!(story(admin, "overdue").await["state"], "cancelled");

    for (order, stale) in [
        ("unsettled", Action::Resolve { incident: id(0) }),
        ("dead", Action::Retry { incident: id(1) }),
        (
            "overdue",
            Action::MoveTimer {
                name: "expire".into(),
                from,
                to,
            },
        ),
    ] {
        assert_eq!(
            act(admin, order, stale).await.unwrap(),
            ActionResult::Outdated
        );
    }
}

async fn all_that_fails_can_be_retried_at_once(db: &Db) {
    let world = World::new(&db.flow).await;
    world.make_trouble().await;
    let result = act(&world.admin, "", Action::RetryAll).await.unwrap();
    assert_eq!(result, ActionResult::Done { changed: 2 });
    world.deliver(|_| Ok(())).await;
    assert_eq!(db.count("onceflow_outbox").await, 0);
}

async fn a_timer_that_is_no_longer_as_it_was_seen_is_not_moved(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    let from = world.orders.timers("a").await.unwrap()[0].at;
    // This is how a timeout on a self-loop leaves its document once it has fired.
    db.execute("DELETE FROM onceflow_due").await;
    let (name, to) = ("expire".into(), from + Duration::from_hours(1));
    let moved = act(&world.admin, "a", Action::MoveTimer { name, from, to }).await;
    assert_eq!(moved.unwrap(), ActionResult::Outdated);
    assert_eq!(world.orders.timers("a").await.unwrap(), []);
}

async fn a_fact_that_is_parked_is_reported_so(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    db.execute("UPDATE orders SET customer = 0").await;
    let pay = fire("pay", json!({ "payment_id": 1, "cents": 2500 }), "created");
    let result = act(&world.admin, "a", pay).await.unwrap();
    assert_eq!(result, ActionResult::Parked);
}

async fn forgetting_a_document_keeps_the_log(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    world.place("b").await;
    act(&world.admin, "a", Action::Erase).await.unwrap();
    db.execute("DELETE FROM orders").await;
    for id in ["a", "b"] {
        assert!(world.orders.forget(id).await.unwrap());
    }
    assert_eq!(db.count("onceflow_actions").await, 1);
    assert_eq!(story(&world.admin, "b").await["document"], "b");
}
