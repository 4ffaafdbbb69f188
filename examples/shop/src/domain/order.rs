//! An order: it holds stock from the moment it is placed until it is cancelled.

use std::time::Duration;

use onceflow::{Abort, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::{Set, entity::prelude::*};
use serde::{Deserialize, Serialize};

use super::payment::{PaymentEvent, Payments};
use super::{Refusal, product};

/// The channel for messages, so that no refund waits for one.
pub const MESSAGES: &str = "messages";

const STOCK: product::Column = product::Column::Stock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Created => Paid,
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
    Pay { payment_id: Uuid },
    Ship,
    Deliver,
    Cancel,
    Expire,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OrderEffect {
    Tell { text: String },
    GiveBack { payment_id: Uuid },
    StopAttempts,
}

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "orders")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub state: OrderState,
    pub customer_id: Uuid,
    pub product_id: String,
    pub quantity: i64,
    pub total_cents: i64,
    /// The attempt that paid it.
    pub payment_id: Option<Uuid>,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

/// Places an order, and reserves its stock.
pub async fn place(tx: &Tx, customer_id: Uuid, sku: &str, quantity: i64) -> super::Result<Model> {
    let product = product::find(tx, sku).await?;
    let product = product.ok_or(Abort::Refuse(Refusal::UnknownProduct))?;
    let order = ActiveModel {
        id: Set(Uuid::now_v7()),
        customer_id: Set(customer_id),
        product_id: Set(product.id),
        quantity: Set(quantity),
        total_cents: Set(product.price_cents * quantity),
        ..Default::default()
    };
    tx.create::<Orders>(order).await.map_err(super::abort)
}

/// A cancelled order gives back its stock and its money, or sees to it that no money comes.
fn give_back(order: &Model, step: Step<Orders>) -> Step<Orders> {
    let step = step.give::<product::Entity>(&order.product_id, STOCK, order.quantity);
    match order.payment_id {
        // A rule may run more than once, so the refund takes the payment's id and not a random one.
        // The link is optional because the staff may have refunded everything already.
        Some(id) => step.fire_optional::<Payments>(id, PaymentEvent::refund_the_rest(id)),
        None => step.emit(OrderEffect::StopAttempts),
    }
}

pub struct Orders {
    pub unpaid_after: Duration,
}

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = Entity;
    type State = OrderState;
    type Refusal = Refusal;
    type Effect = OrderEffect;
    const STATE: Column = Column::State;
    const OWNER: Option<Column> = Some(Column::CustomerId);
    const CHANNELS: &[&str] = &[MESSAGES];

    fn channel(&self, effect: &OrderEffect) -> Option<&'static str> {
        matches!(effect, OrderEffect::Tell { .. }).then_some(MESSAGES)
    }

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment_id } => Some(payment_id.to_string()),
            _ => None,
        }
    }

    fn decide_create(&self, order: &mut ActiveModel, _: Time) -> Result<Step<Self>, Refusal> {
        let (product, quantity) = (order.product_id.as_ref(), *order.quantity.as_ref());
        Ok(Step::new().take::<product::Entity>(product, STOCK, quantity, Refusal::OutOfStock))
    }

    fn decide(
        &self,
        order: &mut Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, Refusal> {
        let text = match *event {
            OrderEvent::Pay { payment_id } => {
                order.payment_id = Some(payment_id);
                "Thank you. We have your payment."
            }
            OrderEvent::Ship => "Your order is on its way.",
            OrderEvent::Deliver => "Your order has arrived.",
            OrderEvent::Cancel => "Your order is cancelled.",
            OrderEvent::Expire => "Your order was not paid in time, so it is cancelled.",
        };
        let step = Step::new().emit(OrderEffect::Tell { text: text.into() });
        Ok(match event {
            OrderEvent::Cancel | OrderEvent::Expire => give_back(order, step),
            _ => step,
        })
    }

    /// Money for an order that is cancelled, or already paid, goes back.
    fn too_late(&self, _: &Model, event: &OrderEvent) -> Vec<OrderEffect> {
        match *event {
            OrderEvent::Pay { payment_id } => vec![OrderEffect::GiveBack { payment_id }],
            _ => vec![],
        }
    }

    fn timeout(&self, _: &Model, _: OrderState, _: Duration) -> Duration {
        self.unpaid_after
    }
}
