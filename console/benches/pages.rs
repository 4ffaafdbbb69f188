//! Times every page on 1,000,000 orders with 5,000,000 history rows.
//!
//! `cargo bench -p onceflow-console --bench pages -- URL`, where URL is a PostgreSQL or MariaDB
//! database of its own. An empty one is filled first, which takes some minutes; `--fill` stops there.

#[allow(dead_code, reason = "the library's own tests use the rest")]
#[path = "../../tests/suite/admin/world.rs"]
mod world;

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use onceflow::Flow;
use onceflow_console::{Console, Operator};
use sea_orm::{ConnectionTrait, DbBackend};
use world::{OrderEvent, World};

const ORDERS: i64 = 1_000_000;
/// The history covers the last seven days.
const MICROS_PER_ORDER: i64 = 7 * 86_400 * 1_000_000 / ORDERS;
const WARM_REQUESTS: usize = 20;

#[tokio::main]
async fn main() {
    let Some(url) = std::env::args().find(|argument| argument.contains("://")) else {
        return println!("Give the URL of a PostgreSQL or MariaDB database that it may fill.");
    };
    let flow = Flow::connect(&url).await.unwrap();
    flow.migrate().await.unwrap();
    let world = match flow.db().execute_unprepared("SELECT 1 FROM stock").await {
        Ok(_) => World::on_existing_tables(&flow),
        Err(_) => fill(&flow).await,
    };
    if std::env::args().any(|argument| argument == "--fill") {
        return;
    }
    println!("| page | first answer | all figures in | then: median | slowest |");
    println!("|---|--:|--:|--:|--:|");
    let (order, act) = (id(994_321), "request=1&kind=force&from=paid");
    for (name, page) in [
        ("overview", String::new()),
        ("workflow, last hour", "workflow?workflow=order".into()),
        (
            "workflow, last week",
            "workflow?workflow=order&span=week".into(),
        ),
        (
            "state with 5,000, oldest first",
            "documents?workflow=order&state=paid".into(),
        ),
        (
            "state with 40,000, oldest first",
            "documents?workflow=order&state=shipped".into(),
        ),
        (
            "state with 950,000, by id",
            "documents?workflow=order&state=delivered".into(),
        ),
        ("story", format!("document?workflow=order&id={order}")),
        ("needs a person", "attention".into()),
        ("needs a person: failing", "attention?kind=failing".into()),
        ("search by the start of an id", "search?q=001".into()),
        ("search by key", "search?q=web+654321".into()),
        (
            "search by seq alone",
            "search?q=654321&any_source=yes".into(),
        ),
        ("log", "log".into()),
        (
            "confirmation",
            format!("act?workflow=order&id={order}&{act}"),
        ),
    ] {
        measure(&flow, name, &page).await;
    }

    let events = [OrderEvent::Ship, OrderEvent::Deliver, OrderEvent::Cancel];
    let commands = (991_000..991_050).flat_map(|n| events.clone().map(|event| (id(n), event)));
    let dry_run = async || {
        _ = world
            .orders
            .dry_run(commands.clone())
            .for_anyone()
            .await
            .unwrap()
    };
    let times = time_each(dry_run).await;
    println!(
        "\nA dry run of 3 events for 50 orders: {:.1?}",
        times[times.len() / 2]
    );
}

/// Gives the times, shortest first.
async fn time_each(work: impl AsyncFn()) -> Vec<Duration> {
    let mut times = Vec::new();
    for _ in 0..WARM_REQUESTS {
        let start = Instant::now();
        work().await;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    times
}

/// Each page gets a new console, so that it finds no figure in the cache.
async fn measure(flow: &Flow, name: &str, page: &str) {
    let anyone = async |_| Ok::<_, StatusCode>(Operator::writer("ada"));
    let app: axum::Router = Console::new(flow, anyone).mount("/");
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/{page}", listener.local_addr().unwrap());
    let server = tokio::spawn(axum::serve(listener, app).into_future());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let is_complete = async || {
        let response = client.get(&url).send().await.unwrap();
        let html = response.error_for_status().unwrap().text().await.unwrap();
        !html.contains("data-pending") && !html.contains("waiting\"")
    };

    let start = Instant::now();
    let mut is_done = is_complete().await;
    let first = start.elapsed();
    while !is_done {
        is_done = is_complete().await;
    }
    let complete = start.elapsed();
    let times = time_each(async || assert!(is_complete().await)).await;
    let times = [
        first,
        complete,
        times[times.len() / 2],
        times[times.len() - 1],
    ];
    let cells = times.map(|time| format!("{} ms", time.as_millis()));
    println!("| {name} | {} |", cells.join(" | "));
    server.abort();
}

/// As long as a UUID, and in order of time as a version 7 one is.
fn id(number: i64) -> String {
    format!("{number:08}-0000-7000-8000-000000000000")
}

/// Each order has five history rows, a payment, a receipt, an effect and a timer. The newest 5,000 are
/// unpaid, the 5,000 before them paid, and the 40,000 before those shipped. `orders.state` has no
/// index, which is the worst case.
async fn fill(flow: &Flow) -> World {
    let world = World::new(flow).await;
    let is_postgres = flow.db().get_database_backend() == DbBackend::Postgres;
    let now = flow.now().await.unwrap().timestamp_micros();
    let numbers = |count: i64| match is_postgres {
        true => format!("(SELECT generate_series(CAST(0 AS BIGINT), {count} - 1) AS n) AS numbers"),
        false => format!(
            "(SELECT CAST(seq AS SIGNED) AS n FROM seq_0_to_{}) AS numbers",
            count - 1
        ),
    };
    let (bytes, effect_id, analyse) = match is_postgres {
        true => (
            "CAST(CONCAT(n) AS BYTEA)",
            "CAST(md5(CONCAT(n)) AS UUID)",
            "VACUUM ANALYZE",
        ),
        false => ("CONCAT(n)", "UNHEX(MD5(n))", "ANALYZE TABLE"),
    };
    let id = "CONCAT(LPAD(CONCAT(n), 8, '0'), '-0000-7000-8000-000000000000')";
    let at = format!("{now} - ({ORDERS} - n) * {MICROS_PER_ORDER}");
    let (orders, effect) = (
        numbers(ORDERS),
        r#"'{"SendReceipt":{"address":"12 Rose Lane"}}'"#,
    );
    // How many of the three events that lead to `delivered` an order has had.
    let progress =
        "CASE WHEN n < 950000 THEN 3 WHEN n < 990000 THEN 2 WHEN n < 995000 THEN 1 ELSE 0 END";
    let state = |step: &str| {
        format!(
            "CASE {step} WHEN 1 THEN 'PAID' WHEN 2 THEN 'SHIPPED' WHEN 3 THEN 'DELIVERED' ELSE 'CREATED' END"
        )
    };
    let rows = format!(
        "(SELECT n, k, k - 4 + {progress} AS step FROM \
         (SELECT CAST(FLOOR(n / 5) AS INTEGER) + 0 * n AS n, n % 5 AS k FROM {}) AS split) AS steps",
        numbers(5 * ORDERS)
    );
    let due = "INSERT INTO onceflow_due (queue, document, due_micros, pending, payload, claim, \
        failures, panics, passes, error, at_micros)";
    // Half an hour, so that some are overdue, or else 30 days.
    let timeout = "CASE WHEN n >= 995000 THEN 1800000000 ELSE 2592000000000 END";
    let statements = [
        format!(
            "INSERT INTO orders SELECT {id}, {}, n % 9973, '12 Rose Lane', 2500 FROM {orders}",
            state(progress)
        ),
        format!("INSERT INTO payments SELECT n, 2, {id} FROM {orders}"),
        "CREATE INDEX payments_order ON payments (order_id)".into(),
        format!(
            "INSERT INTO onceflow_history (workflow, document, cause, event, occurrence, from_state, \
             to_state, data, metadata, at_micros) SELECT 'order', {id}, \
             CASE k WHEN 0 THEN 'create' ELSE 'command' END, \
             CASE WHEN k = 0 THEN '' WHEN step < 1 THEN 'readdress' WHEN step = 1 THEN 'pay' \
             WHEN step = 2 THEN 'ship' ELSE 'deliver' END, '', CASE k WHEN 0 THEN '' ELSE {} END, {}, \
             '{{}}', '{{\"request_id\":\"0190a3c27b1e7c55\"}}', {at} + k * 100000 FROM {rows}",
            state("step - 1"),
            state("step"),
        ),
        format!(
            "INSERT INTO onceflow_receipts (source, seq, fingerprint, result, body, at_micros, documents) \
             SELECT 'web', {bytes}, '', 'null', '2', {at}, CONCAT('[[\"order\",\"', {id}, '\"]]') FROM {orders}"
        ),
        format!(
            "INSERT INTO onceflow_delivered (workflow, document, effect_id, outbox_id, effect, fate, \
             emitted_micros, at_micros) SELECT 'order', {id}, {effect_id}, n, {effect}, 'delivered', \
             {at} - n % 50000, {at} FROM {orders}"
        ),
        format!(
            "{due} SELECT 'timers:order', {id}, {at} + {timeout}, 1, '[\"CREATED\",\"expire\"]', \
             0, 0, 0, 0, '', {at} FROM {orders}"
        ),
        format!(
            "INSERT INTO onceflow_outbox (workflow, document, effect_id, effect, delivery, at_micros) \
             SELECT 'order', {id}, {effect_id}, {effect}, 'at_least_once', {at} FROM {orders} WHERE n % 100 = 0"
        ),
        format!(
            "{due} SELECT 'effects:order', {id}, CASE n % 1000 WHEN 0 THEN {} ELSE {now} END, 1, '', \
             0, 3, 0, 0, 'connection refused', {at} FROM {orders} WHERE n % 100 = 0",
            i64::MAX
        ),
        format!(
            "INSERT INTO onceflow_unsettled (workflow, document, event, occurrence, why, data, metadata, \
             at_micros, resolved_micros, resolution) SELECT 'order', {id}, 'pay', {bytes}, \
             'no_compensation', '{{}}', '{{}}', {at}, 0, '' FROM {orders} WHERE n % 1000 = 1"
        ),
        format!(
            "INSERT INTO onceflow_actions SELECT 'order', {id}, CONCAT(n), 'erase', '{{\"action\":\"erase\"}}', \
             'ada', 'asked to', '{{\"result\":\"done\",\"changed\":1}}', {at} FROM {orders} WHERE n % 100 = 2"
        ),
    ];
    let tables = "orders, payments, onceflow_history, onceflow_receipts, onceflow_delivered, \
        onceflow_due, onceflow_outbox, onceflow_unsettled, onceflow_actions";
    for statement in statements
        .into_iter()
        .chain([format!("{analyse} {tables}")])
    {
        flow.db().execute_unprepared(&statement).await.unwrap();
    }
    world
}
