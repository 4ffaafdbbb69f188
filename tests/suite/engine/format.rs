//! What a released version stored, opened by a later application.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceflow::OutcomeKind::*;
use onceflow::admin::{Action, Admin, Paging, Signature};
use onceflow::{Documents, Error, Flow, Outcome, StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use sea_orm::{DbBackend, Statement};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::world::{
    self, ForAnyone, OrderEvent, OrderState, World, assert_fails, kind, new_order, note, pay,
};
use crate::support::{Db, own_sql};

on_each_database!(
    a_later_application_opens_format_1,
    an_operator_reads_and_erases_format_1,
    a_later_application_opens_format_2,
    today_writes_what_the_dump_holds,
    two_versions_share_a_database
);

/// The shared world's order, some releases on: things are renamed, and things are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "order", event = NewEvent)]
#[transitions(
    Settle as "pay": Open => Paid,
    Cancel: Open | Paid => Cancelled,
    Lapse as "expire": Open => Cancelled,
    Review: Open => InReview,
    Approve: InReview => Paid,
)]
pub enum NewState {
    #[state(initial, timeout(after = "30m", event = Lapse))]
    #[sea_orm(string_value = "created")]
    Open,
    #[state(timeout(after = "1h", event = Approve))]
    InReview,
    Paid,
    #[state(terminal)]
    Cancelled,
}

#[derive(Serialize, serde::Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum NewEvent {
    Settle {
        coupon: Option<String>,
        payment: i64,
    },
    Cancel {
        why: Option<String>,
    },
    Lapse,
    Review,
    Approve,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum NewEffect {
    Confirm,
    Refund(Option<i64>),
    Alert,
}

entity!(new_order, #[sea_orm(table_name = "orders")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::NewState,
    pub version: i32,
    pub tenant: i32,
});

struct NewOrders;

impl Workflow for NewOrders {
    const NAME: &str = "order";
    type Entity = new_order::Entity;
    type State = NewState;
    type Refusal = String;
    type Effect = NewEffect;
    const STATE: new_order::Column = new_order::Column::State;
    const VERSION: Option<new_order::Column> = Some(new_order::Column::Version);
    const OWNER: Option<new_order::Column> = Some(new_order::Column::Tenant);

    fn occurrence(&self, event: &NewEvent) -> Option<String> {
        if let NewEvent::Settle { payment, .. } = event {
            Some(payment.to_string())
        } else {
            None
        }
    }

    fn decide(
        &self,
        _: &mut new_order::Model,
        event: &NewEvent,
        _: Time,
    ) -> Result<Step<Self>, String> {
        Ok(if let NewEvent::Review = event {
            Step::new().emit(NewEffect::Alert)
        } else {
            Step::new()
        })
    }

    fn too_late(&self, _: &new_order::Model, _: &NewEvent) -> Vec<NewEffect> {
        vec![NewEffect::Refund(None)]
    }
}

const LARGE: i64 = (1 << 53) + 1;

fn settle(payment: i64) -> NewEvent {
    NewEvent::Settle {
        coupon: None,
        payment,
    }
}

async fn keyed_work(flow: &Flow) -> onceflow::Once<Vec<i64>> {
    let request = json!({"b": [1.5, "é\n"], "a": LARGE, "none": null});
    flow.once(("api", "once"), &request, async |_| {
        Ok::<_, Error>(vec![LARGE])
    })
    .await
    .unwrap()
}

/// What the dumps of format 2 hold. Those of format 1 have no orders 5 and 6, and no unsettled fact.
async fn write_everything(db: &Db) {
    let world = World::new(db).await;
    world.create_orders([5]).await;
    assert_eq!(
        kind(world.orders.fire(5, OrderEvent::Cancel)).await,
        Applied
    );
    tokio::time::sleep(Duration::from_millis(2)).await;
    let retention = onceflow::Retention {
        history: Some(Duration::ZERO),
        ..Default::default()
    };
    assert_eq!(db.flow.prune(retention).await.unwrap().history, 2);
    let early = world.orders.fire(6, pay(10)).key("bank", "early");
    assert!(early.await.unwrap().is_parked());
    for id in 1..=4 {
        world
            .orders
            .create(("web", id), new_order(id))
            .await
            .unwrap();
    }
    db.execute("UPDATE orders SET notes = 'frozen' WHERE id = 4")
        .await;
    let commands = [
        (1, pay(LARGE)),
        (2, OrderEvent::Cancel),
        (2, pay(7)),
        (1, pay(LARGE)),
        (4, pay(8)),
    ];
    for (seq, (id, event)) in commands.into_iter().enumerate() {
        let _ = world
            .orders
            .fire(id, event)
            .key("bank", seq)
            .owner(1)
            .metadata("who", "bank")
            .await
            .unwrap();
    }
    let force = world
        .orders
        .force(4, OrderState::Created, OrderState::Paid, "ops", "cash");
    assert_eq!(kind(force.key("ops", 1)).await, Applied);
    assert_eq!(kind(world.orders.fire(4, pay(9))).await, TooLate);
    keyed_work(&db.flow).await;
}

/// Replaces the database with the dump of a format.
pub(super) async fn load(db: &Db, format: u8) {
    let dump = match (format, db.backend) {
        (1, DbBackend::Postgres) => include_str!("dumps/1-postgres.sql"),
        (1, DbBackend::MySql) => include_str!("dumps/1-mysql.sql"),
        (1, _) => include_str!("dumps/1-sqlite.sql"),
        (_, DbBackend::Postgres) => include_str!("dumps/2-postgres.sql"),
        (_, DbBackend::MySql) => include_str!("dumps/2-mysql.sql"),
        (_, _) => include_str!("dumps/2-sqlite.sql"),
    };
    db.undo_migrations().await;
    for table in ["onceflow_migrations", "orders", "payments"] {
        db.execute(&format!("DROP TABLE IF EXISTS {table}")).await;
    }
    db.execute(dump).await;
}

async fn deliver(flow: &Flow, orders: &Documents<NewOrders>) -> Vec<(i64, NewEffect)> {
    let delivered = Arc::new(Mutex::new(Vec::new()));
    let noted = delivered.clone();
    let workers = flow.workers().relay(orders, move |delivery| {
        noted
            .lock()
            .unwrap()
            .push((delivery.document, delivery.effect));
        async { Ok(()) }
    });
    flow.fast_forward(Duration::from_secs(100 * 365 * 86_400))
        .await
        .unwrap();
    workers.drain().await.unwrap();
    let mut delivered = std::mem::take(&mut *delivered.lock().unwrap());
    delivered.sort_by_key(|delivery| delivery.0);
    delivered
}

/// Both formats' dumps hold these keys and rows.
async fn assert_keys_replay(db: &Db, orders: &ForAnyone<NewOrders>) {
    let (open, paid, is_replay) = (NewState::Open, NewState::Paid, true);
    let (cancelled, version) = (NewState::Cancelled, Some(1));
    let replays = [
        (
            1,
            settle(LARGE),
            Outcome::Applied {
                from: open,
                state: paid,
                version,
                is_replay,
            },
        ),
        (
            2,
            NewEvent::Cancel { why: None },
            Outcome::Applied {
                from: open,
                state: cancelled,
                version,
                is_replay,
            },
        ),
        (
            2,
            settle(7),
            Outcome::TooLate {
                state: cancelled,
                version,
                uncertain: false,
                is_replay,
            },
        ),
        (
            1,
            settle(LARGE),
            Outcome::AlreadyDone {
                state: paid,
                version,
                is_replay,
            },
        ),
        (
            4,
            settle(8),
            Outcome::Refused {
                reason: "frozen".into(),
                state: open,
                version: Some(0),
                is_replay,
            },
        ),
    ];
    for (seq, (id, event, first)) in replays.into_iter().enumerate() {
        assert_eq!(
            orders
                .fire(id, event)
                .key("bank", seq)
                .owner(1)
                .await
                .unwrap(),
            first
        );
    }
    assert_fails!(
        orders
            .fire(1, settle(LARGE - 1))
            .key("bank", 0)
            .owner(1)
            .await,
        Error::KeyReused
    );
    assert!(
        orders
            .force(4, open, paid, "", "")
            .key("ops", 1)
            .await
            .unwrap()
            .is_replay()
    );
    assert_eq!(
        keyed_work(&db.flow).await,
        onceflow::Once {
            value: vec![LARGE],
            is_replay
        }
    );
    assert_eq!(
        [
            kind(orders.fire(1, settle(LARGE))).await,
            kind(orders.fire(2, settle(7))).await
        ],
        [AlreadyDone, TooLate]
    );
    assert_eq!(
        orders.history(1).await.unwrap()[1].data,
        json!({"payment": LARGE})
    );
}

async fn a_later_application_opens_format_1(db: &Db) {
    load(db, 1).await;
    db.flow.migrate().await.unwrap();
    let orders = ForAnyone(db.flow.register(NewOrders).unwrap());
    assert_keys_replay(db, &orders).await;
    let row = new_order::ActiveModel {
        tenant: sea_orm::Set(1),
        ..Default::default()
    };
    assert_eq!(orders.create(("web", 3), row).await.unwrap().value.id, 3);
    assert_eq!(
        deliver(&db.flow, &orders).await,
        [(1, NewEffect::Confirm), (2, NewEffect::Refund(Some(7)))]
    );
    assert_eq!(
        orders.history(3).await.unwrap()[1].event.as_deref(),
        Some("expire")
    );
}

async fn an_operator_reads_and_erases_format_1(db: &Db) {
    load(db, 1).await;
    db.flow.migrate().await.unwrap();
    let orders = db.flow.register(NewOrders).unwrap();
    deliver(&db.flow, &orders).await;
    let admin = Admin::new(&db.flow);
    let story = async || {
        let story = admin.story("order", "1", &Paging::default()).await;
        json!(story.unwrap().unwrap().entries).to_string()
    };
    let before = story().await;
    assert!(before.contains("bank") && before.contains("Confirm"));
    let (id, who, why) = ("1", "ada", "they asked");
    let erase = admin.act("order", "1", &Action::Erase, Signature { id, who, why });
    _ = erase.await.unwrap();
    let after = story().await;
    assert!(after.contains("paid") && !after.contains("bank") && !after.contains("Confirm"));
    let retry = orders.fire(1, settle(LARGE)).key("bank", 0).owner(1);
    assert!(retry.await.unwrap().is_replay());
}

async fn a_later_application_opens_format_2(db: &Db) {
    load(db, 2).await;
    db.flow.migrate().await.unwrap();
    let old = World::on(db.process().await);
    assert!(
        old.orders
            .create(("web", 3), new_order(3))
            .await
            .unwrap()
            .is_replay
    );
    let orders = ForAnyone(db.flow.register(NewOrders).unwrap());
    assert_keys_replay(db, &orders).await;

    assert_eq!(kind(orders.fire(4, settle(8))).await, Refused);
    assert_eq!(orders.unsettled(10).await.unwrap()[0].document, 4);
    // Its history was pruned, and its summary still shows that it was never paid.
    let late = orders.fire(5, settle(11)).await.unwrap();
    assert!(matches!(
        late,
        Outcome::TooLate {
            uncertain: false,
            ..
        }
    ));
    old.create_orders([6]).await;
    old.flow.workers().drain().await.unwrap();
    let refund = NewEffect::Refund;
    assert_eq!(
        deliver(&db.flow, &orders).await,
        [
            (1, NewEffect::Confirm),
            (2, refund(Some(7))),
            (4, refund(Some(8))),
            (5, refund(None)),
            (6, NewEffect::Confirm)
        ]
    );
    let paid = orders
        .fire(6, settle(10))
        .key("bank", "early")
        .await
        .unwrap();
    assert_eq!((paid.kind(), paid.is_replay()), (Applied, true));
}

async fn today_writes_what_the_dump_holds(db: &Db) {
    let rows = async || {
        let mut rows = Vec::new();
        for (table, columns) in [
            ("receipts", "source seq fingerprint result body"),
            (
                "history",
                "workflow document cause event occurrence from_state to_state data metadata",
            ),
            ("occurrences", "workflow document occurrence outcome"),
            (
                "untimely",
                "workflow document event occurrence outcome reason state data metadata",
            ),
            (
                "parked",
                "workflow document id event occurrence request data metadata judged_in",
            ),
            (
                "unsettled",
                "workflow document event occurrence why data metadata resolution",
            ),
            ("summaries", "workflow document edges"),
            ("outbox", "workflow document effect delivery"),
            ("due", "queue document payload"),
        ] {
            let select = format!(
                "SELECT {} FROM onceflow_{table}",
                columns.replace(' ', ", ")
            );
            for row in own_sql(&db.flow)
                .query_all_raw(Statement::from_string(db.backend, select))
                .await
                .unwrap()
            {
                let cell = |name| {
                    row.try_get_by::<Vec<u8>, _>(name)
                        .or_else(|_| row.try_get_by::<String, _>(name).map(Vec::from))
                };
                let cells = columns
                    .split(' ')
                    .map(|name| cell(name).unwrap().escape_ascii().to_string());
                let cells = cells.collect::<Vec<_>>().join(" | ");
                // A timer's time differs from run to run.
                let untimed =
                    cells
                        .split("due\\\":")
                        .enumerate()
                        .map(|(index, part)| match index {
                            0 => part,
                            _ => part.trim_start_matches(|c: char| c.is_ascii_digit()),
                        });
                rows.push(format!("{table}: {}", untimed.collect::<String>()));
            }
        }
        rows.sort();
        rows
    };
    write_everything(db).await;
    if std::env::var_os("ONCEFLOW_WRITE_DUMPS").is_some() {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/dump");
        let dumped = std::process::Command::new(script).arg(&db.url).status();
        assert!(dumped.unwrap().success());
    }
    let today = rows().await;
    load(db, 2).await;
    assert_eq!(today, rows().await);

    let parts: [&[u8]; 6] = [
        b"command",
        b"order",
        b"2",
        b"pay",
        br#"{"payment":7}"#,
        b"1",
    ];
    let as_documented = parts
        .map(|part| [&(part.len() as u64).to_be_bytes(), part].concat())
        .concat();
    let stored = db
        .flow
        .receipt(("bank", 2))
        .await
        .unwrap()
        .unwrap()
        .fingerprint;
    assert_eq!(
        stored,
        <sha2::Sha256 as sha2::Digest>::digest(as_documented).to_vec()
    );
}

async fn two_versions_share_a_database(db: &Db) {
    let (old, flow) = (World::new(db).await, db.process().await);
    let new = ForAnyone(flow.register(NewOrders).unwrap());
    old.create_orders(1..=3).await;

    // A retry may land on either version.
    assert_eq!(kind(new.fire(1, settle(1)).key("bank", 1)).await, Applied);
    assert_eq!(
        kind(old.orders.fire(2, pay(2)).key("bank", 2)).await,
        Applied
    );
    assert!(
        old.orders
            .fire(1, pay(1))
            .key("bank", 1)
            .await
            .unwrap()
            .is_replay()
    );
    assert!(
        new.fire(2, settle(2))
            .key("bank", 2)
            .await
            .unwrap()
            .is_replay()
    );
    let with_coupon = NewEvent::Settle {
        coupon: Some("x".into()),
        payment: 2,
    };
    assert_eq!(
        kind(new.fire(2, with_coupon).key("bank", 3)).await,
        AlreadyDone
    );

    assert_eq!(kind(new.fire(3, NewEvent::Review)).await, Applied);
    assert_fails!(
        old.orders.fire(3, note("x")).key("web", 1).await,
        Error::UnknownState { .. }
    );
    db.flow
        .fast_forward(Duration::from_secs(7200))
        .await
        .unwrap();
    old.flow
        .workers()
        .relay(&old.orders, async |_| Ok(()))
        .drain()
        .await
        .unwrap();
    assert_eq!(old.effects(2).await, [world::Effect::Confirm]);
    assert_eq!(
        (
            db.count("onceflow_delivered").await,
            db.count("onceflow_due WHERE passes > 0").await
        ),
        (1, 2)
    );

    assert_eq!(deliver(&flow, &new).await, [(3, NewEffect::Alert)]);
    assert_eq!(
        (
            old.events(3).await.join(" "),
            db.count("onceflow_due").await
        ),
        ("review approve".into(), 0)
    );
}
