//! A request that has passed the layer's checks, and what every mode does with one.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;

use super::service::{Inner, call};
use super::{content, reply, webhook};
use crate::store::receipts::{self, Stored};
use crate::tx::Context;
use crate::tx::once::Keyed;
use crate::{Key, Result};

/// A request with its key and all of its body.
pub(super) struct Admitted {
    pub context: Arc<Context>,
    pub key: Key,
    pub is_webhook: bool,
    pub parts: Parts,
    pub body: Bytes,
}

impl Admitted {
    /// The key, and what its receipt must match. This reads the whole body.
    pub fn keyed(&self) -> Keyed {
        let key = self.key.clone();
        if self.is_webhook {
            Keyed::any_content(key)
        } else {
            Keyed::of(key, content::fingerprint(&self.parts, &self.body))
        }
    }

    /// Runs the handler on a copy of the request, with something for it to extract.
    pub fn handle<S: Inner, T: Clone + Send + Sync + 'static>(
        &self,
        inner: S,
        extension: T,
    ) -> impl Future<Output = Response> + use<S, T> {
        let mut request = Request::from_parts(self.parts.clone(), self.body.clone().into());
        request.extensions_mut().insert(extension);
        let is_webhook = self.is_webhook;
        async move {
            let response = call(inner, request).await;
            if is_webhook {
                webhook::acknowledge(response)
            } else {
                response
            }
        }
    }

    /// The key's receipt, if it is spent. One for other content is an error.
    pub async fn receipt(&self) -> Result<Option<Stored>> {
        let mut found = receipts::find(&self.context.reader().await?, &[&self.key], "").await?;
        let Some(receipt) = found.remove(&self.key) else {
            return Ok(None);
        };
        self.keyed().matches(&receipt)?;
        Ok(Some(receipt))
    }

    /// The answer to a retry.
    pub fn replay(&self, receipt: Stored) -> Result<Response> {
        if self.is_webhook {
            Ok(webhook::replay(receipt))
        } else {
            reply::replay(receipt)
        }
    }

    /// The answer to a retry, if the key is spent.
    pub async fn find_replay(&self) -> Result<Option<Response>> {
        let receipt = self.receipt().await?;
        receipt.map(|receipt| self.replay(receipt)).transpose()
    }
}
