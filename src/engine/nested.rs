//! What a `Tx` can do to documents. A workflow is named by its type, so two can refer to each other.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::command::{Command, Operation, Scheduling};
use super::create::Create;
use super::fire::{Via, document_id};
use super::plan::Judged;
use super::telemetry::CommandTelemetry;
use super::{ActiveOf, Engine, EventOf, Fire, IdOf, Outcome, RowOf, Workflow, run};
use crate::store::{Assumptions, Writes};
use crate::tx::EncodedMetadata;
use crate::{Result, Time, Tx};

impl Tx {
    /// A command that commits with this transaction: `tx.fire::<Orders>(id, event).await?`.
    ///
    /// Unless it is applied, already done or compensated, the enclosing work cannot commit; see
    /// [`Fire::accept_refusal`] and [`Fire::accept_unspent`]. Outside `apply`, a workflow with an
    /// `OWNER` needs [`Fire::owner`] or [`Fire::for_anyone`], or the command fails.
    pub fn fire<W: Workflow>(
        &self,
        id: impl Into<IdOf<W>>,
        event: EventOf<W>,
    ) -> Fire<'_, W, true> {
        Fire::new(Via::Tx(self), document_id::<W>(id), Operation::Event(event))
    }

    /// As [`Documents::force`](crate::Documents::force), in this transaction.
    pub fn force<W: Workflow>(
        &self,
        id: impl Into<IdOf<W>>,
        from: W::State,
        to: W::State,
        who: &str,
        why: &str,
    ) -> Fire<'_, W, true> {
        let force = Operation::Force { from, to };
        Fire::new(Via::Tx(self), document_id::<W>(id), force).by_operator(who, why)
    }

    /// As [`Documents::create`](crate::Documents::create), in this transaction. The enclosing
    /// work's key is what keeps a retry from inserting another.
    pub async fn create<W: Workflow>(&self, row: ActiveOf<W>) -> Result<RowOf<W>> {
        let context = self.context();
        let metadata = EncodedMetadata::new(self.metadata(), &context.limits)?;
        let create = Create::new(Engine::<W>::of(&context.registry)?, None, row, metadata)?;
        run::nested(self, Arc::new(create)).await?.into_row::<W>()
    }

    /// As [`Documents::schedule`](crate::Documents::schedule), in this transaction.
    pub fn schedule<W: Workflow>(
        &self,
        id: impl Into<IdOf<W>>,
        name: impl Into<String>,
        at: Time,
        event: EventOf<W>,
    ) -> Fire<'_, W, true> {
        let scheduling = Scheduling {
            name: name.into(),
            command: Some((at, event)),
        };
        Fire::new(
            Via::Tx(self),
            document_id::<W>(id),
            Operation::Schedule(scheduling),
        )
    }

    /// As [`Documents::unschedule`](crate::Documents::unschedule), in this transaction.
    pub fn unschedule<W: Workflow>(
        &self,
        id: impl Into<IdOf<W>>,
        name: impl Into<String>,
    ) -> Fire<'_, W, true> {
        let scheduling = Scheduling {
            name: name.into(),
            command: None,
        };
        Fire::new(
            Via::Tx(self),
            document_id::<W>(id),
            Operation::Schedule(scheduling),
        )
    }

    /// Says that the enclosing request's stored result holds data of this document, so that
    /// [erasing](crate::admin::Action::Erase) the document erases that too. Call it in work that only
    /// reads the row or changes it by SQL. Firing, creating and emitting say so by themselves.
    pub fn mention<W: Workflow>(&self, id: impl Into<IdOf<W>>) -> Result<()> {
        self.trace().add(W::NAME, &document_id::<W>(id)?.text);
        Ok(())
    }

    /// Writes an effect to a document's outbox, with no transition.
    pub async fn emit<W: Workflow>(&self, id: impl Into<IdOf<W>>, effect: W::Effect) -> Result<()> {
        let (engine, document) = (
            Engine::<W>::of(&self.context().registry)?,
            document_id::<W>(id)?,
        );
        let (_exclusive, session) = (self.exclusive().await?, self.session());
        let document = engine.table.as_stored(session, document).await?;
        self.trace().add(W::NAME, &document);
        let mut writes = Writes::default();
        let limit = self.context().limits.payload_bytes;
        writes
            .effects
            .push(engine.binding.encode_effect(&document, &effect, limit)?);
        writes
            .send(session, &Assumptions::default(), session.now().await?)
            .await
    }
}

/// A command that a handler has answered with, without its workflow's types.
pub(crate) trait Unattended: Send + Sync {
    /// Runs it in `tx`. Gives the reason, if it came to nothing and left no record.
    fn run_in(self: Arc<Self>, tx: &Tx) -> BoxFuture<'_, Result<Option<String>>>;
}

impl<W: Workflow> Unattended for Command<W> {
    fn run_in(self: Arc<Self>, tx: &Tx) -> BoxFuture<'_, Result<Option<String>>> {
        Box::pin(async move {
            let telemetry = CommandTelemetry::start(self.action.name());
            let judged = run::nested(tx, self.clone()).await;
            let outcome = judged.map(|answer| Judged::<W>::of(answer).outcome);
            Ok(match telemetry.finish::<W>(&self.span, outcome)? {
                outcome if self.is_used_up_by(outcome.kind()) || outcome.is_parked() => None,
                Outcome::Refused { reason, .. } => Some(format!("refused: {reason:?}")),
                outcome => Some(<&str>::from(outcome.kind()).replace('_', " ")),
            })
        })
    }
}
