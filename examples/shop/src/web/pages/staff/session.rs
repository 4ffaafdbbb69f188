//! Signing in and out.

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use serde::Deserialize;

use crate::web::pages::visitor::{STAFF_COOKIE, cookie};
use crate::web::pages::{Page, render, see};
use crate::web::{App, input};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    name: String,
    token: String,
    /// The page that was asked for.
    next: String,
}

#[derive(Template, Default)]
#[template(path = "staff/sign_in.html")]
struct SignIn {
    name: String,
    next: String,
    problem: Option<&'static str>,
}

pub async fn form(Query(Credentials { next, .. }): Query<Credentials>) -> Page {
    render(SignIn {
        next,
        ..SignIn::default()
    })
}

pub async fn sign_in(
    State(app): State<App>,
    headers: HeaderMap,
    Form(Credentials { name, token, next }): Form<Credentials>,
) -> Page {
    let (status, problem) = match input::line(&name, 64) {
        _ if !app.staff.is_opened_by(token.trim()) => {
            (StatusCode::FORBIDDEN, "That is not the staff token.")
        }
        None => (
            StatusCode::UNPROCESSABLE_ENTITY,
            "Enter your name, in up to 64 characters.",
        ),
        Some(name) => {
            let secret = app.staff.sign_in(name).await?;
            let jar = CookieJar::new().add(cookie(STAFF_COOKIE, secret, &headers));
            return Ok((jar, see(within_the_shop(&next))?).into_response());
        }
    };
    let page = SignIn {
        name,
        next,
        problem: Some(problem),
    };
    Ok((status, render(page)?).into_response())
}

/// Anyone can make a link to the sign-in page, so it must not lead on to another site.
fn within_the_shop(next: &str) -> &str {
    let is_ours = next.starts_with("/staff") || next.starts_with("/orders/");
    match is_ours && next.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => next,
        false => "/staff",
    }
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap, jar: CookieJar) -> Page {
    if let Some(cookie) = jar.get(STAFF_COOKIE) {
        app.staff.sign_out(cookie.value()).await?;
    }
    let jar = jar.remove(cookie(STAFF_COOKIE, String::new(), &headers));
    Ok((jar, see("/staff/sign-in")?).into_response())
}
