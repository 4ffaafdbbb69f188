//! A shop behind axum on loopback, and the client that reaches it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use onceflow::http::{IdempotencyLayer, RequestKey};
use onceflow::{Flow, Key};
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{Request, Shop};
use crate::Result;

const HEADER: &str = "idempotency-key";
const SCOPE: &str = "customer 1";

/// onceflow's layer reads each request's key, and the handler passes it on.
pub async fn passing_keys<S: Shop>(flow: &Flow, shop: S) -> Result<Client> {
    async fn handle<S: Shop>(
        State(shop): State<Arc<S>>,
        key: RequestKey,
        Json(request): Json<Request>,
    ) -> Response {
        reply(shop.serve(key.into(), request).await)
    }
    let layer = IdempotencyLayer::new(flow, |_| Some(SCOPE.into())).passing_keys();
    let routes = Router::new().route("/", post(handle::<S>).layer(layer));
    Client::of(routes.with_state(Arc::new(shop))).await
}

/// The handler reads the key itself, and scopes it as the layer does, so the receipts are alike.
pub async fn reading_keys<S: Shop>(shop: S) -> Result<Client> {
    async fn handle<S: Shop>(
        State(shop): State<Arc<S>>,
        headers: HeaderMap,
        Json(request): Json<Request>,
    ) -> Response {
        let Some(seq) = headers.get(HEADER).and_then(|seq| seq.to_str().ok()) else {
            return StatusCode::BAD_REQUEST.into_response();
        };
        let source = format!("http:{}", hex::encode(Sha256::digest(SCOPE)));
        reply(shop.serve((source, seq).into(), request).await)
    }
    let routes = Router::new().route("/", post(handle::<S>));
    Client::of(routes.with_state(Arc::new(shop))).await
}

fn reply(served: Result<Uuid>) -> Response {
    match served {
        Ok(id) => Json(id).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

pub struct Client {
    http: reqwest::Client,
    url: reqwest::Url,
    _server: AbortOnDropHandle<()>,
}

impl Client {
    async fn of(routes: Router) -> Result<Self> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind("127.0.0.1:0".parse()?)?;
        // Every caller connects at once, and one that found the queue full would wait a second.
        let listener = socket.listen(16_384)?;
        let url = format!("http://{}/", listener.local_addr()?).parse()?;
        let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));
        let server = tokio::spawn(async { _ = axum::serve(listener, routes).await });
        Ok(Self {
            http: reqwest::Client::builder().no_proxy().build()?,
            url,
            _server: AbortOnDropHandle::new(server),
        })
    }
}

impl Shop for Client {
    async fn serve(&self, key: Key, request: Request) -> Result<Uuid> {
        let post = self.http.post(self.url.clone()).header(HEADER, key.seq);
        let post = post.header("content-type", "application/json");
        let response = post.body(serde_json::to_vec(&request)?).send().await?;
        if !response.status().is_success() {
            return Err(response.text().await?.into());
        }
        Ok(serde_json::from_slice(&response.bytes().await?)?)
    }
}
