//! The storefront, and a customer's orders.

use askama::Template;
use axum::extract::{Query, State};
use sea_orm::{ColumnTrait, EntityTrait, Order, QueryFilter};
use uuid::Uuid;

use super::list::{self, After, List, OrderRow};
use super::visitor::Visitor;
use super::words::{grouped, money, short};
use super::{Page, checkout, render};
use crate::domain::{order, product};
use crate::web::App;

#[derive(Template)]
#[template(path = "store.html")]
struct Front {
    products: List<product::Model>,
}

#[derive(Template)]
#[template(path = "your_orders.html")]
struct YourOrders {
    orders: List<OrderRow>,
}

pub async fn front(State(app): State<App>, Query(query): Query<After<String>>) -> Page {
    // PostgreSQL cannot compare text that holds a NUL.
    let after = query.after.filter(|after| !after.contains('\0'));
    let by_name = (product::Column::Id, Order::Asc);
    let page = list::page(product::Entity::find(), by_name, after);
    let products = List::new(page.all(app.db()).await?, |last| list::after("/", &last.id));
    render(Front { products })
}

pub async fn orders(
    State(app): State<App>,
    visitor: Visitor,
    Query(query): Query<After<Uuid>>,
) -> Page {
    let own = order::Entity::find().filter(order::Column::CustomerId.is_in(visitor.customer));
    let page = list::page(own, (order::Column::Id, Order::Desc), query.after);
    let rows = list::with_skus(&app, page.all(app.db()).await?).await?;
    let orders = List::new(rows, |last| list::after("/orders", last.order.id));
    render(YourOrders { orders })
}
