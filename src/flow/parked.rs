//! Judges parked commands again: when their document has moved or appeared, and at their deadline.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::FutureExt;

use super::Documents;
use crate::engine::command::{Operation, Origin};
use crate::engine::plan::ParkedRequest;
use crate::machine::OutcomeKind;
use crate::queue::{Claim, ClaimEnd, Handler, Work};
use crate::store::parked::{self, Entry};
use crate::store::unsettled::{self, Why};
use crate::store::{Lock, Session, due, occurrences};
use crate::{Error, Outcome, OutcomeOf, Result, Tx, Workflow, json};

const DOCUMENTS_PER_LOOK: i64 = 500;

pub(super) struct ParkedCommands<W: Workflow>(pub Documents<W>);

#[async_trait::async_trait]
impl<W: Workflow> Handler for ParkedCommands<W> {
    fn watches_documents(&self) -> bool {
        true
    }

    /// Finds the documents that have changed since their parked commands were last judged, and
    /// makes those commands due. Polling for this keeps the cost off transitions, and also notices
    /// rows that other code has moved or inserted.
    async fn find_work(&self) -> Result<()> {
        let (context, mut after) = (&self.0.0.context, None);
        loop {
            let reader = context.reader().await?;
            let mut page =
                parked::page(&reader, W::NAME, after.as_deref(), DOCUMENTS_PER_LOOK).await?;
            let documents: Vec<_> = page.iter().map(|(id, _)| id.as_str()).collect();
            let standing = self.standing(&reader, &documents).await?;
            drop(reader);
            let moved = page
                .iter()
                .zip(standing)
                .filter(|((_, judged_in), now)| judged_in.iter().any(|then| then != now));
            let moved: Vec<_> = moved.map(|((id, _), _)| id.as_str()).collect();
            if !moved.is_empty() {
                let queue = due::parked_queue(W::NAME);
                context
                    .autocommit(async |session: &Session| due::wake(session, &queue, &moved).await)
                    .await?;
            }
            if page.len() < DOCUMENTS_PER_LOOK as usize {
                return Ok(());
            }
            after = page.pop().map(|(document, _)| document);
        }
    }

    async fn prepare(self: Arc<Self>, _: &Session, claims: Vec<Claim>) -> Result<Vec<Work>> {
        let work = |claim: Claim| {
            let parked = self.clone();
            let judge = async move {
                match parked.judge_all(&claim.entry.document).await {
                    Ok(None) => ClaimEnd::Replace(None),
                    Ok(Some(deadline)) => ClaimEnd::WaitUntil(deadline),
                    Err(error @ (Error::Encoding(_) | Error::UnknownState { .. })) => {
                        ClaimEnd::NotUnderstood(error.to_string())
                    }
                    Err(error) => ClaimEnd::failed(error),
                }
            };
            judge.map(Into::into).boxed()
        };
        Ok(claims.into_iter().map(work).collect())
    }
}

impl<W: Workflow> ParkedCommands<W> {
    /// Where each document stands, in the form of `parked::judged_in`.
    async fn standing(&self, reader: &Session, documents: &[&str]) -> Result<Vec<String>> {
        let engine = &self.0.0.engine;
        let ids: Vec<_> = documents
            .iter()
            .filter_map(|id| engine.table.decode_id(id).ok())
            .collect();
        let rows = engine
            .table
            .read(reader, &ids.iter().collect::<Vec<_>>(), Lock::None)
            .await?;
        // The table's collation may match an id to a row that spells it in another way.
        let loosely = |id: &str| id.trim_end().to_lowercase();
        let asked: HashSet<_> = documents.iter().copied().collect();
        let (mut states, mut other_spellings) = (HashMap::new(), HashMap::new());
        for found in &rows {
            let is_hidden = engine
                .open(found)
                .is_ok_and(|(row, _)| !engine.binding.workflow.visible(row));
            let state = engine.stored_state(found).filter(|_| !is_hidden);
            match asked.contains(&*found.id.text) {
                true => states.insert(found.id.text.to_string(), state),
                false => other_spellings.insert(loosely(&found.id.text), state),
            };
        }
        let standing = |id: &&str| {
            let state = states
                .get(*id)
                .or_else(|| other_spellings.get(&loosely(id)));
            parked::judged_in(state.and_then(Option::as_deref))
        };
        Ok(documents.iter().map(standing).collect())
    }

    async fn note_judged(&self, entry: &mut Entry, judged_in: String) -> Result<()> {
        if judged_in != entry.judged_in {
            let note = async |session: &Session| {
                parked::set_judged_in(session, &entry.id, &judged_in).await
            };
            self.0.0.context.autocommit(note).await?;
            entry.judged_in = judged_in;
        }
        Ok(())
    }

    /// Gives the next deadline, or `None` if nothing stays parked. One command that fails does not
    /// keep the others from being judged.
    pub async fn judge_all(&self, document: &str) -> Result<Option<i64>> {
        let reader = self.0.0.context.reader().await?;
        let mut waiting = parked::list(&reader, W::NAME, Some(document), i64::MAX).await?;
        let now_micros = reader.now().await?;
        let standing = self.standing(&reader, &[document]).await?.concat();
        drop(reader);
        // Applying one command can make an earlier one legal. So deadlines are enforced only after
        // a pass in which no command was applied.
        let mut applies_deadlines = false;
        loop {
            let (count, mut failure) = (waiting.len(), None);
            for mut entry in std::mem::take(&mut waiting) {
                let is_overdue = applies_deadlines && entry.deadline_micros <= now_micros;
                match self.judge(&mut entry, is_overdue, &standing).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => {
                        // It waits for its back-off, or for the document's next move.
                        self.note_judged(&mut entry, standing.clone()).await?;
                        failure = failure.filter(Error::is_transient).or(Some(error));
                    }
                }
                waiting.push(entry);
            }
            let deadline = waiting.iter().map(|entry| entry.deadline_micros).min();
            if waiting.len() < count && !waiting.is_empty() {
                applies_deadlines = false;
            } else if !applies_deadlines && deadline.is_some_and(|deadline| deadline <= now_micros)
            {
                applies_deadlines = true;
            } else {
                return failure.map_or(Ok(deadline), Err);
            }
        }
    }

    /// Returns whether the command is no longer parked.
    async fn judge(&self, entry: &mut Entry, is_overdue: bool, standing: &str) -> Result<bool> {
        let outcome = match self.fire(entry, is_overdue, true).await {
            // Another request has used the key since this was parked. The fact still happened, so
            // it is judged without the key.
            Err(Error::KeyReused) if !entry.occurrence.is_empty() => {
                self.fire(entry, is_overdue, false).await
            }
            outcome => outcome,
        };
        let why = match outcome {
            Ok(outcome) if outcome.is_replay() => None,
            Err(Error::KeyReused) => None,
            // The command's own transaction has deleted its row.
            Ok(outcome) if outcome.kind().spends_key() => return Ok(true),
            Ok(outcome) if outcome.is_parked() && !is_overdue => {
                let state = outcome
                    .state()
                    .map(|state| self.0.0.engine.binding.stored(state));
                // A policy may hide from the command a row that the workers see, and that difference
                // is no reason to judge it again at every poll.
                let judged_in = match state {
                    None => standing.to_owned(),
                    state => parked::judged_in(state),
                };
                self.note_judged(entry, judged_in).await?;
                return Ok(false);
            }
            Ok(Outcome::NotFound { is_parked: true }) if standing == parked::judged_in(None) => {
                Some(Why::NoDocument)
            }
            Ok(Outcome::NotFound { .. }) => Some(Why::OtherOwner),
            Ok(_) => Some(Why::CouldNotBeJudged),
            Err(error) if is_overdue && !error.is_transient() => Some(Why::CouldNotBeJudged),
            Err(error) => return Err(error),
        };
        self.unpark(entry, why).await
    }

    async fn fire(&self, entry: &Entry, is_overdue: bool, has_key: bool) -> Result<OutcomeOf<W>> {
        let request: ParkedRequest = json::from_str("a parked command", &entry.request)?;
        let document = self.0.0.engine.table.decode_id(&entry.id.document);
        let mut command = self.0.command(
            document,
            Operation::Event(request.event::<W>(&entry.event)?),
        );
        let options = &mut command.options;
        options.key = request.key.filter(|_| has_key).map(Into::into);
        (options.owner, options.version) = (request.owner.map(Into::into), request.version);
        options.metadata = json::from_str("a parked command's metadata", &entry.metadata)?;
        options.origin = Origin::Parked {
            id: entry.id.clone(),
            is_overdue,
        };
        request.settings.scope(async { command.await }).await
    }

    /// Deletes the parked command. With a `why`, it also lists the command for a person. That
    /// person may return the money, so the occurrence is settled too and can never be applied,
    /// unless that would mean writing a record for another owner's document.
    async fn unpark(&self, entry: &Entry, why: Option<Why>) -> Result<bool> {
        let Entry { id, occurrence, .. } = entry;
        let unpark = async |tx: &Tx| {
            let (session, mut is_ours) = (tx.session(), false);
            for delete in parked::delete(session.dialect, std::slice::from_ref(id)).into_iter() {
                is_ours = session.execute(delete).await? == 1;
            }
            let Some(why) = why.filter(|_| is_ours) else {
                return Ok(());
            };
            let (workflow, document) = (W::NAME, id.document.clone());
            if !why.is_provisional() && !occurrence.is_empty() {
                let (document, occurrence, outcome) =
                    (document.clone(), occurrence.clone(), OutcomeKind::TooLate);
                if !occurrences::settle(
                    session,
                    occurrences::Settled {
                        workflow,
                        document,
                        occurrence,
                        outcome,
                    },
                )
                .await?
                {
                    return Ok(());
                }
            }
            let listed = unsettled::Entry {
                workflow,
                document,
                event: entry.event.clone(),
                occurrence: occurrence.clone(),
                why,
                data: entry.data.clone(),
                metadata: entry.metadata.clone(),
                at_micros: entry.at_micros,
            };
            session
                .execute_all(unsettled::insert(session.dialect, vec![listed]))
                .await
                .map(drop)
        };
        Tx::run(&self.0.0.context, unpark).await.map(|()| true)
    }
}
