//! How many documents are in each state, and which.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use super::{Admin, Page, Paging};
use crate::flow::Untyped;
use crate::store::{DocumentId, Session, activity, clock};
use crate::{Result, Time};

/// Without an index on the state column, each query for ids may read the whole table. But while
/// its rows are decoded, no other task runs on that thread.
const IDS_PER_QUERY: usize = 10_000;
const HISTORIES_PER_QUERY: usize = 2_000;

/// The number of documents in one state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Count {
    /// The state's name. For a value that the machine does not know, this is the value, or `NULL`.
    pub state: String,
    /// Whether the machine has this state. If not, commands for these documents fail.
    pub is_known: bool,
    /// How many.
    pub documents: u64,
}

/// A document, and since when it has been in its state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Waiting {
    /// Its id.
    pub document: String,
    /// When it entered the state, which a self-loop does not change. This is `None` if its history
    /// has been pruned, or if other code put it there.
    pub since: Option<Time>,
}

impl Admin {
    /// Counts a workflow's documents: those in each state in declared order, and then any that hold
    /// another value. It reads the whole table, or an index on the state column.
    pub async fn counts(&self, workflow: &str) -> Result<Vec<Count>> {
        let workflow = self.workflow(workflow)?;
        let (info, reader) = (workflow.info(), self.reader().await?);
        let none_yet = |state: &&str| Count {
            state: (*state).to_owned(),
            is_known: true,
            documents: 0,
        };
        let mut counts: Vec<_> = info.graph.states().iter().map(none_yet).collect();
        for (stored, rows) in info.table.count_values(&reader, info.state).await? {
            match stored
                .as_ref()
                .and_then(|stored| info.state_stored_as(stored))
            {
                Some(index) => counts[index].documents = rows as u64,
                None => counts.push(Count {
                    state: stored.unwrap_or_else(|| "NULL".into()),
                    is_known: false,
                    documents: rows as u64,
                }),
            }
        }
        Ok(counts)
    }

    /// The documents that have been in `state` for at least `longer_than`, oldest first. Those of
    /// unknown age come before all others.
    ///
    /// Each call looks up the history of every document in the state. For a state that holds most
    /// of a large table, use [`in_state`](Self::in_state).
    pub async fn oldest_in_state(
        &self,
        workflow: &str,
        state: &str,
        longer_than: Duration,
        paging: &Paging,
    ) -> Result<Page<Waiting>> {
        let workflow = self.workflow(workflow)?;
        let (state, wanted) = (workflow.info().state_named(state)?, paging.to_read()?);
        let after: Option<(Option<i64>, String)> = paging.key()?;
        let latest = self.reader().await?.now().await? - clock::micros(longer_than);
        let (mut oldest, mut last_id) = (Vec::new(), None);
        loop {
            let reader = self.reader().await?;
            let ids = workflow.ids_in_state(&reader, state, last_id.as_ref(), IDS_PER_QUERY);
            let mut ids = ids.await?;
            for chunk in ids.chunks(HISTORIES_PER_QUERY) {
                let aged = with_times(&reader, &*workflow, state, chunk).await?;
                oldest.extend(aged.into_iter().filter(|key| {
                    (longer_than.is_zero() || key.0 <= Some(latest)) && Some(key) > after.as_ref()
                }));
                oldest.sort_unstable();
                oldest.truncate(wanted);
            }
            if ids.len() < IDS_PER_QUERY {
                break;
            }
            last_id = ids.pop();
        }
        let keyed = oldest.into_iter().map(|key| (key.clone(), waiting(key)));
        Ok(paging.page(keyed.collect()))
    }

    /// The documents in `state`, in the order of their primary key.
    pub async fn in_state(
        &self,
        workflow: &str,
        state: &str,
        paging: &Paging,
    ) -> Result<Page<Waiting>> {
        let workflow = self.workflow(workflow)?;
        let (info, reader) = (workflow.info(), self.reader().await?);
        let (state, after) = (info.state_named(state)?, paging.key::<String>()?);
        let after = after.map(|id| info.table.decode_id(&id)).transpose()?;
        let ids = workflow.ids_in_state(&reader, state, after.as_ref(), paging.to_read()?);
        let aged = with_times(&reader, &*workflow, state, &ids.await?).await?;
        let keyed = aged.into_iter().map(|key| (key.1.clone(), waiting(key)));
        Ok(paging.page(keyed.collect()))
    }
}

fn waiting((since_micros, document): (Option<i64>, String)) -> Waiting {
    let since = since_micros.map(clock::time);
    Waiting { document, since }
}

/// Each document's time of entering the state, with its id.
async fn with_times(
    reader: &Session,
    workflow: &dyn Untyped,
    state: usize,
    ids: &[DocumentId],
) -> Result<Vec<(Option<i64>, String)>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let (info, ids) = (
        workflow.info(),
        Vec::from_iter(ids.iter().map(|id| &*id.text)),
    );
    let times = activity::entered(reader, info.name, &ids, info.stored_states[state]).await?;
    let times: HashMap<_, _> = times.into_iter().collect();
    let with_time = |id: &str| (times.get(id).copied(), id.to_owned());
    Ok(ids.into_iter().map(with_time).collect())
}
