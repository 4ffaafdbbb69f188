//! What only a shop's staff need: orders to ship, refunds and money owed. The console has the rest.

pub mod console;
mod lists;
mod refund;
mod session;

use axum::Router;
use axum::routing::{get, post};
use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter};

use super::visitor::Staff;
use crate::Shop;
use crate::domain::order::{self, OrderState};
use crate::web::App;

pub fn router() -> Router<App> {
    Router::new()
        .route("/staff", get(lists::to_ship))
        .route("/staff/owed", get(lists::owed))
        .route("/staff/late", get(lists::late))
        .route("/staff/refunds", get(lists::refunds))
        .route("/staff/refunds/{id}", get(refund::show))
        .route(
            "/staff/payments/{id}/refund",
            get(refund::form).post(refund::ask),
        )
        .route("/staff/payments/{id}/dismiss", post(refund::dismiss))
        .route("/staff/sign-in", get(session::form).post(session::sign_in))
        .route("/staff/sign-out", post(session::sign_out))
}

/// The staff's menu.
pub struct Bar {
    pub name: String,
    /// The address of the page that it is on.
    pub current: &'static str,
    /// Each has an address, a label, and how many things there wait for the staff.
    pub tabs: [(&'static str, &'static str, u64); 6],
}

impl Bar {
    pub async fn read(app: &App, staff: &Staff, current: &'static str) -> onceflow::Result<Self> {
        let paid = order::Entity::find().filter(order::Column::State.eq(OrderState::Paid));
        let to_ship = paid.count(app.db()).await?;
        let declined = Shop::waiting_for_a_refund().count(app.db()).await?;
        let owed = declined + app.shop.bounced_refunds().await?.len() as u64;
        Ok(Self {
            name: staff.name.clone().unwrap_or_default(),
            current,
            tabs: [
                ("/staff", "To ship", to_ship),
                ("/staff/owed", "Money owed", owed),
                ("/staff/refunds", "Refunds", 0),
                ("/staff/late", "Late payments", 0),
                (console::ORDERS, "All orders", 0),
                (console::HOME, "Console", 0),
            ],
        })
    }
}
