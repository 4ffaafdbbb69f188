//! The checkout. It charges only the total that was on its button, and each form makes one order.
//!
//! A form's submit token is in its address. So each tab keeps its own through Back and Reload, and
//! a refusal can redirect to the same form.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use onceflow::Tx;
use onceflow::guard::Submission;
use onceflow::http::Submitted;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::order::{self as order_page, Notice};
use super::visitor::{CUSTOMER_COOKIE, Visitor, cookie};
use super::words::{grouped, money};
use super::{Page, Sorry, link, render, see};
use crate::domain::{customer, order, payment, product};
use crate::web::error::Error;
use crate::web::{App, input};

/// The query of a checkout's address.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Basket {
    sku: String,
    /// As it was typed.
    quantity: Option<String>,
    /// The price that the customer was last shown.
    price_cents: Option<i64>,
    refused: Option<Refused>,
    token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Refused {
    Expired,
    Basket,
}

#[derive(Deserialize)]
pub struct Purchase {
    sku: String,
    quantity: String,
    price_cents: Option<i64>,
    /// The button's value, which is empty if it showed no total.
    #[serde(default)]
    total_cents: String,
}

#[derive(Template)]
#[template(path = "checkout.html")]
struct Checkout {
    product: product::Model,
    token: String,
    quantity: String,
    most: i64,
    total_cents: Option<i64>,
    old_price_cents: Option<i64>,
    refused: Option<Refused>,
}

impl Checkout {
    fn wants_too_many(&self) -> bool {
        let wanted = self.quantity.trim().parse();
        wanted.is_ok_and(|wanted: i64| wanted > self.product.stock)
    }
}

/// The address of a new checkout.
pub fn of(sku: &str) -> String {
    link("/checkout", [("sku", sku)])
}

fn scope(customer: Uuid) -> String {
    format!("checkout:{customer}")
}

fn no_cookie(sku: &str) -> Sorry {
    let text = "This checkout was opened in another browser, or this one does not keep cookies. \
                Nothing was ordered or charged.";
    Sorry::new(StatusCode::FORBIDDEN, text).offering("Open a new checkout", of(sku))
}

pub async fn show(
    State(app): State<App>,
    visitor: Visitor,
    headers: HeaderMap,
    Query(basket): Query<Basket>,
) -> Page {
    let sku = input::sku(&basket.sku).or(Err(Error::NotFound("product")))?;
    let product = product::find(app.db(), sku).await?;
    let product = product.ok_or(Error::NotFound("product"))?;
    let Some(token) = basket.token.clone() else {
        return with_new_token(&app, &visitor, &headers, basket).await;
    };
    let scope = scope(visitor.customer.ok_or_else(|| no_cookie(sku))?);
    let flow = &app.shop.flow;
    match flow.submission(&app.tokens, &scope, &token).await? {
        Submission::Open => {}
        Submission::Done(order) => return order_page::see_with(order, Notice::AlreadyPlaced),
        Submission::Expired => return with_new_token(&app, &visitor, &headers, basket).await,
    }
    let quantity = basket.quantity.unwrap_or_else(|| "1".into());
    let most = product.stock.min(input::MAX_QUANTITY);
    let wanted = (quantity.trim().parse().ok()).filter(|wanted| (1..=most).contains(wanted));
    let page = render(Checkout {
        total_cents: wanted.map(|wanted: i64| wanted * product.price_cents),
        old_price_cents: basket.price_cents.filter(|&old| old != product.price_cents),
        refused: basket.refused,
        product,
        token,
        quantity,
        most,
    });
    // Back should bring this form back as it was left, and `no-store` would not.
    Ok(([(header::CACHE_CONTROL, "private, no-cache")], page?).into_response())
}

/// A new visitor becomes a customer here, so that both halves of a double click are the same one.
async fn with_new_token(app: &App, visitor: &Visitor, headers: &HeaderMap, basket: Basket) -> Page {
    let (customer, jar) = match visitor.customer {
        Some(customer) => (customer, CookieJar::new()),
        None => {
            let (customer, token) = customer::sign_up(&app.shop.flow).await?;
            let mut cookie = cookie(CUSTOMER_COOKIE, token, headers);
            cookie.make_permanent();
            (customer, CookieJar::new().add(cookie))
        }
    };
    let token = Some(app.tokens.issue(&scope(customer)).await?);
    Ok((jar, see(&link("/checkout", Basket { token, ..basket }))?).into_response())
}

pub async fn buy(
    State(app): State<App>,
    visitor: Visitor,
    Submitted(token, Form(form)): Submitted<Form<Purchase>>,
) -> Page {
    let customer = visitor.customer.ok_or_else(|| no_cookie(&form.sku))?;
    let (sku, quantity) = (form.sku.clone(), form.quantity.trim().parse().unwrap_or(0));
    let agreed_cents = form.total_cents.parse().ok();
    let buy = async move |tx: &Tx| {
        let (sku, quantity) = (input::sku(&sku)?, input::quantity(quantity)?);
        let order = order::place(tx, customer, sku, quantity).await?;
        if Some(order.total_cents) != agreed_cents {
            return Err(Error::Invalid("total_cents: is not the total".into()));
        }
        payment::start(tx, &order).await?;
        Ok(order.id)
    };
    // The basket is not compared, so a form that is edited after Back still finds its first order.
    let (flow, scope) = (&app.shop.flow, scope(customer));
    let submitted = flow.submit(&app.tokens, &scope, &token, &(), buy).await;
    let same_form = |refused| {
        let basket = Basket {
            sku: form.sku,
            quantity: Some(form.quantity),
            price_cents: form.price_cents,
            refused,
            token: Some(token),
        };
        link("/checkout", basket)
    };
    match submitted {
        Ok(order) if order.is_replay => order_page::see_with(order.value, Notice::AlreadyPlaced),
        Ok(order) => order_page::see_payment(&app, order.value),
        Err(Error::Flow(onceflow::Error::TokenRejected)) => see(&same_form(Some(Refused::Expired))),
        Err(Error::Invalid(_) | Error::Refused(_)) => see(&same_form(Some(Refused::Basket))),
        // The order may have been stored all the same, and only this form's token would find it.
        Err(error) => Err(Sorry::from(error).offering("Try again", same_form(None))),
    }
}
