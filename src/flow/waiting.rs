//! Waits for documents to reach a state, whichever process moves them.
//!
//! Those who wait on one workflow share their reads: one statement looks at all of their documents.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::Documents;
use crate::engine::document_id;
use crate::store::documents::Found;
use crate::store::{DocumentId, Lock, Settings};
use crate::{IdOf, Result, RowOf, Workflow, locked};

const POLL: Duration = Duration::from_millis(50);
const DOCUMENTS_PER_READ: usize = 1000;

/// What the callers of `wait_for` on one workflow share.
#[derive(Default)]
pub(super) struct SharedReads {
    /// The documents for the next read, each with when it was last asked for.
    asked: Mutex<HashMap<Arc<str>, (DocumentId, Instant)>>,
    /// Whoever holds this makes that read, for all.
    last_read: tokio::sync::Mutex<LastRead>,
}

#[derive(Default)]
struct LastRead {
    started: Option<Instant>,
    /// `None` for a document that was asked for and not found.
    rows: HashMap<Arc<str>, Option<Found>>,
}

impl<W: Workflow> Documents<W> {
    /// Waits until the document is in one of `states`, and gives its row. Gives `None` if that has
    /// not happened within `at_most`. The document need not exist yet.
    ///
    /// It looks every 50 ms and holds no connection in between. A document may pass through a
    /// state faster than that, so also name the states that can follow.
    ///
    /// ```
    /// use my_app::{OrderState, Orders};
    /// use onceflow::Documents;
    /// use std::time::Duration;
    ///
    /// async fn payment_result(orders: &Documents<Orders>, id: i64) -> onceflow::Result<String> {
    ///     let settled = [OrderState::Paid, OrderState::Refunded, OrderState::Cancelled];
    ///     Ok(match orders.wait_for(id, settled, Duration::from_secs(10)).await? {
    ///         Some(order) => format!("it is {:?}", order.state),
    ///         None => "still waiting for the payment".into(),
    ///     })
    /// }
    /// ```
    pub fn wait_for(
        &self,
        id: impl Into<IdOf<W>>,
        states: impl IntoIterator<Item = W::State>,
        at_most: Duration,
    ) -> impl Future<Output = Result<Option<RowOf<W>>>> + Send {
        let (id, states): (_, Vec<_>) = (document_id::<W>(id), states.into_iter().collect());
        async move {
            let (id, started) = (id?, Instant::now());
            let mut found = self.read_rows(&[&id]).await.map(|mut rows| rows.pop());
            loop {
                let failure = match found {
                    Ok(Some(found)) => {
                        let (row, state) = self.0.engine.open(&found)?;
                        if states.contains(&state) && self.workflow().visible(row) {
                            return Ok(Some(row.clone()));
                        }
                        None
                    }
                    Ok(None) => None,
                    Err(error) if error.is_transient() => Some(error),
                    Err(error) => return Err(error),
                };
                let left = at_most.saturating_sub(started.elapsed());
                let next = tokio::time::timeout(left, self.next_look(&id)).await;
                match next {
                    Ok(next) if !left.is_zero() => found = next,
                    _ => return failure.map_or(Ok(None), Err),
                }
            }
        }
    }

    /// The row, from a read that begins after this call does.
    async fn next_look(&self, id: &DocumentId) -> Result<Option<Found>> {
        // A row policy decides by the settings what a caller sees, so such reads are not shared.
        if !Settings::ambient().is_empty() {
            tokio::time::sleep(POLL).await;
            return Ok(self.read_rows(&[id]).await?.pop());
        }
        let (waiting, asked_at) = (&*self.1, Instant::now());
        locked(&waiting.asked).insert(id.text.clone(), (id.clone(), asked_at));
        let mut last = waiting.last_read.lock().await;
        if let Some(row) = last
            .rows
            .get(&id.text)
            .filter(|_| last.started > Some(asked_at))
        {
            return Ok(row.clone());
        }
        if let Some(started) = last.started {
            tokio::time::sleep_until(started + POLL).await;
        }
        let started = Instant::now();
        *last = LastRead {
            started: Some(started),
            rows: HashMap::new(),
        };
        // They stay asked for until the read has succeeded, since this caller may give up meanwhile.
        let mut asked = locked(&waiting.asked).clone();
        asked.insert(id.text.clone(), (id.clone(), asked_at));
        let ids: Vec<_> = asked.values().map(|(id, _)| id).collect();
        let mut rows: HashMap<_, _> = asked.keys().map(|id| (id.clone(), None)).collect();
        for ids in ids.chunks(DOCUMENTS_PER_READ) {
            let found = self.read_rows(ids).await?;
            rows.extend(
                found
                    .into_iter()
                    .map(|found| (found.id.text.clone(), Some(found))),
            );
        }
        // The table's collation has matched an id to a row that spells it in another way.
        if rows.len() > asked.len() {
            for id in ids {
                if rows[&id.text].is_none() {
                    rows.insert(id.text.clone(), self.read_rows(&[id]).await?.pop());
                }
            }
        }
        locked(&waiting.asked).retain(|id, (_, at)| *at >= started || !rows.contains_key(id));
        last.rows = rows;
        Ok(last.rows[&id.text].clone())
    }

    async fn read_rows(&self, ids: &[&DocumentId]) -> Result<Vec<Found>> {
        let reader = self.0.context.reader().await?;
        self.0.engine.table.read(&reader, ids, Lock::None).await
    }
}
