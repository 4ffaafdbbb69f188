//! Deletes what is old, in chunks small enough to run beside live traffic.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Documents, Flow};
use crate::engine::document_id;
use crate::machine::StateMachine;
use crate::store::{
    DocumentId, Lock, Session, clock, delete_records, due, history, leases, outbox, receipts,
    summaries, timers, unsettled,
};
use crate::{Cause, Error, IdOf, Result, Tx, Workflow, locked};

const CHUNK_ROWS: i64 = 1000;
const CHUNK_DOCUMENTS: i64 = 200;

/// How long [`Flow::prune`] keeps things. What is `None` is kept for ever, and that is the default.
///
/// ```
/// use onceflow::{Flow, Pruned, Retention};
/// use std::time::Duration;
///
/// async fn prune_nightly(flow: &Flow) -> onceflow::Result<Pruned> {
///     let receipts = Some(Duration::from_hours(90 * 24));
///     flow.prune(Retention { receipts, ..Retention::default() }).await
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
pub struct Retention {
    /// Receipts. A pruned key is free again, so this must outlast every client's retries.
    pub receipts: Option<Duration>,
    /// Effects that were delivered or discarded.
    pub effects: Option<Duration>,
    /// The history of a document that is finished, from its last transition. Finished means in a
    /// terminal state or deleted, with nothing pending.
    pub history: Option<Duration>,
}

/// How many rows [`Flow::prune`] deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// Receipts.
    pub receipts: u64,
    /// Settled effects.
    pub effects: u64,
    /// History rows.
    pub history: u64,
    /// Expired tokens, locks and seen marks, and the marks that stand for row locks on Galera.
    pub leases: u64,
}

impl Flow {
    /// Deletes what is older than `retention` allows. It never touches what is pending, nor
    /// occurrences or the records of commands that were turned away, and it keeps a summary of each
    /// history, so no command is judged differently afterwards. History is pruned only for registered workflows. Expired leases
    /// always go.
    pub async fn prune(&self, retention: Retention) -> Result<Pruned> {
        let now = self.context.reader().await?.now().await?;
        let before = |age: Option<Duration>| age.map(|age| now - clock::micros(age));
        let mut pruned = Pruned::default();
        pruned.leases += self
            .in_chunks(async move |tx| leases::prune(tx.session(), now, CHUNK_ROWS).await)
            .await?;
        if let Some(before) = before(retention.receipts) {
            pruned.receipts = self
                .in_chunks(async move |tx| receipts::prune(tx.session(), before, CHUNK_ROWS).await)
                .await?;
        }
        if let Some(before) = before(retention.effects) {
            pruned.effects = self
                .in_chunks(async move |tx| outbox::prune(tx.session(), before, CHUNK_ROWS).await)
                .await?;
        }
        if let Some(before) = before(retention.history) {
            let workflows: Vec<_> = locked(&self.workflows).values().cloned().collect();
            for workflow in workflows {
                pruned.history += workflow.prune_history(before).await?;
            }
        }
        Ok(pruned)
    }

    async fn in_chunks(&self, delete: impl AsyncFnOnce(&Tx) -> Result<u64> + Clone) -> Result<u64> {
        let mut total = 0;
        loop {
            let deleted = self.transaction(delete.clone()).await?;
            total += deleted;
            if deleted < CHUNK_ROWS as u64 {
                return Ok(total);
            }
        }
    }
}

pub(super) async fn history<W: Workflow>(documents: &Documents<W>, before: i64) -> Result<u64> {
    let (context, mut after, mut total) = (&documents.0.context, None::<String>, 0);
    loop {
        let mut page = history::page(
            &context.reader().await?,
            W::NAME,
            after.as_deref(),
            CHUNK_DOCUMENTS,
        )
        .await?;
        let (mut chunks, mut rows) = (Vec::<Vec<DocumentId>>::new(), i64::MAX);
        for (id, _, count) in page.iter().filter(|(_, last, _)| *last < before) {
            // An id from before the primary key changed its type cannot be looked up, so it stays.
            let Ok(id) = documents.0.engine.table.decode_id(id) else {
                continue;
            };
            if rows >= 10 * CHUNK_ROWS {
                chunks.push(Vec::new());
                rows = 0;
            }
            rows += count;
            let last = chunks.len() - 1;
            chunks[last].push(id);
        }
        for chunk in &chunks {
            total += Tx::run(context, async |tx: &Tx| {
                summarise(documents, tx.session(), chunk, before).await
            })
            .await?;
        }
        let Some((last, ..)) = page.pop() else {
            return Ok(total);
        };
        after = Some(last);
    }
}

/// Replaces the history of those documents that are finished with a count of the edges they took.
async fn summarise<W: Workflow>(
    documents: &Documents<W>,
    session: &Session,
    ids: &[DocumentId],
    before: i64,
) -> Result<u64> {
    let (engine, ids) = (&documents.0.engine, ids.iter().collect::<Vec<_>>());
    let locked = engine.table.read(session, &ids, Lock::SkipHeld).await?;
    let is_terminal = |found: &&_| {
        let state = engine
            .stored_state(found)
            .and_then(|stored| engine.binding.state(&stored));
        state.is_some_and(StateMachine::is_terminal)
    };
    let mut finished: HashSet<_> = locked
        .iter()
        .filter(is_terminal)
        .map(|found| &*found.id.text)
        .collect();
    if locked.len() < ids.len() && engine.table.shows_every_row(session).await? {
        let existing = engine.table.read(session, &ids, Lock::None).await?;
        let existing: HashSet<_> = existing.iter().map(|found| &found.id.text).collect();
        finished.extend(
            ids.iter()
                .filter(|id| !existing.contains(&id.text))
                .map(|id| &*id.text),
        );
    }
    let candidates: Vec<_> = finished.iter().copied().collect();
    if candidates.is_empty() {
        return Ok(0);
    }
    // A document may have finished only since its history was seen to be old.
    let mut staying = history::moved_since(session, W::NAME, &candidates, before).await?;
    staying.extend(with_pending_work::<W>(session, &candidates).await?);
    staying
        .iter()
        .for_each(|id| _ = finished.remove(id.as_str()));

    // Summaries are read first. If another prune commits in between, no edges are left to add twice.
    let finished: Vec<_> = finished.into_iter().collect();
    let mut stored: HashMap<_, _> = summaries::find(session, W::NAME, &finished)
        .await?
        .into_iter()
        .collect();
    let mut changed = HashMap::new();
    for (id, edge) in history::tallies(session, W::NAME, &finished).await? {
        if edge.cause != Cause::Force {
            let summary = changed
                .entry(id)
                .or_insert_with_key(|id| stored.remove(id).unwrap_or_default());
            edge.add_to(&mut summary.edges);
        }
    }
    if changed.is_empty() {
        return Ok(0);
    }
    let pruned: Vec<_> = changed.keys().map(String::as_str).collect();
    let deleted = history::delete_unforced(session, W::NAME, &pruned).await?;
    let change = |(id, summary): (String, _)| summaries::NewSummary {
        workflow: W::NAME,
        document: id.into(),
        summary,
    };
    session
        .execute_all(summaries::save(
            session.dialect,
            changed.into_iter().map(change).collect(),
        ))
        .await?;
    Ok(deleted)
}

/// Those of the documents that have an effect, a timer or a parked command.
async fn with_pending_work<W: Workflow>(
    session: &Session,
    documents: &[&str],
) -> Result<Vec<String>> {
    let entries = due::of_documents(session, W::NAME, documents).await?;
    Ok(entries
        .iter()
        .map(|entry| entry.document.to_string())
        .collect())
}

impl<W: Workflow> Documents<W> {
    /// Deletes the history, occurrences and records of a document whose row has been deleted, so
    /// that a new one can have its id. A fact that is reported again afterwards counts as new.
    /// The log of what operators did to it stays. Returns false if nothing was stored.
    ///
    /// It fails if the row exists or may only be hidden, and while the document has an effect, a
    /// parked command or an unsettled fact.
    pub async fn forget(&self, id: impl Into<IdOf<W>>) -> Result<bool> {
        let (id, table) = (document_id::<W>(id)?, &self.0.engine.table);
        let cannot = |why| {
            Err(Error::Misuse(format!(
                "`{}` `{}` cannot be forgotten: {why}",
                W::NAME,
                id.text
            )))
        };
        let forget = async |tx: &Tx| {
            let (session, text) = (tx.session(), &*id.text);
            if !table.read(session, &[&id], Lock::Wait).await?.is_empty() {
                return cannot("its row exists");
            } else if !table.shows_every_row(session).await? {
                return cannot("a row policy or a view may be hiding its row");
            }
            let drop_timers = |kind: timers::TimerKind| {
                due::delete(session.dialect, &kind.queue(W::NAME), &[text])
            };
            session
                .execute_all(
                    timers::TimerKind::BOTH
                        .into_iter()
                        .filter_map(drop_timers)
                        .collect(),
                )
                .await?;
            if !with_pending_work::<W>(session, &[text]).await?.is_empty() {
                return cannot("it has effects to deliver or parked commands");
            } else if !unsettled::open(session, W::NAME, unsettled::Selection::OfDocument(text))
                .await?
                .is_empty()
            {
                return cannot("it has a fact that nobody has resolved");
            }
            let earlier = summaries::find(session, W::NAME, &[text]).await?.pop();
            let is_only_a_mark = earlier.is_some_and(|(_, summary)| {
                summary.edges.is_empty() && summary.forgotten_micros > 0
            });
            let deleted = delete_records(session, W::NAME, text).await?;
            // This keeps the key that created it from ever being answered with another row.
            let summary = summaries::Summary {
                forgotten_micros: session.now().await?,
                ..Default::default()
            };
            let forgotten = summaries::NewSummary {
                workflow: W::NAME,
                document: id.text.clone(),
                summary,
            };
            session
                .execute_all(summaries::save(session.dialect, vec![forgotten]))
                .await?;
            Ok(deleted > u64::from(is_only_a_mark))
        };
        Tx::run(&self.0.context, forget).await
    }
}
