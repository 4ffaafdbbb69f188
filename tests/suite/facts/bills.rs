//! Bills that are paid in parts, and that can be reopened.

use onceflow::{OutcomeOf, StateMachine, Step, Time, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::desk::{Desk, fresh};
use crate::support::Db;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "bill", event = BillEvent)]
#[transitions(
    Issue: Draft => Open,
    Pay: Open => Open | Paid,
    Cancel: Draft | Open | Paid => Cancelled,
    Lapse: Open => Cancelled,
    Reopen: Cancelled => Open,
    Close: Paid => Closed,
    Void: Draft | Open | Cancelled => Voided,
)]
pub enum BillState {
    #[state(initial)]
    Draft,
    #[state(timeout(after = "2d", event = Lapse))]
    Open,
    Paid,
    Cancelled,
    #[state(terminal)]
    Closed,
    #[state(terminal)]
    Voided,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BillEvent {
    Issue,
    Pay { payment: i64, cents: i64 },
    Cancel,
    Lapse,
    Reopen,
    Close,
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Money {
    Booked(i64),
    Returned(i64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TooMuch;

entity!(bill, #[sea_orm(table_name = "bills")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::BillState,
    pub due_cents: i64,
    pub is_deleted: bool,
    pub is_filtered: bool,
});

pub fn part(payment: i64, cents: i64) -> BillEvent {
    BillEvent::Pay { payment, cents }
}

/// For 100 cents.
pub fn new_bill(id: i64) -> bill::ActiveModel {
    bill::ActiveModel {
        id: Set(id),
        due_cents: Set(100),
        is_deleted: Set(false),
        is_filtered: Set(false),
        ..Default::default()
    }
}

pub struct Bills;

impl Workflow for Bills {
    const NAME: &str = "bill";
    type Entity = bill::Entity;
    type State = BillState;
    type Refusal = TooMuch;
    type Effect = Money;
    const STATE: bill::Column = bill::Column::State;

    fn occurrence(&self, event: &BillEvent) -> Option<String> {
        match event {
            BillEvent::Pay { payment, .. } => Some(payment.to_string()),
            _ => None,
        }
    }

    fn visible(&self, bill: &bill::Model) -> bool {
        !bill.is_deleted
    }

    fn decide(
        &self,
        bill: &mut bill::Model,
        event: &BillEvent,
        _: Time,
    ) -> Result<Step<Self>, TooMuch> {
        let BillEvent::Pay { payment, cents } = *event else {
            return Ok(Step::new());
        };
        bill.due_cents -= cents;
        let to = match bill.due_cents {
            ..0 => return Err(TooMuch),
            0 => BillState::Paid,
            1.. => BillState::Open,
        };
        Ok(Step::to(to).emit(Money::Booked(payment)))
    }

    fn too_late(&self, _: &bill::Model, event: &BillEvent) -> Vec<Money> {
        match *event {
            BillEvent::Pay { payment, .. } => vec![Money::Returned(payment)],
            _ => vec![],
        }
    }
}

pub async fn billing(db: &Db) -> Desk<Bills> {
    db.create_table(bill::Entity).await;
    Desk::on(db.flow.clone(), Bills)
}

impl Desk<Bills> {
    pub async fn draft(&self, id: i64) {
        self.documents
            .create(("draft", id), new_bill(id))
            .await
            .unwrap();
    }

    /// Creates a bill, and takes it through `events`.
    pub async fn issue(&self, id: i64, events: impl IntoIterator<Item = BillEvent>) {
        self.draft(id).await;
        for event in [BillEvent::Issue].into_iter().chain(events) {
            self.tell(id, event).await.applied().unwrap();
        }
    }

    /// Under a new key.
    pub async fn tell(&self, id: i64, event: BillEvent) -> OutcomeOf<Bills> {
        self.documents
            .fire(id, event)
            .key("test", fresh())
            .await
            .unwrap()
    }
}
