//! onceflow's console, behind the staff's sign-in.

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use onceflow::Workflow;
use onceflow_console::{Console, Operator};
use uuid::Uuid;

use crate::domain::{order::Orders, payment::Payments, refund::Refunds};
use crate::web::App;
use crate::web::pages::link;
use crate::web::pages::visitor::Staff;

pub const HOME: &str = "/staff/console";
pub const ORDERS: &str = "/staff/console/workflow?workflow=order";

pub fn router(app: &App) -> Router<App> {
    let (flow, app) = (&app.shop.flow, app.clone());
    let authorize = move |mut request: Parts| {
        let app = app.clone();
        async move {
            let staff = Staff::from_request_parts(&mut request, &app).await;
            staff.map(|staff| Operator::writer(staff.who()))
        }
    };
    Console::new(flow, authorize)
        .home("Shop", "/staff")
        .document_link(in_shop)
        .mount(HOME)
}

/// The address of a document's whole story.
pub fn in_console(workflow: &str, id: &Uuid) -> String {
    let query = [("workflow", workflow), ("id", &id.to_string())];
    link(&format!("{HOME}/document"), query)
}

/// The address of the shop's own page for a document.
fn in_shop(workflow: &str, id: &str) -> Option<String> {
    match workflow {
        Orders::NAME => Some(format!("/orders/{id}")),
        Payments::NAME => Some(format!("/staff/payments/{id}/refund")),
        Refunds::NAME => Some(format!("/staff/refunds/{id}")),
        _ => None,
    }
}
