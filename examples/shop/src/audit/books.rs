//! The shop's rows at one moment, and what must be true of their money and stock.

use std::collections::{BTreeMap, HashMap};

use onceflow::{Documents, Fate, Result, RowOf, StateMachine, Workflow};
use sea_orm::{
    DatabaseTransaction, DbBackend, EntityTrait, IsolationLevel, Iterable, PrimaryKeyToColumn,
    QueryFilter, QuerySelect, TransactionTrait,
};
use uuid::Uuid;

use super::Report;
use crate::Shop;
use crate::domain::order::{self, OrderEffect, OrderState};
use crate::domain::payment::{self, PaymentEffect, PaymentState};
use crate::domain::product;
use crate::domain::refund::{self, RefundState};
use crate::sandbox::Ledger;

pub(super) struct Books {
    products: Vec<product::Model>,
    pub orders: BTreeMap<Uuid, order::Model>,
    pub payments: BTreeMap<Uuid, payment::Model>,
    pub refunds: Vec<refund::Model>,
    /// The refunds' amounts, by payment.
    refunded: HashMap<Uuid, Refunded>,
}

/// Sums are wide, because a corrupt row can hold anything.
#[derive(Clone, Copy, Default)]
struct Refunded {
    requested: i128,
    succeeded: i128,
}

fn captured(payment: &payment::Model) -> i128 {
    use PaymentState::*;
    match payment.state {
        Captured | PartlyRefunded | Refunded => payment.amount_cents.into(),
        Pending | Authorized | Failed => 0,
    }
}

async fn rows<W: Workflow>(
    txn: &DatabaseTransaction,
    documents: &Documents<W>,
    report: &mut Report,
) -> Result<Vec<RowOf<W>>> {
    let known = documents.in_states(W::State::STATES.iter().copied());
    let id = <W::Entity as EntityTrait>::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column);
    let unknown = W::Entity::find()
        .filter(known.clone().not())
        .select_only()
        .columns(id);
    for id in unknown.into_tuple::<Uuid>().all(txn).await? {
        report.fault(W::NAME, id, "its machine does not know its state");
    }
    Ok(W::Entity::find().filter(known).all(txn).await?)
}

impl Books {
    pub async fn read(shop: &Shop, report: &mut Report) -> Result<Self> {
        let db = shop.flow.db();
        // SQLite's transactions are snapshots already.
        let snapshot = (db.get_database_backend() != DbBackend::Sqlite)
            .then_some(IsolationLevel::RepeatableRead);
        let txn = db.begin_with_config(snapshot, None).await?;
        let products = product::Entity::find().all(&txn).await?;
        let orders = rows(&txn, &shop.orders, report).await?;
        let payments = rows(&txn, &shop.payments, report).await?;
        let refunds = rows(&txn, &shop.refunds, report).await?;
        txn.rollback().await?;

        (report.orders, report.payments, report.refunds) =
            (orders.len(), payments.len(), refunds.len());
        let mut refunded = HashMap::<_, Refunded>::new();
        for refund in &refunds {
            let (sums, cents) = (
                refunded.entry(refund.payment_id).or_default(),
                i128::from(refund.amount_cents),
            );
            match refund.state {
                RefundState::Requested => sums.requested += cents,
                RefundState::Succeeded => sums.succeeded += cents,
                RefundState::Failed | RefundState::Closed => {}
            }
        }
        Ok(Self {
            products,
            orders: orders.into_iter().map(|row| (row.id, row)).collect(),
            payments: payments.into_iter().map(|row| (row.id, row)).collect(),
            refunds,
            refunded,
        })
    }

    pub fn check_stock(&self, report: &mut Report) {
        let mut held = BTreeMap::<&str, i128>::new();
        for order in self
            .orders
            .values()
            .filter(|order| order.state != OrderState::Cancelled)
        {
            *held.entry(&order.product_id).or_default() += i128::from(order.quantity);
        }
        for product::Model {
            id,
            stock,
            supplied,
            ..
        } in &self.products
        {
            let held = held.remove(id.as_str()).unwrap_or(0);
            if *stock < 0 || i128::from(*stock) + held != i128::from(*supplied) {
                report.fault(
                    "product",
                    id,
                    format!(
                        "{supplied} were supplied, but orders hold {held} and the stock is {stock}"
                    ),
                );
            }
        }
        for (id, held) in held {
            report.fault("product", id, format!("it is gone, and orders hold {held}"));
        }
    }

    pub fn check_orders(&self, report: &mut Report) {
        for order in self.orders.values() {
            let payment = order.payment_id.and_then(|id| self.payments.get(&id));
            let is_paid = payment
                .is_some_and(|payment| payment.order_id == order.id && captured(payment) > 0);
            let is_right = match order.state {
                OrderState::Created => order.payment_id.is_none(),
                OrderState::Cancelled => order.payment_id.is_none() || is_paid,
                _ => is_paid,
            };
            if !is_right {
                let (state, paid) = (order.state.state_name(), if is_paid { "a" } else { "no" });
                report.fault(
                    "order",
                    order.id,
                    format!("it is {state}, and {paid} capture pays for it"),
                );
            }
        }
    }

    pub async fn check_payments(&self, shop: &Shop, report: &mut Report) -> Result<()> {
        for refund in &self.refunds {
            report.unsettled += usize::from(refund.state == RefundState::Requested);
            if refund.amount_cents <= 0 || !self.payments.contains_key(&refund.payment_id) {
                report.fault("refund", refund.id, "it has no amount, or no payment");
            }
        }
        for payment in self.payments.values() {
            let Refunded {
                requested,
                succeeded,
            } = self.refunded(payment.id);
            let (captured, left) = (captured(payment), captured(payment) - requested - succeeded);
            report.unsettled += usize::from(payment.is_open());
            report.captured_cents += captured;
            report.refunded_cents += succeeded;

            let mut fault = |what: String| report.fault("payment", payment.id, what);
            let state_fits = match payment.state {
                PaymentState::Refunded => succeeded == captured,
                PaymentState::PartlyRefunded => 0 < succeeded && succeeded < captured,
                _ => succeeded == 0,
            };
            let stored = (
                payment.refundable_cents.into(),
                payment.refunded_cents.into(),
            );
            if left < 0 || stored != (left, succeeded) || !state_fits {
                let (state, (refundable, refunded)) = (payment.state.state_name(), stored);
                fault(format!(
                    "it is {state} with {refundable} refundable and {refunded} refunded, but of \
                     {captured} captured, refunds have taken {succeeded} and ask for {requested}"
                ));
            }
            let Some(order) = self.orders.get(&payment.order_id) else {
                fault("it has no order".into());
                continue;
            };
            if payment.amount_cents != order.total_cents {
                fault(format!(
                    "it is for {}, and its order for {}",
                    payment.amount_cents, order.total_cents
                ));
            }
            let is_kept =
                order.payment_id == Some(payment.id) && order.state != OrderState::Cancelled;
            if left > 0 && !is_kept {
                match is_going_back(shop, payment).await? {
                    true => report.unsettled += 1,
                    false => fault(format!(
                        "{left} cents pay for no order, and are not refunded"
                    )),
                }
            }
        }
        Ok(())
    }

    pub fn compare(&self, ledger: &Ledger, report: &mut Report) {
        let mut totals = (0, 0);
        for (id, account) in &ledger.accounts {
            totals.0 += i128::from(account.captured_cents);
            totals.1 += i128::from(account.refunded_cents);
            if !self.payments.contains_key(id) {
                report.fault("payment", id, "only the provider has it");
            }
        }
        report.ledger_cents = Some(totals);
        for payment in self.payments.values() {
            let account = ledger
                .accounts
                .get(&payment.id)
                .cloned()
                .unwrap_or_default();
            let (taken, returned) = (
                i128::from(account.captured_cents),
                i128::from(account.refunded_cents),
            );
            let (
                captured,
                Refunded {
                    requested,
                    succeeded,
                },
            ) = (captured(payment), self.refunded(payment.id));
            // The provider is ahead of the shop for whatever is under way.
            let is_on_its_way = payment.is_open() && account.captured_cents == payment.amount_cents;
            if (taken != captured && !is_on_its_way)
                || !(succeeded..=succeeded + requested).contains(&returned)
            {
                let what = format!(
                    "the shop has {captured} captured and {succeeded} refunded, and the provider {taken} and {returned}"
                );
                report.fault("payment", payment.id, what);
            }
        }
    }

    fn refunded(&self, payment: Uuid) -> Refunded {
        self.refunded.get(&payment).copied().unwrap_or_default()
    }
}

/// Whether the effect that refunds it is in the outbox, or has run since the snapshot.
async fn is_going_back(shop: &Shop, payment: &payment::Model) -> Result<bool> {
    let give_back = OrderEffect::GiveBack {
        payment_id: payment.id,
    };
    let of_order = shop.orders.effects(payment.order_id).await?;
    let of_payment = shop.payments.effects(payment.id).await?;
    let now = payment::Entity::find_by_id(payment.id)
        .one(shop.flow.db())
        .await?;
    Ok(of_order
        .iter()
        .any(|it| it.fate == Fate::Pending && it.effect == give_back)
        || of_payment
            .iter()
            .any(|it| it.fate == Fate::Pending && it.effect == PaymentEffect::GiveBack)
        || now.as_ref() != Some(payment))
}
