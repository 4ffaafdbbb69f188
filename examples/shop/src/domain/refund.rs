//! Money on its way back. Only a payment requests one, having checked the amount.

use onceflow::{Never, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::{QueryOrder, QuerySelect, Set, entity::prelude::*};
use serde::{Deserialize, Serialize};

use super::payment::{self, PaymentEvent, Payments};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "refund", event = RefundEvent)]
#[transitions(
    Succeed: Requested => Succeeded,
    Fail: Requested => Failed,
    Close: Failed => Closed,
)]
pub enum RefundState {
    #[state(initial)]
    Requested,
    #[state(terminal)]
    Succeeded,
    /// The provider declined it, and it waits for the staff.
    Failed,
    /// It was declined, and the staff have asked again or decided not to.
    #[state(terminal)]
    Closed,
}

impl RefundState {
    pub const DECLINED: [Self; 2] = [Self::Failed, Self::Closed];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RefundEvent {
    Succeed,
    Fail,
    Close,
}

impl RefundEvent {
    pub fn ending(has_succeeded: bool) -> Self {
        match has_succeeded {
            true => Self::Succeed,
            false => Self::Fail,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RefundEffect {
    Send { payment_id: Uuid, cents: i64 },
}

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "refunds")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub state: RefundState,
    pub payment_id: Uuid,
    pub amount_cents: i64,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "payment::Entity",
        from = "Column::PaymentId",
        to = "payment::Column::Id"
    )]
    Payment,
}

impl Related<payment::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Payment.def()
    }
}

impl ActiveModelBehavior for ActiveModel {}

pub(super) fn new(id: Uuid, payment_id: Uuid, cents: i64) -> ActiveModel {
    ActiveModel {
        id: Set(id),
        payment_id: Set(payment_id),
        amount_cents: Set(cents),
        ..Default::default()
    }
}

/// A payment's refunds, oldest first.
pub fn of_payment(payment_id: Uuid) -> Select<Entity> {
    let own = Entity::find().filter(Column::PaymentId.eq(payment_id));
    own.order_by_asc(Column::Id)
}

/// Marks as dealt with each of these refunds that is declined and that `cents` make up for in full.
pub async fn close_declined(tx: &Tx, refunds: &[Model], mut cents: i64) -> onceflow::Result<()> {
    for refund in refunds {
        if refund.state == RefundState::Failed && refund.amount_cents <= cents {
            cents -= refund.amount_cents;
            // If someone else has just closed it, that is as good.
            let _ = tx.fire::<Refunds>(refund.id, RefundEvent::Close).await?;
        }
    }
    Ok(())
}

/// Version 0.1 left a declined refund as it was when the staff asked again. Unless it is closed, it
/// would be listed as owed, and be made a second time.
pub async fn close_those_made_up_for(tx: &Tx) -> onceflow::Result<()> {
    let declined = Entity::find().filter(Column::State.eq(RefundState::Failed));
    let payments = declined.select_only().column(Column::PaymentId).distinct();
    for payment_id in payments.into_tuple().all(tx).await? {
        for later in of_payment(payment_id).all(tx).await? {
            let earlier = of_payment(payment_id).filter(Column::Id.lt(later.id));
            close_declined(tx, &earlier.all(tx).await?, later.amount_cents).await?;
        }
    }
    Ok(())
}

pub struct Refunds;

impl Workflow for Refunds {
    const NAME: &str = "refund";
    type Entity = Entity;
    type State = RefundState;
    type Refusal = Never;
    type Effect = RefundEffect;
    const STATE: Column = Column::State;

    /// Both endings are facts, so that one which contradicts the other is listed for a person. A
    /// bank can send a refund back days after it succeeded, for example.
    fn occurrence(&self, event: &RefundEvent) -> Option<String> {
        match event {
            RefundEvent::Succeed => Some("success".into()),
            RefundEvent::Fail => Some("failure".into()),
            RefundEvent::Close => None,
        }
    }

    fn decide_create(&self, row: &mut ActiveModel, _: Time) -> Result<Step<Self>, Never> {
        let (payment_id, cents) = (*row.payment_id.as_ref(), *row.amount_cents.as_ref());
        Ok(Step::new().emit(RefundEffect::Send { payment_id, cents }))
    }

    /// The payment learns how its refund ended.
    fn decide(&self, row: &mut Model, event: &RefundEvent, _: Time) -> Result<Step<Self>, Never> {
        let (refund_id, cents) = (row.id, row.amount_cents);
        let news = match event {
            RefundEvent::Succeed => PaymentEvent::RefundSucceeded { refund_id, cents },
            RefundEvent::Fail => PaymentEvent::RefundFailed { refund_id, cents },
            RefundEvent::Close => return Ok(Step::new()),
        };
        Ok(Step::new().fire::<Payments>(row.payment_id, news))
    }
}
