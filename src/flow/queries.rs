//! Reading what a workflow has stored.

use sea_orm::{ColumnTrait, Condition};
use uuid::Uuid;

use super::Documents;
use crate::engine::{Engine, EventOf, document_id};
use crate::json;
use crate::machine::{OutcomeKind, StateMachine, Verdict};
use crate::store::{DocumentId, Lock, Session, clock, history, outbox, untimely};
use crate::{Cause, Fate, IdOf, Metadata, Result, Time, Tx, Workflow};

/// A row of a document's history.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Transition {
    /// What moved the document.
    pub cause: Cause,
    /// The event's stored name, unless the document was created or forced.
    pub event: Option<String>,
    /// The state column's value before, unless the document was created. It is text, because a
    /// history outlives the states of today's machine.
    pub from: Option<String>,
    /// The state column's value after.
    pub to: String,
    /// The event's occurrence.
    pub occurrence: Option<String>,
    /// The event's data.
    pub data: serde_json::Value,
    /// Who asked, and why.
    pub metadata: Metadata,
    /// When.
    pub at: Time,
}

/// A late or early command or a refused fact, as it was first seen.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Untimely<Id> {
    /// The document.
    pub document: Id,
    /// The event's stored name.
    pub event: String,
    /// The event's occurrence, or `sequence:` and its number for a status report that was overtaken.
    pub occurrence: Option<String>,
    /// `TooLate`, `TooEarly` or `Refused`.
    pub outcome: OutcomeKind,
    /// The refusal.
    pub reason: Option<serde_json::Value>,
    /// It may have happened before the history begins, so it was not compensated.
    pub uncertain: bool,
    /// The state column's value at the time.
    pub state: String,
    /// The event's data.
    pub data: serde_json::Value,
    /// Who asked, and why.
    pub metadata: Metadata,
    /// When.
    pub at: Time,
}

/// An effect that a document has emitted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Emitted<E> {
    /// The id that its handler is given.
    pub id: Uuid,
    /// The effect.
    pub effect: E,
    /// What has become of it.
    pub fate: Fate,
    /// For one that is settled, how many tries failed first.
    pub failures: u32,
    /// For one that is settled, its last failure, or why it was discarded.
    pub error: Option<String>,
    /// When it was emitted.
    pub at: Time,
}

pub(super) fn present(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

async fn read_history<W: Workflow>(
    engine: &Engine<W>,
    session: &Session,
    id: DocumentId,
) -> Result<Vec<Transition>> {
    let document = engine.table.as_stored(session, id).await?;
    let entries = history::of_document(session, W::NAME, &document).await?;
    let decode = |entry: history::Entry| Transition {
        cause: entry.cause,
        event: present(entry.event),
        from: Some(entry.from).filter(|_| entry.cause != Cause::Create),
        to: entry.to,
        occurrence: present(entry.occurrence),
        data: json::for_listing(&entry.data),
        metadata: json::object_for_listing(&entry.metadata),
        at: clock::time(entry.at_micros),
    };
    Ok(entries.into_iter().map(decode).collect())
}

impl Tx {
    /// As [`Documents::history`], with this transaction's own transitions.
    pub async fn history<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Result<Vec<Transition>> {
        let (engine, document) = (
            Engine::<W>::of(&self.context().registry)?,
            document_id::<W>(id)?,
        );
        let _exclusive = self.exclusive().await?;
        read_history(&engine, self.session(), document).await
    }
}

impl<W: Workflow> Documents<W> {
    /// A document's transitions, oldest first.
    pub async fn history(&self, id: impl Into<IdOf<W>>) -> Result<Vec<Transition>> {
        let document = document_id::<W>(id)?;
        read_history(&self.0.engine, &self.0.context.reader().await?, document).await
    }

    /// A filter for sea-orm queries: the rows in one of these states.
    pub fn in_states(&self, states: impl IntoIterator<Item = W::State>) -> Condition {
        Condition::all().add(W::STATE.is_in(states))
    }

    /// A filter for sea-orm queries: the rows whose state has an edge for this event.
    pub fn can_take(&self, event: &EventOf<W>) -> Condition {
        self.in_states(
            W::State::STATES
                .iter()
                .copied()
                .filter(|state| state.verdict(event) == Verdict::Legal),
        )
    }

    /// The stored names of the events that have an edge from the document's state, or `None` if
    /// it is not found. A rule may still refuse them.
    pub async fn legal_events(&self, id: impl Into<IdOf<W>>) -> Result<Option<Vec<&'static str>>> {
        let (Engine { binding, table, .. }, document) = (&*self.0.engine, document_id::<W>(id)?);
        let found = table
            .read(&self.0.context.reader().await?, &[&document], Lock::None)
            .await?
            .pop();
        let Some(found) = found else { return Ok(None) };
        let (row, state) = self.0.engine.open(&found)?;
        Ok(binding
            .workflow
            .visible(row)
            .then(|| state.legal_events().collect()))
    }

    /// The latest `limit` late and early commands and refused facts of all documents, newest first.
    pub async fn untimely(&self, limit: u32) -> Result<Vec<Untimely<IdOf<W>>>> {
        self.list_untimely(None, limit).await
    }

    /// One document's late and early commands and refused facts, newest first.
    pub async fn untimely_of(&self, id: impl Into<IdOf<W>>) -> Result<Vec<Untimely<IdOf<W>>>> {
        self.list_untimely(Some(document_id::<W>(id)?), u32::MAX)
            .await
    }

    async fn list_untimely(
        &self,
        id: Option<DocumentId>,
        limit: u32,
    ) -> Result<Vec<Untimely<IdOf<W>>>> {
        let reader = self.0.context.reader().await?;
        let document = match id {
            Some(id) => Some(self.0.engine.table.as_stored(&reader, id).await?),
            None => None,
        };
        let records = untimely::list(&reader, W::NAME, document.as_deref(), limit.into()).await?;
        let decode = |record: untimely::Record| {
            Some(Untimely {
                document: self.id_for_listing(&record.document, &record.record_id.event)?,
                event: record.record_id.event,
                occurrence: present(record.record_id.occurrence),
                outcome: record.record_id.outcome,
                reason: present(record.ruling.reason).map(|reason| json::for_listing(&reason)),
                uncertain: record.ruling.uncertain,
                state: record.state,
                data: json::for_listing(&record.data),
                metadata: json::object_for_listing(&record.metadata),
                at: clock::time(record.at_micros),
            })
        };
        Ok(records.into_iter().filter_map(decode).collect())
    }

    /// A document's effects in order: those that are settled and not yet pruned, then the pending ones.
    /// One that this version cannot decode is left out; [`failing`](Self::failing) gives its JSON.
    pub async fn effects(&self, id: impl Into<IdOf<W>>) -> Result<Vec<Emitted<W::Effect>>> {
        let (id, reader) = (document_id::<W>(id)?, self.0.context.reader().await?);
        let document = self.0.engine.table.as_stored(&reader, id).await?;
        let effects = outbox::of_document(&reader, W::NAME, &document).await?;
        let decode = |listed: outbox::Listed| {
            Some(Emitted {
                id: listed.id,
                effect: json::from_str("a stored effect", &listed.json).ok()?,
                fate: listed.fate,
                failures: listed.failures as u32,
                error: listed.error,
                at: clock::time(listed.emitted_micros),
            })
        };
        Ok(effects.into_iter().filter_map(decode).collect())
    }
}
