//! Keeps Stripe's payments and other providers' out of one database.
//!
//! No provider can refund another's payments, and orders that a sandbox or test keys have paid
//! would be shipped for no money.

use anyhow::{Result, bail, ensure};
use onceflow::{Error, Flow, Tx};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait};

use super::{Stripe, intent};
use crate::domain::payment::{self, PaymentState};

/// Refuses a database that was paid in another way. `stripe` is `None` for any other provider.
pub async fn check_database(flow: &Flow, stripe: Option<&Stripe>) -> Result<()> {
    let Some(stripe) = stripe else {
        ensure!(
            intent::Entity::find().one(flow.db()).await?.is_none(),
            "this database has payments through Stripe, so give --stripe-secret-key"
        );
        return Ok(());
    };
    let intents = intent::Entity::find()
        .select_only()
        .column(intent::Column::Id);
    let paid_elsewhere = payment::Entity::find()
        .filter(
            payment::Column::State.is_in([PaymentState::Captured, PaymentState::PartlyRefunded]),
        )
        .filter(payment::Column::Id.not_in_subquery(intents.into_query()));
    ensure!(
        paid_elsewhere.one(flow.db()).await?.is_none(),
        "this database has orders that were not paid through Stripe; give Stripe another --database"
    );
    // The first start stores the mode under this key, and the key refuses any other input.
    let is_live = stripe.account.publishable_key.starts_with("pk_live_");
    let nothing = async |_: &Tx| Ok::<_, Error>(());
    match flow.once(("shop", "stripe mode"), &is_live, nothing).await {
        Err(Error::KeyReused) => {
            bail!("Stripe's test and live keys cannot share a database; give another --database")
        }
        stored => Ok(stored.map(drop)?),
    }
}
