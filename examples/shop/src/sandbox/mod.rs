//! `shop provider`: a payment provider to test against, with faults on request.
//!
//! It shares no logic with the shop, and it does not protect it: a second key is a second charge,
//! and any refund is paid. The ledger shows what was asked, and the audit judges it.

mod command;
mod journal;
mod webhooks;

pub use command::{Args, Faults, run};

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use onceflow::Flow;
use rand::random_bool;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::provider::{Charge, ChargeState, Secret, Transfer};

/// The ledger is in memory.
const MAX_KEYS: usize = 1_000_000;

/// What `GET /ledger` answers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub accounts: HashMap<Uuid, Account>,
    /// Charges whose webhooks are still to be sent.
    pub busy: usize,
    /// How often each fault has happened.
    pub faults: std::collections::BTreeMap<String, u64>,
    /// How long the shop took to answer each webhook.
    pub webhook_micros: Vec<u64>,
}

/// One payment's money.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub state: Option<ChargeState>,
    pub captured_cents: i64,
    pub refunded_cents: i64,
}

impl Ledger {
    pub async fn fetch(provider: &str) -> reqwest::Result<Self> {
        let request = crate::args::client()?.get(format!("{provider}/ledger"));
        request.send().await?.error_for_status()?.json().await
    }

    /// Throws the dice for a fault, and counts it.
    fn strikes(&mut self, fault: &str, chance: f64) -> bool {
        let strikes = random_bool(chance);
        if strikes {
            *self.faults.entry(fault.into()).or_default() += 1;
        }
        strikes
    }
}

#[derive(Default)]
struct Books {
    ledger: Ledger,
    replies: HashMap<String, (Kind, Transfer, StatusCode)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Charge,
    Refund,
}

struct Sandbox {
    faults: Faults,
    shops: Vec<String>,
    secret: Secret,
    client: reqwest::Client,
    books: Mutex<Books>,
    /// The database that holds the journal, if there is one.
    journal: Option<Flow>,
}

/// The sandbox inside `shop serve`. It has no faults, and it remembers what it did before a restart.
pub async fn built_in(flow: &Flow, shop: String, secret: Secret) -> anyhow::Result<Router> {
    Ok(router(Sandbox {
        books: Mutex::new(journal::read(flow).await?),
        journal: Some(flow.clone()),
        ..Sandbox::new(Faults::default(), vec![shop], secret)?
    }))
}

fn router(sandbox: Sandbox) -> Router {
    let transfer = |kind| {
        post(
            async move |State(sandbox): State<Arc<Sandbox>>, headers: HeaderMap, Json(transfer)| {
                sandbox.transfer(kind, &headers, transfer).await
            },
        )
    };
    Router::new()
        .route("/charges", transfer(Kind::Charge))
        .route("/refunds", transfer(Kind::Refund))
        .route("/charges/{payment_id}", get(charge))
        .route("/ledger", get(ledger))
        .with_state(Arc::new(sandbox))
}

async fn charge(State(sandbox): State<Arc<Sandbox>>, Path(id): Path<Uuid>) -> Response {
    match sandbox
        .books()
        .ledger
        .accounts
        .get(&id)
        .and_then(|account| account.state)
    {
        Some(state) => Json(Charge { state }).into_response(),
        None => (
            StatusCode::NOT_FOUND,
            Json(serde_json::json!({ "state": "unknown" })),
        )
            .into_response(),
    }
}

async fn ledger(State(sandbox): State<Arc<Sandbox>>) -> Json<Ledger> {
    Json(sandbox.books().ledger.clone())
}

impl Sandbox {
    /// Each webhook goes to one of the `shops`, at random.
    fn new(faults: Faults, shops: Vec<String>, secret: Secret) -> reqwest::Result<Self> {
        Ok(Self {
            faults,
            shops,
            secret,
            client: crate::args::client()?,
            books: Mutex::default(),
            journal: None,
        })
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn transfer(
        self: Arc<Self>,
        kind: Kind,
        headers: &HeaderMap,
        transfer: Transfer,
    ) -> Response {
        let Some(key) = headers
            .get("idempotency-key")
            .and_then(|key| key.to_str().ok())
            .filter(|key| key.len() <= 255)
        else {
            let why = "send an Idempotency-Key of up to 255 bytes";
            return (StatusCode::BAD_REQUEST, why).into_response();
        };
        if !(1..=crate::web::MAX_AMOUNT_CENTS).contains(&transfer.amount_cents) {
            return (
                StatusCode::UNPROCESSABLE_ENTITY,
                "amount_cents is out of range",
            )
                .into_response();
        }
        if let Some(flow) = &self.journal
            && let Err(error) = journal::write(flow, key, kind, transfer).await
        {
            return error.into_response();
        }
        let Books { ledger, replies } = &mut *self.books();
        let status = match replies.get(key) {
            Some(&(k, t, status)) if (k, t) == (kind, transfer) => status,
            Some(_) => StatusCode::UNPROCESSABLE_ENTITY,
            None if replies.len() >= MAX_KEYS => StatusCode::INSUFFICIENT_STORAGE,
            None => {
                let status = match kind {
                    Kind::Charge => self.charge(ledger, transfer),
                    Kind::Refund => self.refund(ledger, transfer),
                };
                replies.insert(key.into(), (kind, transfer, status));
                status
            }
        };
        if ledger.strikes("replies dropped", self.faults.drop_replies) {
            // A body that fails makes the server hang up.
            let broken = async { Err::<String, _>(std::io::Error::other("dropped")) };
            let body = Body::from_stream(futures_util::stream::once(broken));
            return (StatusCode::GATEWAY_TIMEOUT, body).into_response();
        }
        status.into_response()
    }

    fn charge(self: &Arc<Self>, ledger: &mut Ledger, transfer: Transfer) -> StatusCode {
        use ChargeState::{Authorized, Captured, Failed, Pending};

        let is_declined = ledger.strikes("charges declined", self.faults.decline);
        let (state, status, course) = match (is_declined, random_bool(0.5)) {
            (false, true) => (Pending, StatusCode::ACCEPTED, vec![Authorized, Captured]),
            (false, false) => (Pending, StatusCode::ACCEPTED, vec![Captured]),
            (true, true) => (Pending, StatusCode::ACCEPTED, vec![Authorized, Failed]),
            (true, false) => (Failed, StatusCode::PAYMENT_REQUIRED, vec![]),
        };
        let revives = is_declined && ledger.strikes("charges revived", self.faults.revive);
        ledger
            .accounts
            .entry(transfer.payment_id)
            .or_default()
            .state = Some(state);
        ledger.busy += 1;
        tokio::spawn(self.clone().run_course(transfer, course, revives));
        status
    }

    fn refund(&self, ledger: &mut Ledger, transfer: Transfer) -> StatusCode {
        if ledger.strikes("refunds declined", self.faults.decline_refunds) {
            return StatusCode::PAYMENT_REQUIRED;
        }
        let account = ledger.accounts.entry(transfer.payment_id).or_default();
        account.refunded_cents += transfer.amount_cents;
        StatusCode::OK
    }
}
