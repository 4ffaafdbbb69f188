//! An order's page.

mod actions;
mod card;
mod story;
mod timeline;

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use onceflow::{StateMachine, Time};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::list::{self, OrderRow};
use super::staff::{Bar, console::in_console};
use super::visitor::Visitor;
use super::words::{money, short, time};
use super::{Page, Sorry, checkout, link, render, see};
use crate::domain::message;
use crate::domain::order::{self, OrderState};
use crate::web::App;
use crate::web::error::Error;
use crate::web::input::OrderId;
use story::Story;
use timeline::Moment;

type Id = Result<OrderId, Error>;

pub fn router() -> Router<App> {
    Router::new()
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/card", get(card::show).post(card::confirmed))
        .route("/orders/{id}/pay", post(actions::pay))
        .route(
            "/orders/{id}/cancel",
            get(actions::ask_to_cancel).post(actions::cancel),
        )
        .route("/orders/{id}/ship", post(actions::ship))
        .route("/orders/{id}/deliver", post(actions::deliver))
}

/// Why what the visitor has just asked for did not happen.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    AlreadyPlaced,
    FormExpired,
    NoPaymentNeeded,
    MovedOn,
}

#[derive(Serialize, Deserialize)]
struct Arrival {
    notice: Option<Notice>,
}

fn see_order(id: Uuid) -> Page {
    see(&format!("/orders/{id}"))
}

pub fn see_with(id: Uuid, notice: Notice) -> Page {
    let notice = Some(notice);
    see(&link(&format!("/orders/{id}"), Arrival { notice }))
}

/// Where a customer goes once an attempt to pay has started.
pub fn see_payment(app: &App, id: Uuid) -> Page {
    match app.stripe {
        Some(_) => see(&format!("/orders/{id}/card")),
        None => see_order(id),
    }
}

#[derive(Template)]
#[template(path = "order.html")]
struct OrderPage {
    row: OrderRow,
    story: Story,
    notice: Option<Notice>,
    deadline: Option<Time>,
    timeline: Vec<Moment>,
    messages: Vec<message::Model>,
    diagram: String,
    pay_token: Option<String>,
    needs_card: bool,
    bar: Option<Bar>,
}

impl OrderPage {
    fn can(&self, event: &str) -> bool {
        (self.row.order.state.legal_events()).any(|legal| legal == event)
    }
}

async fn show(
    State(app): State<App>,
    visitor: Visitor,
    id: Id,
    Query(Arrival { notice }): Query<Arrival>,
) -> Page {
    let id = id?.0;
    let (order, payments) = visitor.order(&app, id).await?;
    let story = Story::read(&app.shop, order.clone(), payments).await?;
    let may_pay = order.state == OrderState::Created && visitor.customer == Some(order.customer_id);
    let pay_token = match may_pay && !story.is_being_paid() {
        true => Some(app.tokens.issue(&actions::pay_scope(id)).await?),
        false => None,
    };
    let bar = match &visitor.staff {
        Some(staff) => Some(Bar::read(&app, staff, "").await?),
        None => None,
    };
    let messages = message::Entity::find()
        .filter(message::Column::OrderId.eq(id))
        .order_by_asc(message::Column::Id);
    render(OrderPage {
        deadline: deadline(&app, &order).await?,
        timeline: timeline::of(&story),
        messages: messages.all(app.db()).await?,
        diagram: app
            .shop
            .orders
            .graph_for(&order)
            .to_svg_with_current(order.state.state_name()),
        needs_card: may_pay && story.is_being_paid() && app.stripe.is_some(),
        row: with_sku(&app, order).await?,
        story,
        notice,
        pay_token,
        bar,
    })
}

async fn with_sku(app: &App, order: order::Model) -> Result<OrderRow, Sorry> {
    let row = list::with_skus(app, vec![order]).await?.pop();
    Ok(row.ok_or(Error::NotFound("order"))?)
}

/// When an unpaid order will be cancelled. It is read from the order's timer, which an operator can
/// move, and which may have been set under another `--unpaid-after`.
async fn deadline(app: &App, order: &order::Model) -> onceflow::Result<Option<Time>> {
    let timers = app.shop.orders.timers(order.id).await?;
    let expiry = timers.into_iter().find(|timer| timer.event == "expire");
    Ok(expiry.map(|timer| timer.at))
}
