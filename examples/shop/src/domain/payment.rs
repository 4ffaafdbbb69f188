//! One attempt to pay an order, and the money that it holds.

use std::time::Duration;

use onceflow::{Abort, Change, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::{Set, entity::prelude::*};
use serde::{Deserialize, Serialize};

use super::order::{self, OrderEvent, OrderState, Orders};
use super::{Refusal, refund};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(
    Authorize: Pending => Authorized,
    Capture: Pending | Authorized | Failed => Captured,
    Fail: Pending | Authorized => Failed,
    Poll: Pending => Pending,
    Poll: Authorized => Authorized,
    Refund: Captured => Captured,
    Refund: PartlyRefunded => PartlyRefunded,
    RefundFailed: Captured => Captured,
    RefundFailed: PartlyRefunded => PartlyRefunded,
    RefundSucceeded: Captured | PartlyRefunded => PartlyRefunded | Refunded,
)]
pub enum PaymentState {
    #[state(initial, timeout(after = "5m", event = Poll))]
    Pending,
    #[state(timeout(after = "5m", event = Poll))]
    Authorized,
    Captured,
    Failed,
    PartlyRefunded,
    #[state(terminal)]
    Refunded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PaymentEvent {
    Authorize,
    Capture,
    Fail,
    Poll,
    Refund { refund_id: Uuid, cents: Option<i64> },
    RefundFailed { refund_id: Uuid, cents: i64 },
    RefundSucceeded { refund_id: Uuid, cents: i64 },
}

impl PaymentEvent {
    pub fn refund_the_rest(refund_id: Uuid) -> Self {
        let cents = None;
        Self::Refund { refund_id, cents }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PaymentEffect {
    Charge { cents: i64 },
    AskProvider,
    GiveBack,
}

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "payments")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub state: PaymentState,
    pub order_id: Uuid,
    pub amount_cents: i64,
    /// Captured, and not claimed by a refund that is requested or has succeeded.
    pub refundable_cents: i64,
    pub refunded_cents: i64,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "order::Entity",
        from = "Column::OrderId",
        to = "order::Column::Id"
    )]
    Order,
}

impl Related<Entity> for order::Entity {
    fn to() -> RelationDef {
        Relation::Order.def().rev()
    }
}

impl ActiveModelBehavior for ActiveModel {}

/// Starts an attempt. If the order moves on meanwhile, whatever is captured goes back.
pub async fn start(tx: &Tx, order: &order::Model) -> super::Result<Model> {
    if order.state != OrderState::Created {
        return Err(Abort::Refuse(Refusal::NotPayable));
    }
    let cents = order.total_cents;
    let payment = ActiveModel {
        id: Set(Uuid::now_v7()),
        order_id: Set(order.id),
        amount_cents: Set(cents),
        ..Default::default()
    };
    let payment = tx.create::<Payments>(payment).await?;
    let charge = PaymentEffect::Charge { cents };
    tx.emit::<Payments>(payment.id, charge).await?;
    Ok(payment)
}

pub struct Payments {
    pub poll_after: Duration,
}

impl Workflow for Payments {
    const NAME: &str = "payment";
    type Entity = Entity;
    type State = PaymentState;
    type Refusal = Refusal;
    type Effect = PaymentEffect;
    const STATE: Column = Column::State;

    /// A refund is asked for once, and ends once.
    fn occurrence(&self, event: &PaymentEvent) -> Option<String> {
        match event {
            PaymentEvent::Refund { refund_id, .. } => Some(format!("asked:{refund_id}")),
            PaymentEvent::RefundFailed { refund_id, .. }
            | PaymentEvent::RefundSucceeded { refund_id, .. } => Some(format!("ended:{refund_id}")),
            _ => None,
        }
    }

    fn decide(
        &self,
        row: &mut Model,
        event: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, Refusal> {
        match *event {
            PaymentEvent::Authorize | PaymentEvent::Fail => {}
            PaymentEvent::Poll => return Ok(Step::new().emit(PaymentEffect::AskProvider)),
            PaymentEvent::Capture => {
                row.refundable_cents = row.amount_cents;
                // The customer has been told that this attempt failed.
                if row.state == PaymentState::Failed {
                    return Ok(Step::new().emit(PaymentEffect::GiveBack));
                }
            }
            PaymentEvent::Refund { cents, .. } => {
                let left_cents = row.refundable_cents;
                let cents = cents.unwrap_or(left_cents);
                if !(1..=left_cents).contains(&cents) {
                    return Err(Refusal::RefundTooLarge { left_cents });
                }
                row.refundable_cents -= cents;
            }
            PaymentEvent::RefundFailed { cents, .. } => row.refundable_cents += cents,
            PaymentEvent::RefundSucceeded { cents, .. } => {
                row.refunded_cents += cents;
                return Ok(Step::to(match row.refunded_cents < row.amount_cents {
                    true => PaymentState::PartlyRefunded,
                    false => PaymentState::Refunded,
                }));
            }
        }
        Ok(Step::new())
    }

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Refusal>> {
        let (payment_id, order_id) = (change.row.id, change.row.order_id);
        match *change.event {
            PaymentEvent::Capture if change.from != PaymentState::Failed => {
                let pay = OrderEvent::Pay { payment_id };
                // If this is too late, the order gives the money back.
                let _ = tx.fire::<Orders>(order_id, pay).await?;
            }
            PaymentEvent::Refund { refund_id, .. } => {
                let cents = change.before.refundable_cents - change.row.refundable_cents;
                refund::request(tx, refund_id, payment_id, cents).await?;
            }
            _ => {}
        }
        Ok(())
    }

    fn timeout(&self, _: &Model, _: PaymentState, _: Duration) -> Duration {
        self.poll_after
    }
}
