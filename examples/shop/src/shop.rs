//! The three workflows on one database.

use std::time::Duration;

use onceflow::{Documents, Flow, Result, Tx};
use sea_orm::{ColumnTrait, EntityTrait, ExprTrait, QueryFilter, QuerySelect, RelationTrait};
use sea_orm::{JoinType, QueryTrait, Select, sea_query::Expr};
use uuid::Uuid;

use crate::domain::order::{self, OrderState, Orders};
use crate::domain::payment::{self, PaymentEvent, PaymentState, Payments};
use crate::domain::refund::{self, RefundState, Refunds};
use crate::schema::Migrator;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Timeouts {
    /// Cancel an order that is still unpaid after this long
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = crate::args::duration)]
    pub unpaid_after: Duration,
    /// Ask the provider about an attempt that has heard nothing for this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::args::duration)]
    pub poll_after: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            unpaid_after: Duration::from_mins(30),
            poll_after: Duration::from_mins(5),
        }
    }
}

#[derive(Clone)]
pub struct Shop {
    pub flow: Flow,
    pub orders: Documents<Orders>,
    pub payments: Documents<Payments>,
    pub refunds: Documents<Refunds>,
}

impl Shop {
    pub fn new(flow: Flow, timeouts: Timeouts) -> Result<Self> {
        let Timeouts {
            unpaid_after,
            poll_after,
        } = timeouts;
        Ok(Self {
            orders: flow.register(Orders { unpaid_after })?,
            payments: flow.register(Payments { poll_after })?,
            refunds: flow.register(Refunds)?,
            flow,
        })
    }

    /// Any number of processes may do this at once.
    pub async fn migrate(&self) -> Result<()> {
        onceflow::migrations::run_exclusively::<Migrator>(self.flow.db()).await?;
        let upgrade = async |tx: &Tx| refund::close_those_made_up_for(tx).await;
        let key = ("shop", "declined refunds of 0.1");
        self.flow.once(key, &(), upgrade).await.map(drop)
    }

    /// Refunds that had succeeded, and that the customer's bank then sent back. The money is owed
    /// until someone returns it in another way and resolves the fact in the console.
    pub async fn bounced_refunds(&self) -> Result<Vec<refund::Model>> {
        let facts = self.refunds.unsettled(1000).await?;
        let failures = facts.into_iter().filter(|fact| fact.event == "fail");
        let bounced = refund::Entity::find()
            .filter(refund::Column::Id.is_in(failures.map(|fact| fact.document)))
            .filter(refund::Column::State.eq(RefundState::Succeeded));
        Ok(bounced.all(self.flow.db()).await?)
    }

    /// Payments that the shop may not keep, and whose refund the provider declined. Asking again at
    /// once would only be declined again, so they wait for the staff.
    pub fn owed() -> Select<payment::Entity> {
        refundable_payments().filter(is_owed())
    }

    /// What is [owed](Self::owed), and the payments with a refund that the staff asked for in vain.
    pub fn waiting_for_a_refund() -> Select<payment::Entity> {
        // The first filter is implied by the second, and lets the database start from an index.
        refundable_payments()
            .filter(has_refund_in(&RefundState::DECLINED))
            .filter(is_owed().or(has_refund_in(&[RefundState::Failed])))
    }

    /// Money that came for an order that could not take it.
    pub fn late_payments() -> Select<payment::Entity> {
        use PaymentState::{Captured, PartlyRefunded, Refunded};
        with_orders()
            .filter(payment::Column::State.is_in([Captured, PartlyRefunded, Refunded]))
            .filter(did_not_pay_its_order())
    }

    /// Whether any effect waits to be delivered.
    pub async fn has_pending_effects(&self) -> Result<bool> {
        // In the order in which one leads to the next, so that nothing slips between two counts.
        Ok(self.payments.effect_backlog().await?.pending
            + self.orders.effect_backlog().await?.pending
            + self.payments.effect_backlog().await?.pending
            + self.orders.effect_backlog().await?.pending
            + self.refunds.effect_backlog().await?.pending
            > 0)
    }

    /// Has these payments ask the provider now, and not when their timers are due. Each asks once
    /// for one `request`.
    pub async fn poll(&self, request: Uuid, payments: Select<payment::Entity>) -> Result<()> {
        for payment in payments.all(self.flow.db()).await? {
            let poll = self.payments.fire(payment.id, PaymentEvent::Poll);
            // One that has ended meanwhile has nothing left to ask.
            let _ = poll.key(format!("poll:{request}"), payment.id).await?;
        }
        Ok(())
    }
}

fn with_orders() -> Select<payment::Entity> {
    payment::Entity::find().join(JoinType::InnerJoin, payment::Relation::Order.def())
}

fn refundable_payments() -> Select<payment::Entity> {
    with_orders().filter(payment::Column::RefundableCents.gt(0))
}

fn did_not_pay_its_order() -> Expr {
    let paid_by = order::Column::PaymentId;
    let by_another = paid_by.into_expr().ne(payment::Column::Id.into_expr());
    paid_by.is_null().or(by_another)
}

fn is_owed() -> Expr {
    let is_not_kept = did_not_pay_its_order().or(order::Column::State.eq(OrderState::Cancelled));
    is_not_kept.and(has_refund_in(&RefundState::DECLINED))
}

fn has_refund_in(states: &[RefundState]) -> Expr {
    let refunds = refund::Entity::find()
        .select_only()
        .column(refund::Column::PaymentId)
        .filter(refund::Column::State.is_in(states.iter().copied()));
    payment::Column::Id.in_subquery(refunds.into_query())
}
