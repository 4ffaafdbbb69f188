//! Orders that are paid at once and refunded in parts. Their workflow keeps every default.

use onceflow::{StateMachine, Step, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Open => Paid,
    Refund: Paid => Paid | Refunded,
    Chargeback: Paid => Paid | Refunded,
    Ship: Paid => Shipped,
    Cancel: Open | Paid => Cancelled,
    Expire: Open => Cancelled,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Open,
    Paid,
    #[state(terminal)]
    Shipped,
    #[state(terminal)]
    Refunded,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay {
        payment: i64,
        cents: i64,
    },
    Refund {
        refund: i64,
        cents: i64,
    },
    /// Reports a refund's occurrence, and has no compensation.
    Chargeback {
        refund: i64,
        cents: i64,
    },
    Ship {
        address: String,
    },
    Cancel,
    Expire,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    WrongAmount { due: i64 },
    SoldOut,
    NoAddress,
    Fraud,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Confirm(i64),
    Return(i64),
    Reclaim(i64),
    Explain(Option<Refusal>),
}

entity!(order, #[sea_orm(table_name = "orders")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::OrderState,
    pub customer: i32,
    pub cents: i64,
    pub product: Option<i64>,
    pub placed_at: Option<DateTimeUtc>,
    pub is_deleted: bool,
    pub is_filtered: bool,
});

entity!(product, #[sea_orm(table_name = "products")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub stock: i64,
});

pub const CUSTOMER: i32 = 1;
pub const STRANGER: i32 = 2;

/// For 100 cents.
pub fn new_order(id: i64) -> order::ActiveModel {
    order::ActiveModel {
        id: Set(id),
        customer: Set(CUSTOMER),
        cents: Set(100),
        is_deleted: Set(false),
        is_filtered: Set(false),
        ..Default::default()
    }
}

pub fn pay(payment: i64) -> OrderEvent {
    underpay(payment, 100)
}

pub fn underpay(payment: i64, cents: i64) -> OrderEvent {
    OrderEvent::Pay { payment, cents }
}

pub fn refund(refund: i64, cents: i64) -> OrderEvent {
    OrderEvent::Refund { refund, cents }
}

pub fn chargeback(refund: i64, cents: i64) -> OrderEvent {
    OrderEvent::Chargeback { refund, cents }
}

pub fn ship(address: &str) -> OrderEvent {
    let address = address.into();
    OrderEvent::Ship { address }
}

pub fn occurrence(event: &OrderEvent) -> Option<String> {
    match event {
        OrderEvent::Pay { payment, .. } => Some(format!("p{payment}")),
        OrderEvent::Refund { refund, .. } | OrderEvent::Chargeback { refund, .. } => {
            Some(format!("r{refund}"))
        }
        _ => None,
    }
}

pub fn decide<W>(order: &mut order::Model, event: &OrderEvent) -> Result<Step<W>, Refusal>
where
    W: Workflow<State = OrderState, Refusal = Refusal, Effect = Effect>,
{
    let wrong_amount = Err(Refusal::WrongAmount { due: order.cents });
    match *event {
        OrderEvent::Pay { cents, .. } if cents != order.cents => wrong_amount,
        OrderEvent::Pay { payment, .. } => {
            let step = Step::new().emit(Effect::Confirm(payment));
            Ok(match order.product {
                Some(id) => {
                    step.take::<product::Entity>(id, product::Column::Stock, 1, Refusal::SoldOut)
                }
                None => step,
            })
        }
        OrderEvent::Refund { cents, .. } | OrderEvent::Chargeback { cents, .. } => {
            order.cents -= cents;
            match order.cents {
                ..0 => wrong_amount,
                0 => Ok(Step::to(OrderState::Refunded)),
                1.. => Ok(Step::to(OrderState::Paid)),
            }
        }
        OrderEvent::Ship { ref address } if address.is_empty() => Err(Refusal::NoAddress),
        _ => Ok(Step::new()),
    }
}

/// Declares a workflow for the orders table, with the shared rules and any more that are given.
macro_rules! order_workflow {
    ($workflow:ty { $($rules:tt)* }) => {
        impl onceflow::Workflow for $workflow {
            const NAME: &str = "order";
            type Entity = order::Entity;
            type State = OrderState;
            type Refusal = Refusal;
            type Effect = Effect;
            const STATE: order::Column = order::Column::State;
            const OWNER: Option<order::Column> = Some(order::Column::Customer);

            fn occurrence(&self, event: &OrderEvent) -> Option<String> {
                occurrence(event)
            }

            fn visible(&self, order: &order::Model) -> bool {
                !order.is_deleted
            }

            fn decide(
                &self,
                order: &mut order::Model,
                event: &OrderEvent,
                _: onceflow::Time,
            ) -> Result<onceflow::Step<Self>, Refusal> {
                decide(order, event)
            }

            fn too_late(&self, _: &order::Model, event: &OrderEvent) -> Vec<Effect> {
                match *event {
                    OrderEvent::Pay { payment, .. } => vec![Effect::Return(payment)],
                    OrderEvent::Refund { refund, .. } => vec![Effect::Reclaim(refund)],
                    _ => vec![],
                }
            }

            $($rules)*
        }
    };
}
pub(super) use order_workflow;

pub struct Orders;

order_workflow!(Orders {});
