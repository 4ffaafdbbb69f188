//! Orders and their payments, with every kind of trouble. The console's tests use them too.

use std::time::Duration;

use onceflow::admin::Admin;
use onceflow::{
    Delivery, Documents, Failure, Flow, Metadata, Never, OutcomeOf, StateMachine, Step, Time,
    Workflow,
};
use sea_orm::{Schema, Set, entity::prelude::*};
use serde::{Deserialize, Serialize};

/// The stored values differ from the states' names, so that a mix-up shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(16))",
    rename_all = "UPPERCASE"
)]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Created => Paid,
    Readdress: Created => Created,
    Readdress: Paid => Paid,
    Ship: Paid => Shipped,
    Deliver: Shipped => Delivered,
    Cancel: Created | Paid => Cancelled,
    Expire: Created => Cancelled,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    Paid,
    Shipped,
    #[state(terminal)]
    Delivered,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay { payment_id: i64, cents: i64 },
    Readdress { address: String },
    Ship,
    Deliver,
    Cancel,
    Expire,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    WrongAmount { address: String },
    Undeliverable { address: String },
    SoldOut,
    NotAllowed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Effect {
    SendReceipt { address: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "i32", db_type = "Integer")]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(Capture: Pending => Captured, Fail: Pending => Failed)]
pub enum PaymentState {
    #[state(initial)]
    Pending = 1,
    #[state(terminal)]
    Captured = 2,
    #[state(terminal)]
    Failed = 3,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum PaymentEvent {
    Capture,
    Fail { code: u32 },
}

pub mod order {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub state: super::OrderState,
        pub customer: i64,
        pub address: String,
        pub cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub mod payment {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "payments")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub state: super::PaymentState,
        pub order_id: String,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {
        #[sea_orm(
            belongs_to = "super::order::Entity",
            from = "Column::OrderId",
            to = "super::order::Column::Id",
            skip_fk
        )]
        Order,
    }

    impl ActiveModelBehavior for ActiveModel {}
}

pub mod stock {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "stock")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub boxes: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = Refusal;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;
    const OWNER: Option<order::Column> = Some(order::Column::Customer);

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment_id, .. } => Some(payment_id.to_string()),
            _ => None,
        }
    }

    fn visible(&self, order: &order::Model) -> bool {
        order.customer != 0
    }

    fn allow(&self, _: &order::Model, event: &OrderEvent, asked: &Metadata) -> Result<(), Refusal> {
        let is_intern = asked.get("who").is_some_and(|who| who == "intern");
        match event {
            OrderEvent::Cancel | OrderEvent::Pay { .. } if is_intern => Err(Refusal::NotAllowed),
            _ => Ok(()),
        }
    }

    fn decide(
        &self,
        order: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, Refusal> {
        let address = order.address.clone();
        match event.clone() {
            OrderEvent::Pay { cents, .. } if cents != order.cents => {
                Err(Refusal::WrongAmount { address })
            }
            OrderEvent::Pay { .. } => Ok(Step::new().emit(Effect::SendReceipt { address })),
            OrderEvent::Readdress { address } if address.contains("Atlantis") => {
                Err(Refusal::Undeliverable { address })
            }
            OrderEvent::Readdress { address } => {
                order.address = address;
                Ok(Step::new())
            }
            OrderEvent::Ship => {
                Ok(Step::new().take::<stock::Entity>(1, stock::Column::Boxes, 1, Refusal::SoldOut))
            }
            _ => Ok(Step::new()),
        }
    }
}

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
        payment: &mut payment::Model,
        event: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        Ok(match event {
            PaymentEvent::Capture => Step::new().fire::<Orders>(&payment.order_id, pay(payment.id)),
            PaymentEvent::Fail { .. } => Step::new(),
        })
    }
}

pub const CUSTOMER: i64 = 7;
pub const ADDRESS: &str = "12 Rose Lane";

pub fn pay(payment_id: i64) -> OrderEvent {
    let cents = 2500;
    OrderEvent::Pay { payment_id, cents }
}

pub fn readdress(address: &str) -> OrderEvent {
    let address = address.into();
    OrderEvent::Readdress { address }
}

pub fn new_order(id: &str) -> order::ActiveModel {
    order::ActiveModel {
        id: Set(id.into()),
        customer: Set(CUSTOMER),
        address: Set(ADDRESS.into()),
        cents: Set(2500),
        ..Default::default()
    }
}

#[derive(Clone)]
pub struct World {
    pub flow: Flow,
    pub admin: Admin,
    pub orders: Documents<Orders>,
    pub payments: Documents<Payments>,
}

impl World {
    /// Makes the tables in a migrated database, with one box in stock.
    pub async fn new(flow: &Flow) -> Self {
        let (db, schema) = (flow.db(), Schema::new(flow.db().get_database_backend()));
        for table in [
            schema.create_table_from_entity(order::Entity),
            schema.create_table_from_entity(payment::Entity),
            schema.create_table_from_entity(stock::Entity),
        ] {
            db.execute(&table).await.unwrap();
        }
        let one_box = "INSERT INTO stock (id, boxes) VALUES (1, 1)";
        db.execute_unprepared(one_box).await.unwrap();
        Self::on_existing_tables(flow)
    }

    pub fn on_existing_tables(flow: &Flow) -> Self {
        Self {
            flow: flow.clone(),
            admin: Admin::new(flow),
            orders: flow.register(Orders).unwrap(),
            payments: flow.register(Payments).unwrap(),
        }
    }

    pub async fn place(&self, id: &str) {
        let created = self.orders.create(("web", id), new_order(id));
        _ = created.await.unwrap();
    }

    pub async fn start_payment(&self, id: i64, order: &str) {
        let payment = payment::ActiveModel {
            id: Set(id),
            order_id: Set(order.into()),
            ..Default::default()
        };
        _ = self.payments.create(("bank", id), payment).await.unwrap();
    }

    /// Sends a command under a new key.
    pub async fn fire(&self, id: &str, event: OrderEvent) -> OutcomeOf<Orders> {
        let command = self.orders.fire(id, event).key("test", Uuid::new_v4());
        command.for_anyone().await.unwrap()
    }

    pub async fn place_and_pay(&self, id: &str) {
        self.place(id).await;
        self.fire(id, pay(1)).await.applied().unwrap();
    }

    pub async fn wait_minutes(&self, minutes: u64) {
        let time = Duration::from_mins(minutes);
        self.flow.fast_forward(time).await.unwrap();
    }

    /// Runs the workers until nothing is due. `answer` is given the id of each effect's order.
    pub async fn deliver(&self, answer: fn(&str) -> Result<(), Failure>) {
        let handler = move |delivery: Delivery<Orders>| async move { answer(&delivery.document) };
        let workers = self.flow.workers().relay(&self.orders, handler);
        let an_hour = Duration::from_hours(1);
        workers.backoff(an_hour, an_hour).drain().await.unwrap();
    }

    /// One incident of each kind, for the orders `unsettled`, `dead`, `failing` and `overdue`.
    pub async fn make_trouble(&self) {
        for id in ["unsettled", "dead", "failing"] {
            self.place_and_pay(id).await;
        }
        _ = self.fire("unsettled", pay(2)).await;
        self.deliver(|order| match order {
            "dead" => Err(Failure::permanent("550 no such mailbox")),
            "failing" => Err(Failure::retry_after(
                Duration::from_hours(2),
                "429 slow down",
            )),
            _ => Ok(()),
        })
        .await;
        self.place("overdue").await;
        self.wait_minutes(40).await;
    }
}
