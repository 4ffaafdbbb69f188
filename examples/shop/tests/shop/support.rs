//! Processes, databases and clients that clean up after themselves.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use sea_orm::{ConnectionTrait, Database};
use serde_json::{Value, json};
use shop::Shop;
use shop::provider::Secret;
use shop::sandbox::Ledger;
use tempfile::TempDir;
use uuid::Uuid;

pub const STAFF: &str = "staff-token-for-tests";
pub const SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZSBzaG9wJ3MgdGVzdHM=";
pub const PRICE: i64 = 1000;
pub const STOCK: i64 = 20;

/// The binary, untouched by the caller's settings.
pub fn shop(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shop"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SHOP_") {
            command.env_remove(name);
        }
    }
    command.args(args.split_whitespace());
    command
}

pub struct Process {
    pub child: Child,
    /// What it printed, up to the line that says that it is ready.
    pub printed: Vec<String>,
}

impl Process {
    pub fn start(command: &mut Command, ready: &str) -> Self {
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("it is installed");
        // The test harness captures this thread's output, and shows it only if the test fails.
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        std::thread::spawn(|| {
            log.map_while(Result::ok)
                .for_each(|line| eprintln!("{line}"))
        });
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut process = Self {
            child,
            printed: Vec::new(),
        };
        while !process
            .printed
            .last()
            .is_some_and(|line| line.contains(ready))
        {
            process
                .printed
                .push(lines.next().expect("it starts").unwrap());
        }
        std::thread::spawn(move || lines.count());
        process
    }

    pub fn serve(database: &str, provider: &str, flags: &str) -> Self {
        let mut command = shop(&format!(
            "serve --listen 127.0.0.1:0 --provider {provider} --staff-token {STAFF} --webhook-secret {SECRET} {flags}"
        ));
        Self::start(command.args(["--database", database]), "listening on")
    }

    pub fn sandbox(address: &str, faults: &str) -> Self {
        let mut provider = shop(&format!("provider --listen {address} --lose 1 {faults}"));
        Self::start(&mut provider, "listening on")
    }

    pub fn after(&self, label: &str) -> &str {
        self.printed
            .iter()
            .find_map(|line| line.split_once(label))
            .unwrap()
            .1
    }

    pub fn url(&self) -> &str {
        self.after("listening on ")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// An empty database: on the server that an environment variable names, or else a SQLite file.
pub struct Scratch {
    pub url: String,
    server: Option<(String, String)>,
    folder: TempDir,
}

impl Scratch {
    pub fn new(variable: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = variable.map(|name| (env(name), format!("shop_{}", Uuid::new_v4().simple())));
        let url = match &server {
            Some((url, name)) => {
                administer(url, format!("CREATE DATABASE {name}"));
                format!("{}/{name}", url.rsplit_once('/').unwrap().0)
            }
            None => format!("sqlite://{}/shop.db", folder.path().display()),
        };
        Self {
            url,
            server,
            folder,
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some((url, name)) = &self.server {
            let force = if url.starts_with("postgres") {
                " WITH (FORCE)"
            } else {
                ""
            };
            administer(url, format!("DROP DATABASE {name}{force}"));
        }
    }
}

pub fn env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

fn administer(url: &str, sql: String) {
    let run = async {
        Database::connect(url)
            .await?
            .execute_unprepared(&sql)
            .await
            .map(drop)
    };
    let run = || tokio::runtime::Runtime::new().unwrap().block_on(run);
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap()
        .unwrap();
}

/// Another process gives no signal, so this asks until it has an answer.
pub async fn eventually<T>(what: &str, ask: impl AsyncFn() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "never happened: {what}"
        );
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub fn client() -> reqwest::Client {
    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(120));
    client
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    pub fn field(&self, name: &str) -> String {
        self.json[name].as_str().unwrap().to_owned()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

pub async fn send(request: RequestBuilder) -> Reply {
    let reply = request.send().await.unwrap();
    let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
    let text = reply.text().await.unwrap();
    let json = serde_json::from_str(&text).unwrap_or_default();
    Reply {
        status,
        headers,
        text,
        json,
    }
}

/// A shop that sells `tea` and has one customer. Its provider loses every webhook, so that each
/// test sends its own.
pub struct Site {
    pub server: Process,
    /// The sandbox, unless it is down or the shop uses Stripe.
    pub provider: Option<Process>,
    pub database: Scratch,
    pub http: reqwest::Client,
    pub ada: String,
}

impl Site {
    pub async fn new() -> Self {
        Self::with(None, "", "").await
    }

    pub async fn with(database: Option<&str>, flags: &str, faults: &str) -> Self {
        let (provider, database) = (
            Process::sandbox("127.0.0.1:0", faults),
            Scratch::new(database),
        );
        let server = Process::serve(&database.url, provider.url(), flags);
        Self::of(server, Some(provider), database).stocked().await
    }

    pub fn of(server: Process, provider: Option<Process>, database: Scratch) -> Self {
        Self {
            server,
            provider,
            database,
            http: client(),
            ada: String::new(),
        }
    }

    pub async fn stocked(mut self) -> Self {
        self.ada = self.customer().await;
        self.stock_up("tea", STOCK).await;
        self
    }

    pub fn provider_url(&self) -> &str {
        self.provider.as_ref().unwrap().url()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}{path}", self.server.url()))
    }

    pub fn keyed(&self, token: &str, path: &str, key: impl ToString) -> RequestBuilder {
        let request = self.request(Method::POST, path).bearer_auth(token);
        request.header("idempotency-key", key.to_string())
    }

    pub async fn get(&self, token: &str, path: &str) -> Reply {
        send(self.request(Method::GET, path).bearer_auth(token)).await
    }

    pub async fn post(&self, token: &str, path: &str, body: Value) -> Reply {
        send(self.keyed(token, path, Uuid::new_v4()).json(&body)).await
    }

    /// POSTs to one of an order's paths.
    pub async fn act(&self, token: &str, order: &str, action: &str) -> Reply {
        send(self.keyed(
            token,
            &format!("/api/orders/{order}/{action}"),
            Uuid::new_v4(),
        ))
        .await
    }

    pub async fn customer(&self) -> String {
        send(self.request(Method::POST, "/api/customers"))
            .await
            .is(201)
            .field("token")
    }

    pub async fn stock_up(&self, sku: &str, stock: i64) {
        self.offer(sku, PRICE, stock).await;
    }

    pub async fn offer(&self, sku: &str, price_cents: i64, stock: i64) {
        let request = self.request(Method::PUT, &format!("/api/products/{sku}"));
        let offer = json!({ "price_cents": price_cents, "stock": stock });
        send(request.bearer_auth(STAFF).json(&offer)).await.is(200);
    }

    pub async fn stock(&self) -> Value {
        self.get("", "/api/products/tea").await.is(200).json["stock"].take()
    }

    /// One tea for Ada.
    pub async fn order(&self) -> String {
        let basket = json!({ "sku": "tea", "quantity": 1 });
        self.post(&self.ada, "/api/orders", basket)
            .await
            .is(201)
            .field("id")
    }

    /// Starts a payment, and waits until the provider has been asked to charge it.
    pub async fn attempt(&self, order: &str) -> String {
        let started = self.act(&self.ada, order, "payments").await;
        let payment = started.is(202).field("id");
        let url = format!("{}/charges/{payment}", self.provider_url());
        let is_known = async || (send(self.http.get(&url)).await.status == 200).then_some(());
        eventually("the provider has the charge", is_known).await;
        payment
    }

    /// The ids of an order and of the payment that paid it.
    pub async fn paid_order(&self) -> (String, String) {
        let order = self.order().await;
        let payment = self.attempt(&order).await;
        self.tell("captured", &payment).await.is(200);
        (order, payment)
    }

    pub async fn refund(&self, order: &str, cents: i64) -> Reply {
        let path = format!("/api/orders/{order}/refunds");
        self.post(STAFF, &path, json!({ "amount_cents": cents }))
            .await
    }

    pub async fn read(&self, order: &str) -> Value {
        self.get(STAFF, &format!("/api/orders/{order}"))
            .await
            .is(200)
            .json
    }

    /// Waits until a field of the order's JSON, such as `/state`, has this value.
    pub async fn reaches(&self, order: &str, pointer: &str, value: &str) {
        let has_it = async || (self.read(order).await.pointer(pointer)? == value).then_some(());
        eventually(value, has_it).await;
    }

    pub async fn webhook(&self, headers: HeaderMap, body: &str) -> Reply {
        let request = self.request(Method::POST, "/webhooks/provider");
        send(request.headers(headers).body(body.to_owned())).await
    }

    /// Sends a signed webhook with a new id.
    pub async fn tell(&self, news: &str, payment: &str) -> Reply {
        let body = json!({ "type": format!("payment.{news}"), "payment_id": payment }).to_string();
        let headers = sign(
            SECRET,
            &Uuid::new_v4().to_string(),
            SystemTime::now(),
            &body,
        );
        self.webhook(headers, &body).await
    }

    /// The shop's database, from this process.
    pub async fn open(&self) -> Shop {
        let flow = onceflow::Flow::connect(&self.database.url).await.unwrap();
        Shop::new(flow, Default::default()).unwrap()
    }

    pub async fn wait_for_a_failing_charge(&self) {
        let payments = self.open().await.payments;
        let fails = async || (payments.effect_backlog().await.unwrap().failing > 0).then_some(());
        eventually("a failing charge", fails).await;
    }

    pub async fn wait_for_the_outbox(&self) {
        let shop = self.open().await;
        let is_idle = async || (!shop.has_pending_effects().await.unwrap()).then_some(());
        eventually("an empty outbox", is_idle).await;
    }

    /// Waits until every effect is delivered, and gives the provider's ledger.
    pub async fn settle(&self) -> Ledger {
        self.wait_for_the_outbox().await;
        Ledger::fetch(self.provider_url()).await.unwrap()
    }

    /// What the provider has captured for each charge that it was asked for, smallest first.
    pub async fn charges(&self) -> Vec<i64> {
        let is_done = async || Some(self.settle().await).filter(|ledger| ledger.busy == 0);
        let accounts = eventually("an idle provider", is_done).await.accounts;
        let mut charges = Vec::from_iter(accounts.values().map(|it| it.captured_cents));
        charges.sort_unstable();
        charges
    }

    /// What the provider has paid back, once everything is delivered.
    pub async fn returned(&self, payment: &str) -> i64 {
        self.settle().await.accounts[&payment.parse().unwrap()].refunded_cents
    }
}

pub fn sign(secret: &str, id: &str, time: SystemTime, body: &str) -> HeaderMap {
    Secret::new(secret).unwrap().sign(id, time, body).unwrap()
}
