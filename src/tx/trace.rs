//! Which documents a request has touched. Its receipt names them, so that erasing one of them can
//! find the stored result, and so that a key leads to its documents.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::locked;
use crate::store::receipts::documents_json;

tokio::task_local! {
    static AMBIENT: Trace;
}

/// Workflows and document ids, in the order in which they were touched. Clones share the list.
#[derive(Clone, Default)]
pub(crate) struct Trace(Arc<Mutex<Vec<(&'static str, Arc<str>)>>>);

impl Trace {
    /// The trace of the request that this task is handling outside any transaction, if there is one.
    pub fn ambient() -> Option<Self> {
        AMBIENT.try_with(Clone::clone).ok()
    }

    /// Collects what `work` touches, on the pool and in transactions of its own.
    #[cfg(feature = "http")]
    pub async fn collect<F: Future>(&self, work: F) -> F::Output {
        AMBIENT.scope(self.clone(), work).await
    }

    pub fn add(&self, workflow: &'static str, document: &Arc<str>) {
        locked(&self.0).push((workflow, document.clone()));
    }

    /// Where the part of some nested work will start.
    pub fn end(&self) -> usize {
        locked(&self.0).len()
    }

    /// The documents from `start` on, as a receipt holds them.
    pub fn json_from(&self, start: usize) -> String {
        let touched = locked(&self.0);
        let distinct: BTreeSet<_> = touched[start..].iter().collect();
        documents_json(
            distinct
                .into_iter()
                .map(|(workflow, id)| (*workflow, &**id)),
        )
    }
}
