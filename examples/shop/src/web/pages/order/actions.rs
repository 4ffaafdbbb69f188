//! An order's buttons.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use onceflow::http::Submitted;
use onceflow::{OutcomeKind, Tx};
use uuid::Uuid;

use super::{Id, Notice, see_order, see_payment, see_with, with_sku};
use crate::domain::order::{OrderEvent, OrderState};
use crate::domain::payment;
use crate::web::App;
use crate::web::auth::Caller;
use crate::web::error::Error;
use crate::web::pages::list::OrderRow;
use crate::web::pages::visitor::{Staff, Visitor};
use crate::web::pages::words::{money, short};
use crate::web::pages::{Page, render};

pub fn pay_scope(order: Uuid) -> String {
    format!("pay:{order}")
}

pub async fn pay(
    State(app): State<App>,
    visitor: Visitor,
    id: Id,
    Submitted(token, _): Submitted<Bytes>,
) -> Page {
    let id = id?.0;
    let (order, _) = visitor.order(&app, id).await?;
    if visitor.customer != Some(order.customer_id) {
        return Err(Error::Forbidden("its customer").into());
    }
    // Each tab has a token of its own, so the token alone would let two tabs both pay.
    let pay = async move |tx: &Tx| Ok::<_, Error>(payment::start_or_join(tx, id).await?.id);
    let (flow, scope) = (&app.shop.flow, pay_scope(id));
    match flow.submit(&app.tokens, &scope, &token, &(), pay).await {
        Ok(_) => see_payment(&app, id),
        Err(Error::Flow(onceflow::Error::TokenRejected)) => see_with(id, Notice::FormExpired),
        Err(Error::Refused(_)) => see_with(id, Notice::NoPaymentNeeded),
        Err(error) => Err(error.into()),
    }
}

#[derive(Template)]
#[template(path = "cancel.html")]
struct Cancel {
    row: OrderRow,
    /// What would go back, if the order is paid.
    refund_cents: Option<i64>,
}

pub async fn ask_to_cancel(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    let (order, payments) = visitor.order(&app, id?.0).await?;
    match order.state {
        OrderState::Created | OrderState::Paid => {}
        OrderState::Cancelled => return see_order(order.id),
        OrderState::Shipped | OrderState::Delivered => return see_with(order.id, Notice::MovedOn),
    }
    let paid = payments.iter().find(|payment| payment.pays_for(&order));
    render(Cancel {
        refund_cents: paid.map(|payment| payment.refundable_cents),
        row: with_sku(&app, order).await?,
    })
}

pub async fn cancel(State(app): State<App>, visitor: Visitor, id: Id) -> Page {
    let (order, _) = visitor.order(&app, id?.0).await?;
    let owner = Caller::Customer(order.customer_id);
    let who = (visitor.staff).map_or_else(|| owner.name(), |staff| staff.who());
    fire(app, owner, who, order.id, OrderEvent::Cancel).await
}

pub async fn ship(State(app): State<App>, staff: Staff, id: Id) -> Page {
    fire(app, Caller::Staff, staff.who(), id?.0, OrderEvent::Ship).await
}

pub async fn deliver(State(app): State<App>, staff: Staff, id: Id) -> Page {
    fire(app, Caller::Staff, staff.who(), id?.0, OrderEvent::Deliver).await
}

/// These need no token: an order can have each of the events only once.
async fn fire(app: App, caller: Caller, who: String, id: Uuid, event: OrderEvent) -> Page {
    let fire = async move |tx: &Tx| {
        let command = caller.command(tx, id, event).metadata("who", who);
        Ok::<_, Error>(command.accept_unspent().await?.kind())
    };
    match app.shop.flow.transaction(fire).await? {
        OutcomeKind::Applied | OutcomeKind::AlreadyDone => see_order(id),
        _ => see_with(id, Notice::MovedOn),
    }
}
