//! Customers, products and monitoring.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use onceflow::Tx;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::domain::{customer, product};
use crate::web::auth::Caller;
use crate::web::error::{Error, Result};
use crate::web::{App, input};

#[derive(Serialize, ToSchema)]
pub struct Customer {
    id: Uuid,
    token: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Offer {
    #[schema(minimum = 1, maximum = 100_000_000)]
    price_cents: i64,
    #[schema(minimum = 0, maximum = 1_000_000_000)]
    stock: i64,
}

#[derive(Serialize, ToSchema)]
pub struct Product {
    sku: String,
    price_cents: i64,
    stock: i64,
}

/// Become a customer
#[utoipa::path(post, path = "/api/customers",
    responses((status = 201, description = "The token is shown only here", body = Customer)))]
pub async fn sign_up(State(app): State<App>) -> Result<(StatusCode, Json<Customer>)> {
    let (id, token) = customer::sign_up(&app.shop.flow).await?;
    Ok((StatusCode::CREATED, Json(Customer { id, token })))
}

/// Add a product, or set its price and what is left of it (staff)
#[utoipa::path(put, path = "/api/products/{sku}", params(("sku" = String, Path)), security(("token" = [])),
    request_body = Offer, responses((status = 200, description = "The product", body = Product)))]
pub async fn put_product(
    State(app): State<App>,
    caller: Caller,
    Path(sku): Path<String>,
    body: Bytes,
) -> Result<Json<Product>> {
    caller.staff()?;
    let offer: Offer = input::json(&body)?;
    let sku = input::sku(&sku)?.to_owned();
    let (price_cents, stock) = (
        input::price_cents(offer.price_cents)?,
        input::stock(offer.stock)?,
    );
    let put = async |tx: &Tx| Ok::<_, Error>(product::put(tx, &sku, price_cents, stock).await?);
    app.shop.flow.transaction(put).await?;
    Ok(Json(Product {
        sku,
        price_cents,
        stock,
    }))
}

/// Read a product
#[utoipa::path(get, path = "/api/products/{sku}", params(("sku" = String, Path)),
    responses((status = 200, description = "The product", body = Product)))]
pub async fn show_product(
    State(app): State<App>,
    Path(sku): Path<String>,
) -> Result<Json<Product>> {
    let found = product::find(app.db(), input::sku(&sku)?).await?;
    let product::Model {
        sku,
        price_cents,
        stock,
        ..
    } = found.ok_or(Error::NotFound("product"))?;
    Ok(Json(Product {
        sku,
        price_cents,
        stock,
    }))
}

/// Check that the shop can reach its database
#[utoipa::path(get, path = "/health", responses((status = 200, description = "It can", body = String)))]
pub async fn health(State(app): State<App>) -> Result<&'static str> {
    app.db().ping().await?;
    Ok("ok\n")
}

/// Read this process's metrics (staff)
#[utoipa::path(get, path = "/metrics", security(("token" = [])),
    responses((status = 200, description = "Prometheus text", body = String)))]
pub async fn metrics(State(app): State<App>, caller: Caller) -> Result<String> {
    caller.staff()?;
    Ok(app.metrics.render())
}
