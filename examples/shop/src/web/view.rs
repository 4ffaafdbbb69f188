//! An order as its customer sees it.

use onceflow::{StateMachine, Transition};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::domain::{order, payment};

#[derive(Serialize, ToSchema)]
pub struct Order {
    pub id: Uuid,
    /// `created`, `paid`, `shipped`, `delivered` or `cancelled`.
    pub state: &'static str,
    pub total_cents: i64,
    /// Over all of its payments, including any that was one too many.
    pub refunded_cents: i64,
    pub payments: Vec<Payment>,
    pub history: Vec<Step>,
}

#[derive(Serialize, ToSchema)]
pub struct Payment {
    pub id: Uuid,
    /// `pending`, `authorized`, `captured`, `failed`, `partly_refunded` or `refunded`.
    pub state: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct Step {
    /// The first step is `create`, and has no `from`.
    pub event: String,
    pub from: Option<String>,
    pub to: String,
}

impl Order {
    pub fn new(
        order: &order::Model,
        payments: &[payment::Model],
        history: Vec<Transition>,
    ) -> Self {
        let payment = |payment: &payment::Model| Payment {
            id: payment.id,
            state: payment.state.state_name(),
        };
        Self {
            id: order.id,
            state: order.state.state_name(),
            total_cents: order.total_cents,
            refunded_cents: payments.iter().map(|payment| payment.refunded_cents).sum(),
            payments: payments.iter().map(payment).collect(),
            history: history.into_iter().map(Step::from).collect(),
        }
    }
}

impl From<Transition> for Step {
    fn from(
        Transition {
            event, from, to, ..
        }: Transition,
    ) -> Self {
        let event = event.unwrap_or_else(|| if from.is_none() { "create" } else { "force" }.into());
        Self { event, from, to }
    }
}
