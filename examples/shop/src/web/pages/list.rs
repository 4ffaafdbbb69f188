//! Long lists, a page at a time.

use std::collections::HashMap;

use onceflow::StateMachine;
use sea_orm::Value;
use sea_orm::{ColumnTrait, DbErr, EntityTrait, Order, QueryFilter, QueryOrder, QuerySelect};

use super::link;
use crate::domain::{order, product};
use crate::web::App;

const ROWS: usize = 24;

pub struct List<T> {
    pub rows: Vec<T>,
    /// The address of the next page, if there is one.
    pub more: Option<String>,
}

/// Narrows a query to the page that follows the row with the key `after`, and one row more.
///
/// A key keeps its place while rows come and go, which an offset would not.
pub fn page<Q: QueryFilter + QueryOrder + QuerySelect>(
    query: Q,
    (key, order): (impl ColumnTrait, Order),
    after: Option<impl Into<Value>>,
) -> Q {
    let query = match (after, &order) {
        (None, _) => query,
        (Some(after), Order::Desc) => query.filter(key.lt(after.into())),
        (Some(after), _) => query.filter(key.gt(after.into())),
    };
    query.order_by(key, order).limit(ROWS as u64 + 1)
}

impl<T> List<T> {
    /// Takes the result of a [`page`]. `next` gives the address of the page that follows a row.
    pub fn new(mut rows: Vec<T>, next: impl FnOnce(&T) -> String) -> Self {
        let more = (rows.len() > ROWS).then(|| next(&rows[ROWS - 1]));
        rows.truncate(ROWS);
        Self { rows, more }
    }
}

pub struct OrderRow {
    pub order: order::Model,
    pub sku: String,
    pub state: &'static str,
}

/// Gives each order the name of its product.
pub async fn with_skus(app: &App, orders: Vec<order::Model>) -> Result<Vec<OrderRow>, DbErr> {
    let ids = orders.iter().map(|order| &order.product_id);
    let products = product::Entity::find().filter(product::Column::Id.is_in(ids));
    let products = products.all(app.db()).await?.into_iter();
    let skus: HashMap<_, _> = products.map(|product| (product.id, product.sku)).collect();
    let row = |order: order::Model| OrderRow {
        sku: (skus.get(&order.product_id).unwrap_or(&order.product_id)).clone(),
        state: order.state.state_name(),
        order,
    };
    Ok(orders.into_iter().map(row).collect())
}

/// The address of the page of `path` that follows the row with this key.
pub fn after(path: &str, key: impl ToString) -> String {
    link(path, [("after", key.to_string())])
}

#[derive(serde::Deserialize)]
pub struct After<Key> {
    pub after: Option<Key>,
}
