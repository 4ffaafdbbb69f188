//! What an operator reads and does, for every registered workflow, with no need for its Rust types.
//!
//! Workflows, states and events go by their names, and documents by their
//! [id as text](Admin#document-ids). Every result can be serialised, and every list that can grow
//! is [paged by key](Paging). The crate `onceflow-console` puts pages on top of this.

mod act;
mod activity;
mod attention;
mod choices;
mod erase;
mod paging;
mod related;
mod search;
mod states;
mod story;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

pub use crate::store::story::{DocumentRef, Happening, Resolution};
pub use act::{Action, ActionRecord, ActionResult, Signature};
pub use activity::{Activity, EdgeCount, Interval, TimeInState, Traffic};
pub use attention::{Incident, IncidentKind, Totals};
pub use choices::{Choice, Choices};
pub use paging::{Page, Paging};
pub use search::SpentKey;
pub use states::{Count, Waiting};
pub use story::{Entry, Story};

use crate::flow::{Untyped, WorkflowInfo};
use crate::machine::Graph;
use crate::store::{Lock, Session};
use crate::{Error, Flow, Result, Time};

/// An operator's view of a [`Flow`]. Clones share everything.
///
/// It checks nobody's rights, and sees the documents of every owner. The one exception is
/// [`story_for_owner`](Self::story_for_owner).
///
/// ```no_run
/// use onceflow::admin::{Admin, Paging};
/// use std::time::Duration;
///
/// # async fn example(flow: onceflow::Flow) -> onceflow::Result<()> {
/// let (admin, page) = (Admin::new(&flow), Paging::default());
/// let two_days = Duration::from_hours(48);
/// for stuck in admin.oldest_in_state("order", "paid", two_days, &page).await?.items {
///     let story = admin.story("order", &stuck.document, &page).await?;
///     println!("{}", serde_json::json!(story));
/// }
/// # Ok(()) }
/// ```
///
/// # Document ids
///
/// An id is its primary key as text: `42`, or a UUID. The parts of a composite key are joined by
/// `/`, and in each part `%`, `/` and NUL are written `%25`, `%2F` and `%00`.
#[derive(Clone, Debug)]
pub struct Admin {
    flow: Flow,
}

/// A document, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Located {
    /// Its workflow's name.
    pub workflow: &'static str,
    /// Its id.
    pub document: String,
    /// Its state, or `None` if it has no row.
    pub state: Option<String>,
}

impl Admin {
    /// Covers the workflows that are registered with `flow`, now or later.
    pub fn new(flow: &Flow) -> Self {
        Self { flow: flow.clone() }
    }

    /// The machine of each workflow, by the workflow's name.
    pub fn workflows(&self) -> BTreeMap<&'static str, &'static Graph> {
        let workflows = self.flow.untyped();
        let infos = workflows.iter().map(|workflow| workflow.info());
        infos.map(|info| (info.name, info.graph)).collect()
    }

    /// The store's clock, by which every time here is given.
    pub async fn now(&self) -> Result<Time> {
        self.flow.now().await
    }

    fn workflow(&self, name: &str) -> Result<Arc<dyn Untyped>> {
        let mut workflows = self.flow.untyped().into_iter();
        let found = workflows.find(|workflow| workflow.info().name == name);
        found.ok_or_else(|| Error::Misuse(format!("no workflow named {name:?} is registered")))
    }

    async fn reader(&self) -> Result<Session> {
        self.flow.context.reader().await
    }
}

/// Reads the state of each document. With an `owner`, it leaves out all that are not that owner's.
async fn locate(
    reader: &Session,
    workflow: &dyn Untyped,
    documents: Vec<String>,
    owner: Option<&str>,
) -> Result<Vec<Located>> {
    let info: WorkflowInfo = workflow.info();
    let ids = documents.iter().map(|id| info.table.decode_id(id));
    let ids: Vec<_> = ids.filter_map(Result::ok).collect();
    let ids: Vec<_> = ids.iter().collect();
    let rows = info.table.read(reader, &ids, Lock::None).await?;
    let states: HashMap<_, _> = (rows.iter())
        .filter(|found| owner.is_none_or(|owner| is_shown_to(workflow, found, owner)))
        .map(|found| (&*found.id.text, info.state_of(found)))
        .collect();
    let located = documents.into_iter().map(|document| Located {
        workflow: info.name,
        state: states.get(document.as_str()).cloned(),
        document,
    });
    let is_listed = |located: &Located| owner.is_none() || located.state.is_some();
    Ok(located.filter(is_listed).collect())
}

fn is_shown_to(
    workflow: &dyn Untyped,
    found: &crate::store::documents::Found,
    owner: &str,
) -> bool {
    workflow.info().owner_of(found).as_deref() == Some(owner) && workflow.is_visible(found)
}
