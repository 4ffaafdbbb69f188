//! Which documents a request has touched. Its receipt names them, so that erasing one of them can
//! find the stored result, and so that a key leads to its documents.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::store::receipts::documents_json;
use crate::store::{Session, search, story};
use crate::{Key, Result, locked};

tokio::task_local! {
    static AMBIENT: Trace;
}

/// A workflow's name and a document's id.
type Touched = (Cow<'static, str>, Arc<str>);

/// Documents, in the order in which they were touched. Clones share the list.
#[derive(Clone, Default)]
pub(crate) struct Trace(Arc<Mutex<Vec<Touched>>>);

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
        locked(&self.0).push((workflow.into(), document.clone()));
    }

    /// For a replay: the enclosing request may copy the stored result into its own.
    pub async fn add_those_of(&self, session: &Session, key: &Key) -> Result<()> {
        if let Some(receipt) = search::by_key(session, key).await? {
            let named = story::documents_in(&receipt.documents).into_iter();
            locked(&self.0).extend(named.map(|it| (it.workflow.into(), it.document.into())));
        }
        Ok(())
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
                .map(|(workflow, id)| (&**workflow, &**id)),
        )
    }
}
