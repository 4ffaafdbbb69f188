//! A small service, and a client for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::any};
use onceflow::http::{DownstreamKey, Final, IdempotencyLayer};
use onceflow::{Flow, Result, Tx};
use sea_orm::ConnectionTrait;
use tokio::sync::Semaphore;

use crate::support::Db;

pub const CREATE_WRITES: &str = "CREATE TABLE writes (n INT)";

/// The scope is the `user` header.
pub fn layer(flow: &Flow) -> IdempotencyLayer {
    let user = |request: &Parts| Some(request.headers.get("user")?.to_str().ok()?.to_owned());
    IdempotencyLayer::new(flow, user)
}

pub async fn serve(routes: Router) -> Client {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::of(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    client
}

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    http: reqwest::Client,
}

impl Client {
    pub fn of(address: SocketAddr) -> Self {
        let http = reqwest::Client::builder().no_proxy();
        let http = http
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        Self { address, http }
    }

    pub fn request(&self, method: Method, path: &str) -> Call {
        let request = self
            .http
            .request(method, format!("http://{}{path}", self.address));
        Call(request, HeaderMap::new())
    }

    /// From the user `ada`.
    pub fn post(&self, path: &str, key: &str) -> Call {
        let call = self.request(Method::POST, path).with("user", "ada");
        call.with("idempotency-key", key)
    }
}

pub struct Call(pub reqwest::RequestBuilder, HeaderMap);

impl Call {
    /// Sets or replaces a header.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.1
            .insert(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        self
    }

    pub fn body(self, content_type: &str, body: impl Into<reqwest::Body>) -> Self {
        Self(self.0.body(body), self.1).with("content-type", content_type)
    }

    pub async fn try_send(self) -> reqwest::Result<Answer> {
        let (client, request) = self.0.build_split();
        let mut request = request?;
        for (name, value) in &self.1 {
            request.headers_mut().append(name, value.clone());
        }
        let response = client.execute(request).await?;
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await?,
        })
    }

    pub async fn send(self) -> Answer {
        self.try_send().await.unwrap()
    }

    /// Sends it in the background.
    pub fn start(self) -> tokio::task::JoinHandle<Answer> {
        tokio::spawn(self.send())
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    /// The status, and whether it is a replay.
    pub fn gist(&self) -> (u16, bool) {
        let replayed = self.headers.get("idempotent-replayed");
        (self.status, replayed.is_some_and(|value| value == "true"))
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let body = self.json();
        assert_eq!(
            (&body["status"], &body["code"]),
            (&status.into(), &code.into())
        );
        let retry = self.headers.contains_key("retry-after");
        assert_eq!(retry, matches!(status, 409 | 503));
        assert_eq!(self.headers.contains_key("www-authenticate"), status == 401);
    }
}

/// Shows what the handlers do, and holds those that were told to wait.
pub struct Probe {
    runs: AtomicUsize,
    waiting: Semaphore,
    gate: Semaphore,
}

impl Probe {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            runs: AtomicUsize::new(0),
            waiting: Semaphore::new(0),
            gate: Semaphore::new(0),
        })
    }

    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub async fn until_one_waits(&self) {
        self.waiting.acquire().await.unwrap().forget();
    }

    pub fn let_one_go(&self) {
        self.gate.add_permits(1);
    }

    /// Obeys the words of the `do` header, which is no part of a fingerprint.
    async fn obey(&self, headers: &HeaderMap, body: String) -> Response {
        let run = self.runs.fetch_add(1, SeqCst) + 1;
        let headers_out = axum::response::AppendHeaders([
            ("set-cookie", "session=secret".to_owned()),
            ("location", format!("/orders/{run}")),
            ("link", "<a>".into()),
        ]);
        let mut response = (StatusCode::CREATED, headers_out, body).into_response();
        let latin1 = HeaderValue::from_bytes(b"<\xe9>").unwrap();
        response.headers_mut().append("link", latin1);
        let words = headers
            .get("do")
            .map_or("", |words| words.to_str().unwrap());
        for word in words.split_whitespace() {
            match word {
                "wait" => {
                    self.waiting.add_permits(1);
                    self.gate.acquire().await.unwrap().forget();
                }
                "panic" => panic!("told to"),
                "final" => response = Final(response).into_response(),
                "flood" => *response.body_mut() = vec![0xff; (1 << 20) + 1].into(),
                "binary" => *response.body_mut() = [0, 0xff].repeat(250_000).into(),
                status => *response.status_mut() = status.parse().unwrap(),
            }
        }
        response
    }

    /// Each request inserts a row into `writes`.
    pub fn writing(self: &Arc<Self>, layer: IdempotencyLayer) -> Router {
        async fn write(
            State(probe): State<Arc<Probe>>,
            tx: Tx,
            headers: HeaderMap,
        ) -> Result<Response> {
            tx.execute_unprepared("INSERT INTO writes VALUES (1)")
                .await?;
            Ok(probe.obey(&headers, "written".into()).await)
        }
        let route = any(write).get(async || "read");
        Router::new()
            .route("/{*path}", route)
            .layer(layer)
            .with_state(self.clone())
    }

    /// Each request is answered with its downstream key.
    pub fn calling(self: &Arc<Self>, layer: IdempotencyLayer) -> Router {
        async fn call(
            State(probe): State<Arc<Probe>>,
            key: DownstreamKey,
            headers: HeaderMap,
        ) -> Response {
            probe.obey(&headers, key.0).await
        }
        Router::new()
            .route("/{*path}", any(call))
            .layer(layer)
            .with_state(self.clone())
    }
}

pub async fn writing_service(db: &Db) -> (Client, Arc<Probe>) {
    db.execute(CREATE_WRITES).await;
    let probe = Probe::new();
    (serve(probe.writing(layer(&db.flow))).await, probe)
}
