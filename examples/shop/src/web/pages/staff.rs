//! The staff's page: what is going on, and what needs a person.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use onceflow::{
    Backlog, DeadLetter, Documents, OutcomeKind, StateMachine, Unsettled, Untimely, Workflow,
};
use sea_orm::{EntityTrait, PrimaryKeyTrait, QueryOrder, QuerySelect};
use serde::Deserialize;
use uuid::Uuid;

use super::{Page, Visitor, cookie, money, render, see, short};
use crate::Shop;
use crate::domain::order::{self, OrderState, Orders};
use crate::domain::payment::{self, PaymentEvent, Payments};
use crate::domain::refund::Refunds;
use crate::web::App;
use crate::web::auth::Caller;
use crate::web::error::Error;

const ROWS: u32 = 20;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn;

#[derive(Template, Default)]
#[template(path = "staff.html")]
struct Staff {
    counts: Vec<(&'static str, i64)>,
    orders: Vec<order::Model>,
    /// Each with the id that its refund will have, which makes a second click harmless.
    owed: Vec<(payment::Model, Uuid)>,
    backlogs: Vec<(&'static str, Backlog)>,
    dead: Vec<(&'static str, DeadLetter<Uuid>)>,
    unsettled: Vec<(&'static str, Unsettled<Uuid>)>,
    late: Vec<(&'static str, Untimely<Uuid>)>,
}

impl Staff {
    async fn add<W>(&mut self, documents: &Documents<W>) -> onceflow::Result<()>
    where
        W: Workflow<Entity: EntityTrait<PrimaryKey: PrimaryKeyTrait<ValueType = Uuid>>>,
    {
        self.backlogs
            .push((W::NAME, documents.effect_backlog().await?));
        let dead = documents.dead_letters(ROWS).await?.into_iter();
        self.dead.extend(dead.map(|letter| (W::NAME, letter)));
        let unsettled = documents.unsettled(ROWS).await?.into_iter();
        self.unsettled
            .extend(unsettled.map(|command| (W::NAME, command)));
        let untimely = documents.untimely(ROWS).await?.into_iter();
        let late = untimely.filter(|command| command.outcome == OutcomeKind::TooLate);
        self.late.extend(late.map(|command| (W::NAME, command)));
        Ok(())
    }
}

pub async fn show(State(app): State<App>, visitor: Visitor) -> Page {
    if !visitor.is_staff {
        return Ok((StatusCode::FORBIDDEN, render(SignIn)?).into_response());
    }
    let counts: Vec<(OrderState, i64)> = order::Entity::find()
        .select_only()
        .column(order::Column::State)
        .column_as(sea_orm::ColumnTrait::count(&order::Column::Id), "count")
        .group_by(order::Column::State)
        .into_tuple()
        .all(app.db())
        .await?;
    let count = |state: &OrderState| {
        let found = counts.iter().find(|(counted, _)| counted == state);
        (state.state_name(), found.map_or(0, |&(_, count)| count))
    };
    let latest = order::Entity::find().order_by_desc(order::Column::Id);
    let owed = Shop::owed().limit(u64::from(ROWS)).all(app.db()).await?;
    let mut page = Staff {
        counts: OrderState::STATES.iter().map(count).collect(),
        orders: latest.limit(10).all(app.db()).await?,
        owed: owed
            .into_iter()
            .map(|payment| (payment, Uuid::now_v7()))
            .collect(),
        ..Staff::default()
    };
    page.add(&app.shop.orders).await?;
    page.add(&app.shop.payments).await?;
    page.add(&app.shop.refunds).await?;
    page.late
        .sort_by_key(|(_, command)| std::cmp::Reverse(command.at));
    page.late.truncate(ROWS as usize);
    render(page)
}

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
}

pub async fn sign_in(
    State(app): State<App>,
    headers: HeaderMap,
    Form(form): Form<Credentials>,
) -> Page {
    let token = form.token.trim();
    if Caller::with_token(&app, token).await? != Some(Caller::Staff) {
        return Err(Error::Forbidden("someone with the staff token").into());
    }
    let jar = CookieJar::new().add(cookie("staff", token.into(), &headers));
    Ok((jar, see("/staff")?).into_response())
}

#[derive(Deserialize)]
pub struct Letter {
    workflow: String,
    id: String,
}

pub async fn retry(State(app): State<App>, visitor: Visitor, Form(letter): Form<Letter>) -> Page {
    visitor.staff()?;
    let retried = match letter.workflow.as_str() {
        Orders::NAME => app.shop.orders.retry(&letter.id).await,
        Payments::NAME => app.shop.payments.retry(&letter.id).await,
        Refunds::NAME => app.shop.refunds.retry(&letter.id).await,
        _ => return Err(Error::NotFound("workflow").into()),
    };
    match retried {
        Ok(_) => see("/staff"),
        Err(onceflow::Error::Misuse(_)) => Err(Error::NotFound("dead letter").into()),
        Err(error) => Err(error.into()),
    }
}

#[derive(Deserialize)]
pub struct Resolution {
    workflow: String,
    id: i64,
    why: String,
}

/// A second click finds nothing left to resolve, which is as good.
pub async fn resolve(
    State(app): State<App>,
    visitor: Visitor,
    Form(form): Form<Resolution>,
) -> Page {
    visitor.staff()?;
    let (shop, who) = (&app.shop, &Caller::Staff.name());
    match form.workflow.as_str() {
        Orders::NAME => shop.orders.resolve(form.id, who, &form.why).await?,
        Payments::NAME => shop.payments.resolve(form.id, who, &form.why).await?,
        Refunds::NAME => shop.refunds.resolve(form.id, who, &form.why).await?,
        _ => return Err(Error::NotFound("workflow").into()),
    };
    see("/staff")
}

#[derive(Deserialize)]
pub struct Owed {
    payment_id: Uuid,
    refund_id: Uuid,
}

pub async fn refund(State(app): State<App>, visitor: Visitor, Form(owed): Form<Owed>) -> Page {
    visitor.staff()?;
    let event = PaymentEvent::refund_the_rest(owed.refund_id);
    let command = app.shop.payments.fire(owed.payment_id, event);
    match command.metadata("who", Caller::Staff.name()).await?.kind() {
        OutcomeKind::NotFound | OutcomeKind::TooEarly => {
            Err(Error::NotFound("captured payment").into())
        }
        _ => see("/staff"),
    }
}
