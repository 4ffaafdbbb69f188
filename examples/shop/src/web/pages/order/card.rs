//! The page with Stripe's card form. It is the only one that loads anything from elsewhere.

use std::time::Duration;

use askama::Template;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use onceflow::{StateMachine, Time};
use uuid::Uuid;

use super::{Id, deadline, see_order, with_sku};
use crate::domain::order::OrderState;
use crate::domain::payment;
use crate::provider::stripe::CardForm;
use crate::web::App;
use crate::web::error::Error;
use crate::web::pages::list::OrderRow;
use crate::web::pages::visitor::Visitor;
use crate::web::pages::words::{money, short, time};
use crate::web::pages::{POLICY, Page, Sorry, render};

/// How long a request waits for the workers to hear from Stripe.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Template)]
#[template(path = "card.html")]
struct Card<'a> {
    row: OrderRow,
    form: CardForm,
    script_url: &'a str,
    deadline: Option<Time>,
}

pub async fn show(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    let (order, payments) = visitor.order(&app, id?.0).await?;
    let is_own = visitor.customer == Some(order.customer_id);
    let attempt = payments.iter().rfind(|payment| payment.is_open());
    let (Some(stripe), Some(attempt), true) = (&app.stripe, attempt, is_own) else {
        return see_order(order.id);
    };
    let is_ready = stripe.wait_for_intent(attempt.id, PATIENCE).await?;
    let form = match app.card_form(&order).await {
        Ok(Some(form)) => form,
        Ok(None) if is_ready => return see_order(order.id),
        Err(Error::Refused(_)) => return see_order(order.id),
        Ok(None) | Err(Error::ProviderDown) => {
            let again = format!("/orders/{}/card", order.id);
            return Err(Sorry::from(Error::ProviderDown).offering("Try again", again));
        }
        Err(error) => return Err(error.into()),
    };
    let policy = format!("{POLICY}; {}", stripe.account.content_sources());
    let page = render(Card {
        deadline: deadline(&app, &order).await?,
        row: with_sku(&app, order).await?,
        script_url: &stripe.account.script_url,
        form,
    });
    Ok(([(header::CONTENT_SECURITY_POLICY, policy)], page?).into_response())
}

/// The browser says that it has paid. That proves nothing, so the shop asks Stripe.
pub async fn confirmed(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    let (order, _) = visitor.order(&app, id?.0).await?;
    let attempts = payment::open_for(order.id);
    app.shop.poll(Uuid::now_v7(), attempts).await?;
    let settled = OrderState::STATES.iter().copied();
    let settled = settled.filter(|&state| state != OrderState::Created);
    // If it takes longer, the order's page goes on waiting.
    let orders = &app.shop.orders;
    let _ = orders.wait_for(order.id, settled, PATIENCE).await?;
    see_order(order.id)
}
