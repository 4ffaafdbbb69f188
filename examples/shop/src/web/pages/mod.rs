//! The pages, and what they share. Templates escape all text but the machine's drawing.

mod order;
mod staff;
mod store;

use askama::Template;
use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use tower_http::csrf::CsrfLayer;
use uuid::Uuid;

use super::App;
use super::auth::{self, Caller};
use super::error::{Error, Result};

pub fn router() -> Router<App> {
    let style = (
        [(header::CONTENT_TYPE, "text/css")],
        include_str!("../../../templates/style.css"),
    );
    Router::new()
        .route("/", get(store::front))
        .route("/checkout", get(store::checkout))
        .route("/orders", post(store::buy))
        .route("/orders/{id}", get(order::show))
        .route("/orders/{id}/pay", post(order::pay))
        .route("/orders/{id}/cancel", post(order::cancel))
        .route("/orders/{id}/ship", post(order::ship))
        .route("/orders/{id}/deliver", post(order::deliver))
        .route("/staff", get(staff::show))
        .route("/staff/sign-in", post(staff::sign_in))
        .route("/staff/retry", post(staff::retry))
        .route("/staff/resolve", post(staff::resolve))
        .route("/staff/refund", post(staff::refund))
        .route("/style.css", get(style))
        .route_layer(CsrfLayer::new())
        .route_layer(map_response(with_policies))
}

async fn with_policies(response: Response) -> impl IntoResponse {
    let sources =
        "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, sources),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Not `no-store`: Back must bring back the same form, with the same token.
        (header::CACHE_CONTROL, "private, no-cache"),
    ];
    (headers, response)
}

type Page = Result<Response, Sorry>;

fn render(page: impl Template) -> Page {
    Ok(Html(page.render().map_err(onceflow::Error::other)?).into_response())
}

fn see(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

fn money(cents: impl std::borrow::Borrow<i64>) -> String {
    let cents = cents.borrow();
    format!("${}.{:02}", cents / 100, cents % 100)
}

/// The end of a UUIDv7, which is its random part.
fn short(id: impl std::borrow::Borrow<Uuid>) -> String {
    id.borrow().simple().to_string().split_off(24)
}

/// An error as a page.
#[derive(Template)]
#[template(path = "sorry.html")]
struct Sorry {
    status: StatusCode,
    text: String,
}

impl<E: Into<Error>> From<E> for Sorry {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = error.problem().status();
        let text = match error {
            Error::Flow(onceflow::Error::TokenRejected) => {
                "this form has expired; reload it".into()
            }
            Error::Flow(_) => "that could not be done just now".into(),
            error => error.to_string(),
        };
        Self { status, text }
    }
}

impl IntoResponse for Sorry {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

/// One browser can be a customer and on the staff at once.
struct Visitor {
    customer: Option<Uuid>,
    is_staff: bool,
}

impl Visitor {
    /// A stranger has no orders.
    fn caller(&self) -> Result<Caller> {
        let staff = self.is_staff.then_some(Caller::Staff);
        (staff.or(self.customer.map(Caller::Customer))).ok_or(Error::NotFound("order"))
    }

    fn staff(&self) -> Result<()> {
        self.is_staff
            .then_some(())
            .ok_or(Error::Forbidden("the staff"))
    }

    fn customer(&self) -> Result<Uuid> {
        self.customer
            .ok_or(Error::Forbidden("a customer whose browser keeps cookies"))
    }
}

impl FromRequestParts<App> for Visitor {
    type Rejection = Sorry;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Sorry> {
        let jar = CookieJar::from_headers(&request.headers);
        let cookie = |name| jar.get(name).map(Cookie::value);
        let mut visitor = Self {
            customer: None,
            is_staff: false,
        };
        for token in [cookie("customer"), cookie("staff"), auth::bearer(request)]
            .into_iter()
            .flatten()
        {
            match Caller::with_token(app, token).await? {
                Some(Caller::Customer(id)) => visitor.customer = Some(id),
                Some(Caller::Staff) => visitor.is_staff = true,
                None => {}
            }
        }
        Ok(visitor)
    }
}

fn cookie(name: &'static str, token: String, request: &HeaderMap) -> Cookie<'static> {
    let is_https = request
        .get("x-forwarded-proto")
        .is_some_and(|scheme| scheme == "https");
    let cookie = Cookie::build((name, token)).path("/").http_only(true);
    cookie.same_site(SameSite::Lax).secure(is_https).build()
}
