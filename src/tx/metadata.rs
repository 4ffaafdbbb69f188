//! Who asked for a command, and why.

use std::sync::Arc;

use crate::{Limits, Result, json};

tokio::task_local! {
    static AMBIENT: Metadata;
}

/// Notes on a command, such as who asked and why. They are kept in the history, and a retry need
/// not repeat them.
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
///
/// ```
/// use my_app::{OrderEvent, Orders};
/// use onceflow::{Documents, OutcomeOf, Result, with_metadata};
///
/// async fn cancel_as(orders: &Documents<Orders>, user: &str, id: i64) -> Result<OutcomeOf<Orders>> {
///     with_metadata("who", user, async { orders.fire(id, OrderEvent::Cancel).await }).await
/// }
/// ```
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
