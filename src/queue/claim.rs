//! Takes due rows for a worker.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::{Queue, WorkResult};
use crate::store::due::{self, Entry};
use crate::store::{Lock, Session, clock};
use crate::{Result, locked};

/// A due row that this worker holds.
#[derive(Clone)]
pub(crate) struct Claim {
    pub queue: Arc<Queue>,
    /// The row as it was before it was claimed.
    pub entry: Entry,
    /// What the row's `claim` column holds for as long as the claim is this worker's.
    pub number: i64,
    /// The store's time when it was taken.
    pub at_micros: i64,
    /// Only the row's first item is to be handled.
    pub is_for_one_item: bool,
    /// The end of the lease on this host's clock. It moves on with each renewal.
    pub(super) held_until: Arc<Mutex<Instant>>,
}

impl Claim {
    /// Claims rows of the queue that the session has locked. `started` is from before it began.
    pub async fn take(
        session: &Session,
        queue: &Arc<Queue>,
        mut entries: Vec<Entry>,
        (started, now): (Instant, i64),
    ) -> Result<Vec<Self>> {
        let has_crashed = |entry: &&mut Entry| queue.channel.is_some() && entry.claim != 0;
        let crashed = entries.iter_mut().filter(has_crashed).map(|entry| {
            entry.note_crash();
            entry.clone()
        });
        session
            .execute_all(due::save(session.dialect, crashed.collect::<Vec<_>>()))
            .await?;
        let number = (uuid::Uuid::new_v4().as_u64_pair().1 as i64) | 1;
        let documents: Vec<_> = entries.iter().map(|entry| &*entry.document).collect();
        let term = (now, now + clock::micros(queue.pace.lease));
        if let Some(lease) = due::lease(session.dialect, &queue.name, &documents, number, term) {
            session.execute(lease).await?;
        }
        let claim = |entry| Self {
            queue: queue.clone(),
            entry,
            number,
            at_micros: now,
            is_for_one_item: queue.pace.rate.is_some(),
            held_until: Arc::new(Mutex::new(started + queue.pace.lease)),
        };
        Ok(entries.into_iter().map(claim).collect())
    }

    /// False after a pause so long that another worker may have taken over.
    pub fn is_held(&self) -> bool {
        Instant::now() < *locked(&self.held_until)
    }

    /// Locks the row and gives it as it is now, unless the claim has been lost.
    pub async fn lock(&self, session: &Session) -> Result<Option<Entry>> {
        let (queue, document) = (&*self.queue.name, &*self.entry.document);
        let mut found = due::find(session, &[queue], &[document], Lock::Wait).await?;
        Ok(found.pop().filter(|entry| entry.claim == self.number))
    }

    /// Stores the result in the caller's transaction. Returns false if the claim has been lost.
    pub async fn complete(&self, session: &Session, result: &WorkResult) -> Result<bool> {
        let Some(entry) = self.lock(session).await? else {
            return Ok(false);
        };
        let now = session.now().await?;
        super::complete::store(session, &self.queue, vec![(entry, Some(result))], now).await?;
        Ok(true)
    }
}
