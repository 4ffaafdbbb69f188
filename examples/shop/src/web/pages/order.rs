//! An order's page, and its buttons.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use onceflow::http::Submitted;
use onceflow::{Outcome, StateMachine, Time, Transition, Tx};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use uuid::Uuid;

use super::{Page, Sorry, Visitor, money, render, see, short};
use crate::domain::order::{self, OrderEvent, OrderState};
use crate::domain::payment::{self, PaymentState};
use crate::domain::{message, product};
use crate::web::App;
use crate::web::auth::Caller;
use crate::web::error::Error;
use crate::web::input::OrderId;
use crate::web::view::Step;

type Id = Result<OrderId, Error>;

#[derive(Template)]
#[template(path = "order.html")]
struct OrderPage {
    order: order::Model,
    sku: String,
    payments: Vec<payment::Model>,
    timeline: Vec<Moment>,
    messages: Vec<message::Model>,
    diagram: String,
    /// The provider has yet to answer, so the page reloads itself.
    is_waiting: bool,
    pay_token: Option<String>,
    buttons: Vec<&'static str>,
}

struct Moment {
    at: Time,
    subject: String,
    step: Step,
}

fn moments(subject: String, history: Vec<Transition>) -> impl Iterator<Item = Moment> {
    let shown = history
        .into_iter()
        .filter(|step| step.event.as_deref() != Some("poll"));
    shown.map(move |step| Moment {
        at: step.at,
        subject: subject.clone(),
        step: step.into(),
    })
}

pub async fn show(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    let (db, id) = (app.db(), id?.0);
    let (order, payments) = visitor.caller()?.order_with_payments(db, id).await?;

    let mut timeline: Vec<_> =
        moments("Order".into(), app.shop.orders.history(id).await?).collect();
    // Where times are equal, a capture comes after the order's creation and before its `pay`.
    let later = timeline.split_off(timeline.len().min(1));
    for (number, payment) in (1..).zip(&payments) {
        timeline.extend(moments(
            format!("Payment {number}"),
            app.shop.payments.history(payment.id).await?,
        ));
    }
    timeline.extend(later);
    timeline.sort_by_key(|moment| moment.at);

    let is_waiting = payments.iter().any(|payment| match payment.state {
        PaymentState::Pending | PaymentState::Authorized => true,
        PaymentState::Failed => false,
        _ => payment.refundable_cents + payment.refunded_cents < payment.amount_cents,
    });
    let may_pay = order.state == OrderState::Created && visitor.customer == Some(order.customer_id);
    let pay_token = match may_pay && !is_waiting {
        true => Some(app.tokens.issue(&format!("pay:{id}")).await?),
        false => None,
    };
    let has_button = |event: &&str| {
        *event == "cancel" || visitor.is_staff && ["ship", "deliver"].contains(event)
    };
    let messages = message::Entity::find().filter(message::Column::OrderId.eq(id));
    let product = product::Entity::find_by_id(&order.product_id)
        .one(db)
        .await?;
    render(OrderPage {
        sku: product.map_or_else(|| order.product_id.clone(), |product| product.sku),
        messages: messages.order_by_asc(message::Column::Id).all(db).await?,
        diagram: OrderState::graph().to_svg_with_current(order.state.state_name()),
        buttons: order.state.legal_events().filter(has_button).collect(),
        order,
        payments,
        timeline,
        is_waiting,
        pay_token,
    })
}

pub async fn pay(
    State(app): State<App>,
    visitor: Visitor,
    id: Id,
    Submitted(token, _): Submitted<Bytes>,
) -> Page {
    let (caller, id) = (Caller::Customer(visitor.customer()?), id?.0);
    let order = caller.order(app.db(), id).await?;
    let pay = async move |tx: &Tx| Ok::<_, Error>(payment::start(tx, &order).await?.id);
    app.shop
        .flow
        .submit(&app.tokens, &format!("pay:{id}"), &token, &(), pay)
        .await?;
    see(&format!("/orders/{id}"))
}

pub async fn cancel(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    fire(app, visitor.caller()?, id?.0, OrderEvent::Cancel).await
}

pub async fn ship(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    visitor.staff()?;
    fire(app, Caller::Staff, id?.0, OrderEvent::Ship).await
}

pub async fn deliver(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    visitor.staff()?;
    fire(app, Caller::Staff, id?.0, OrderEvent::Deliver).await
}

/// These need no token: an order can have each of the events only once.
async fn fire(app: App, caller: Caller, id: Uuid, event: OrderEvent) -> Page {
    let fire = async move |tx: &Tx| match caller.fire(tx, id, event).await? {
        Outcome::NotFound { .. } => Err(Error::NotFound("order")),
        outcome => Ok(outcome),
    };
    match app.shop.flow.transaction(fire).await? {
        Outcome::TooLate { state, .. } => {
            let text = format!(
                "it is too late for that, as the order is {}",
                state.state_name()
            );
            Err(Sorry::from(Error::Invalid(text)))
        }
        _ => see(&format!("/orders/{id}")),
    }
}
