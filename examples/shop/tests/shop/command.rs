//! Starting and stopping.

use reqwest::Client;
use sea_orm::ConnectionTrait;
use serde_json::json;
use shop::sandbox::Ledger;

use crate::support::{PRICE, Process, STAFF, Scratch, Site, client, eventually, send, shop};

#[tokio::test]
async fn with_no_settings_it_sells_and_stops_cleanly() {
    let (folder, http): (_, Client) = (tempfile::tempdir().unwrap(), client());
    let start = || {
        Process::start(
            shop("serve --listen 127.0.0.1:0").current_dir(&folder),
            "listening on",
        )
    };
    let mut first = start();
    let url = first.url();
    let token = send(http.post(format!("{url}/api/customers")))
        .await
        .field("token");
    let post = |path: String| {
        http.post(format!("{url}{path}"))
            .bearer_auth(&token)
            .header("idempotency-key", path)
    };
    let basket = json!({ "sku": "teapot", "quantity": 1 });
    let order = send(post("/api/orders".into()).json(&basket))
        .await
        .is(201)
        .field("id");
    send(post(format!("/api/orders/{order}/payments")))
        .await
        .is(202);
    let is_paid = async |server: &Process| {
        let request = http.get(format!("{}/api/orders/{order}", server.url()));
        send(request.bearer_auth(server.after("staff token: ")))
            .await
            .json["state"]
            == "paid"
    };
    eventually("the sandbox pays", async || {
        is_paid(&first).await.then_some(())
    })
    .await;

    let terminate = format!("kill -TERM {}", first.child.id());
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &terminate])
            .status()
            .unwrap()
            .success()
    );
    assert!(first.child.wait().unwrap().success());
    let second = start();
    assert!(is_paid(&second).await);
    for secret in ["staff token: ", "webhook secret: "] {
        assert_ne!(first.after(secret), second.after(secret));
    }
}

#[tokio::test]
async fn a_restart_does_not_strand_the_built_in_sandboxs_payments() {
    let database = Scratch::new(None);
    let start = || {
        let mut serve = shop(&format!("serve --listen 127.0.0.1:0 --staff-token {STAFF}"));
        Process::start(serve.args(["--database", &database.url]), "listening on")
    };
    let first = Site::of(start(), None, Scratch::new(None)).stocked().await;
    let db = sea_orm::Database::connect(&database.url).await.unwrap();
    // The webhook cannot be applied, so the sandbox still has it to send when the process is killed.
    let deaf =
        "CREATE TRIGGER deaf BEFORE UPDATE ON payments BEGIN SELECT RAISE(FAIL, 'deaf'); END";
    db.execute_unprepared(deaf).await.unwrap();
    let order = first.order().await;
    first.act(&first.ada, &order, "payments").await.is(202);
    let flow = onceflow::Flow::connect(&database.url).await.unwrap();
    let books = shop::Shop::new(flow, Default::default()).unwrap();
    let is_sent = async || (!books.has_pending_effects().await.unwrap()).then_some(());
    eventually("the sandbox has the charge", is_sent).await;
    assert_eq!(first.read(&order).await["payments"][0]["state"], "pending");
    drop(first);
    db.execute_unprepared("DROP TRIGGER deaf").await.unwrap();

    let second = Site::of(start(), None, database);
    second.reaches(&order, "/state", "paid").await;
    let ledger = Ledger::fetch(second.server.after("sandbox provider: ")).await;
    let report = shop::audit::check(&books, Some(&ledger.unwrap())).await;
    assert_eq!(report.unwrap().ledger_cents, Some((PRICE.into(), 0)));
}

#[test]
fn a_bad_setting_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (args, named) in [
        ("serve --webhook-secret whsec_", "--webhook-secret"),
        ("serve --webhook-secret not-base64!", "--webhook-secret"),
        // 23 bytes.
        (
            "serve --webhook-secret whsec_aHVudGVyMmh1bnRlcjJodW50ZXIyISE=",
            "at least 24 bytes",
        ),
        (
            "serve --stripe-secret-key sk_hunter2",
            "--stripe-publishable-key",
        ),
        (
            "serve --stripe-secret-key sk_hunter2 --stripe-publishable-key sk_hunter2",
            "--stripe-publishable-key",
        ),
        (
            "serve --stripe-secret-key sk_hunter2 --provider http://127.0.0.1",
            "--provider",
        ),
        ("serve --stripe-publishable-key pk_1", "--stripe-secret-key"),
        ("serve --stripe-api http://stripe.invalid", "https://"),
        ("serve --staff-token=", "--staff-token"),
        ("serve --unpaid-after 0s", "--unpaid-after"),
        ("serve --provider localhost", "--provider"),
        (
            "serve --listen 127.0.0.1:0 --database oracle://ada:hunter2@127.0.0.1",
            "--database",
        ),
        ("provider --lose 2", "--lose"),
        ("storm --staff-token t --orders 0", "--orders"),
        ("audit", "--database"),
    ] {
        let output = shop(args).current_dir(&folder).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains(named) && !said.contains("hunter2"),
            "{args}: {said}"
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
