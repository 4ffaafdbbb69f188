//! What each effect does outside the database.
//!
//! A handler that fails is called again with the same `id`, so that is the provider's idempotency key.

use std::sync::Arc;

use onceflow::{Delivery, Failure, Workers};
use sea_orm::{ColumnTrait, DbErr, JoinType, QueryFilter, QuerySelect, RelationTrait};
use uuid::Uuid;

use crate::Shop;
use crate::domain::message;
use crate::domain::order::{self, OrderEffect, OrderState, Orders};
use crate::domain::payment::{self, PaymentEffect, PaymentEvent, Payments};
use crate::domain::refund::{RefundEffect, RefundEvent, Refunds};
use crate::provider::{Provider, Transfer};

type Done = Result<(), Failure>;

/// The timers, and a relay for each workflow.
pub fn workers(shop: &Shop, provider: impl Provider) -> Workers {
    let handlers = Handlers {
        shop: shop.clone(),
        provider: Arc::new(provider),
    };
    let (a, b, c) = (handlers.clone(), handlers.clone(), handlers);
    shop.flow
        .workers()
        .relay(&shop.orders, move |delivery| a.clone().order(delivery))
        .relay(&shop.payments, move |delivery| b.clone().payment(delivery))
        .relay(&shop.refunds, move |delivery| c.clone().refund(delivery))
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
                Ok(message::send(&self.shop.flow, id, document, text).await?)
            }
            OrderEffect::GiveBack { payment_id } => {
                self.report(payment_id, PaymentEvent::refund_the_rest(id))
                    .await
            }
            OrderEffect::StopAttempts => {
                Ok(self.shop.poll(id, payment::open_for(document)).await?)
            }
        }
    }

    async fn payment(self, delivery: Delivery<Payments>) -> Done {
        let (id, payment_id) = (delivery.id, delivery.document);
        let event = match delivery.effect {
            PaymentEffect::GiveBack => Some(PaymentEvent::refund_the_rest(id)),
            // An earlier try may have reached the provider, so only it can say that nothing is charged.
            _ if !self.is_wanted(payment_id).await? => {
                let news = self.provider.stop(payment_id).await?;
                news.map(PaymentEvent::from)
            }
            PaymentEffect::Charge {
                cents: amount_cents,
            } => {
                let charge = Transfer {
                    payment_id,
                    amount_cents,
                };
                let is_under_way = self.provider.charge(id, charge).await?;
                (!is_under_way).then_some(PaymentEvent::Fail)
            }
            PaymentEffect::AskProvider => match self.provider.news_of(payment_id).await {
                Ok(news) => news.map(PaymentEvent::from),
                // The attempt's timer asks again, and a refund need not wait behind the question.
                Err(error) => {
                    tracing::warn!(%payment_id, %error, "no news of a charge");
                    None
                }
            },
        };
        match event {
            Some(event) => self.report(payment_id, event).await,
            None => Ok(()),
        }
    }

    async fn refund(self, delivery: Delivery<Refunds>) -> Done {
        let RefundEffect::Send {
            payment_id,
            cents: amount_cents,
        } = delivery.effect;
        let refund = Transfer {
            payment_id,
            amount_cents,
        };
        let made = self.provider.refund(delivery.id, delivery.document, refund);
        let event = RefundEvent::ending(made.await?);
        let outcome = self.shop.refunds.fire(delivery.document, event).await?;
        settled(outcome.kind())
    }

    /// Whether the attempt is open, and its order still waits for money.
    async fn is_wanted(&self, payment_id: Uuid) -> Result<bool, DbErr> {
        let wanted = payment::open()
            .join(JoinType::InnerJoin, payment::Relation::Order.def())
            .filter(payment::Column::Id.eq(payment_id))
            .filter(order::Column::State.eq(OrderState::Created));
        Ok(wanted.one(self.shop.flow.db()).await?.is_some())
    }

    async fn report(&self, payment_id: Uuid, event: PaymentEvent) -> Done {
        settled(self.shop.payments.fire(payment_id, event).await?.kind())
    }
}

/// Old news is fine. A document that is missing or not ready needs a person.
fn settled(outcome: onceflow::OutcomeKind) -> Done {
    match outcome.spends_key() {
        true => Ok(()),
        false => Err(Failure::permanent(format!("its result was {outcome}"))),
    }
}
