//! The HTTP side: a JSON API, and pages.

mod api;
mod auth;
mod error;
mod input;
mod pages;
mod view;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use metrics_exporter_prometheus::PrometheusHandle;
use onceflow::guard::Tokens;
use onceflow::http::{RequestIdLayer, WebhookSecret};
use sea_orm::{DatabaseConnection, QueryOrder};

pub use input::MAX_AMOUNT_CENTS;

use crate::Shop;
use crate::domain::customer::Directory;
use crate::domain::order::{self, OrderState};
use crate::domain::staff::Door;
use crate::domain::{Refusal, payment};
use crate::provider::stripe::{CardForm, Stripe};
use error::{Error, Result};

#[derive(Clone)]
pub struct App {
    pub shop: Shop,
    pub customers: Arc<Directory>,
    pub tokens: Tokens,
    pub staff: Arc<Door>,
    pub webhook_secret: WebhookSecret,
    pub stripe: Option<Stripe>,
    pub metrics: PrometheusHandle,
}

impl App {
    fn db(&self) -> &DatabaseConnection {
        self.shop.flow.db()
    }

    /// Stripe's form for the order's latest attempt, if that is waiting for a card.
    async fn card_form(&self, order: &order::Model) -> Result<Option<CardForm>> {
        let stripe = self.stripe.as_ref().ok_or(Error::NotFound("card form"))?;
        let attempts = payment::open_for(order.id).order_by_desc(payment::Column::Id);
        let attempt = attempts.one(self.db()).await?;
        let attempt = attempt.filter(|_| order.state == OrderState::Created);
        let form = stripe.card_form(attempt.ok_or(Refusal::NotPayable)?.id);
        form.await.map_err(Error::provider_down)
    }
}

pub fn router(app: App) -> Router {
    api::router(&app)
        .merge(pages::router(&app))
        .layer(DefaultBodyLimit::max(input::MAX_BODY_BYTES))
        .layer(RequestIdLayer)
        .with_state(app)
}
