//! Takes one item through claim, run and complete a step at a time, for the testing kit.

use std::sync::Arc;
use std::time::Instant;

use super::{Claim, ClaimEnd, Queue, Work, WorkResult};
use crate::store::timers::Timers;
use crate::store::{Lock, due, outbox};
use crate::tx::Context;
use crate::{Error, Result, Tx};

/// A claim on a row, for its first effect, its next timer or its parked commands.
pub(crate) struct OneClaim {
    /// Names the item, for a person.
    pub description: String,
    claim: Claim,
    work: Work,
}

/// Work that has run, and whose result has yet to be stored.
pub(crate) struct FinishedWork {
    claim: Claim,
    result: WorkResult,
}

impl OneClaim {
    /// `None` if the document has no row in the queue that is due.
    pub async fn take(
        context: &Arc<Context>,
        queue: &Arc<Queue>,
        document: &str,
    ) -> Result<Option<Self>> {
        queue.handler.find_work().await?;
        let take = async |tx: &Tx| {
            let session = tx.session();
            let started = Instant::now();
            let mut due = due::find(session, &[&queue.name], &[document], Lock::Wait).await?;
            let now = session.now().await?;
            due.retain(|entry| entry.due_micros <= now);
            let Some(mut claim) = Claim::take(session, queue, due, (started, now))
                .await?
                .pop()
            else {
                return Ok(None);
            };
            claim.is_for_one_item = true;
            let work = queue.handler.clone().prepare(session, vec![claim.clone()]);
            Ok::<_, Error>(work.await?.pop().map(|work| (claim, work)))
        };
        let Some((claim, work)) = Tx::run(context, take).await? else {
            return Ok(None);
        };
        Ok(Some(Self {
            description: describe(context, &claim).await?,
            claim,
            work,
        }))
    }

    pub async fn handle(self) -> FinishedWork {
        FinishedWork {
            claim: self.claim,
            result: self.work.await,
        }
    }
}

async fn describe(context: &Arc<Context>, Claim { queue, entry, .. }: &Claim) -> Result<String> {
    let item = match (&queue.channel, Timers::of(entry)) {
        (Some(channel), _) => {
            let reader = context.reader().await?;
            let mut first = outbox::pending_after(&reader, channel, &entry.document, 0, 1).await?;
            match first.first_mut() {
                Some(effect) => outbox::take_json(&reader, channel, effect).await?,
                None => String::new(),
            }
        }
        (None, Ok(timers)) => format!("timer {}", timers.next().map_or("", |timer| &timer.name)),
        (None, Err(_)) => "parked commands".into(),
    };
    let (_, workflow) = queue.name.split_once(':').unwrap_or_default();
    Ok(format!("{workflow} {} {item}", entry.document))
}

impl FinishedWork {
    pub fn end(&self) -> &ClaimEnd {
        &self.result.end
    }

    /// Does nothing if another worker has taken the row since.
    pub async fn store(self, context: &Arc<Context>) -> Result<()> {
        if matches!(self.result.end, ClaimEnd::AlreadyStored) {
            return Ok(());
        }
        let store = async |tx: &Tx| self.claim.complete(tx.session(), &self.result).await;
        Tx::run(context, store).await.map(drop)
    }
}
