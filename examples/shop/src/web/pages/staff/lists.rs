//! The staff's lists. No row has a button that moves money, because rows shift as work is done.

use askama::Template;
use axum::extract::{Query, State};
use sea_orm::{ColumnTrait, EntityTrait, Order, QueryFilter, Select};
use uuid::Uuid;

use super::Bar;
use super::refund::state_words;
use crate::Shop;
use crate::domain::order::{self, OrderState};
use crate::domain::{payment, refund};
use crate::web::App;
use crate::web::pages::list::{self, After, List, OrderRow};
use crate::web::pages::visitor::Staff;
use crate::web::pages::words::{money, short};
use crate::web::pages::{Page, Sorry, render};

type Paging = Query<After<Uuid>>;

#[derive(Template)]
#[template(path = "staff/to_ship.html")]
struct ToShip {
    bar: Bar,
    orders: List<OrderRow>,
}

pub async fn to_ship(State(app): State<App>, staff: Staff, Query(query): Paging) -> Page {
    let paid = order::Entity::find().filter(order::Column::State.eq(OrderState::Paid));
    let page = list::page(paid, (order::Column::Id, Order::Asc), query.after);
    let rows = list::with_skus(&app, page.all(app.db()).await?).await?;
    render(ToShip {
        bar: Bar::read(&app, &staff, "/staff").await?,
        orders: List::new(rows, |last| list::after("/staff", last.order.id)),
    })
}

struct PaymentRow {
    payment: payment::Model,
    order: order::Model,
    owed_cents: i64,
}

#[derive(Template)]
#[template(path = "staff/owed.html")]
struct Owed {
    bar: Bar,
    bounced: Vec<refund::Model>,
    payments: List<PaymentRow>,
}

#[derive(Template)]
#[template(path = "staff/late.html")]
struct Late {
    bar: Bar,
    payments: List<PaymentRow>,
}

pub async fn owed(State(app): State<App>, staff: Staff, Query(query): Paging) -> Page {
    let bar = Bar::read(&app, &staff, "/staff/owed").await?;
    let oldest_first = (payment::Column::Id, Order::Asc);
    let page = list::page(Shop::waiting_for_a_refund(), oldest_first, query.after);
    let payments = payments(&app, page, bar.current).await?;
    let bounced = app.shop.bounced_refunds().await?;
    render(Owed {
        bar,
        bounced,
        payments,
    })
}

pub async fn late(State(app): State<App>, staff: Staff, Query(query): Paging) -> Page {
    let bar = Bar::read(&app, &staff, "/staff/late").await?;
    let newest_first = (payment::Column::Id, Order::Desc);
    let page = list::page(Shop::late_payments(), newest_first, query.after);
    let payments = payments(&app, page, bar.current).await?;
    render(Late { bar, payments })
}

/// `page` has to be joined to the orders.
async fn payments(
    app: &App,
    page: Select<payment::Entity>,
    path: &str,
) -> Result<List<PaymentRow>, Sorry> {
    let found = page.select_also(order::Entity).all(app.db()).await?;
    let ids = found.iter().map(|(payment, _)| payment.id);
    let refunds = refund::Entity::find().filter(refund::Column::PaymentId.is_in(ids));
    let refunds = refunds.all(app.db()).await?;
    let rows = found.into_iter().filter_map(|(payment, order)| {
        let order = order?;
        Some(PaymentRow {
            owed_cents: payment.owed_cents(&order, &refunds),
            payment,
            order,
        })
    });
    let next = |last: &PaymentRow| list::after(path, last.payment.id);
    Ok(List::new(rows.collect(), next))
}

#[derive(Template)]
#[template(path = "staff/refunds.html")]
struct Refunds {
    bar: Bar,
    refunds: List<(refund::Model, Option<payment::Model>)>,
}

pub async fn refunds(State(app): State<App>, staff: Staff, Query(query): Paging) -> Page {
    let refunds = refund::Entity::find().find_also_related(payment::Entity);
    let page = list::page(refunds, (refund::Column::Id, Order::Desc), query.after);
    render(Refunds {
        bar: Bar::read(&app, &staff, "/staff/refunds").await?,
        refunds: List::new(page.all(app.db()).await?, |(last, _)| {
            list::after("/staff/refunds", last.id)
        }),
    })
}
