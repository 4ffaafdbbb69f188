//! What has happened to an order's money, in plain words.

use onceflow::{Result, Transition};

use crate::Shop;
use crate::domain::order::{self, OrderState};
use crate::domain::{payment, refund};
use crate::web::pages::words::money;

pub struct Story {
    pub order: order::Model,
    pub history: Vec<Transition>,
    pub attempts: Vec<Attempt>,
}

pub struct Attempt {
    pub payment: payment::Model,
    pub history: Vec<Transition>,
    pub refunds: Vec<refund::Model>,
    /// What was refunded, and then sent back by the customer's bank.
    bounced_cents: i64,
}

impl Story {
    pub async fn read(
        shop: &Shop,
        order: order::Model,
        payments: Vec<payment::Model>,
    ) -> Result<Self> {
        let (history, mut attempts) = (shop.orders.history(order.id).await?, Vec::new());
        let bounced = match payments.iter().any(|it| it.refunded_cents > 0) {
            true => shop.bounced_refunds().await?,
            false => Vec::new(),
        };
        for payment in payments {
            let bounced = bounced.iter().filter(|it| it.payment_id == payment.id);
            let bounced_cents = bounced.map(|it| it.amount_cents).sum();
            attempts.push(Attempt {
                history: shop.payments.history(payment.id).await?,
                // After the history, so that every refund that it names is among them.
                refunds: refund::of_payment(payment.id).all(shop.flow.db()).await?,
                bounced_cents,
                payment,
            });
        }
        Ok(Self {
            order,
            history,
            attempts,
        })
    }

    pub fn payments(&self) -> impl Iterator<Item = &payment::Model> {
        self.attempts.iter().map(|attempt| &attempt.payment)
    }

    pub fn is_being_paid(&self) -> bool {
        self.payments().any(payment::Model::is_open)
    }

    /// Whether money is moving, so that the page should keep itself up to date.
    pub fn is_waiting(&self) -> bool {
        let is_returning = |attempt| self.returning_cents(attempt) > 0;
        self.is_being_paid() || self.attempts.iter().any(is_returning)
    }

    /// Where the order stands, and then a paragraph for each payment that money went back from.
    pub fn paragraphs(&self) -> Vec<String> {
        let of_money = self.attempts.iter().map(|attempt| self.of_money(attempt));
        let all = std::iter::once(self.of_order()).chain(of_money);
        all.filter(|paragraph| !paragraph.is_empty()).collect()
    }

    fn of_order(&self) -> String {
        let total = money(self.order.total_cents);
        let charged = match self.payments().any(payment::Model::is_captured) {
            true => "",
            false => " Nothing was charged.",
        };
        match self.order.state {
            OrderState::Created if self.is_being_paid() => {
                format!("We are waiting for your payment of {total}.")
            }
            OrderState::Created if self.attempts.is_empty() => "This order is not paid yet.".into(),
            OrderState::Created => format!("Your payment was declined.{charged}"),
            OrderState::Paid => format!("You paid {total}. We are getting your order ready."),
            OrderState::Shipped => format!("You paid {total}. Your order is on its way."),
            OrderState::Delivered => format!("You paid {total}. Your order has been delivered."),
            OrderState::Cancelled => {
                let why = match step_of(&self.history, "expire") {
                    Some(_) => "This order was not paid in time, so it was cancelled.",
                    None => "This order was cancelled.",
                };
                match self.is_being_paid() {
                    true => format!(
                        "{why} We are stopping its payment. If that goes through after all, we will return it."
                    ),
                    false => format!("{why}{charged}"),
                }
            }
        }
    }

    fn of_money(&self, attempt: &Attempt) -> String {
        let Attempt {
            payment, refunds, ..
        } = attempt;
        let mut sentences = Vec::new();
        let (amount, lateness) = (money(payment.amount_cents), self.lateness(attempt));
        if let Some(when) = lateness {
            sentences.push(format!("A payment of {amount} went through {when}."));
        }
        let returned = payment.refunded_cents - attempt.bounced_cents;
        let returning = self.returning_cents(attempt);
        for (verb, cents) in [("have returned", returned), ("are returning", returning)] {
            sentences.push(match lateness {
                _ if cents == 0 => continue,
                _ if cents < payment.amount_cents => format!("We {verb} {} to you.", money(cents)),
                Some(_) => format!("We {verb} it."),
                None => format!("We {verb} the {amount} that you paid."),
            });
        }
        if let owed @ 1.. = payment.owed_cents(&self.order, refunds) {
            sentences.push(format!(
                "We still owe you {}. The payment provider declined the refund, and our staff have been told.",
                money(owed)
            ));
        }
        if attempt.bounced_cents > 0 {
            sentences.push(format!(
                "Your bank sent a refund back, so we still owe you {}. Our staff have been told.",
                money(attempt.bounced_cents)
            ));
        }
        sentences.join(" ")
    }

    /// For money that the order could not take, what it came after.
    pub fn lateness(&self, attempt: &Attempt) -> Option<&'static str> {
        if !attempt.payment.is_captured() || self.order.payment_id == Some(attempt.payment.id) {
            return None;
        }
        let had_failed = step_of(&attempt.history, "fail").is_some();
        Some(match (self.order.payment_id, self.order.state) {
            (None, OrderState::Cancelled) if !had_failed => "after the order was cancelled",
            (Some(_), _) if !had_failed => "after the order was already paid",
            _ => "after it had been turned down",
        })
    }

    /// What refunds have claimed and not yet returned, and what the workers are about to ask for.
    fn returning_cents(&self, attempt: &Attempt) -> i64 {
        let payment = &attempt.payment;
        let staying = match payment.pays_for(&self.order) {
            true => payment.refundable_cents,
            false => payment.owed_cents(&self.order, &attempt.refunds),
        };
        match payment.is_captured() {
            true => payment.amount_cents - payment.refunded_cents - staying,
            false => 0,
        }
    }
}

pub fn step_of<'a>(history: &'a [Transition], event: &str) -> Option<&'a Transition> {
    let mut steps = history.iter();
    steps.find(|step| step.event.as_deref() == Some(event))
}
