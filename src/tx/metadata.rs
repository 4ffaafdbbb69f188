//! Who asked for a command, and why.

use std::sync::Arc;

use crate::{Limits, Result, json};

tokio::task_local! {
    static AMBIENT: Metadata;
}

/// Facts about a command that go into its history row, and not into its fingerprint.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// Metadata with its JSON, which a command shares with those that it links to.
pub(crate) struct EncodedMetadata {
    pub entries: Metadata,
    pub json: String,
}

impl EncodedMetadata {
    pub fn new(entries: Metadata, limits: &Limits) -> Result<Arc<Self>> {
        let json = json::to_string(
            "the bytes of a command's metadata",
            &entries,
            limits.payload_bytes,
        )?;
        Ok(Arc::new(Self { entries, json }))
    }
}

/// Adds an entry to the metadata of every command that `work` fires, such as a request's id or user.
pub async fn with_metadata<F: Future>(
    name: &str,
    value: impl Into<serde_json::Value>,
    work: F,
) -> F::Output {
    let mut metadata = ambient_metadata();
    metadata.insert(name.to_owned(), value.into());
    AMBIENT.scope(metadata, work).await
}

pub(crate) fn ambient_metadata() -> Metadata {
    AMBIENT.try_with(Clone::clone).unwrap_or_default()
}

/// Gives `work` this task's metadata, wherever it comes to run.
#[cfg(feature = "http")]
pub(crate) fn carry_metadata<F: Future>(work: F) -> impl Future<Output = F::Output> {
    AMBIENT.scope(ambient_metadata(), work)
}
