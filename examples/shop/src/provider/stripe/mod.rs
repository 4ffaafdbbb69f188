//! Stripe, through PaymentIntents.
//!
//! Each payment gets one PaymentIntent. The customer's browser sends the card straight to Stripe and
//! confirms the intent there, so the shop never sees a card number. A declined card does not end the
//! payment: the customer may try another until the shop cancels the intent.

mod api;
mod args;
mod database;
pub mod intent;
mod objects;

use std::time::{Duration, Instant};

use onceflow::{Failure, Flow};
use sea_orm::DbErr;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

pub use args::{Account, Args};
pub use database::check_database;
pub use objects::{Event, Report};

use super::{News, Provider, Transfer};
use objects::{List, PaymentIntent, Refund};

#[derive(Clone)]
pub struct Stripe {
    pub account: Account,
    pub flow: Flow,
}

/// What a browser or an app needs to pay with Stripe's own card form.
#[derive(Serialize, ToSchema)]
pub struct CardForm {
    pub publishable_key: String,
    pub client_secret: String,
    /// Why the last card was not charged, in Stripe's words for the customer.
    pub last_error: Option<String>,
}

impl Stripe {
    /// The form for a payment, if it has an intent and that is waiting for a card.
    pub async fn card_form(&self, payment_id: Uuid) -> anyhow::Result<Option<CardForm>> {
        let intent = self.intent_of(payment_id).await?;
        let intent = intent.filter(|intent| intent.status.awaits_the_customer());
        Ok(intent.and_then(|intent| {
            Some(CardForm {
                publishable_key: self.account.publishable_key.clone(),
                client_secret: intent.client_secret?,
                last_error: intent.last_payment_error.and_then(|error| error.message),
            })
        }))
    }

    /// Waits for the workers, in whichever process, to create a payment's intent. False if they have not.
    pub async fn wait_for_intent(&self, payment_id: Uuid, wait: Duration) -> Result<bool, DbErr> {
        let deadline = Instant::now() + wait;
        while intent::id_of(self.flow.db(), payment_id).await?.is_none() {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(true)
    }

    async fn intent_of(&self, payment_id: Uuid) -> anyhow::Result<Option<PaymentIntent>> {
        let Some(id) = intent::id_of(self.flow.db(), payment_id).await? else {
            return Ok(None);
        };
        let path = format!("payment_intents/{id}");
        Ok(Some(self.account.api.get(&path, &[]).await?))
    }

    /// Looks for what an earlier try has made. Stripe forgets a key after 24 hours, and the staff
    /// can retry a dead letter later than that.
    async fn find_refund(&self, intent: &str, id: Uuid) -> Result<Option<Refund>, api::Error> {
        let mut last = None::<String>;
        loop {
            let mut query = vec![("payment_intent", intent), ("limit", "100")];
            query.extend(last.as_deref().map(|last| ("starting_after", last)));
            let page: List<Refund> = self.account.api.get("refunds", &query).await?;
            last = page.data.last().map(|refund| refund.id.clone());
            let mut refunds = page.data.into_iter();
            let found = refunds.find(|refund| refund.metadata.refund_id() == Some(id));
            if found.is_some() || !page.has_more || last.is_none() {
                return Ok(found);
            }
        }
    }
}

#[async_trait::async_trait]
impl Provider for Stripe {
    async fn charge(&self, key: Uuid, transfer: Transfer) -> Result<bool, Failure> {
        let form = [
            ("amount", &*transfer.amount_cents.to_string()),
            ("currency", "usd"),
            ("payment_method_types[]", "card"),
            (
                "metadata[shop_payment_id]",
                &transfer.payment_id.to_string(),
            ),
        ];
        let id = match self.account.api.create("payment_intents", key, &form).await {
            Ok(Some(PaymentIntent { id, .. })) => id,
            Ok(None) => return Ok(false),
            // Even if Stripe has made the intent, nobody can pay it. The customer may start again.
            Err(error) if error.is_stuck() => return Ok(false),
            Err(error) => return Err(error.into_failure()),
        };
        intent::record(&self.flow, transfer.payment_id, id).await?;
        Ok(true)
    }

    async fn refund(
        &self,
        key: Uuid,
        refund_id: Uuid,
        transfer: Transfer,
    ) -> Result<bool, Failure> {
        let intent = intent::id_of(self.flow.db(), transfer.payment_id).await?;
        let intent =
            intent.ok_or_else(|| Failure::permanent("Stripe did not take this payment"))?;
        let form = [
            ("payment_intent", &*intent),
            ("amount", &transfer.amount_cents.to_string()),
            ("metadata[shop_refund_id]", &refund_id.to_string()),
        ];
        let refund = match self.find_refund(&intent, refund_id).await {
            Ok(None) => self.account.api.create("refunds", key, &form).await,
            found => found,
        };
        let Some(refund) = refund.map_err(api::Error::into_failure)? else {
            return Ok(false);
        };
        // A webhook will tell how it ends. Trying again covers for one that is lost.
        let pending = || Failure::retry("Stripe has the refund, and it is pending");
        refund.has_succeeded().ok_or_else(pending)
    }

    async fn news_of(&self, payment_id: Uuid) -> anyhow::Result<Option<News>> {
        // Nobody can pay an intent that is not recorded, as its client secret was never shown.
        let intent = self.intent_of(payment_id).await?;
        Ok(intent.map_or(Some(News::Failed), |intent| intent.status.news()))
    }

    async fn stop(&self, payment_id: Uuid) -> Result<Option<News>, Failure> {
        let Some(id) = intent::id_of(self.flow.db(), payment_id).await? else {
            return Ok(Some(News::Failed));
        };
        let path = format!("payment_intents/{id}");
        // Stripe refuses to cancel an intent that has ended, so ask how it did.
        let intent: PaymentIntent = match self.account.api.post(&format!("{path}/cancel")).await {
            Err(error) if error.is_refusal() => self.account.api.get(&path, &[]).await,
            cancelled => cancelled,
        }
        .map_err(api::Error::into_failure)?;
        Ok(intent.status.news())
    }
}
