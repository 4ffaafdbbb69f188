//! A schema for each tenant, on one pool.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use onceflow::migrations::MigratorTrait;
use onceflow::{Delivery, Error, Flow, Limits, OutcomeKind, Tx};
use sea_orm::{ConnectionTrait, DbBackend, DbErr, EntityTrait, Schema, TransactionTrait};
use sea_orm_migration::{MigrationName, MigrationTrait, SchemaManager};
use tokio::sync::Barrier;

use super::{database_name, either, execute, flow_with, value};
use crate::engine::world::*;
use crate::support::{Db, run};

on_each_server!(
    fifty_tenants_share_a_pool_and_nothing_else,
    one_key_can_be_in_flight_for_two_tenants,
    the_pool_is_left_in_its_own_schema,
    a_tenant_without_tables_does_not_fall_back_on_the_pools,
    a_callers_transaction_has_to_be_in_the_schema,
    a_schemas_name_stays_a_name,
    the_shared_pool_is_refused_inside_a_tenants_transaction,
    a_schema_costs_a_command_no_round_trip,
);

/// The application's own migrator.
struct ShopTables;

impl MigratorTrait for ShopTables {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(Self)]
    }
}

impl MigrationName for ShopTables {
    fn name(&self) -> &str {
        "create_orders"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for ShopTables {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let schema = Schema::new(manager.get_database_backend());
        let create = schema.create_table_from_entity(order::Entity);
        manager.create_table(create).await
    }
}

/// On MariaDB a tenant is a database of the shared server, so its name has to be unique.
async fn tenant(db: &Db, pool: &Flow, name: impl std::fmt::Display) -> World {
    let flow = pool
        .in_schema(&format!("{}_{name}", database_name(db).await))
        .unwrap();
    flow.migrate().await.unwrap();
    flow.migrate_with::<ShopTables>().await.unwrap();
    World::on(flow)
}

async fn remove(db: &Db, tenants: &[World]) {
    for tenant in tenants.iter().filter(|_| db.backend == DbBackend::MySql) {
        let name = tenant.flow.schema().unwrap().replace('`', "``");
        db.execute(&format!("DROP DATABASE `{name}`")).await;
    }
}

async fn orders_of(tenant: &World) -> Vec<order::Model> {
    let read = async |tx: &Tx| Ok::<_, Error>(order::Entity::find().all(tx).await?);
    let mut orders = tenant.flow.transaction(read).await.unwrap();
    orders.sort_by_key(|order| order.id);
    orders
}

async fn fifty_tenants_share_a_pool_and_nothing_else(db: &Db) {
    let pool = flow_with(&db.url, 16, Limits::default()).await;
    let tenants = join_all((0..50).map(|number| tenant(db, &pool, number))).await;

    // All use the same ids and keys, with other content.
    let trade = async |(number, tenant): (i64, &World)| {
        for id in [1, 2] {
            let created = tenant
                .orders
                .create(("new", id), new_order(id))
                .await
                .unwrap();
            assert!(!created.is_replay);
        }
        for (seq, event) in [note(&number.to_string()), pay(number)]
            .into_iter()
            .enumerate()
        {
            assert_eq!(
                kind(tenant.orders.fire(1, event).key("test", seq)).await,
                OutcomeKind::Applied
            );
        }
        tenant.emit(1, [Effect::Numbered(number)]).await;
        let work = async |_: &Tx| Ok::<_, Error>(number);
        tenant.flow.once(("once", 1), &number, work).await.unwrap();
    };
    join_all((0..).zip(&tenants).map(trade)).await;
    pool.fast_forward(Duration::from_hours(1)).await.unwrap();

    let check = async |(number, tenant): (i64, &World)| {
        let delivered = Arc::new(Mutex::new(Vec::new()));
        let inbox = delivered.clone();
        let deliver = move |delivery: Delivery<Orders>| {
            inbox.lock().unwrap().push(delivery.effect);
            async { Ok(()) }
        };
        tenant
            .flow
            .workers()
            .relay(&tenant.orders, deliver)
            .drain()
            .await
            .unwrap();
        assert_eq!(
            *delivered.lock().unwrap(),
            [Effect::Confirm, Effect::Numbered(number)]
        );

        let orders = orders_of(tenant).await.into_iter();
        let orders: Vec<_> = orders.map(|order| (order.state, order.notes)).collect();
        assert_eq!(
            orders,
            [
                (OrderState::Paid, number.to_string()),
                (OrderState::Cancelled, String::new())
            ]
        );
        assert_eq!(tenant.events(1).await, ["note", "pay"]);
        assert_eq!(tenant.events(2).await, ["expire"]);
        assert_eq!(
            tenant
                .flow
                .receipt(("once", 1))
                .await
                .unwrap()
                .unwrap()
                .result,
            number
        );
    };
    join_all((0..).zip(&tenants).map(check)).await;
    for table in ["receipts", "history", "due", "delivered"] {
        assert_eq!(db.count(&format!("onceflow_{table}")).await, 0);
    }
    remove(db, &tenants).await;
}

async fn one_key_can_be_in_flight_for_two_tenants(db: &Db) {
    let tenants = [
        tenant(db, &db.flow, "a").await,
        tenant(db, &db.flow, "b").await,
    ];
    let both_are_running = Barrier::new(2);
    let work = async |_: &Tx| Ok::<_, Error>(both_are_running.wait().await.is_leader());
    let once = tenants
        .iter()
        .map(|tenant| tenant.flow.once(("test", 1), &(), work));
    futures_util::future::try_join_all(once).await.unwrap();
    remove(db, &tenants).await;
}

async fn the_pool_is_left_in_its_own_schema(db: &Db) {
    World::new(db)
        .await
        .insert_orders([7], OrderState::Paid)
        .await;
    let pool = flow_with(&db.url, 1, Limits::default()).await;
    let tenant = tenant(db, &pool, "a").await;
    let pool_sees_its_own = async || {
        // The text is new each time, so that it is not one that was prepared earlier.
        let query = format!("SELECT id FROM orders /* {} */", uuid::Uuid::new_v4());
        assert_eq!(
            value::<i64>(&pool.db().begin().await.unwrap(), &query).await,
            7
        );
    };
    pool_sees_its_own().await;
    tenant.create_orders([1]).await;
    pool_sees_its_own().await;
    execute(&tenant.flow, "SELECT nonsense").await.unwrap_err();
    pool_sees_its_own().await;
    tenant.orders.history(1).await.unwrap();
    pool_sees_its_own().await;

    // One text, prepared on one connection for each schema in turn.
    for _ in 0..2 {
        assert_eq!(orders_of(&tenant).await[0].id, 1);
        let pools = order::Entity::find()
            .all(&pool.db().begin().await.unwrap())
            .await;
        assert_eq!(pools.unwrap()[0].id, 7);
    }
    remove(db, &[tenant]).await;
}

async fn a_tenant_without_tables_does_not_fall_back_on_the_pools(db: &Db) {
    let absent = db.flow.in_schema("absent").unwrap();
    let work = async |_: &Tx| Ok::<_, Error>(());
    assert_fails!(
        absent.once(("test", 1), &(), work).await,
        (Error::NotMigrated(_) | Error::Database(_))
    );
    assert_eq!(db.count("onceflow_receipts").await, 0);
}

async fn a_callers_transaction_has_to_be_in_the_schema(db: &Db) {
    let pool = flow_with(&db.url, 1, Limits::default()).await;
    let tenant = tenant(db, &pool, "a").await;
    let create = async |tx: &Tx| tx.create::<Orders>(new_order(1)).await;
    let outside = pool.db().begin().await.unwrap();
    assert_fails!(
        tenant.flow.within(outside, create).await,
        Error::Misuse(_),
        "schema"
    );

    let inside = pool.db().begin().await.unwrap();
    let enter = either(db, "SET LOCAL search_path =", "USE");
    let enter = format!("{enter} {}", tenant.flow.schema().unwrap());
    inside.execute_unprepared(&enter).await.unwrap();
    if db.backend == DbBackend::MySql {
        let refused = tenant.flow.within(inside, create).await;
        assert_fails!(refused, Error::Misuse(_), "in place of `within`");
        return remove(db, &[tenant]).await;
    }
    let (inside, _) = tenant.flow.within(inside, create).await.unwrap();
    inside.commit().await.unwrap();
    assert_eq!(orders_of(&tenant).await.len(), 1);
    remove(db, &[tenant]).await;
}

async fn a_schemas_name_stays_a_name(db: &Db) {
    let tenant = tenant(db, &db.flow, "A\"`'; ?*/ é").await;
    tenant.create_orders([1]).await;
    assert_eq!(kind(tenant.orders.fire(1, PAY)).await, OutcomeKind::Applied);
    for name in ["", &"x".repeat(64), "$user", "pg_temp", "a\0b"] {
        assert_fails!(
            db.flow.in_schema(name),
            (Error::Misuse(_) | Error::Limit { .. }),
            "schema"
        );
    }
    remove(db, &[tenant]).await;
}

async fn a_schema_costs_a_command_no_round_trip(db: &Db) {
    let shops = [tenant(db, &db.flow, "a").await, World::new(db).await];
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    db.flow
        .set_metric_callback(move |_| _ = counter.fetch_add(1, SeqCst));
    let mut round_trips = Vec::new();
    for shop in &shops {
        shop.create_orders([1]).await;
        let mut fewest = usize::MAX;
        // The first command also looks at the catalog.
        for seq in 0..3 {
            // After this pause no connection is kept with its transaction begun.
            tokio::time::sleep(Duration::from_millis(100)).await;
            sent.store(0, SeqCst);
            let noted = kind(shop.orders.fire(1, note("x")).key("test", seq)).await;
            assert_eq!(noted, OutcomeKind::Applied);
            fewest = fewest.min(sent.load(SeqCst));
        }
        round_trips.push(fewest);
    }
    assert_eq!(round_trips[0], round_trips[1]);
    remove(db, &shops[..1]).await;
}

async fn the_shared_pool_is_refused_inside_a_tenants_transaction(db: &Db) {
    let tenant = tenant(db, &db.flow, "a").await;
    let work = async |_: &Tx| execute(&db.flow, "SELECT 1").await;
    let refused = tenant.flow.transaction(work).await;
    assert_fails!(refused, Error::Misuse(_), "inside a transaction");
    remove(db, &[tenant]).await;
}

#[test]
fn sqlite_has_no_schemas() {
    run(DbBackend::Sqlite, |db| {
        Box::pin(async { assert_fails!(db.flow.in_schema("a"), Error::Misuse(_), "a file") })
    });
}
