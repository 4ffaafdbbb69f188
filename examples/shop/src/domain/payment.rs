//! One attempt to pay an order, and the money that it holds.

use std::time::Duration;

use onceflow::guard::rows::{self, LockFor};
use onceflow::{Abort, Compensation, Outcome, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::{Set, entity::prelude::*};
use serde::{Deserialize, Serialize};

use super::Refusal;
use super::order::{self, OrderEvent, OrderState, Orders};
use super::refund::{self, RefundState, Refunds};

/// The channel for giving money back, so that it does not wait behind a charge that is stuck.
pub const RETURNS: &str = "returns";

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

impl PaymentState {
    /// The provider has yet to say whether it has the money.
    pub const OPEN: [Self; 2] = [Self::Pending, Self::Authorized];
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

impl Related<order::Entity> for Entity {
    fn to() -> RelationDef {
        Relation::Order.def()
    }
}

impl Related<Entity> for order::Entity {
    fn to() -> RelationDef {
        Relation::Order.def().rev()
    }
}

impl ActiveModelBehavior for ActiveModel {}

impl Model {
    pub fn is_open(&self) -> bool {
        PaymentState::OPEN.contains(&self.state)
    }

    pub fn is_captured(&self) -> bool {
        !self.is_open() && self.state != PaymentState::Failed
    }

    /// Whether the shop may keep its money, which it may only for the live order that it paid.
    pub fn pays_for(&self, order: &order::Model) -> bool {
        order.payment_id == Some(self.id) && order.state != OrderState::Cancelled
    }

    /// What should have gone back, and has not because the provider declined.
    pub fn owed_cents(&self, order: &order::Model, refunds: &[refund::Model]) -> i64 {
        let mut refunds = refunds.iter().filter(|it| it.payment_id == self.id);
        if self.pays_for(order) {
            let declined = refunds.filter(|it| it.state == RefundState::Failed);
            let declined: i64 = declined.map(|it| it.amount_cents).sum();
            declined.min(self.refundable_cents)
        } else if refunds.any(|it| RefundState::DECLINED.contains(&it.state)) {
            self.refundable_cents
        } else {
            0
        }
    }
}

/// The attempts that the provider has yet to answer.
pub fn open() -> Select<Entity> {
    Entity::find().filter(Column::State.is_in(PaymentState::OPEN))
}

pub fn open_for(order_id: Uuid) -> Select<Entity> {
    open().filter(Column::OrderId.eq(order_id))
}

/// Starts an attempt. If the order moves on meanwhile, whatever is captured goes back.
pub async fn start(tx: &Tx, order: &order::Model) -> super::Result<Model> {
    if order.state != OrderState::Created {
        return Err(Abort::Refuse(Refusal::NotPayable));
    }
    let payment = ActiveModel {
        id: Set(Uuid::now_v7()),
        order_id: Set(order.id),
        amount_cents: Set(order.total_cents),
        ..Default::default()
    };
    Ok(tx.create::<Payments>(payment).await?)
}

/// As [`start`], unless an attempt is under way already. Then it returns that one.
pub async fn start_or_join(tx: &Tx, order_id: Uuid) -> super::Result<Model> {
    let wait = Duration::from_secs(5);
    let locked = rows::lock::<order::Entity>(tx, [order_id], LockFor::Update, wait).await?;
    let order = locked.first().ok_or(Abort::Refuse(Refusal::NotPayable))?;
    match open_for(order_id).one(tx).await? {
        Some(attempt) if order.state == OrderState::Created => Ok(attempt),
        _ => start(tx, order).await,
    }
}

/// Asks for a refund for the staff. It takes the place of declined ones, as far as its amount goes.
pub async fn refund(tx: &Tx, id: Uuid, refund_id: Uuid, cents: i64) -> super::Result<()> {
    let earlier = refund::of_payment(id).all(tx).await?;
    refund::close_declined(tx, &earlier, cents).await?;
    let cents = Some(cents);
    let request = tx.fire::<Payments>(id, PaymentEvent::Refund { refund_id, cents });
    match request.await? {
        Outcome::Applied { .. } => Ok(()),
        Outcome::Refused { reason, .. } => Err(Abort::Refuse(reason)),
        _ => Err(Abort::Refuse(Refusal::RefundTooLarge { left_cents: 0 })),
    }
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
    const CHANNELS: &[&str] = &[RETURNS];

    fn channel(&self, effect: &PaymentEffect) -> Option<&'static str> {
        (*effect == PaymentEffect::GiveBack).then_some(RETURNS)
    }

    /// A refund is asked for once, and ends once.
    fn occurrence(&self, event: &PaymentEvent) -> Option<String> {
        match event {
            PaymentEvent::Refund { refund_id, .. } => Some(format!("asked:{refund_id}")),
            PaymentEvent::RefundFailed { refund_id, .. }
            | PaymentEvent::RefundSucceeded { refund_id, .. } => Some(format!("ended:{refund_id}")),
            _ => None,
        }
    }

    fn decide_create(&self, row: &mut ActiveModel, _: Time) -> Result<Step<Self>, Refusal> {
        let cents = *row.amount_cents.as_ref();
        Ok(Step::new().emit(PaymentEffect::Charge { cents }))
    }

    fn decide(
        &self,
        row: &mut Model,
        event: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, Refusal> {
        Ok(match *event {
            PaymentEvent::Authorize | PaymentEvent::Fail => Step::new(),
            PaymentEvent::Poll => Step::new().emit(PaymentEffect::AskProvider),
            PaymentEvent::Capture => {
                row.refundable_cents = row.amount_cents;
                match row.state {
                    // The customer has been told that this attempt failed.
                    PaymentState::Failed => Step::new().emit(PaymentEffect::GiveBack),
                    // If this is too late, the order gives the money back.
                    _ => Step::new()
                        .fire::<Orders>(row.order_id, OrderEvent::Pay { payment_id: row.id }),
                }
            }
            PaymentEvent::Refund { refund_id, cents } => {
                let left_cents = row.refundable_cents;
                let cents = cents.unwrap_or(left_cents);
                if !(1..=left_cents).contains(&cents) {
                    return Err(Refusal::RefundTooLarge { left_cents });
                }
                row.refundable_cents -= cents;
                Step::new().create::<Refunds>(refund::new(refund_id, row.id, cents))
            }
            PaymentEvent::RefundFailed { cents, .. } => {
                row.refundable_cents += cents;
                Step::new()
            }
            PaymentEvent::RefundSucceeded { cents, .. } => {
                row.refunded_cents += cents;
                Step::to(match row.refunded_cents < row.amount_cents {
                    true => PaymentState::PartlyRefunded,
                    false => PaymentState::Refunded,
                })
            }
        })
    }

    /// Asking for a refund moves no money, so turning the request away leaves nothing to put right.
    fn compensate(
        &self,
        _: &Model,
        event: &PaymentEvent,
        _: Option<&Refusal>,
    ) -> Compensation<PaymentEffect> {
        match event {
            PaymentEvent::RefundFailed { .. } | PaymentEvent::RefundSucceeded { .. } => {
                Compensation::AskAPerson
            }
            _ => Compensation::NothingOwed,
        }
    }

    /// A request for a refund is answered at once. Parked, it could pay out days after its "no".
    fn park_for(&self, event: &PaymentEvent) -> Option<Duration> {
        (!matches!(event, PaymentEvent::Refund { .. })).then_some(Duration::from_hours(72))
    }

    fn timeout(&self, _: &Model, _: PaymentState, _: Duration) -> Duration {
        self.poll_after
    }
}
