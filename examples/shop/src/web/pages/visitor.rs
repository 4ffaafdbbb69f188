//! Who is looking at a page, by their cookies.

use axum::extract::FromRequestParts;
use axum::http::{HeaderMap, Method, StatusCode, request::Parts};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use uuid::Uuid;

use super::{Sorry, link};
use crate::domain::{order, payment};
use crate::web::App;
use crate::web::auth::{self, Caller};
use crate::web::error::Error;

pub const CUSTOMER_COOKIE: &str = "customer";
pub const STAFF_COOKIE: &str = "staff";

/// One browser can be a customer and on the staff at once.
#[derive(Default)]
pub struct Visitor {
    pub customer: Option<Uuid>,
    pub staff: Option<Staff>,
}

/// A member of the staff. As an extractor, it sends anyone else to sign in.
#[derive(Clone)]
pub struct Staff {
    /// A script that sends the staff token has no name.
    pub name: Option<String>,
}

impl Staff {
    /// For the history.
    pub fn who(&self) -> String {
        let name = self.name.as_ref();
        name.map_or_else(|| Caller::Staff.name(), |name| format!("staff:{name}"))
    }
}

impl Visitor {
    /// An order that this visitor may see, with its attempts to pay.
    pub async fn order(
        &self,
        app: &App,
        id: Uuid,
    ) -> Result<(order::Model, Vec<payment::Model>), Sorry> {
        let found = match (&self.staff, self.customer) {
            (Some(_), _) => return Ok(Caller::Staff.order_with_payments(app.db(), id).await?),
            (None, Some(customer)) => {
                (Caller::Customer(customer).order_with_payments(app.db(), id)).await
            }
            (None, None) => Err(Error::NotFound("order")),
        };
        found.map_err(|error| match error {
            Error::NotFound(_) => Sorry::new(
                StatusCode::NOT_FOUND,
                "This browser has placed no such order. An order opens in the browser that placed it.",
            )
            .offering("Sign in as staff", sign_in_for(&format!("/orders/{id}"))),
            error => error.into(),
        })
    }
}

impl FromRequestParts<App> for Visitor {
    type Rejection = Sorry;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Sorry> {
        let (jar, mut visitor) = (CookieJar::from_headers(&request.headers), Self::default());
        if let Some(cookie) = jar.get(CUSTOMER_COOKIE) {
            visitor.customer = app.customers.find(app.db(), cookie.value()).await?;
        }
        if let Some(cookie) = jar.get(STAFF_COOKIE) {
            let name = app.staff.name_of(cookie.value()).await?;
            visitor.staff = name.is_some().then_some(Staff { name });
        }
        if let Some(token) = auth::bearer(request) {
            match Caller::with_token(app, token).await? {
                Some(Caller::Customer(id)) => visitor.customer = Some(id),
                Some(Caller::Staff) => visitor.staff = Some(Staff { name: None }),
                None => {}
            }
        }
        Ok(visitor)
    }
}

impl FromRequestParts<App> for Staff {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Response> {
        let visitor = Visitor::from_request_parts(request, app).await;
        if let Some(staff) = visitor.map_err(IntoResponse::into_response)?.staff {
            return Ok(staff);
        }
        if request.method != Method::GET {
            let text = "Only the staff can do that, and you are not signed in. Nothing was done.";
            let sorry = Sorry::new(StatusCode::FORBIDDEN, text);
            let sorry = sorry.offering("Sign in as staff", sign_in_for("/staff"));
            return Err(sorry.into_response());
        }
        // A nested router, such as the console's, sees only the end of the path in `uri`.
        let original = request.extensions.get::<axum::extract::OriginalUri>();
        let uri = original.map_or(&request.uri, |original| &original.0);
        let page = uri.path_and_query().map_or("/staff", |page| page.as_str());
        Err(Redirect::to(&sign_in_for(page)).into_response())
    }
}

fn sign_in_for(page: &str) -> String {
    link("/staff/sign-in", [("next", page)])
}

pub fn cookie(name: &'static str, secret: String, request: &HeaderMap) -> Cookie<'static> {
    let is_https = request
        .get("x-forwarded-proto")
        .is_some_and(|scheme| scheme == "https");
    let cookie = Cookie::build((name, secret)).path("/").http_only(true);
    cookie.same_site(SameSite::Lax).secure(is_https).build()
}
