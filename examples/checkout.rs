//! An order and its payment, each moved exactly once however the callbacks arrive.
//!
//! `cargo run --example checkout`

#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceflow::{Delivery, Flow, Never, OutcomeKind, StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use sea_orm::{Schema, Set};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Created => Paid,
    Ship: Paid => Shipped,
    Cancel: Created => Cancelled,
    Expire: Created => Cancelled,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    Paid,
    #[state(terminal)]
    Shipped,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay { payment_id: i64, cents: i64 },
    Ship,
    Cancel,
    Expire,
}

#[derive(Debug, Serialize, Deserialize)]
struct WrongAmount {
    due_cents: i64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum OrderEffect {
    Refund { payment_id: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(Capture: Pending => Captured, Fail: Pending => Failed)]
pub enum PaymentState {
    #[state(initial)]
    Pending,
    #[state(terminal)]
    Captured,
    #[state(terminal)]
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PaymentEvent {
    Capture { cents: i64 },
    Fail,
}

mod order {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub state: super::OrderState,
        pub total_cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

mod payment {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "payments")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub order_id: i64,
        pub state: super::PaymentState,
        pub charged_cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = WrongAmount;
    type Effect = OrderEffect;
    const STATE: order::Column = order::Column::State;

    /// A payment is a fact: it has happened already, so onceflow never just drops it.
    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment_id, .. } => Some(payment_id.to_string()),
            _ => None,
        }
    }

    fn decide(
        &self,
        order: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, WrongAmount> {
        let due_cents = order.total_cents;
        match *event {
            OrderEvent::Pay { cents, .. } if cents != due_cents => Err(WrongAmount { due_cents }),
            _ => Ok(Step::new()),
        }
    }

    /// Money that comes too late, or that `decide` refuses, goes back.
    fn too_late(&self, _: &order::Model, event: &OrderEvent) -> Vec<OrderEffect> {
        match *event {
            OrderEvent::Pay { payment_id, .. } => vec![OrderEffect::Refund { payment_id }],
            _ => vec![],
        }
    }
}

struct Payments;

impl Workflow for Payments {
    const NAME: &str = "payment";
    type Entity = payment::Entity;
    type State = PaymentState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: payment::Column = payment::Column::State;

    /// A capture pays its order, in the same transaction.
    fn decide(
        &self,
        row: &mut payment::Model,
        event: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        let PaymentEvent::Capture { cents } = *event else {
            return Ok(Step::new());
        };
        row.charged_cents += cents;
        let pay = OrderEvent::Pay {
            payment_id: row.id,
            cents,
        };
        // Optional, so that the capture stands even if its order is not there yet.
        Ok(Step::new().fire_optional::<Orders>(row.order_id, pay))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let flow = Flow::connect(&format!("sqlite://{}/shop.db", folder.path().display())).await?;
    let (db, schema) = (flow.db(), Schema::new(sea_orm::DbBackend::Sqlite));
    db.execute(&schema.create_table_from_entity(order::Entity))
        .await?;
    db.execute(&schema.create_table_from_entity(payment::Entity))
        .await?;
    flow.migrate().await?;
    let (orders, payments) = (flow.register(Orders)?, flow.register(Payments)?);

    let new_order = async |id: i64| {
        let row = order::ActiveModel {
            id: Set(id),
            total_cents: Set(4_200),
            ..Default::default()
        };
        orders.create(("web", id), row).await.map(drop)
    };
    let new_payment = async |order_id: i64| {
        let row = payment::ActiveModel {
            order_id: Set(order_id),
            charged_cents: Set(0),
            ..Default::default()
        };
        let created = payments.create(("checkout", order_id), row).await;
        created.map(|payment| payment.value.id)
    };
    let capture = |payment: i64, cents, event_id: &str| {
        let capture = payments.fire(payment, PaymentEvent::Capture { cents });
        capture.key("provider", event_id)
    };
    let [paid, cancelled, early, underpaid, unpaid] = [1, 2, 3, 4, 5];

    println!("The provider's callback, delivered 100 times at once:");
    new_order(paid).await?;
    let payment = new_payment(paid).await?;
    let callbacks = (0..100).map(|_| capture(payment, 4_200, "evt-1"));
    let mut tally = BTreeMap::new();
    for callback in callbacks
        .map(|callback| tokio::spawn(callback.into_future()))
        .collect::<Vec<_>>()
    {
        *tally.entry(format!("{:?}", callback.await??)).or_insert(0) += 1;
    }
    for (outcome, times) in &tally {
        println!("  {times:>3} × {outcome}");
    }

    println!("A stale failure for the same payment:");
    let stale = payments
        .fire(payment, PaymentEvent::Fail)
        .key("provider", "evt-0")
        .await?;
    println!("        {stale:?}");
    assert_eq!(stale.kind(), OutcomeKind::TooLate);
    orders.fire(paid, OrderEvent::Ship).await?.applied()?;

    println!("A payment after a cancel, reported twice:");
    new_order(cancelled).await?;
    let late = new_payment(cancelled).await?;
    orders
        .fire(cancelled, OrderEvent::Cancel)
        .await?
        .applied()?;
    for event_id in ["evt-2", "evt-3"] {
        println!("        {:?}", capture(late, 4_200, event_id).await?);
    }

    println!("A payment that comes before its order, and is never sent again:");
    capture(new_payment(early).await?, 4_200, "evt-4")
        .await?
        .applied()?;
    for parked in orders.parked(10).await? {
        println!(
            "        `{}` is parked for order {}",
            parked.event, parked.document
        );
    }
    new_order(early).await?;

    println!("A payment of the wrong amount:");
    new_order(underpaid).await?;
    let short = new_payment(underpaid).await?;
    capture(short, 3_000, "evt-5").await?.applied()?;
    for refused in orders.untimely(10).await? {
        if let Some(reason) = refused.reason {
            println!("        order {} refused it: {reason}", refused.document);
        }
    }

    // Nobody pays for this one, and its 30 minutes are cut short.
    new_order(unpaid).await?;
    orders
        .set_timeout(unpaid, OrderState::Created, Duration::ZERO)
        .await?;

    println!("The workers:");
    let refunded = Arc::new(Mutex::new(Vec::new()));
    let provider = refunded.clone();
    let refund = move |Delivery { id, effect, .. }: Delivery<Orders>| {
        println!("        {effect:?} goes to the provider, with the idempotency key {id}");
        provider.lock().unwrap().push(effect);
        async { Ok(()) }
    };
    flow.workers().relay(&orders, refund).drain().await?;

    println!("The rows:");
    let mut paths = Vec::new();
    for order in order::Entity::find().all(db).await? {
        let history = orders.history(order.id).await?;
        let events: Vec<_> = history
            .into_iter()
            .filter_map(|transition| transition.event)
            .collect();
        println!(
            "  order {} is {:?}, after {events:?}",
            order.id, order.state
        );
        for emitted in orders.effects(order.id).await? {
            println!("    {:?}: {:?}", emitted.effect, emitted.fate);
        }
        paths.push(events.join(" "));
    }
    let mut charges = Vec::new();
    for payment in payment::Entity::find().all(db).await? {
        println!(
            "  payment {} is {:?}, for {} cents",
            payment.id, payment.state, payment.charged_cents
        );
        charges.push(payment.charged_cents);
    }

    assert_eq!(paths, ["pay ship", "cancel", "pay", "", "expire"]);
    assert_eq!(
        charges,
        [4_200, 4_200, 4_200, 3_000],
        "each is charged once"
    );
    let mut refunded = refunded.lock().unwrap();
    refunded.sort();
    assert_eq!(
        *refunded,
        [late, short].map(|payment_id| OrderEffect::Refund { payment_id })
    );
    println!(
        "Kept: the timely payment and the early one. Returned: the late one and the refused one."
    );
    Ok(())
}

#[test]
fn keeps_two_payments_and_returns_two() {
    main().unwrap();
}
