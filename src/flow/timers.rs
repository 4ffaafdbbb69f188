//! Fires due timers as ordinary commands.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Documents;
use super::parked::ParkedCommands;
use crate::engine::command::Action;
use crate::machine::StateMachine;
use crate::queue::{Claim, Ending, Handler, Report};
use crate::store::{DocumentId, Lock, Session, due};
use crate::{Error, Outcome, Result, Workflow};

pub(super) struct Timers<W: Workflow> {
    documents: Documents<W>,
    /// The timers that this version of the machine knows, by payload.
    states: HashMap<String, W::State>,
}

impl<W: Workflow> Timers<W> {
    pub fn new(documents: Documents<W>) -> Self {
        let timer = |&state| Some((documents.0.engine.binding.timer_payload(state)?, state));
        Self {
            states: W::State::STATES.iter().filter_map(timer).collect(),
            documents,
        }
    }

    async fn fire(
        &self,
        Claim {
            entry,
            has_parked_commands,
            ..
        }: Claim,
    ) -> Ending {
        let known = self
            .states
            .get(&entry.payload)
            .and_then(|&state| Some((state, state.timeout()?.event)));
        let Some((state, event)) = known else {
            return Ending::Passed(format!("this version has no timeout {}", entry.payload));
        };
        let document = self.documents.0.engine.table.decode_id(&entry.document);
        if has_parked_commands {
            // A payment that came early goes before the timeout that would expire its order. One
            // that fails by its own rules is left to its own queue.
            let parked = ParkedCommands(self.documents.clone());
            if let Err(error) = parked.judge_all(&entry.document).await
                && error.is_transient()
            {
                return Ending::Failed(error.to_string());
            }
        }
        match self
            .documents
            .command(
                document.clone(),
                Action::Timeout {
                    event,
                    state,
                    claim: entry.claim,
                },
            )
            .await
        {
            Ok(Outcome::Applied { .. }) => Ending::Settled,
            Ok(Outcome::Refused { reason, .. }) => Ending::Dead(format!("refused: {reason:?}")),
            Ok(Outcome::NotFound { .. }) => match self.is_deleted(document).await {
                Ok(true) => Ending::Done,
                Ok(false) => Ending::Hidden,
                Err(error) => Ending::Failed(error.to_string()),
            },
            // The timer is from an earlier visit.
            Ok(_) => Ending::Done,
            Err(error @ Error::UnknownState { .. }) => Ending::Passed(error.to_string()),
            Err(error @ Error::Panicked(_)) => Ending::Panicked(error.to_string()),
            Err(error @ (Error::Misuse(_) | Error::Limit { .. })) => {
                Ending::Dead(error.to_string())
            }
            Err(error) => Ending::Failed(error.to_string()),
        }
    }

    /// A row that is soft-deleted, or that a policy or a view may be hiding, can come back.
    async fn is_deleted(&self, document: Result<DocumentId>) -> Result<bool> {
        let (table, reader) = (
            &self.documents.0.engine.table,
            self.documents.0.context.reader().await?,
        );
        let is_absent = table
            .read(&reader, &[&document?], Lock::None)
            .await?
            .is_empty();
        Ok(is_absent && table.shows_every_row(&reader).await?)
    }
}

#[async_trait::async_trait]
impl<W: Workflow> Handler for Timers<W> {
    async fn load(&self, session: &Session, claims: &mut [Claim]) -> Result<()> {
        let documents: Vec<_> = claims.iter().map(|claim| &*claim.entry.document).collect();
        let parked =
            due::find(session, &due::parked_queue(W::NAME), &documents, Lock::None).await?;
        let parked: HashSet<_> = parked.into_iter().map(|entry| entry.document).collect();
        for claim in claims {
            claim.has_parked_commands = parked.contains(&claim.entry.document);
        }
        Ok(())
    }

    fn handle(self: Arc<Self>, claim: Claim) -> BoxFuture<'static, Report> {
        Box::pin(async move {
            let ending = self.fire(claim).await;
            Report::new(matches!(ending, Ending::Done).into(), ending)
        })
    }
}
