//! Submit tokens in requests.

use std::collections::HashMap;

use axum::http::Method;
use axum::response::Redirect;
use axum::{Form, Router, routing::post};
use onceflow::guard::Tokens;
use onceflow::http::Submitted;
use onceflow::{Error, Tx};

use super::app::*;
use crate::support::Db;

on_each_database!(a_token_comes_from_a_field_or_a_header);

async fn a_token_comes_from_a_field_or_a_header(db: &Db) {
    let (flow, tokens) = (db.flow.clone(), Tokens::new(&db.flow.leases()));
    let token = tokens.issue("ada").await.unwrap();
    let checkout =
        async move |Submitted(token, Form(form)): Submitted<Form<HashMap<String, String>>>| {
            let place = async |_: &Tx| Ok::<_, Error>(format!("/orders/{}", form["sku"]));
            let order = flow.submit(&tokens, "ada", &token, &(), place).await?;
            Ok::<_, Error>(Redirect::to(&order.value))
        };
    let client = serve(Router::new().route("/", post(checkout))).await;
    let form = |body: &str| {
        let call = client.request(Method::POST, "/");
        call.body(
            "application/x-www-form-urlencoded; charset=UTF-8",
            body.to_owned(),
        )
    };

    form("sku=tea")
        .send()
        .await
        .assert_problem(400, "token_missing");
    form("sku=tea&submit_token=x")
        .send()
        .await
        .assert_problem(422, "token_rejected");
    let oversized = form(&format!("submit_token={token}&sku={}", "x".repeat(2 << 20)));
    assert_eq!(oversized.send().await.status, 413);
    for call in [
        form(&format!("sku=tea&submit_token={token}")),
        form("sku=coffee").with("submit-token", &token),
    ] {
        assert_eq!(call.send().await.headers["location"], "/orders/tea");
    }
}
