//! The shop on Stripe. Nothing here reaches Stripe itself: every address is on loopback.

mod answers;
mod localstripe;

use std::process::Command;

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
