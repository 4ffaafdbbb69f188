//! Plans a new document. Its own records wait for the insert, which may be what gives it an id.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use sea_orm::{ActiveModelBehavior, ActiveModelTrait, EntityTrait, Iterable, Value};

use super::{Plan, Stop};
use crate::engine::channels::Moved;
use crate::engine::create::{Create, StoredCreate, id_of};
use crate::engine::request::{Answer, Hints, UserSql};
use crate::engine::{ActiveOf, ColumnOf, Engine, RowOf, Workflow};
use crate::machine::StateMachine;
use crate::store::documents::{AnyRow, Table, integer};
use crate::store::history::{self, Cause};
use crate::store::timers::{self, Timers};
use crate::store::{DocumentId, Writes, clock, outbox, receipts};
use crate::tx::EncodedMetadata;
use crate::tx::once::Keyed;
use crate::{Error, Refusal, Result, Tx, json};

/// A row to insert, without its workflow's types.
pub(crate) trait NewDocument: Send + Sync {
    fn table(&self) -> &Arc<Table>;

    fn hints(&self) -> &Hints;

    /// `None` if the database is to choose it.
    fn id(&self) -> Option<DocumentId>;

    /// How many changes to rows had been planned before it.
    fn changes_before(&self) -> usize;

    /// How many documents its request creates before it.
    fn rank(&self) -> usize;

    /// Runs the entity's hook, unless that needed no SQL and has run already.
    fn before_save<'a>(&'a mut self, tx: &'a Tx) -> BoxFuture<'a, Result<()>>;

    /// The columns that it sets, by position.
    fn cells(&self) -> Vec<(usize, Value)>;

    /// Inserts it by itself and reads it back, for a database that has no RETURNING.
    fn insert<'a>(&'a self, tx: &'a Tx) -> BoxFuture<'a, Result<Arc<dyn AnyRow>>>;

    fn after_save<'a>(
        &'a self,
        row: &'a dyn AnyRow,
        tx: &'a Tx,
    ) -> BoxFuture<'a, Result<Arc<dyn AnyRow>>>;

    /// Plans its history, timer, effects and receipt.
    fn record(&mut self, row: &dyn AnyRow, writes: &mut Writes) -> Result<()>;
}

struct PlannedDocument<W: Workflow> {
    engine: Arc<Engine<W>>,
    draft: ActiveOf<W>,
    has_run_before_save: bool,
    /// Their `document` is filled in after the insert, when the id is known.
    effects: Vec<outbox::New>,
    scheduled: Timers,
    keyed: Option<Keyed>,
    metadata: Arc<EncodedMetadata>,
    changes_before: usize,
    rank: usize,
    request: usize,
    now_micros: i64,
}

impl Plan<'_> {
    pub fn create<W: Workflow>(&mut self, create: &Create<W>) -> Result<Answer, Stop> {
        let (binding, limit) = (&create.engine.binding, self.limits.payload_bytes);
        if self.hooks.must_not_run_sql() && create.engine.hints.after_save_runs_sql.load(Relaxed) {
            return Err(Stop::CannotShare(Some(UserSql::Hooks)));
        }
        let table = self.cache.table(&create.engine.table);
        let has_no_triggers = self.refuse_triggers(table);
        let now_micros = self.now_micros()?;
        let (now, start) = (clock::time(now_micros), self.checkpoint());
        has_no_triggers?;
        // Alone, the request would write its earlier change before this insert. A batch sends all
        // its inserts first, so a request for which that order could matter has to run alone.
        let mut own_changes = self.writes.rows[self.request.first_change..].iter();
        if self.is_batch
            && own_changes.any(|change| change.table.quoted == create.engine.table.quoted)
        {
            return Err(Stop::CannotShare(None));
        }

        let mut draft = create.draft.clone();
        let version =
            W::VERSION.and_then(|column| Some((column, integer::<W::Entity>(column, 0)?)));
        for (column, value) in version.into_iter().chain(binding.updated_at(now)) {
            if draft.is_not_set(column) {
                draft.try_set(column, value).map_err(Error::from)?;
            }
        }
        draft
            .try_set(W::STATE, W::State::INITIAL.into())
            .map_err(Error::from)?;
        let step = match binding.workflow.decide_create(&mut draft, now) {
            Ok(step) => step,
            Err(reason) => return self.refuse_create(create, &reason, now_micros),
        };
        if step
            .target
            .is_some_and(|target| target != W::State::INITIAL)
        {
            return Err(not_initial::<W>().into());
        }
        let unnamed = Arc::from("");
        let effects = step
            .effects
            .iter()
            .map(|effect| binding.encode_effect(&unnamed, effect, limit));
        let mut scheduled = Timers::none(timers::TimerKind::Scheduled);
        for scheduling in &step.schedulings {
            scheduling.apply_to(&mut scheduled, &binding.workflow, &create.metadata.json)?;
        }
        let mut new = PlannedDocument {
            scheduled: Timers {
                written_micros: now_micros,
                ..scheduled
            },
            engine: create.engine.clone(),
            effects: effects.collect::<Result<_>>()?,
            draft,
            has_run_before_save: false,
            keyed: create.keyed.clone(),
            metadata: create.metadata.clone(),
            changes_before: start.writes.rows,
            rank: start.new_documents - self.request.first_new_document,
            request: self.request.number,
            now_micros,
        };
        if !self.is_looking_ahead {
            let draft = new.draft.clone();
            if let Some(saved) = self
                .hooks
                .try_without_sql(async |tx| draft.before_save(tx, true).await)?
            {
                (new.draft, new.has_run_before_save) =
                    (still_initial::<W>(saved.map_err(Error::from)?)?, true);
            }
        }
        // A link cannot lead back to a row that is not inserted yet, so this step gets an id that
        // no document can have.
        let running = (W::NAME, Arc::from("\0"));
        self.new_documents.push(Box::new(new));
        if let Some(reason) = self.follow(running, step.links, &create.metadata)? {
            if let Some(compensated) = self.withdraw(&start) {
                return Err(compensated.undone(None).into());
            }
            return self.refuse_create(create, &reason, now_micros);
        }
        if let Some(keyed) = &create.keyed {
            self.spend(keyed, None, String::new(), now_micros);
        }
        Ok(Answer::Inserting(start.new_documents))
    }

    /// The refusal spends the key, so that a late copy of the request cannot succeed after its
    /// sender has been told no.
    fn refuse_create<W: Workflow>(
        &mut self,
        create: &Create<W>,
        reason: &W::Refusal,
        now_micros: i64,
    ) -> Result<Answer, Stop> {
        let refused = json::to_value("a refusal", reason)?;
        if let Some(keyed) = &create.keyed {
            let stored = StoredCreate::Refused {
                refused: refused.clone(),
            };
            let result =
                json::to_string("the bytes of a refusal", &stored, self.limits.payload_bytes)?;
            self.spend(keyed, None, result, now_micros);
        }
        Ok(Answer::Refused(Error::Refused(Refusal::new(
            W::NAME,
            refused,
        ))))
    }
}

fn not_initial<W: Workflow>() -> Error {
    Error::Misuse(format!(
        "a new `{}` starts in {:?}, which neither `decide_create` nor `before_save` may change",
        W::NAME,
        W::State::INITIAL
    ))
}

fn still_initial<W: Workflow>(draft: ActiveOf<W>) -> Result<ActiveOf<W>> {
    match draft.get(W::STATE).into_value() == Some(W::State::INITIAL.into()) {
        true => Ok(draft),
        false => Err(not_initial::<W>()),
    }
}

impl<W: Workflow> NewDocument for PlannedDocument<W> {
    fn table(&self) -> &Arc<Table> {
        &self.engine.table
    }

    fn hints(&self) -> &Hints {
        &self.engine.hints
    }

    fn id(&self) -> Option<DocumentId> {
        id_of::<W>(&self.draft)
    }

    fn changes_before(&self) -> usize {
        self.changes_before
    }

    fn rank(&self) -> usize {
        self.rank
    }

    fn before_save<'a>(&'a mut self, tx: &'a Tx) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !self.has_run_before_save {
                self.draft = still_initial::<W>(self.draft.clone().before_save(tx, true).await?)?;
            }
            Ok(())
        })
    }

    fn cells(&self) -> Vec<(usize, Value)> {
        let cell = |(at, column)| Some((at, self.draft.get(column).into_value()?));
        ColumnOf::<W>::iter().enumerate().filter_map(cell).collect()
    }

    fn insert<'a>(&'a self, tx: &'a Tx) -> BoxFuture<'a, Result<Arc<dyn AnyRow>>> {
        let insert = W::Entity::insert(self.draft.clone());
        Box::pin(async move { Ok(Arc::new(insert.exec_with_returning(tx).await?) as _) })
    }

    fn after_save<'a>(
        &'a self,
        row: &'a dyn AnyRow,
        tx: &'a Tx,
    ) -> BoxFuture<'a, Result<Arc<dyn AnyRow>>> {
        let row = row.model::<RowOf<W>>().clone();
        Box::pin(async move { Ok(Arc::new(ActiveOf::<W>::after_save(row, tx, true).await?) as _) })
    }

    fn record(&mut self, row: &dyn AnyRow, writes: &mut Writes) -> Result<()> {
        let (binding, initial, workflow) = (&self.engine.binding, W::State::INITIAL, W::NAME);
        let document = self.engine.table.id_of(row)?.text;
        writes.created.push((workflow, document.clone()));
        let entry = history::Entry {
            workflow,
            document: document.clone(),
            cause: Cause::Create,
            event: String::new(),
            occurrence: String::new(),
            from: String::new(),
            to: binding.stored(initial).to_owned(),
            data: "{}".into(),
            metadata: self.metadata.json.clone(),
            at_micros: self.now_micros,
            request: self.request,
        };
        writes.history.push(entry);
        let timeouts = binding.timers_on_entering(row.model(), initial, self.now_micros);
        for timers in [timeouts, self.scheduled.clone()] {
            if !timers.list.is_empty() {
                let document = document.clone();
                writes.timers.push(timers::NewTimers {
                    workflow,
                    document,
                    timers,
                });
            }
        }
        let created = Moved {
            cause: Cause::Create,
            from: None,
            to: initial,
            version: binding.version(row.model()),
            event: None,
            metadata_json: &self.metadata.json,
        };
        writes.effects.extend(binding.notify(&document, created)?);
        let named = |effect| outbox::New {
            document: document.clone(),
            ..effect
        };
        writes.effects.extend(self.effects.drain(..).map(named));
        if let Some(Keyed {
            key, fingerprint, ..
        }) = self.keyed.take()
        {
            let result = serde_json::Value::from(&*document).to_string();
            writes.receipts.push(receipts::New {
                key,
                fingerprint,
                result,
                document: Some((workflow, document.clone())),
            });
        }
        Ok(())
    }
}
