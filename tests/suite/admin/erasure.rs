use axum::body::Body;
use axum::extract::State;
use axum::http::Request;
use axum::routing::post;
use onceflow::admin::{Action, ActionResult, Paging};
use onceflow::guard::Leases;
use onceflow::http::IdempotencyLayer;
use onceflow::{Error, Outcome, Tx};
use sea_orm::{ConnectionTrait, Statement};
use serde_json::json;
use tower::ServiceExt;

use super::world::*;
use super::{act, outline, story};
use crate::support::Db;

on_each_database!(
    an_erased_address_is_nowhere_and_retries_run_nothing,
    an_erased_reply_is_gone_and_its_request_does_not_run_again,
    work_that_only_reads_a_document_can_mention_it,
    a_result_that_is_copied_from_a_replay_is_erased_too,
    a_receipt_from_0_1_names_no_document_and_stays,
    erasure_waits_for_unfinished_work,
);

const TABLES: [&str; 13] = [
    "receipts",
    "history",
    "occurrences",
    "untimely",
    "parked",
    "unsettled",
    "summaries",
    "outbox",
    "delivered",
    "due",
    "leases",
    "refusals",
    "actions",
];

/// Those of onceflow's tables that have `text` in any cell.
async fn tables_with(db: &Db, text: &str) -> Vec<&'static str> {
    let mut tables = Vec::new();
    for table in TABLES {
        let all = Statement::from_string(db.backend, format!("SELECT * FROM onceflow_{table}"));
        let rows = db.flow.db().query_all_raw(all).await.unwrap();
        let cells = rows.iter().flat_map(|row| {
            (0..row.column_names().len()).filter_map(|at| {
                let bytes = || row.try_get_by_index::<Vec<u8>>(at).ok();
                let lossy = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
                row.try_get_by_index::<String>(at)
                    .ok()
                    .or_else(|| bytes().map(lossy))
            })
        });
        tables.extend({ cells }.any(|cell| cell.contains(text)).then_some(table));
    }
    tables
}

async fn an_erased_address_is_nowhere_and_retries_run_nothing(db: &Db) {
    let world = World::new(&db.flow).await;
    let place = async |id: &'static str| {
        let work =
            async |tx: &Tx| Ok::<_, Error>(tx.create::<Orders>(new_order(id)).await?.address);
        db.flow.once(("checkout", id), &id, work).await
    };
    let send = async |key: &str, event| {
        let command = world.orders.fire("a_1", event).key("app", key);
        command.metadata("from", ADDRESS).for_anyone().await
    };
    let too_little = || OrderEvent::Pay {
        payment_id: 1,
        cents: 1,
    };
    let sunk = format!("{ADDRESS}, Atlantis");
    _ = place("a_1").await.unwrap();
    _ = send("refused", readdress(&sunk)).await.unwrap();
    _ = send("refused fact", too_little()).await.unwrap();
    _ = send("moved", readdress(ADDRESS)).await.unwrap();
    _ = send("paid", pay(2)).await.unwrap();
    let (event, data, from) = (
        "readdress".into(),
        json!({ "address": sunk }),
        "paid".into(),
    );
    act(&world.admin, "a_1", Action::Fire { event, data, from })
        .await
        .unwrap();
    let incidents = world
        .admin
        .incidents(None, &Paging::default())
        .await
        .unwrap();
    let incident = incidents.items[0].id.clone();
    act(&world.admin, "a_1", Action::Resolve { incident })
        .await
        .unwrap();
    world.deliver(|_| Ok(())).await;
    assert_eq!(
        tables_with(db, ADDRESS).await,
        [
            "receipts",
            "history",
            "untimely",
            "unsettled",
            "delivered",
            "refusals",
            "actions"
        ]
    );

    let erased = act(&world.admin, "a_1", Action::Erase).await.unwrap();
    assert!(
        matches!(erased, ActionResult::Done { changed: 10.. }),
        "{erased:?}"
    );
    assert!(matches!(place("a_1").await, Err(Error::Erased)));
    assert!(matches!(
        send("refused", readdress(&sunk)).await,
        Err(Error::Erased)
    ));
    assert!(send("moved", readdress(ADDRESS)).await.unwrap().is_replay());
    assert!(matches!(
        send("again", pay(2)).await,
        Ok(Outcome::AlreadyDone { .. })
    ));
    assert!(matches!(
        send("once more", too_little()).await,
        Ok(Outcome::TooLate { .. })
    ));
    db.execute("DELETE FROM orders").await;
    assert!(matches!(place("a_1").await, Err(Error::Erased)));
    // A fact that finds no row is parked with its data, unless it has been settled before.
    _ = send("after the deletion", pay(2)).await.unwrap();
    assert_eq!(tables_with(db, ADDRESS).await, [""; 0]);
    assert_eq!(
        db.count("orders").await + db.count("onceflow_outbox").await,
        0
    );
    let entries = &story(&world.admin, "a_1").await["entries"]["items"];
    assert!(outline(entries, &["event", "to"]).contains(&"pay paid".into()));

    // Another order is left alone, even one whose id the pattern for the first would match.
    _ = place("a-1").await.unwrap();
    let again = act(&world.admin, "a_1", Action::Erase).await.unwrap();
    assert_eq!(again, ActionResult::Done { changed: 0 });
    assert_eq!(place("a-1").await.unwrap().value, ADDRESS);
}

async fn an_erased_reply_is_gone_and_its_request_does_not_run_again(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    world.start_payment(1, "a").await;
    // This handler reaches the order only through a link, and inside a savepoint.
    let capture = async |tx: Tx| {
        let capture = async |tx: &Tx| tx.fire::<Payments>(1, PaymentEvent::Capture).await;
        _ = tx.attempt(capture).await.unwrap();
        ADDRESS
    };
    let in_transaction = async |tx: Tx| {
        let command = tx.fire::<Orders>("a", readdress(ADDRESS)).for_anyone();
        _ = command.key("carrier", 1).await.unwrap();
        ADDRESS
    };
    let on_the_pool = async |State(world): State<World>| {
        _ = world.fire("a", readdress(ADDRESS)).await;
        ADDRESS
    };
    let layer = || IdempotencyLayer::new(&db.flow, |_| Some("shop".to_owned()));
    let calling_out = layer().calling_out(&Leases::memory(10));
    let app = axum::Router::new()
        .route("/link", post(capture).layer(layer()))
        .route("/webhook", post(in_transaction).layer(layer().webhooks()))
        .route("/call", post(on_the_pool).layer(calling_out))
        .with_state(world.clone());
    let send_all = async || {
        let mut statuses = Vec::new();
        for path in ["/link", "/webhook", "/call"] {
            let request = Request::post(path).header("idempotency-key", &path[1..]);
            let response = app.clone().oneshot(request.body(Body::empty()).unwrap());
            statuses.push(response.await.unwrap().status().as_u16());
        }
        statuses
    };
    assert_eq!(send_all().await, [200; 3]);
    world.deliver(|_| Ok(())).await;
    assert_eq!(
        tables_with(db, ADDRESS).await,
        ["receipts", "history", "delivered"]
    );
    let transitions = db.count("onceflow_history").await;
    act(&world.admin, "a", Action::Erase).await.unwrap();
    assert_eq!(send_all().await, [410, 200, 410]);
    assert_eq!(tables_with(db, ADDRESS).await, [""; 0]);
    assert_eq!(db.count("onceflow_history").await, transitions);
}

async fn work_that_only_reads_a_document_can_mention_it(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    let print_label = async |tx: &Tx| {
        tx.mention::<Orders>("a")?;
        Ok::<_, Error>(ADDRESS.to_owned())
    };
    _ = db.flow.once(("label", 1), &(), print_label).await.unwrap();
    assert_eq!(tables_with(db, ADDRESS).await, ["receipts"]);
    act(&world.admin, "a", Action::Erase).await.unwrap();
    assert_eq!(tables_with(db, ADDRESS).await, [""; 0]);
}

async fn a_result_that_is_copied_from_a_replay_is_erased_too(db: &Db) {
    let world = World::new(&db.flow).await;
    let place = async |tx: &Tx| Ok::<_, Error>(tx.create::<Orders>(new_order("a")).await?.address);
    let quote = async |tx: &Tx| Ok::<_, Error>(tx.once(("inner", 1), &(), place).await?.value);
    for seq in [1, 2] {
        let quoted = db.flow.once(("outer", seq), &(), quote).await.unwrap();
        assert_eq!(quoted.value, ADDRESS);
    }
    act(&world.admin, "a", Action::Erase).await.unwrap();
    assert_eq!(tables_with(db, ADDRESS).await, [""; 0]);
}

async fn a_receipt_from_0_1_names_no_document_and_stays(db: &Db) {
    let world = World::new(&db.flow).await;
    world.place("a").await;
    _ = world.fire("a", readdress(ADDRESS)).await;
    _ = world
        .fire("a", readdress(&format!("{ADDRESS}, Atlantis")))
        .await;
    db.execute("UPDATE onceflow_receipts SET documents = NULL")
        .await;
    db.execute("UPDATE onceflow_history SET links = NULL").await;
    act(&world.admin, "a", Action::Erase).await.unwrap();
    assert_eq!(tables_with(db, ADDRESS).await, ["receipts"]);
    let key = world.admin.find_key(("web", "a")).await.unwrap();
    assert_eq!(key.unwrap().documents, []);
    assert_eq!(story(&world.admin, "a").await["linked"], json!([]));
}

async fn erasure_waits_for_unfinished_work(db: &Db) {
    let world = World::new(&db.flow).await;
    world.make_trouble().await;
    assert!(world.fire("missing", pay(1)).await.is_parked());
    for (order, obstacle) in [
        ("unsettled", "a fact that nobody has resolved"),
        ("dead", "effects that have not been delivered"),
        ("missing", "a parked command"),
    ] {
        let before = story(&world.admin, order).await;
        let error = act(&world.admin, order, Action::Erase).await.unwrap_err();
        assert!(error.to_string().contains(obstacle), "{error}");
        assert_eq!(story(&world.admin, order).await, before);
    }
    // A timeout holds no data, so it stays armed.
    act(&world.admin, "overdue", Action::Erase).await.unwrap();
    world.deliver(|_| Ok(())).await;
    assert_eq!(story(&world.admin, "overdue").await["state"], "cancelled");
}
