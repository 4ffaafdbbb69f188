//! Settings that tell a row-level security policy who is asking.

use std::time::Duration;

use axum::http::{Request, StatusCode};
use axum::{Router, body::Body, routing::post};
use futures_util::future::join_all;
use onceflow::guard::Locks;
use onceflow::http::IdempotencyLayer;
use onceflow::{Error, Limits, OutcomeKind, Tx, Why, with_setting};
use sea_orm::{DbBackend, Set, TransactionTrait};
use tower::ServiceExt;

use super::{execute, flow_with, value};
use crate::engine::world::*;
use crate::support::{Db, run};

on_postgres!(
    each_command_sees_only_its_own_tenants_rows,
    a_setting_reaches_no_other_caller,
    a_settings_value_stays_text,
    a_dropped_lock_is_released_with_the_settings_that_took_it,
    a_setting_reaches_a_handler_and_not_a_callers_transaction,
    a_setting_cannot_change_a_transaction_that_has_begun,
    timers_and_effects_work_under_a_policy,
    a_parked_fact_does_not_gain_the_workers_rights,
    those_who_wait_see_only_their_own_rows,
    a_check_says_that_rows_are_hidden_from_it,
);

const TENANT: &str = "SELECT COALESCE(current_setting('app.tenant', true), '')";

/// A shop that connects as a role which a policy limits to the tenant in `app.tenant`. That role
/// is the server's, and is the same for every test.
async fn guarded_shop(db: &Db) -> World {
    World::new(db).await;
    db.execute(
        "DO $$ BEGIN CREATE ROLE onceflow_test_tenant LOGIN;
         EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$;
         GRANT ALL ON ALL TABLES IN SCHEMA public TO onceflow_test_tenant;
         GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO onceflow_test_tenant;
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON orders USING (
             CAST(tenant AS text) = current_setting('app.tenant', true)
             OR current_setting('app.is_worker', true) = 'on')",
    )
    .await;
    let url = format!(
        "postgres://onceflow_test_tenant@{}",
        db.url.rsplit_once('@').unwrap().1
    );
    World::on(flow_with(&url, 8, Limits::default()).await)
}

/// Each order belongs to the tenant with its id.
async fn place(world: &World, id: i64) {
    let row = order::ActiveModel {
        tenant: Set(id as i32),
        ..new_order(id)
    };
    let create = world.orders.create(("new", id), row);
    with_setting("app.tenant", id, create).await.unwrap();
}

async fn run_workers(world: &World) {
    let workers = world.flow.workers().relay(&world.orders, async |_| Ok(()));
    with_setting("app.is_worker", "on", workers.drain())
        .await
        .unwrap();
}

async fn each_command_sees_only_its_own_tenants_rows(db: &Db) {
    let world = guarded_shop(db).await;
    join_all((1..=20).map(|id| place(&world, id))).await;
    let send = async |id: i64| {
        let fire = |seq| world.orders.fire(id, note(seq)).key(id, seq);
        tokio::join!(
            kind(fire("nobody")),
            kind(with_setting("app.tenant", id, fire("owner"))),
            kind(fire("nobody again")),
            kind(with_setting("app.tenant", id + 1, fire("neighbour"))),
        )
    };
    use OutcomeKind::{Applied, NotFound};
    assert_eq!(
        join_all((1..=20).map(send)).await,
        [(NotFound, Applied, NotFound, NotFound); 20]
    );
    assert_eq!(db.count("orders WHERE notes = 'owner'").await, 20);

    let sees = async |tenant| {
        with_setting("app.tenant", tenant, world.orders.legal_events(1))
            .await
            .unwrap()
            .is_some()
    };
    assert_eq!((sees(1).await, sees(2).await), (true, false));
}

async fn a_setting_reaches_no_other_caller(db: &Db) {
    let flow = flow_with(&db.url, 1, Limits::default()).await;
    let tenant = async || {
        flow.transaction(async |tx| Ok::<String, Error>(value(tx, TENANT).await))
            .await
            .unwrap()
    };
    for _ in 0..20 {
        assert_eq!(with_setting("app.tenant", 7, tenant()).await, "7");
        assert_eq!(tenant().await, "");
        with_setting("app.tenant", 8, flow.receipt(("test", 1)))
            .await
            .unwrap();
        assert_eq!(tenant().await, "");
    }
    with_setting("app.tenant", 9, execute(&flow, "SELECT nonsense"))
        .await
        .unwrap_err();
    assert_eq!(
        value::<String>(&flow.db().begin().await.unwrap(), TENANT).await,
        ""
    );
}

async fn a_dropped_lock_is_released_with_the_settings_that_took_it(db: &Db) {
    db.flow.in_schema("other").unwrap().migrate().await.unwrap();
    let locks = Locks::new(&db.flow.leases(), "test").lease(Duration::from_mins(10));
    for _ in 0..2 {
        let acquire = locks.acquire("job", Duration::from_secs(30));
        drop(with_setting("search_path", "other", acquire).await.unwrap());
    }
}

async fn a_settings_value_stays_text(db: &Db) {
    let read = || {
        db.flow
            .transaction(async |tx| Ok::<String, Error>(value(tx, TENANT).await))
    };
    let odd = "'); RESET ALL; -- \\ $1 ? 订单";
    let inner = with_setting("App.Tenant", odd, read());
    assert_eq!(
        with_setting("app.tenant", "outer", inner).await.unwrap(),
        odd
    );
    assert_fails!(
        with_setting("no such setting", 1, read()).await,
        Error::Database(_),
        "no such setting"
    );
}

async fn a_setting_reaches_a_handler_and_not_a_callers_transaction(db: &Db) {
    let handler = async |tx: Tx| assert_eq!(value::<String>(&tx, TENANT).await, "7");
    let layer = IdempotencyLayer::new(&db.flow, |_| Some("ada".to_owned()));
    let app = Router::new().route("/", post(handler)).layer(layer);
    let request = Request::post("/")
        .header("idempotency-key", "first")
        .body(Body::empty());
    let response = with_setting("app.tenant", 7, app.oneshot(request.unwrap())).await;
    assert_eq!(response.unwrap().status(), StatusCode::OK);

    let txn = db.flow.db().begin().await.unwrap();
    let within = db
        .flow
        .within(txn, async |tx| Ok::<String, Error>(value(tx, TENANT).await));
    let refused = with_setting("app.tenant", 8, within).await;
    assert_fails!(refused, Error::Misuse(_), "has begun");
}

async fn a_setting_cannot_change_a_transaction_that_has_begun(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([1]).await;
    let work =
        async |tx: &Tx| with_setting("app.tenant", 2, tx.fire::<Orders>(1, PAY).for_anyone()).await;
    let switched = with_setting("app.tenant", 1, db.flow.transaction(work)).await;
    assert_fails!(switched, Error::Misuse(_), "has begun");
}

async fn timers_and_effects_work_under_a_policy(db: &Db) {
    let world = guarded_shop(db).await;
    join_all((1..=4).map(|id| place(&world, id))).await;
    for id in [1, 2] {
        let _ = with_setting("app.tenant", id, world.orders.fire(id, PAY))
            .await
            .unwrap();
    }
    world
        .flow
        .fast_forward(Duration::from_hours(1))
        .await
        .unwrap();
    run_workers(&world).await;
    assert_eq!(
        db.count("orders WHERE state = 'cancelled' AND id > 2")
            .await,
        2
    );
    assert_eq!(db.count("onceflow_delivered").await, 2);
}

async fn a_parked_fact_does_not_gain_the_workers_rights(db: &Db) {
    let world = guarded_shop(db).await;
    place(&world, 1).await;
    // Tenant 2 reports a payment for tenant 1's order, and one for its own that is yet to be placed.
    for id in [1, 2] {
        let report = world.orders.fire(id, pay(id));
        assert!(
            with_setting("app.tenant", 2, report)
                .await
                .unwrap()
                .is_parked()
        );
    }
    place(&world, 2).await;
    run_workers(&world).await;
    assert_eq!(
        db.count("orders WHERE id = 1 AND state = 'created'").await,
        1
    );
    assert_eq!(db.count("orders WHERE id = 2 AND state = 'paid'").await, 1);

    world
        .flow
        .fast_forward(Duration::from_hours(24 * 4))
        .await
        .unwrap();
    run_workers(&world).await;
    let listed = world.orders.unsettled(10).await.unwrap();
    assert!(matches!(&listed[..], [fact] if fact.why == Why::OtherOwner));
    // An occurrence would turn away the same payment when its owner reports it.
    assert_eq!(
        db.count("onceflow_occurrences WHERE document = '1'").await,
        0
    );
}

async fn those_who_wait_see_only_their_own_rows(db: &Db) {
    let world = guarded_shop(db).await;
    place(&world, 1).await;
    let wait = |tenant, state, seconds| {
        let wait = world
            .orders
            .wait_for(1, [state], Duration::from_secs(seconds));
        with_setting("app.tenant", tenant, wait)
    };
    let pay_later = async {
        // The owner is reading by now, and would share what it reads.
        tokio::time::sleep(Duration::from_millis(300)).await;
        let stranger = wait(2, OrderState::Created, 1).await.unwrap();
        let _ = with_setting("app.tenant", 1, world.orders.fire(1, PAY))
            .await
            .unwrap();
        stranger
    };
    let (owner, stranger) = tokio::join!(wait(1, OrderState::Paid, 60), pay_later);
    assert_eq!(stranger, None);
    assert!(owner.unwrap().is_some());
}

async fn a_check_says_that_rows_are_hidden_from_it(db: &Db) {
    let world = guarded_shop(db).await;
    place(&world, 1).await;
    let blind = world.flow.check().await.unwrap();
    assert!(
        matches!(&blind.problems[..], [problem] if problem.remedy.contains("with_setting")),
        "{blind}"
    );
    let checkup = with_setting("app.is_worker", "on", world.flow.check())
        .await
        .unwrap();
    assert_eq!(checkup.problems, []);
    assert!(checkup.to_string().contains("row policy"), "{checkup}");
}

#[test]
fn other_databases_refuse_settings() {
    run(DbBackend::Sqlite, |db| {
        Box::pin(async {
            let refused = with_setting("app.tenant", 1, execute(&db.flow, "SELECT 1")).await;
            assert_fails!(refused, Error::Misuse(_), "PostgreSQL");
        })
    });
}
