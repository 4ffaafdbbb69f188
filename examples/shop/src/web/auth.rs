//! Who is calling, and what they may see.

use axum::extract::{FromRequestParts, Request};
use axum::http::{header, request::Parts};
use axum::middleware::Next;
use axum::response::Response;
use onceflow::{Fire, Tx};
use sea_orm::{ConnectionTrait, EntityTrait, QueryOrder};
use uuid::Uuid;

use super::App;
use super::error::{Error, Result};
use crate::domain::order::{self, OrderEvent, Orders};
use crate::domain::payment;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Staff,
    Customer(Uuid),
}

impl Caller {
    pub async fn with_token(app: &App, token: &str) -> Result<Option<Self>> {
        if app.staff.is_opened_by(token) {
            return Ok(Some(Self::Staff));
        }
        Ok(app
            .customers
            .find(app.db(), token)
            .await?
            .map(Self::Customer))
    }

    /// For the history, and as the scope of this caller's keys.
    pub fn name(self) -> String {
        match self {
            Self::Staff => "staff".into(),
            Self::Customer(id) => format!("customer:{id}"),
        }
    }

    pub fn staff(self) -> Result<()> {
        (self == Self::Staff)
            .then_some(())
            .ok_or(Error::Forbidden("the staff"))
    }

    pub fn customer(self) -> Result<Uuid> {
        match self {
            Self::Customer(id) => Ok(id),
            Self::Staff => Err(Error::Forbidden("a customer")),
        }
    }

    /// The order, if this caller may see it.
    pub async fn order(self, db: &impl ConnectionTrait, id: Uuid) -> Result<order::Model> {
        let order = order::Entity::find_by_id(id).one(db).await?;
        let order = order.filter(|order| self.may_see(order));
        order.ok_or(Error::NotFound("order"))
    }

    /// As `order`, with its attempts to pay, oldest first.
    pub async fn order_with_payments(
        self,
        db: &impl ConnectionTrait,
        id: Uuid,
    ) -> Result<(order::Model, Vec<payment::Model>)> {
        let joined = order::Entity::find_by_id(id).find_with_related(payment::Entity);
        let found = joined
            .order_by_asc(payment::Column::Id)
            .all(db)
            .await?
            .pop();
        let found = found.filter(|(order, _)| self.may_see(order));
        found.ok_or(Error::NotFound("order"))
    }

    fn may_see(self, order: &order::Model) -> bool {
        [Self::Staff, Self::Customer(order.customer_id)].contains(&self)
    }

    /// A command from this caller, who finds only their own orders unless they are staff.
    pub fn command(self, tx: &Tx, id: Uuid, event: OrderEvent) -> Fire<'_, Orders, true> {
        // Callers answer "too late" themselves, and its record is kept.
        let command = tx.fire::<Orders>(id, event).accept_refusal();
        match self {
            Self::Staff => command.for_anyone(),
            Self::Customer(customer) => command.owner(customer),
        }
    }
}

pub fn bearer(request: &Parts) -> Option<&str> {
    let value = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The API ignores cookies, so no other site can call it in a visitor's name.
impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        if let Some(&caller) = request.extensions.get() {
            return Ok(caller);
        }
        let token = bearer(request).ok_or(Error::Unauthenticated)?;
        Self::with_token(app, token)
            .await?
            .ok_or(Error::Unauthenticated)
    }
}

/// Identifies the caller before the idempotency layer, which keeps each one's keys apart.
pub async fn identify(caller: Caller, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(caller);
    next.run(request).await
}
