//! The shop on Stripe. Nothing here reaches Stripe itself: every address is on loopback.

mod answers;
mod localstripe;

use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use tokio::time::timeout;

use crate::support::{Process, STAFF, Scratch, Site, shop};

const SECRET_KEY: &str = "sk_test_for_the_shop";
const WEBHOOK_SECRET: &str = "whsec_a_signing_secret_for_tests";

fn serve(database: &Scratch, api: &str) -> Command {
    let mut command = shop(&format!(
        "serve --listen 127.0.0.1:0 --staff-token {STAFF} --stripe-secret-key {SECRET_KEY} \
         --stripe-publishable-key pk_test_for_browsers --stripe-webhook-secret {WEBHOOK_SECRET} \
         --stripe-api {api} --stripe-js {api}/js.stripe.com/v3/"
    ));
    command.args(["--database", &database.url]);
    command
}

async fn start(mut command: Command, database: Scratch) -> Site {
    let server = Process::start(&mut command, "listening on");
    Site::of(server, None, database).stocked().await
}

#[tokio::test]
async fn a_database_whose_orders_the_sandbox_paid_is_refused() {
    let database = Scratch::new(None);
    let mut demo = shop(&format!("serve --listen 127.0.0.1:0 --staff-token {STAFF}"));
    demo.args(["--database", &database.url]);
    let site = start(demo, database).await;
    let order = site.order().await;
    site.act(&site.ada, &order, "payments").await.is(202);
    site.reaches(&order, "/state", "paid").await;

    is_refused(serve_unanswered(&site.database).0).await;
}

#[tokio::test]
async fn live_keys_are_refused_where_test_keys_have_been() {
    let database = Scratch::new(None);
    let (mut testing, _api) = serve_unanswered(&database);
    drop(Process::start(&mut testing, "listening on"));
    let mut live = shop("");
    let to_live = |arg: &std::ffi::OsStr| arg.to_str().unwrap().replace("k_test_", "k_live_");
    live.args(testing.get_args().map(to_live));
    is_refused(live).await;
}

/// A shop whose Stripe is a port of this test's, at which nothing answers.
fn serve_unanswered(database: &Scratch) -> (Command, TcpListener) {
    let api = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", api.local_addr().unwrap());
    (serve(database, &url), api)
}

async fn is_refused(serve: Command) {
    let mut serve = tokio::process::Command::from(serve);
    let stopped = timeout(Duration::from_secs(120), serve.kill_on_drop(true).output());
    let said = stopped.await.expect("it does not serve").unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains("another --database"), "{said}");
}
