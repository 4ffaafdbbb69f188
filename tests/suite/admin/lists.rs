use std::time::Duration;

use onceflow::admin::{IncidentKind, Paging};
use serde_json::json;

use super::world::*;
use super::{in_pairs, outline};
use crate::support::Db;

on_each_database!(
    counts_cover_every_state_and_every_stray_value,
    a_state_lists_its_documents_oldest_first,
    activity_counts_edges_and_measures_stays,
    a_long_history_is_sampled_fairly,
    one_list_has_everything_that_needs_a_person,
    a_page_of_incidents_can_end_among_one_documents_timers,
    two_timers_that_are_overdue_together_are_both_listed,
    search_finds_ids_their_starts_and_keys,
    bad_questions_get_clear_errors,
);

async fn counts_cover_every_state_and_every_stray_value(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place_and_pay("a").await;
    for id in ["b", "c", "d"] {
        world.place(id).await;
    }
    db.execute("UPDATE orders SET state = 'paid' WHERE id = 'd'")
        .await;
    world.start_payment(1, "b").await;
    let counts = async |workflow| {
        let counts = world.admin.counts(workflow).await.unwrap();
        outline(&json!(counts), &["state", "documents", "is_known"]).join(", ")
    };
    assert_eq!(
        counts("order").await,
        "created 2 true, paid 1 true, shipped 0 true, delivered 0 true, cancelled 0 true, paid 1 false"
    );
    assert_eq!(
        counts("payment").await,
        "pending 1 true, captured 0 true, failed 0 true"
    );
}

async fn a_state_lists_its_documents_oldest_first(db: &Db) {
    let world = World::new(&db.flow).await;
    for id in ["d", "b", "e", "a"] {
        world.place_and_pay(id).await;
        world.wait_minutes(60).await;
    }
    world.place("unpaid").await;
    // A self-loop does not make a document young again.
    _ = world.fire("d", readdress("1 New Road")).await;
    db.execute("INSERT INTO orders VALUES ('c', 'PAID', 7, '', 1)")
        .await;

    let older_than = async |minutes| {
        let (admin, age) = (&world.admin, Duration::from_mins(minutes));
        let read =
            async |paging: &Paging| admin.oldest_in_state("order", "paid", age, paging).await;
        outline(&json!(in_pairs(read).await.concat()), &["document"]).concat()
    };
    assert_eq!(older_than(0).await, "cdbea");
    assert_eq!(older_than(150).await, "cdb");
    let by_id = async |paging: &Paging| world.admin.in_state("order", " Paid", paging).await;
    let by_id = in_pairs(by_id).await.concat();
    assert_eq!(outline(&json!(by_id), &["document"]).concat(), "abcde");
    assert!(by_id[2].since.is_none() && by_id[3].since < by_id[1].since);
}

async fn activity_counts_edges_and_measures_stays(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place_and_pay("long ago").await;
    world.wait_minutes(24 * 60).await;
    for id in ["a", "b", "c"] {
        world.place(id).await;
    }
    for id in ["a", "b", "c"] {
        _ = world.fire(id, readdress("1 New Road")).await;
        world.wait_minutes(10).await;
        _ = world.fire(id, pay(1)).await;
    }
    world.deliver(|_| Ok(())).await;

    let activity = world.admin.activity(Duration::from_hours(2)).await.unwrap();
    assert_eq!((activity.counted_one_in, activity.measured_one_in), (1, 1));
    let traffic = &activity.workflows["order"];
    assert_eq!(
        outline(&json!(traffic.edges), &["event", "from", "to", "times"]),
        ["readdress created created 3", "pay created paid 3"]
    );
    let minutes = |time: Duration| time.as_secs() / 60 / 5 * 5;
    let created = traffic.time_in_state["created"];
    assert_eq!(
        (created.stays, minutes(created.median), minutes(created.p95)),
        (3, 20, 30)
    );
    let busy = traffic.intervals.iter().filter(|it| it.transitions > 0);
    assert!(busy.clone().count() >= 4);
    assert_eq!(busy.map(|it| it.transitions).sum::<u64>(), 9);
    assert_eq!(
        traffic.intervals.iter().map(|it| it.delivered).sum::<u64>(),
        4
    );
    let longest = traffic.intervals.iter().map(|it| it.longest_lag).max();
    assert_eq!(minutes(longest.unwrap()), 24 * 60 + 30);
    assert!(activity.workflows["payment"].edges.is_empty());
}

async fn a_long_history_is_sampled_fairly(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place_and_pay("a").await;
    // Each pass doubles the history, which stays a create and a payment by turns.
    let columns =
        "workflow, cause, event, occurrence, from_state, to_state, data, metadata, at_micros";
    for pass in 0..16 {
        let document = match db.backend {
            sea_orm::DbBackend::MySql => format!("CONCAT(document, '{pass:x}')"),
            _ => format!("document || '{pass:x}'"),
        };
        db.execute(&format!(
            "INSERT INTO onceflow_history (document, {columns}) \
             SELECT {document}, {columns} FROM onceflow_history ORDER BY id"
        ))
        .await;
    }
    let activity = world
        .admin
        .activity(Duration::from_hours(24))
        .await
        .unwrap();
    assert!(activity.counted_one_in > 1 && activity.measured_one_in > 1);
    let times = activity.workflows["order"].edges[0].times;
    assert!(times.abs_diff(1 << 16) < 700, "{times}");
}

async fn one_list_has_everything_that_needs_a_person(db: &Db) {
    let world = World::new(&db.flow).await;
    world.make_trouble().await;
    for payment in [3, 4] {
        _ = world.fire("unsettled", pay(payment)).await;
    }
    world.place("not due yet").await;
    let list = async |kind| {
        let read = async |paging: &Paging| world.admin.incidents(kind, paging).await;
        outline(
            &json!(in_pairs(read).await.concat()),
            &["kind", "document", "error"],
        )
    };
    assert_eq!(
        list(None).await,
        [
            "unsettled_fact unsettled",
            "unsettled_fact unsettled",
            "unsettled_fact unsettled",
            "dead_letter dead 550 no such mailbox",
            "failing failing 429 slow down",
            "overdue_timer overdue",
        ]
    );
    assert_eq!(
        list(Some(IncidentKind::Failing)).await,
        ["failing failing 429 slow down"]
    );
    let totals = world.admin.totals().await.unwrap();
    assert_eq!(
        json!(totals["order"].incidents),
        json!({ "unsettled_fact": 3, "dead_letter": 1, "failing": 1, "overdue_timer": 1 })
    );
    assert_eq!(totals["order"].pending_effects, 2);
    assert!(totals["order"].effect_lag >= Duration::from_mins(40));
    assert!(
        totals["payment"]
            .incidents
            .values()
            .all(|&count| count == 0)
    );
}

async fn a_page_of_incidents_can_end_among_one_documents_timers(db: &Db) {
    let world = World::new(&db.flow).await;
    let now = world.admin.now().await.unwrap();
    for order in ["a", "b"] {
        world.place_and_pay(order).await;
        for name in ["x", "y", "z"] {
            let command = world
                .orders
                .schedule(order, name, now, readdress("Atlantis"));
            _ = command.for_anyone().await.unwrap();
        }
    }
    let list = async || {
        let read = async |paging: &Paging| world.admin.incidents(None, paging).await;
        let incidents = in_pairs(read).await.concat();
        let whole = read(&Paging::default()).await.unwrap();
        assert_eq!(incidents, whole.items);
        outline(&json!(incidents), &["kind", "document", "name"])
    };
    world.wait_minutes(2).await;
    assert_eq!(list().await, ["overdue_timer a x", "overdue_timer b x"]);

    // Each is refused, which makes it a dead letter.
    world.deliver(|_| Ok(())).await;
    let dead = ["a x", "a y", "a z", "b x", "b y", "b z"];
    assert_eq!(list().await, dead.map(|it| format!("dead_letter {it}")));
}

async fn two_timers_that_are_overdue_together_are_both_listed(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    world.wait_minutes(1).await;
    world.place("b").await;
    let at = world.orders.timers("b").await.unwrap()[0].at;
    let command = world.orders.schedule("b", "x", at, OrderEvent::Cancel);
    _ = command.for_anyone().await.unwrap();
    world.wait_minutes(40).await;
    let read = async |paging: &Paging| world.admin.incidents(None, paging).await;
    assert_eq!(
        outline(&json!(in_pairs(read).await.concat()), &["document", "name"]),
        ["a expire", "b x", "b expire"]
    );
}

async fn search_finds_ids_their_starts_and_keys(db: &Db) {
    let world = World::new(&db.flow).await;
    for id in ["12-a", "12-b", "13", "1%", "a/b", "ab3f"] {
        world.place(id).await;
    }
    world.start_payment(120, "13").await;
    db.execute("INSERT INTO payments VALUES (12, 1, '13')")
        .await;
    assert!(world.fire("12-missing", pay(1)).await.is_parked());
    let search = async |text| {
        let read = async |paging: &Paging| world.admin.search(text, paging).await;
        outline(
            &json!(in_pairs(read).await.concat()),
            &["workflow", "document", "state"],
        )
    };
    assert_eq!(
        search(" 12 ").await,
        [
            "order 12-a created",
            "order 12-b created",
            "order 12-missing",
            "payment 12 pending",
            "payment 120 pending",
        ]
    );
    assert_eq!(search("1%").await, ["order 1%25 created"]);
    assert_eq!(search("a/").await, ["order a%2Fb created"]);
    assert_eq!(search("AB3").await, ["order ab3f created"]);
    for nothing in ["", "_", "%", "\0", "'; --"] {
        assert_eq!(search(nothing).await, [""; 0]);
    }

    let command = world.orders.fire("13", pay(1)).key("stripe", "120");
    _ = command.for_anyone().await.unwrap();
    let key = world.admin.find_key(("stripe", "120")).await.unwrap();
    assert_eq!(
        json!(key)["documents"],
        json!([{ "workflow": "order", "document": "13" }])
    );
    assert_eq!(world.admin.find_key(("stripe", "12")).await.unwrap(), None);
    let keys = world
        .admin
        .find_seq("120", &Paging::default())
        .await
        .unwrap();
    assert_eq!(outline(&json!(keys.items), &["source"]), ["bank", "stripe"]);
    assert_eq!(keys.items[0].documents[0].workflow, "payment");
}

async fn bad_questions_get_clear_errors(db: &Db) {
    let admin = World::new(&db.flow).await.admin;
    let (first, lost) = (Paging::default(), Paging::default().after(Some("7".into())));
    for (error, part) in [
        (
            admin.counts("orders").await.err(),
            "no workflow named \"orders\"",
        ),
        (
            admin.in_state("order", "payed", &first).await.err(),
            "it has created, paid",
        ),
        (admin.actions(&lost).await.err(), "not the `next` of a page"),
        (
            admin.actions(&Paging::first(0)).await.err(),
            "from 1 to 1000",
        ),
        (
            admin.activity(Duration::ZERO).await.err(),
            "seconds of a span",
        ),
    ] {
        let message = error.unwrap().to_string();
        assert!(message.contains(part), "{message}");
    }
}
