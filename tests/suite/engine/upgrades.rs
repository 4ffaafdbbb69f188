//! The migration from format 1, on what 0.1 left behind.

use onceflow::OutcomeKind::*;
use onceflow::{Error, Flow, Retention, Why};
use sea_orm::prelude::Decimal;
use sea_orm::sea_query::{Expr, Query};
use sea_orm::{ConnectionTrait, DbBackend, Value};

use super::format::load;
use super::world::{World, assert_fails, kind, pay};
use crate::support::{Db, own_sql};

on_each_database!(
    facts_that_were_left_open_are_listed,
    an_interrupted_migration_is_finished_by_the_next,
    an_old_receipt_matches_a_decimal_as_it_was_written,
    a_migrated_history_can_be_pruned
);

const AFTER_THE_DUMP: i64 = 1_800_000_000_000_000;

async fn insert(db: &Db, table: &'static str, columns: &'static str, values: Vec<Value>) {
    let mut insert = Query::insert();
    insert
        .into_table(table)
        .columns(columns.split(' '))
        .values_panic(values.into_iter().map(Expr::val));
    own_sql(&db.flow).execute(&insert).await.unwrap();
}

fn exact(db: &Db, text: &str) -> Value {
    match db.backend {
        DbBackend::Postgres => text.as_bytes().into(),
        _ => text.into(),
    }
}

/// Loads the dump, and adds records of payments as 0.1 wrote them.
async fn load_with_open_facts(db: &Db) {
    load(db, 1).await;
    let records = [
        (4, 20, "too_late", 1_i64),
        (3, 21, "too_early", 0),
        (3, 22, "too_early", 0),
        // This one was early, and was then reported again and returned.
        (2, 7, "too_early", 0),
        // This order has no history, so 0.1 may have applied the payment and pruned it.
        (9, 23, "too_early", 0),
    ];
    for (at, (order, payment, outcome, uncertain)) in (AFTER_THE_DUMP..).zip(records) {
        let columns =
            "workflow document event occurrence outcome uncertain state data metadata at_micros";
        let values = vec![
            "order".into(),
            order.to_string().into(),
            "pay".into(),
            exact(db, &payment.to_string()),
            outcome.into(),
            uncertain.into(),
            "held".into(),
            format!(r#"{{"payment":{payment}}}"#).into(),
            "{}".into(),
            at.into(),
        ];
        insert(db, "onceflow_untimely", columns, values).await;
    }
}

async fn listed(world: &World) -> Vec<(String, Why)> {
    let facts = world.orders.unsettled(10).await.unwrap().into_iter();
    facts
        .map(|fact| (fact.occurrence.unwrap(), fact.why))
        .collect()
}

async fn facts_that_were_left_open_are_listed(db: &Db) {
    load_with_open_facts(db).await;
    db.flow.migrate().await.unwrap();
    let world = World::on(db.flow.clone());
    let [uncertain, first, second, pruned] = [
        ("20", Why::Uncertain),
        ("21", Why::NeverRetried),
        ("22", Why::NeverRetried),
        ("23", Why::MaybeRetried),
    ]
    .map(|(payment, why)| (payment.to_owned(), why));
    assert_eq!(
        listed(&world).await,
        [uncertain.clone(), first, second, pruned.clone()]
    );

    // A person returns one by hand, so its sender's retry must not pay the order.
    let by_hand = world.orders.unsettled(10).await.unwrap()[1].id;
    assert!(
        world
            .orders
            .resolve(by_hand, "ada", "returned")
            .await
            .unwrap()
    );
    assert_eq!(kind(world.orders.fire(3, pay(21))).await, TooLate);
    assert_eq!(kind(world.orders.fire(3, pay(22))).await, Applied);
    assert_eq!(listed(&world).await, [uncertain, pruned]);
    assert_eq!(world.effects(3).await, [super::world::Effect::Confirm]);
}

async fn an_interrupted_migration_is_finished_by_the_next(db: &Db) {
    load_with_open_facts(db).await;
    db.flow.migrate().await.unwrap();
    // Each further step that is undone stands for an interruption that came earlier.
    let steps = [
        "DELETE FROM onceflow_migrations WHERE version = 'onceflow_0003_settle_facts'",
        "ALTER TABLE onceflow_untimely DROP COLUMN reason",
        "DELETE FROM onceflow_unsettled",
        "DROP TABLE onceflow_summaries",
        "DROP TABLE onceflow_unsettled",
    ];
    for undone in 1..=steps.len() {
        let flow = db.process().await;
        for step in &steps[..undone] {
            flow.db().execute_unprepared(step).await.unwrap();
        }
        flow.migrate().await.unwrap();
        let world = World::on(flow);
        assert_eq!(listed(&world).await.len(), 4, "after {undone} steps");
        assert_eq!(world.orders.untimely(10).await.unwrap().len(), 6);
        assert_eq!(db.count("onceflow_history").await, 7);
    }
}

async fn an_old_receipt_matches_a_decimal_as_it_was_written(db: &Db) {
    load(db, 1).await;
    let parts = ["once", r#"["63.00"]"#];
    let content = parts.map(|part| [&(part.len() as u64).to_be_bytes(), part.as_bytes()].concat());
    let fingerprint = <sha2::Sha256 as sha2::Digest>::digest(content.concat()).to_vec();
    let (source, seq) = (exact(db, "api"), exact(db, "decimal"));
    let receipt = vec![
        source,
        seq,
        fingerprint.into(),
        "7".into(),
        Vec::<u8>::new().into(),
        1_i64.into(),
    ];
    insert(
        db,
        "onceflow_receipts",
        "source seq fingerprint result body at_micros",
        receipt,
    )
    .await;
    db.flow.migrate().await.unwrap();

    let send = async |flow: &Flow, cents: i64| {
        let request = [Decimal::new(cents, 2)];
        flow.once(("api", "decimal"), &request, async |_| Ok::<_, Error>(8))
            .await
    };
    let replay = send(&db.flow, 6300).await.unwrap();
    assert_eq!((replay.value, replay.is_replay), (7, true));
    assert_fails!(send(&db.flow, 6301).await, Error::KeyReused);
}

async fn a_migrated_history_can_be_pruned(db: &Db) {
    load(db, 1).await;
    db.flow.migrate().await.unwrap();
    let world = World::on(db.flow.clone());
    let workers = db.flow.workers().relay(&world.orders, async |_| Ok(()));
    workers.drain().await.unwrap();
    // The dump's times may lie ahead of this machine's clock.
    db.execute("UPDATE onceflow_history SET at_micros = 1")
        .await;
    let retention = Retention {
        history: Some(std::time::Duration::ZERO),
        ..Retention::default()
    };
    assert!(db.flow.prune(retention).await.unwrap().history >= 2);
    assert_eq!(world.events(2).await, [""; 0]);
    for payment in [7, 9] {
        assert_eq!(kind(world.orders.fire(2, pay(payment))).await, TooLate);
    }
    let returned = [Some(7), Some(9)].map(super::world::Effect::Refund);
    assert_eq!(world.effects(2).await, returned);
}
