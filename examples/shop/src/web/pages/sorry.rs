//! An error as a page.

use askama::Template;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use crate::web::error::Error;

#[derive(Template)]
#[template(path = "sorry.html")]
pub struct Sorry {
    status: StatusCode,
    text: String,
    /// The label and the address of a link that helps.
    way_on: Option<(&'static str, String)>,
}

impl Sorry {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self {
            status,
            text: text.into(),
            way_on: None,
        }
    }

    pub fn offering(mut self, label: &'static str, address: String) -> Self {
        self.way_on = Some((label, address));
        self
    }
}

impl<E: Into<Error>> From<E> for Sorry {
    fn from(error: E) -> Self {
        let error = error.into();
        let text = match &error {
            Error::Flow(_) => "That could not be done just now. Please try again.".into(),
            error => format!("{error}."),
        };
        Self::new(error.problem().status(), text)
    }
}

impl IntoResponse for Sorry {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

/// Makes a page of what axum and the layers reject in plain text, in JSON or with no body.
pub async fn as_page(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    let is_page = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if is_page || !response.status().is_client_error() {
        return response;
    }
    let text = match response.status() {
        StatusCode::NOT_FOUND => "There is no such page.",
        StatusCode::METHOD_NOT_ALLOWED => "This address cannot be opened in that way.",
        StatusCode::FORBIDDEN => "That form was sent from another site, so nothing was done.",
        _ => "That address or form is not complete, so nothing was done.",
    };
    Sorry::new(response.status(), text).into_response()
}
