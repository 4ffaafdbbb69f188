//! The JSON API. Its routes and its OpenAPI document come from the same declarations.

mod orders;
mod others;
mod webhooks;

use axum::http::request::Parts;
use axum::routing::{any, get};
use axum::{Json, Router, middleware};
use onceflow::http::IdempotencyLayer;
use serde::Serialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::auth::{self, Caller};
use super::error::{self, Error};
use super::{App, input};

#[derive(OpenApi)]
#[openapi(info(title = "Shop"), components(schemas(Problem)))]
struct Document;

/// RFC 9457. A 409 or a 503 means "try again with the same key".
#[derive(Serialize, ToSchema)]
struct Problem {
    status: u16,
    title: String,
    detail: String,
    code: String,
}

pub fn router(app: &App) -> Router<App> {
    let scope = |request: &Parts| Some(request.extensions.get::<Caller>()?.name());
    let orders = OpenApiRouter::new()
        .routes(routes!(orders::place))
        .routes(routes!(orders::show))
        .routes(routes!(orders::pay))
        .routes(routes!(orders::card_form))
        .routes(routes!(orders::cancel))
        .routes(routes!(orders::ship))
        .routes(routes!(orders::deliver))
        .routes(routes!(orders::refund))
        .route_layer(
            IdempotencyLayer::new(&app.shop.flow, scope).max_body_bytes(input::MAX_BODY_BYTES),
        )
        .route_layer(middleware::from_fn_with_state(app.clone(), auth::identify));
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .merge(orders)
        .routes(routes!(others::sign_up))
        .routes(routes!(others::put_product, others::show_product))
        .routes(routes!(webhooks::provider))
        .routes(routes!(webhooks::stripe))
        .routes(routes!(others::health))
        .routes(routes!(others::metrics))
        .split_for_parts();
    add_what_all_share(&mut document);
    router
        .route("/openapi.json", get(Json(document)))
        .route("/api/{*path}", any(async || Error::NotFound("path")))
        .route("/webhooks/{*path}", any(async || Error::NotFound("path")))
        .layer(middleware::map_response(error::as_problem))
}

fn add_what_all_share(document: &mut utoipa::openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    (document.components.get_or_insert_default()).add_security_scheme("token", bearer);
    let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new()
        .description("422 is a refusal. 409 and 503 mean \"try again with the same key\".")
        .content("application/problem+json", content.build())
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post]
            .into_iter()
            .flatten()
        {
            (operation.responses.responses).insert("default".into(), problem.clone().into());
        }
    }
}
