//! What each effect does outside the database.
//!
//! A handler that fails is called again with the same `id`, so that is the provider's idempotency key.

use std::sync::Arc;

use onceflow::{Delivery, Failure, Workers};
use sea_orm::EntityTrait;
use uuid::Uuid;

use crate::Shop;
use crate::domain::message;
use crate::domain::order::{self, OrderEffect, OrderState, Orders};
use crate::domain::payment::{self, PaymentEffect, PaymentEvent, Payments};
use crate::domain::refund::{self, RefundEffect, RefundEvent, RefundState, Refunds};
use crate::provider::{News, Provider, Transfer};

type Done = Result<(), Failure>;

/// The timers, and a relay for each channel of each workflow.
pub fn workers(shop: &Shop, provider: impl Provider) -> Workers {
    let handlers = Handlers {
        shop: shop.clone(),
        provider: Arc::new(provider),
    };
    let (a, b, c) = (handlers.clone(), handlers.clone(), handlers);
    let order = move |delivery| a.order(delivery);
    let payment = move |delivery| b.payment(delivery);
    shop.flow
        .workers()
        .relay(&shop.orders, order.clone())
        .channel(&shop.orders, order::MESSAGES, order)
        .relay(&shop.payments, payment.clone())
        .channel(&shop.payments, payment::RETURNS, payment)
        .relay(&shop.refunds, move |delivery| c.refund(delivery))
}

#[derive(Clone)]
struct Handlers {
    shop: Shop,
    provider: Arc<dyn Provider>,
}

impl Handlers {
    async fn order(self, delivery: Delivery<Orders>) -> Done {
        let Delivery { id, document, .. } = delivery;
        match delivery.effect {
            OrderEffect::Tell { text } => {
                message::send(&self.shop.flow, id, document, text).await?
            }
            OrderEffect::GiveBack { payment_id } => self.give_back(payment_id, id).await?,
            // Each attempt stops itself, so that it does so after its charge and not during it.
            OrderEffect::StopAttempts => self.shop.poll(id, payment::open_for(document)).await?,
        }
        Ok(())
    }

    async fn payment(self, delivery: Delivery<Payments>) -> Done {
        let (id, payment_id) = (delivery.id, delivery.document);
        let news = match delivery.effect {
            PaymentEffect::GiveBack => return self.give_back(payment_id, id).await,
            // An earlier try may have reached the provider, so only it can say that nothing is charged.
            _ if !self.is_wanted(payment_id).await? => self.provider.stop(payment_id).await?,
            PaymentEffect::Charge { cents } => {
                let charge = Transfer {
                    payment_id,
                    amount_cents: cents,
                };
                let is_under_way = self.provider.charge(id, charge).await?;
                (!is_under_way).then_some(News::Failed)
            }
            // The attempt's timer asks again, so a question with no answer need not be kept.
            PaymentEffect::AskProvider => {
                (self.provider.news_of(payment_id).await).map_err(Failure::discard)?
            }
        };
        match news {
            Some(news) => delivery.next.fire(news.into()),
            None => Ok(()),
        }
    }

    async fn refund(self, delivery: Delivery<Refunds>) -> Done {
        let RefundEffect::Send { payment_id, cents } = delivery.effect;
        // An operator may have given it up while the provider was down, and then asked again.
        let row = refund::Entity::find_by_id(delivery.document).one(self.shop.flow.db());
        if row
            .await?
            .is_some_and(|row| RefundState::DECLINED.contains(&row.state))
        {
            return Err(Failure::discard("the refund has been given up"));
        }
        let refund = Transfer {
            payment_id,
            amount_cents: cents,
        };
        let made = self.provider.refund(delivery.id, delivery.document, refund);
        delivery.next.fire(RefundEvent::ending(made.await?))
    }

    /// Whether the attempt's order still waits for money. Nothing is left to do for an attempt
    /// that has ended, so then the effect is discarded.
    async fn is_wanted(&self, payment_id: Uuid) -> Result<bool, Failure> {
        let both = payment::Entity::find_by_id(payment_id).find_also_related(order::Entity);
        match both.one(self.shop.flow.db()).await? {
            Some((payment, Some(order))) if payment.is_open() => {
                Ok(order.state == OrderState::Created)
            }
            _ => Err(Failure::discard("the attempt has ended")),
        }
    }

    /// Old news is fine. A payment that is missing or not captured needs a person.
    async fn give_back(&self, payment_id: Uuid, refund_id: Uuid) -> Done {
        let refund = PaymentEvent::refund_the_rest(refund_id);
        let outcome = self.shop.payments.fire(payment_id, refund).await?.kind();
        match outcome.spends_key() {
            true => Ok(()),
            false => Err(Failure::permanent(format!("its refund was {outcome}"))),
        }
    }
}
