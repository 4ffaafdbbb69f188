//! The application that the manual's examples import as `my_app`. In your code these types are yours.

use std::fmt::Display;

use onceflow::{StateMachine, Step, Time, Workflow};
use proptest::prelude::{Just, Strategy, prop_oneof};
use sea_orm::{DeriveActiveEnum, EnumIter, Set};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Created => Paid,
    Cancel: Created => Cancelled,
    Expire: Created => Cancelled,
    Refund: Paid => Paid | Refunded,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    Paid,
    #[state(terminal)]
    Refunded,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay { payment_id: i64 },
    Cancel,
    Expire,
    Refund { cents: i64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum OrderRefusal {
    BadAmount,
    SoldOut,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum OrderEffect {
    SendReceipt,
    Refund { cents: i64 },
    ReturnPayment { payment_id: i64 },
}

pub struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = OrderRefusal;
    type Effect = OrderEffect;
    const STATE: order::Column = order::Column::State;
    const VERSION: Option<order::Column> = Some(order::Column::Version);

    fn decide(
        &self,
        order: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, OrderRefusal> {
        match *event {
            OrderEvent::Pay { .. } => Ok(Step::new().emit(OrderEffect::SendReceipt)),
            OrderEvent::Refund { cents } if (1..=order.cents).contains(&cents) => {
                order.cents -= cents;
                let target = match order.cents {
                    0 => OrderState::Refunded,
                    _ => OrderState::Paid,
                };
                Ok(Step::to(target).emit(OrderEffect::Refund { cents }))
            }
            OrderEvent::Refund { .. } => Err(OrderRefusal::BadAmount),
            OrderEvent::Cancel | OrderEvent::Expire => Ok(Step::new()),
        }
    }

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment_id } => Some(payment_id.to_string()),
            _ => None,
        }
    }

    fn too_late(&self, _: &order::Model, event: &OrderEvent) -> Vec<OrderEffect> {
        match *event {
            OrderEvent::Pay { payment_id } => vec![OrderEffect::ReturnPayment { payment_id }],
            _ => vec![],
        }
    }
}

/// Customer 7's order for one item, at 25.00.
pub fn new_order(id: i64) -> order::ActiveModel {
    order::ActiveModel {
        id: Set(id),
        customer_id: Set(7),
        product_id: Set(1),
        quantity: Set(1),
        cents: Set(2500),
        ..Default::default()
    }
}

/// For property tests: the events that an order's customer and provider may send.
pub fn order_events() -> impl Strategy<Value = OrderEvent> {
    let pay = (1..9_i64).prop_map(|payment_id| OrderEvent::Pay { payment_id });
    prop_oneof![pay, Just(OrderEvent::Cancel)]
}

pub mod order {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub state: super::OrderState,
        pub version: i64,
        pub customer_id: i64,
        pub product_id: i64,
        pub quantity: i64,
        pub cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub mod product {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "products")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub stock: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(Capture: Pending => Captured)]
pub enum PaymentState {
    #[state(initial)]
    Pending,
    #[state(terminal)]
    Captured,
}

#[derive(Serialize, Deserialize)]
pub enum PaymentEvent {
    Capture,
}

pub mod payment {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "payments")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub state: super::PaymentState,
        pub order_id: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// Stands for your payment provider's client. `key` is the provider's idempotency key.
#[derive(Clone)]
pub struct Provider;

impl Provider {
    /// Gives the payment's id.
    pub async fn charge(&self, _order_id: i64, _key: impl Display) -> std::io::Result<i64> {
        Ok(7)
    }

    pub async fn refund(
        &self,
        _order_id: i64,
        _cents: i64,
        _key: impl Display,
    ) -> std::io::Result<()> {
        Ok(())
    }

    pub async fn return_payment(
        &self,
        _payment_id: i64,
        _key: impl Display,
    ) -> std::io::Result<()> {
        Ok(())
    }
}

/// Stands for a call to your mail server.
pub async fn send_receipt(_order_id: i64) -> std::io::Result<()> {
    Ok(())
}

/// Stands for a call to your search index.
pub async fn reindex(_order_id: i64, _state: OrderState) -> std::io::Result<()> {
    Ok(())
}
