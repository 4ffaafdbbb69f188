//! Tower layers and axum extractors that make a repeated request harmless.
//!
//! The manual's [page on HTTP](crate::manual::http) shows how they fit together.

mod admitted;
mod call_out;
mod content;
mod extract;
mod key;
mod layer;
mod outcome;
mod pass_key;
mod problem;
mod reply;
mod request_id;
mod retry_after;
mod service;
mod signature;
mod transact;
mod webhook;

pub use extract::{DownstreamKey, RequestKey, Submitted};
pub use layer::{Idempotency, IdempotencyLayer};
pub use problem::Problem;
pub use reply::Final;
pub use request_id::{RequestIdLayer, RequestIds};
pub use retry_after::retry_after;
pub use service::Inner;
pub use signature::WebhookSecret;
pub use webhook::Webhook;
