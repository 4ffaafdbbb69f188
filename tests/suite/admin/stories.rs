use onceflow::admin::{Action, Paging};
use onceflow::{Failure, Retention};
use serde_json::json;

use super::world::*;
use super::{act, in_pairs, outline, story};
use crate::support::Db;

on_each_database!(
    a_story_has_everything_in_order,
    a_story_is_paged_without_losing_entries_that_share_a_time,
    a_story_leads_to_linked_and_related_documents,
    an_owner_sees_nothing_of_another,
    a_story_survives_pruning_deletion_and_bad_rows,
);

const FIELDS: &[&str] = &[
    "kind", "outcome", "event", "from", "to", "fate", "error", "who",
];

async fn eventful(db: &Db) -> World {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    _ = world.fire("a", readdress("Atlantis")).await;
    let command = world.orders.fire("a", pay(1)).metadata("ip", "10.0.0.1");
    _ = command.for_anyone().await.unwrap();
    world.wait_minutes(1).await;
    world.deliver(|_| Err(Failure::retry("mail is down"))).await;
    _ = world.fire("a", pay(2)).await;
    world.wait_minutes(1).await;
    let early = world.orders.fire("a", OrderEvent::Deliver).park();
    _ = early.for_anyone().await.unwrap();
    world.wait_minutes(1).await;
    let (from, to) = ("paid".into(), "cancelled".into());
    act(&world.admin, "a", Action::Force { from, to })
        .await
        .unwrap();
    world
}

async fn a_story_has_everything_in_order(db: &Db) {
    let world = eventful(db).await;
    let told = story(&world.admin, "a").await;
    let entries = &told["entries"]["items"];
    assert_eq!(
        outline(entries, FIELDS),
        [
            "transition created",
            "turned_away refused readdress",
            "transition pay created paid",
            "effect pending mail is down",
            "turned_away too_late pay",
            "listed pay",
            "turned_away too_early deliver",
            "parked deliver",
            "transition paid cancelled",
            "action ada",
        ]
    );
    assert_eq!(
        entries[1]["refusal"],
        json!({ "Undeliverable": { "address": "Atlantis" } })
    );
    assert_eq!(
        entries[2]["data"],
        json!({ "payment_id": 1, "cents": 2500 })
    );
    assert_eq!(entries[2]["metadata"]["ip"], "10.0.0.1");
    assert_eq!(entries[3]["failures"], 1);
    assert_eq!(
        entries[8]["metadata"],
        json!({ "who": "ada", "why": "the customer rang" })
    );
    assert_eq!(told["state"], "cancelled");
    assert_eq!(told["row"][3], json!(["address", ADDRESS]));
    assert_eq!(
        outline(&told["incidents"], &["kind"]),
        ["unsettled_fact", "failing"]
    );

    world.place("b").await;
    assert_eq!(
        outline(&story(&world.admin, "b").await["timers"], &["name"]),
        ["expire"]
    );
    assert_eq!(story(&world.admin, "nobody").await, json!(null));
}

async fn a_story_is_paged_without_losing_entries_that_share_a_time(db: &Db) {
    let world = eventful(db).await;
    for (history, untimely) in [
        ("at_micros", "at_micros"),
        ("5", "5"),
        // The times that version 0.1 wrote can go back.
        (
            "CASE WHEN event = 'pay' THEN 9 ELSE 5 END",
            "at_micros + 100",
        ),
        ("CASE WHEN cause = 'create' THEN 9 ELSE 5 END", "at_micros"),
    ] {
        for (table, time) in [("history", history), ("untimely", untimely)] {
            db.execute(&format!("UPDATE onceflow_{table} SET at_micros = {time}"))
                .await;
        }
        let read = async |paging: &Paging| {
            let story = world.admin.story("order", "a", paging).await?;
            Ok(story.unwrap().entries)
        };
        let mut pages = in_pairs(read).await;
        pages.reverse();
        assert_eq!(pages.len(), 5);
        assert_eq!(
            pages.concat(),
            read(&Paging::default()).await.unwrap().items
        );
    }
}

async fn a_story_leads_to_linked_and_related_documents(db: &Db) {
    let world = World::new(&db.flow).await;
    for (order, payment) in [("a", 1), ("b", 2)] {
        world.place(order).await;
        world.start_payment(payment, order).await;
    }
    world.start_payment(3, "a").await;
    // These two share a transaction, and must not be taken for each other's links.
    let capture = async |id: i64| {
        world
            .payments
            .fire(id, PaymentEvent::Capture)
            .await
            .unwrap()
    };
    _ = tokio::join!(capture(1), capture(2));

    let fields = &["workflow", "document", "state"];
    assert_eq!(
        outline(&story(&world.admin, "a").await["linked"], fields),
        ["payment 1 captured"]
    );
    let payment = world
        .admin
        .story("payment", " 002 ", &Paging::default())
        .await;
    assert_eq!(
        outline(&json!(payment.unwrap())["linked"], fields),
        ["order b paid"]
    );
    let related = async |workflow, id| {
        let related = world.admin.related(workflow, id).await.unwrap();
        outline(&json!(related), fields)
    };
    assert_eq!(
        related("order", "a").await,
        ["payment 1 captured", "payment 3 pending"]
    );
    assert_eq!(related("payment", "3").await, ["order a paid"]);
}

async fn an_owner_sees_nothing_of_another(db: &Db) {
    let world = World::new(&db.flow).await;
    let from_stranger = async |payment| {
        let command = world.orders.fire("a", pay(payment)).owner(8);
        assert!(
            command
                .metadata("card", "secret")
                .await
                .unwrap()
                .is_parked()
        );
    };
    // The first is listed when its deadline passes, and the second stays parked.
    from_stranger(8).await;
    world.wait_minutes(4 * 24 * 60).await;
    world.deliver(|_| Ok(())).await;
    from_stranger(9).await;
    world.place("a").await;
    world.start_payment(1, "a").await;
    let capture = world.payments.fire(1, PaymentEvent::Capture);
    _ = capture.metadata("card", "secret").await.unwrap();

    _ = world.fire("a", readdress("a secret in Atlantis")).await;
    world.deliver(|_| Err(Failure::retry("secret key"))).await;

    let for_owner = async |owner: i64| {
        let paging = Paging::default();
        json!(
            world
                .admin
                .story_for_owner("order", "a", owner, &paging)
                .await
                .unwrap()
        )
    };
    assert_eq!(
        story(&world.admin, "a")
            .await
            .to_string()
            .matches("secret")
            .count(),
        7
    );
    let own = for_owner(CUSTOMER).await;
    assert!(!own.to_string().contains("secret"), "{own}");
    assert_eq!(
        outline(&own["entries"]["items"], FIELDS),
        [
            "transition created",
            "transition pay created paid",
            "effect pending"
        ]
    );
    assert_eq!([&own["linked"], &own["incidents"]], [&json!([]); 2]);
    assert_eq!(for_owner(8).await, json!(null));
    let paging = Paging::default();
    let ownerless = world
        .admin
        .story_for_owner("payment", "1", 7, &paging)
        .await;
    assert!(ownerless.unwrap_err().to_string().contains("OWNER"));
}

async fn a_story_survives_pruning_deletion_and_bad_rows(db: &Db) {
    let world = World::new(&db.flow).await;
    for id in ["pruned", "deleted", "damaged"] {
        world.place(id).await;
    }
    _ = world.fire("pruned", OrderEvent::Cancel).await;
    world.wait_minutes(2).await;
    let history = Some(std::time::Duration::from_mins(1));
    let retention = Retention {
        history,
        ..Retention::default()
    };
    db.flow.prune(retention).await.unwrap();
    db.execute("DELETE FROM orders WHERE id = 'deleted'").await;
    db.execute("UPDATE orders SET state = 'LOST' WHERE id = 'damaged'")
        .await;
    db.execute("UPDATE onceflow_history SET metadata = '{oops'")
        .await;

    assert_eq!(story(&world.admin, "pruned").await["is_pruned"], true);
    let deleted = story(&world.admin, "deleted").await;
    assert_eq!(deleted["state"], json!(null));
    assert_eq!(
        outline(&deleted["entries"]["items"], FIELDS),
        ["transition created"]
    );
    let damaged = story(&world.admin, "damaged").await;
    assert_eq!(damaged["state"], "LOST");
    assert_eq!(damaged["entries"]["items"][0]["metadata"], "{oops");
}
