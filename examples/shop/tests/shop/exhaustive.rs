//! Every interleaving of one order, its attempts to pay, and their refunds.
//!
//! `scripts/plant-faults` runs this against three faulty copies of the rules.

use std::time::Duration;

use onceflow::testing::{Exhaustive, Fallible, Handling, Snapshot};
use sea_orm::Set;
use shop::domain::order::{self, OrderEffect, OrderEvent, OrderState, Orders};
use shop::domain::payment::{self, PaymentEffect, PaymentEvent, Payments};
use shop::domain::product;
use shop::domain::refund::{self, RefundEffect, RefundEvent, RefundState, Refunds};
use uuid::Uuid;

const ORDER: Uuid = Uuid::from_u128(1);
const ATTEMPTS: [Uuid; 2] = [Uuid::from_u128(0xa1), Uuid::from_u128(0xa2)];
const TOTAL: i64 = 100;
const STOCK: i64 = 4;

#[derive(Debug, PartialEq)]
enum Charge {
    Declined,
    Captured,
    /// The provider reports a failure, and takes the money all the same.
    CapturedAfterAFailure,
}

// These three do what `shop::effects` does, and also play the provider.

fn order_effect(worker: &mut Handling, _: Uuid, effect: OrderEffect) -> Fallible {
    let id = worker.effect_id();
    match effect {
        OrderEffect::Tell { .. } => {}
        OrderEffect::GiveBack { payment_id } => give_back(worker, payment_id)?,
        OrderEffect::StopAttempts => {
            let attempts = worker.rows::<payment::Entity>().into_iter();
            for open in attempts.filter(payment::Model::is_open) {
                let key = format!("{id} {}", open.id);
                _ = worker.fire_once::<Payments>(key, open.id, PaymentEvent::Poll)?;
            }
        }
    }
    Ok(())
}

fn payment_effect(worker: &mut Handling, id: Uuid, effect: PaymentEffect) -> Fallible {
    if effect == PaymentEffect::GiveBack {
        return give_back(worker, id);
    } else if !worker.row::<payment::Entity>(id)?.is_open() {
        return Ok(());
    }
    let is_wanted = worker.row::<order::Entity>(ORDER)?.state == OrderState::Created;
    let charge = match effect {
        _ if !is_wanted => Charge::Declined,
        PaymentEffect::Charge { .. } => worker.choose([
            Charge::Declined,
            Charge::Captured,
            Charge::CapturedAfterAFailure,
        ]),
        _ => return Ok(()),
    };
    if charge == Charge::Declined {
        return worker.next::<Payments>(id, PaymentEvent::Fail);
    } else if charge == Charge::CapturedAfterAFailure {
        worker.webhook::<Payments>(id, PaymentEvent::Fail)?;
    }
    worker.send_once(worker.effect_id(), TOTAL);
    Ok(worker.webhook::<Payments>(id, PaymentEvent::Capture)?)
}

fn refund_effect(worker: &mut Handling, id: Uuid, effect: RefundEffect) -> Fallible {
    let (RefundEffect::Send { cents, .. }, is_made) = (effect, worker.choose([true, false]));
    if is_made {
        worker.send_once(worker.effect_id(), -cents);
    }
    worker.next::<Refunds>(id, RefundEvent::ending(is_made))
}

fn give_back(worker: &mut Handling, payment_id: Uuid) -> Fallible {
    let refund = PaymentEvent::refund_the_rest(worker.effect_id());
    match worker.fire::<Payments>(payment_id, refund)?.kind() {
        outcome if outcome.spends_key() => Ok(()),
        outcome => Err(format!("its refund was {outcome}").into()),
    }
}

fn is_stock_held_only_by_a_live_order(shop: &Snapshot) -> Fallible<bool> {
    let is_live = shop.row::<order::Entity>(ORDER)?.state != OrderState::Cancelled;
    Ok(shop.row::<product::Entity>("tea")?.stock == STOCK - i64::from(is_live))
}

fn does_each_payment_agree_with_its_refunds(shop: &Snapshot) -> Fallible<bool> {
    let refunds = shop.rows::<refund::Entity>();
    Ok(shop.rows::<payment::Entity>().iter().all(|payment| {
        let cents_in = |state| -> i64 {
            let own = refunds.iter().filter(|it| it.payment_id == payment.id);
            (own.filter(|it| it.state == state).map(|it| it.amount_cents)).sum()
        };
        let (asked, made) = (RefundState::Requested, RefundState::Succeeded);
        let captured = if payment.is_captured() { TOTAL } else { 0 };
        payment.refunded_cents == cents_in(made)
            && payment.refundable_cents == captured - cents_in(made) - cents_in(asked)
    }))
}

/// The one excuse is a refund that the provider has declined, which waits for the staff.
fn is_only_a_live_orders_money_kept(shop: &Snapshot) -> Fallible<bool> {
    let (order, refunds) = (
        shop.row::<order::Entity>(ORDER)?,
        shop.rows::<refund::Entity>(),
    );
    Ok(shop.rows::<payment::Entity>().iter().all(|payment| {
        let is_declined =
            |it: &refund::Model| it.payment_id == payment.id && it.state == RefundState::Failed;
        payment.pays_for(&order) || payment.refundable_cents == 0 || refunds.iter().any(is_declined)
    }))
}

fn does_the_provider_hold_what_the_books_say(shop: &Snapshot) -> Fallible<bool> {
    let (transfers, payments) = (shop.received(), shop.rows::<payment::Entity>());
    let held = transfers.iter().map(|cents| cents.parse::<i64>());
    let booked: i64 = payments.iter().map(|it| it.refundable_cents).sum();
    Ok(held.sum::<Result<i64, _>>()? == booked)
}

/// An order that holds stock, and whose attempts have yet to be sent to the provider.
fn order_with(attempts: &[Uuid], poll_after: Duration) -> Exhaustive {
    let attempt = |&id| payment::ActiveModel {
        id: Set(id),
        order_id: Set(ORDER),
        amount_cents: Set(TOTAL),
        ..Default::default()
    };
    let order = Exhaustive::new()
        .workflow(Orders {
            unpaid_after: Duration::from_mins(30),
        })
        .workflow(Payments { poll_after })
        .workflow(Refunds)
        .row(product::Model {
            id: "tea".into(),
            sku: "tea".into(),
            price_cents: TOTAL,
            stock: STOCK,
            supplied: STOCK,
        })
        .document::<Orders>(order::ActiveModel {
            id: Set(ORDER),
            product_id: Set("tea".into()),
            quantity: Set(1),
            total_cents: Set(TOTAL),
            ..Default::default()
        });
    attempts
        .iter()
        .map(attempt)
        .fold(order, Exhaustive::document::<Payments>)
        .relay::<Orders>(order_effect)
        .relay::<Payments>(payment_effect)
        .relay::<Refunds>(refund_effect)
        .invariant(
            "only a live order holds stock",
            is_stock_held_only_by_a_live_order,
        )
        .invariant(
            "each payment agrees with its refunds",
            does_each_payment_agree_with_its_refunds,
        )
        .finally(
            "only a live order's money is kept",
            is_only_a_live_orders_money_kept,
        )
        .finally(
            "the provider holds what the books say",
            does_the_provider_hold_what_the_books_say,
        )
}

/// The customer pays twice, and the order expires at any moment.
fn two_attempts() -> Exhaustive {
    let never = Duration::from_hours(200 * 365 * 24);
    order_with(&ATTEMPTS, never)
}

/// The staff ship the order and refund a part, while the customer cancels and the timers fire.
fn one_busy_order() -> Exhaustive {
    let goodwill = PaymentEvent::Refund {
        refund_id: Uuid::from_u128(0xf1),
        cents: Some(40),
    };
    order_with(&ATTEMPTS[..1], Duration::from_mins(5))
        .send::<Orders>(ORDER, OrderEvent::Cancel)
        .send::<Orders>(ORDER, OrderEvent::Ship)
        .send::<Payments>(ATTEMPTS[0], goodwill)
        .waits(1)
}

#[test]
fn money_and_stock_balance_with_two_attempts() {
    println!("{}", two_attempts().run());
}

#[test]
fn money_and_stock_balance_in_one_busy_order() {
    let explored = one_busy_order().run();
    println!("{explored}");
    assert!(explored.states() >= 100_000);
}
