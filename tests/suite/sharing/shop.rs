//! Orders and payments that move stock and each other through links.

use onceflow::{Documents, Flow, Never, OutcomeOf, StateMachine, Step, Time, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::bank::{Accounts, Tellers, open_accounts};
use super::jobs::{JobEvent, Jobs, Link, job};
use super::observe::rows;
use crate::support::Db;

entity!(product, #[sea_orm(table_name = "products")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub stock: i32,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Placed => Paid,
    Ship: Paid => Shipped,
    Cancel: Placed | Paid => Cancelled,
    Expire: Placed => Cancelled,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Placed,
    Paid,
    #[state(terminal)]
    Shipped,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay { payment: i64, cents: i64 },
    Ship,
    Cancel,
    Expire,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Acknowledge,
    Confirm,
    Refund { payment: i64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    NoItems,
    SoldOut,
    WrongAmount,
    Short,
}

entity!(order, #[sea_orm(table_name = "orders")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::OrderState,
    pub version: i32,
    pub customer: i64,
    pub product_id: i64,
    pub quantity: i32,
    pub cents: i64,
});

/// What one item costs.
pub const PRICE: i64 = 100;

pub struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = Refusal;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;
    const VERSION: Option<order::Column> = Some(order::Column::Version);
    const OWNER: Option<order::Column> = Some(order::Column::Customer);

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment, .. } => Some(payment.to_string()),
            _ => None,
        }
    }

    fn decide_create(&self, row: &mut order::ActiveModel, _: Time) -> Result<Step<Self>, Refusal> {
        let (id, quantity) = (*row.product_id.as_ref(), *row.quantity.as_ref());
        if quantity == 0 {
            return Err(Refusal::NoItems);
        }
        row.cents = Set(i64::from(quantity) * PRICE);
        Ok(Step::new()
            .emit(Effect::Acknowledge)
            .take::<product::Entity>(id, product::Column::Stock, quantity, Refusal::SoldOut))
    }

    fn decide(
        &self,
        row: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, Refusal> {
        match *event {
            OrderEvent::Pay { cents, .. } if cents != row.cents => Err(Refusal::WrongAmount),
            OrderEvent::Pay { .. } => Ok(Step::new().emit(Effect::Confirm)),
            OrderEvent::Ship => Ok(Step::new()),
            OrderEvent::Cancel | OrderEvent::Expire => Ok(Step::new()
                .give::<product::Entity>(row.product_id, product::Column::Stock, row.quantity)
                .fire_optional::<Payments>(row.id, PaymentEvent::Void)),
        }
    }

    fn too_late(&self, _: &order::Model, event: &OrderEvent) -> Vec<Effect> {
        match *event {
            OrderEvent::Pay { payment, .. } => vec![Effect::Refund { payment }],
            _ => vec![],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(Capture: Pending => Captured, Void: Pending => Voided)]
pub enum PaymentState {
    #[state(initial)]
    Pending,
    #[state(terminal)]
    Captured,
    #[state(terminal)]
    Voided,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PaymentEvent {
    Capture { cents: i64 },
    Void,
}

pub const CAPTURE: PaymentEvent = PaymentEvent::Capture { cents: PRICE };

entity!(payment, #[sea_orm(table_name = "payments")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::PaymentState,
});

/// A payment belongs to the order with the same id.
pub struct Payments;

impl Workflow for Payments {
    const NAME: &str = "payment";
    type Entity = payment::Entity;
    type State = PaymentState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: payment::Column = payment::Column::State;

    fn decide(
        &self,
        row: &mut payment::Model,
        event: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        let payment = row.id;
        Ok(match *event {
            PaymentEvent::Capture { cents } => {
                Step::new().fire::<Orders>(payment, OrderEvent::Pay { payment, cents })
            }
            PaymentEvent::Void => Step::new(),
        })
    }
}

pub fn pay(payment: i64) -> OrderEvent {
    OrderEvent::Pay {
        payment,
        cents: PRICE,
    }
}

pub fn new_order(id: i64, product_id: i64, quantity: i32) -> order::ActiveModel {
    order::ActiveModel {
        id: Set(id),
        customer: Set(7),
        product_id: Set(product_id),
        quantity: Set(quantity),
        ..Default::default()
    }
}

/// One process's view of every workflow.
pub struct Shop {
    pub flow: Flow,
    pub orders: Documents<Orders>,
    pub payments: Documents<Payments>,
    pub jobs: Documents<Jobs>,
    pub accounts: Documents<Accounts>,
}

impl Shop {
    /// With products 1 and 2, which have `stock` each, accounts 1 and 2, and jobs 1 to 40.
    pub async fn new(db: &Db, stock: i32) -> Self {
        Self::with_account_constraints(db, stock, &[]).await
    }

    pub async fn with_account_constraints(db: &Db, stock: i32, constraints: &[&str]) -> Self {
        db.create_table(product::Entity).await;
        db.create_table(order::Entity).await;
        db.create_table(payment::Entity).await;
        db.create_table(job::Entity).await;
        open_accounts(db, 2, constraints).await;
        db.execute(&format!(
            "INSERT INTO products VALUES (1, {stock}), (2, {stock})"
        ))
        .await;
        let jobs: Vec<_> = (1..=40).map(|id| format!("({id}, 'ready', 0)")).collect();
        db.execute(&format!("INSERT INTO jobs VALUES {}", jobs.join(", ")))
            .await;
        Self::on(db.flow.clone())
    }

    pub fn on(flow: Flow) -> Self {
        flow.register(Tellers).unwrap();
        Self {
            orders: flow.register(Orders).unwrap(),
            payments: flow.register(Payments).unwrap(),
            jobs: flow.register(Jobs).unwrap(),
            accounts: flow.register(Accounts).unwrap(),
            flow,
        }
    }

    /// Places an order for one of product 1, with a pending payment.
    pub async fn place(&self, id: i64) {
        let order = self.orders.create(("place", id), new_order(id, 1, 1));
        order.await.unwrap();
        self.start_paying(id).await;
    }

    pub async fn start_paying(&self, id: i64) {
        let row = payment::ActiveModel {
            id: Set(id),
            ..Default::default()
        };
        self.payments.create(("pay", id), row).await.unwrap();
    }

    pub async fn move_order(&self, id: i64, event: OrderEvent) {
        let outcome = self.orders.fire(id, event).for_anyone().await;
        outcome.unwrap().applied().unwrap();
    }

    /// Has a job declare these links, under the key `("job", id)`.
    pub async fn run(
        &self,
        id: i64,
        links: impl Into<Vec<Link>>,
    ) -> onceflow::Result<OutcomeOf<Jobs>> {
        let run = self.jobs.fire(id, JobEvent::Run(links.into()));
        run.key("job", id).await
    }

    pub async fn effects(&self, id: i64) -> Vec<Effect> {
        let effects = self.orders.effects(id).await.unwrap().into_iter();
        effects.map(|emitted| emitted.effect).collect()
    }
}

pub async fn stock(db: &Db, id: i64) -> i32 {
    let found = product::Entity::find_by_id(id).one(db.flow.db()).await;
    found.unwrap().unwrap().stock
}

/// The states of an order and its payment, such as `paid captured`.
pub async fn states(db: &Db, id: i64) -> String {
    let both = format!(
        "SELECT orders.state AS o, payments.state AS p FROM orders, payments
         WHERE orders.id = {id} AND payments.id = {id}"
    );
    rows(db, &both).await.concat()
}

/// Everything that commands can store but receipts, without times and generated ids.
pub async fn contents(db: &Db) -> Vec<String> {
    let mut lines = logs(db).await;
    for (table, columns) in [
        ("products", "*"),
        ("orders", "*"),
        ("payments", "*"),
        ("jobs", "*"),
        ("accounts", "*"),
        ("onceflow_occurrences", "*"),
        ("onceflow_due", "queue, document, pending"),
        ("onceflow_parked", "workflow, document, event"),
        ("onceflow_unsettled", "workflow, document, event"),
    ] {
        lines.extend(labelled(db, table, columns).await);
    }
    lines.sort();
    lines
}

/// The part of [`contents`] that commands only add to. Rows are numbered within their document.
pub async fn logs(db: &Db) -> Vec<String> {
    let numbered = "workflow, document,
        ROW_NUMBER() OVER (PARTITION BY workflow, document ORDER BY id) AS place";
    let history = format!("{numbered}, cause, event, from_state, to_state, data, metadata");
    let untimely = "workflow, document, event, occurrence, outcome, state, metadata";
    [
        labelled(db, "onceflow_history", &history).await,
        labelled(db, "onceflow_outbox", &format!("{numbered}, effect")).await,
        labelled(db, "onceflow_untimely", untimely).await,
    ]
    .concat()
}

pub async fn labelled(db: &Db, table: &str, columns: &str) -> Vec<String> {
    let found = rows(db, &format!("SELECT {columns} FROM {table}")).await;
    found.iter().map(|row| format!("{table}: {row}")).collect()
}
