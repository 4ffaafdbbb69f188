//! The refund form, and the page that says what came of it.

use std::time::Duration;

use askama::Template;
use axum::Form;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use onceflow::{Tx, with_metadata};
use sea_orm::{ConnectionTrait, EntityTrait};
use serde::Deserialize;
use uuid::Uuid;

use super::{Bar, console::in_console};
use crate::domain::refund::{self, RefundState};
use crate::domain::{order, payment};
use crate::web::error::{Error, Result};
use crate::web::pages::visitor::Staff;
use crate::web::pages::words::{cents_in, money, short};
use crate::web::pages::{Page, render, see};
use crate::web::{App, input};

const MAX_REASON_CHARS: usize = 200;

pub fn state_words(refund: &refund::Model) -> &'static str {
    match refund.state {
        RefundState::Requested => "requested",
        RefundState::Succeeded => "sent",
        RefundState::Failed | RefundState::Closed => "declined",
    }
}

#[derive(Deserialize)]
pub struct Request {
    /// Chosen when the form is shown, so that sending it twice asks for one refund.
    refund_id: Uuid,
    /// What the form said was left to refund.
    left_cents: i64,
    amount: String,
    why: String,
}

#[derive(Template)]
#[template(path = "staff/refund_form.html")]
struct RefundForm {
    bar: Bar,
    payment: payment::Model,
    order: order::Model,
    refunds: Vec<refund::Model>,
    owed_cents: i64,
    refund_id: Uuid,
    amount: String,
    why: String,
    problem: Option<String>,
}

async fn payment_and_order(
    db: &impl ConnectionTrait,
    id: Uuid,
) -> Result<(payment::Model, order::Model)> {
    let both = payment::Entity::find_by_id(id).find_also_related(order::Entity);
    match both.one(db).await? {
        Some((payment, Some(order))) => Ok((payment, order)),
        _ => Err(Error::NotFound("payment")),
    }
}

impl RefundForm {
    async fn read(app: &App, staff: &Staff, id: Uuid) -> Result<Self> {
        let (payment, order) = payment_and_order(app.db(), id).await?;
        let refunds = refund::of_payment(id).all(app.db()).await?;
        let owed_cents = payment.owed_cents(&order, &refunds);
        Ok(Self {
            bar: Bar::read(app, staff, "").await?,
            payment,
            order,
            refunds,
            owed_cents,
            refund_id: Uuid::now_v7(),
            amount: match owed_cents {
                0 => String::new(),
                cents => money(cents),
            },
            why: String::new(),
            problem: None,
        })
    }
}

pub async fn form(State(app): State<App>, staff: Staff, Path(id): Path<Uuid>) -> Page {
    render(RefundForm::read(&app, &staff, id).await?)
}

pub async fn ask(
    State(app): State<App>,
    staff: Staff,
    Path(id): Path<Uuid>,
    Form(request): Form<Request>,
) -> Page {
    let problem = match with_metadata("who", staff.who(), request.send(&app, id)).await {
        Ok(()) => return see_outcome(&app, request.refund_id).await,
        Err(Error::Invalid(problem)) => problem,
        Err(Error::Refused(_)) => "That is more than is left to refund.".into(),
        Err(error) => return Err(error.into()),
    };
    let form = RefundForm {
        refund_id: request.refund_id,
        amount: request.amount,
        why: request.why,
        problem: Some(problem),
        ..RefundForm::read(&app, &staff, id).await?
    };
    Ok((StatusCode::UNPROCESSABLE_ENTITY, render(form)?).into_response())
}

/// The provider usually answers at once. If it does not, the refund's page goes on waiting.
async fn see_outcome(app: &App, id: Uuid) -> Page {
    let ended = [
        RefundState::Succeeded,
        RefundState::Failed,
        RefundState::Closed,
    ];
    let _ = (app.shop.refunds.wait_for(id, ended, Duration::from_secs(2))).await?;
    see(&format!("/staff/refunds/{id}"))
}

impl Request {
    async fn send(&self, app: &App, payment_id: Uuid) -> Result<()> {
        let invalid = |problem: &str| Error::Invalid(problem.into());
        let cents = cents_in(&self.amount);
        let cents = cents.ok_or_else(|| invalid("Enter the amount in dollars, such as 12.50."))?;
        let why = input::line(&self.why, MAX_REASON_CHARS);
        let why = why.ok_or_else(|| invalid("Enter a reason, in up to 200 characters."))?;
        let (refund_id, left_cents) = (self.refund_id, self.left_cents);
        let ask = async move |tx: &Tx| {
            payment::refund(tx, payment_id, refund_id, cents).await?;
            // The payment is locked by now. Two people who both mean to refund it must not both do so.
            let (payment, _) = payment_and_order(tx, payment_id).await?;
            match payment.refundable_cents + cents == left_cents {
                true => Ok(()),
                false => Err(invalid(
                    "This payment's refunds have changed since you opened the form. Check them first.",
                )),
            }
        };
        let once = app.shop.flow.once(("refund form", refund_id), &(), ask);
        with_metadata("why", why, once).await.map(drop)
    }
}

#[derive(Deserialize)]
pub struct Dismissal {
    /// What the form said was owed.
    owed_cents: i64,
}

/// Takes declined refunds off the list. Money that the shop may not keep stays on it.
pub async fn dismiss(
    State(app): State<App>,
    staff: Staff,
    Path(id): Path<Uuid>,
    Form(Dismissal { owed_cents }): Form<Dismissal>,
) -> Page {
    let form = RefundForm::read(&app, &staff, id).await?;
    if form.owed_cents != owed_cents {
        let problem = Some("What is owed has changed, so nothing was dismissed.".into());
        let page = render(RefundForm { problem, ..form })?;
        return Ok((StatusCode::UNPROCESSABLE_ENTITY, page).into_response());
    }
    let seen = form.refunds;
    let close = async move |tx: &Tx| refund::close_declined(tx, &seen, i64::MAX).await;
    with_metadata("who", staff.who(), app.shop.flow.transaction(close)).await?;
    see("/staff/owed")
}

#[derive(Template)]
#[template(path = "staff/refund.html")]
struct Outcome {
    bar: Bar,
    refund: refund::Model,
    payment: payment::Model,
    has_bounced: bool,
}

pub async fn show(State(app): State<App>, staff: Staff, Path(id): Path<Uuid>) -> Page {
    let both = refund::Entity::find_by_id(id).find_also_related(payment::Entity);
    let Some((refund, Some(payment))) = both.one(app.db()).await? else {
        return Err(Error::NotFound("refund").into());
    };
    let bounced = app.shop.bounced_refunds().await?;
    render(Outcome {
        has_bounced: bounced.iter().any(|it| it.id == id),
        bar: Bar::read(&app, &staff, "").await?,
        refund,
        payment,
    })
}
