//! A request to insert a document, and the answer to a repeat of it.

use std::sync::Arc;

use sea_orm::{ActiveModelTrait, IdenStatic, Iterable};
use serde::{Deserialize, Serialize};

use super::plan::{Plan, Stop};
use super::request::{Answer, Hints, Request, UserSqlHint};
use super::{ActiveOf, ColumnOf, Engine, RowOf, Runner, Workflow};
use crate::machine::StateMachine;
use crate::store::receipts::Stored;
use crate::store::{DocumentId, Lock, summaries, value_text};
use crate::tx::once::{Keyed, decode_result};
use crate::tx::{EncodedMetadata, Trace, ambient_metadata, fingerprint};
use crate::{Error, Key, Once, Refusal, Result, json};

pub(crate) struct Create<W: Workflow> {
    pub engine: Arc<Engine<W>>,
    pub draft: ActiveOf<W>,
    pub keyed: Option<Keyed>,
    pub metadata: Arc<EncodedMetadata>,
    /// What the scheduler queues it under: the document's id, or else something that a retry of it
    /// has too, so that the two run in order.
    name: Arc<str>,
}

/// A create's result in its receipt.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum StoredCreate {
    Document(String),
    Refused { refused: serde_json::Value },
}

/// The id that a draft will have, unless the database is to choose it.
pub(super) fn id_of<W: Workflow>(draft: &ActiveOf<W>) -> Option<DocumentId> {
    DocumentId::new(draft.get_primary_key_value()?).ok()
}

fn owner_of<W: Workflow>(draft: &ActiveOf<W>) -> Option<String> {
    value_text(&draft.get(W::OWNER?).into_value()?)
}

impl<W: Workflow> Create<W> {
    pub fn new(
        engine: Arc<Engine<W>>,
        key: Option<Key>,
        draft: ActiveOf<W>,
        metadata: Arc<EncodedMetadata>,
    ) -> Result<Self> {
        let (initial, state) = (W::State::INITIAL, draft.get(W::STATE).into_value());
        if state.is_some_and(|state| state != initial.into()) {
            return Err(Error::Misuse(format!(
                "a new `{}` starts in {initial:?}: leave its state unset, and `force` it afterwards if you must",
                W::NAME
            )));
        }
        let name = match (id_of::<W>(&draft), &key) {
            (Some(id), _) => id.text,
            (None, Some(key)) => format!("\0{}\0{}", key.source, key.seq).into(),
            (None, None) => "".into(),
        };
        let keyed = key.map(|key| keyed(&engine, key, &draft)).transpose()?;
        Ok(Self {
            engine,
            draft,
            keyed,
            metadata,
            name,
        })
    }
}

fn keyed<W: Workflow>(engine: &Engine<W>, key: Key, draft: &ActiveOf<W>) -> Result<Keyed> {
    let content = match engine.binding.workflow.create_fingerprint(draft) {
        Some(part) => json::canonical("the new row", &part)?.compared,
        None => {
            let columns = ColumnOf::<W>::iter().enumerate();
            let free = columns.filter(|(at, _)| !engine.binding.is_reserved(*at));
            json::columns(free.filter_map(|(_, column)| {
                Some((column.as_str(), draft.get(column).into_value()?))
            }))?
        }
    };
    let owner = owner_of::<W>(draft);
    let of = |parts: &[&str]| fingerprint::of(parts.iter().copied().chain(owner.as_deref()));
    // Format 1 did not compare the content.
    Keyed::checked(
        key,
        of(&["create row", W::NAME, &content]),
        Some(of(&["create", W::NAME])),
    )
}

impl<W: Workflow> Request for Create<W> {
    fn workflow(&self) -> &'static str {
        W::NAME
    }

    fn document(&self) -> &Arc<str> {
        &self.name
    }

    fn is_create(&self) -> bool {
        true
    }

    fn keyed(&self) -> Option<&Keyed> {
        self.keyed.as_ref()
    }

    fn bytes(&self) -> usize {
        self.metadata.json.len()
    }

    fn hints(&self) -> &Hints {
        &self.engine.hints
    }

    fn user_sql(&self) -> &UserSqlHint {
        &self.engine.hints.creates
    }

    fn ask(&self, plan: &mut Plan) {
        plan.cache.ask_for_time();
    }

    fn judge(self: Arc<Self>, plan: &mut Plan) -> Result<Answer, Stop> {
        plan.create(&self)
    }

    fn replay(&self, receipt: &Stored) -> Result<Answer> {
        Ok(match decode_result(receipt)? {
            StoredCreate::Document(id) => Answer::InsertedBefore(id, receipt.at_micros),
            StoredCreate::Refused { refused } => {
                Answer::Refused(Error::Refused(Refusal::new(W::NAME, refused)))
            }
        })
    }
}

impl Answer {
    /// The row of a create that was not a replay.
    pub(super) fn into_row<W: Workflow>(self) -> Result<RowOf<W>> {
        match self {
            Self::Inserted(row) => Ok(row.model::<RowOf<W>>().clone()),
            Self::Refused(error) => Err(error),
            _ => unreachable!("a create is inserted before it is answered"),
        }
    }
}

impl<W: Workflow> Runner<W> {
    pub async fn create(&self, key: Key, draft: ActiveOf<W>) -> Result<Once<RowOf<W>>> {
        let owner = owner_of::<W>(&draft);
        let metadata = EncodedMetadata::new(ambient_metadata(), &self.context.limits)?;
        let create = Create::new(self.engine.clone(), Some(key), draft, metadata)?;
        let (value, is_replay) = match self
            .scheduler
            .submit(&self.context, Arc::new(create), |answer| answer)?
            .await?
        {
            Answer::InsertedBefore(id, at) => (self.first_row(&id, at, owner).await?, true),
            answer => (answer.into_row::<W>()?, false),
        };
        if let Some(trace) = Trace::ambient() {
            trace.add(W::NAME, &self.engine.table.id_of(&value)?.text);
        }
        Ok(Once { value, is_replay })
    }

    /// The row that a key created, as it is now. Another row may have taken its id since.
    async fn first_row(
        &self,
        id: &str,
        created_micros: i64,
        owner: Option<String>,
    ) -> Result<RowOf<W>> {
        let (Engine { table, binding, .. }, reader) = (&*self.engine, self.context.reader().await?);
        let found = table
            .read(&reader, &[&table.decode_id(id)?], Lock::None)
            .await?
            .pop();
        let summaries = summaries::find(&reader, W::NAME, &[id]).await?;
        let is_forgotten = summaries
            .iter()
            .any(|(_, summary)| summary.forgotten_micros > created_micros);
        let row = match found.filter(|_| !is_forgotten).map(|found| found.row) {
            Some(Ok(row)) => Some(row.model::<RowOf<W>>().clone()),
            Some(Err(unreadable)) => return Err(unreadable.error.clone()),
            None => None,
        };
        let is_theirs = |row: &RowOf<W>| owner.is_none() || binding.owner(row) == owner;
        row.filter(is_theirs).ok_or_else(|| {
            let gone = format!(
                "the `{}` that this key created has been deleted, or has another owner now",
                W::NAME
            );
            sea_orm::DbErr::RecordNotFound(gone).into()
        })
    }
}
