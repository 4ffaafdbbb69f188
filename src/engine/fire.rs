//! A command being put together, and sent when it is awaited.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use sea_orm::sea_query::IntoValueTuple;
use tracing::Span;

use super::command::{Command, Operation, Options, Origin};
use super::plan::Judged;
use super::telemetry::CommandTelemetry;
use super::{Engine, IdOf, OutcomeOf, Runner, Workflow, run};
use crate::store::DocumentId;
use crate::tx::{Trace, ambient_metadata};
use crate::{Error, Key, Result, Tx};

/// A command, from [`Documents::fire`](crate::Documents::fire) or [`Tx::fire`]. Set its options,
/// and then await it to send it and get its [`Outcome`](crate::Outcome).
///
/// ```
/// use my_app::{OrderEvent, Orders};
/// use onceflow::{Documents, OutcomeOf, Result};
///
/// async fn refund(orders: &Documents<Orders>, id: i64, ticket: &str) -> Result<OutcomeOf<Orders>> {
///     let refund = orders.fire(id, OrderEvent::Refund { cents: 500 });
///     refund.key("support-desk", ticket).metadata("who", "ada").await
/// }
/// ```
///
/// If the workflow has an [`OWNER`](Workflow::OWNER), the command must call
/// [`owner`](Self::owner) or [`for_anyone`](Self::for_anyone), which `NAMES_OWNER` records. A command
/// from `Documents` that forgets does not build:
///
/// ```compile_fail,E0080
/// # use my_app::{OrderEvent, OrderState, order};
/// # use onceflow::{Flow, Never, Result, Workflow};
/// # struct Orders;
/// # impl Workflow for Orders {
/// #     const NAME: &str = "order"; type Entity = order::Entity; type State = OrderState;
/// #     type Refusal = Never; type Effect = Never; const STATE: order::Column = order::Column::State;
/// const OWNER: Option<order::Column> = Some(order::Column::CustomerId);
/// # }
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let orders = Flow::connect("sqlite::memory:").await?.register(Orders)?;
/// let outcome = orders.fire(42, OrderEvent::Cancel).await?;
/// # Ok(()) }
/// ```
#[must_use = "a command does nothing until it is awaited"]
pub struct Fire<'a, W: Workflow, const NAMES_OWNER: bool = false> {
    via: Via<'a, W>,
    document: Result<DocumentId>,
    action: Operation<W>,
    pub(crate) options: Options,
    is_for_anyone: bool,
    accepts_unspent: bool,
    accepts_refusal: bool,
}

/// Where a command gets its transaction.
pub(crate) enum Via<'a, W: Workflow> {
    Pool(Runner<W>),
    Tx(&'a Tx),
}

pub(crate) fn document_id<W: Workflow>(id: impl Into<IdOf<W>>) -> Result<DocumentId> {
    DocumentId::new(id.into().into_value_tuple())
}

impl<'a, W: Workflow, const NAMES_OWNER: bool> Fire<'a, W, NAMES_OWNER> {
    pub(crate) fn new(via: Via<'a, W>, document: Result<DocumentId>, action: Operation<W>) -> Self {
        let mut metadata = match via {
            Via::Tx(tx) => tx.metadata(),
            Via::Pool(_) => Default::default(),
        };
        metadata.extend(ambient_metadata());
        Self {
            via,
            document,
            action,
            options: Options {
                metadata,
                ..Options::default()
            },
            is_for_anyone: false,
            accepts_unspent: false,
            accepts_refusal: false,
        }
    }

    /// Makes the command safe to retry: `source` says who asks, and `seq` is their id for this
    /// request. The same key with the same content returns the first outcome and runs nothing. With
    /// other content it is [`Error::KeyReused`]. By default there is no
    /// [key](crate::manual::workflows#keys).
    pub fn key(self, source: impl Display, seq: impl Display) -> Self {
        self.with_key((source, seq))
    }

    /// As [`key`](Self::key), for a key that is already made, such as an HTTP request's.
    pub fn with_key(mut self, key: impl Into<Key>) -> Self {
        self.options.key = Some(key.into());
        self
    }

    /// Makes the outcome `VersionChanged` unless the document is at this version. Use it when
    /// someone has decided from a page that may be out of date. By default any version will do.
    pub fn expect_version(mut self, version: impl Into<i64>) -> Self {
        self.options.version = Some(version.into());
        self
    }

    /// Makes the outcome `NotFound` unless the workflow's `OWNER` column holds this value.
    pub fn owner(mut self, owner: impl Into<sea_orm::Value>) -> Fire<'a, W, true> {
        self.options.owner = Some(owner.into());
        self.for_anyone()
    }

    /// Says that the sender may act on any owner's documents, as staff and payment providers do.
    pub fn for_anyone(self) -> Fire<'a, W, true> {
        Fire {
            via: self.via,
            document: self.document,
            action: self.action,
            options: self.options,
            is_for_anyone: true,
            accepts_unspent: self.accepts_unspent,
            accepts_refusal: self.accepts_refusal,
        }
    }

    /// Adds an entry, such as who asked or why, to the metadata that the history keeps and
    /// [`Workflow::allow`] is given. Linked and nested commands inherit it. By default there is
    /// only what [`with_metadata`](crate::with_metadata) or an enclosing command has set.
    pub fn metadata(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.options.metadata.insert(name.to_owned(), value.into());
        self
    }

    /// Parks the command if it is early or finds no document, so that its sender need not retry.
    /// The workers judge it again when the document moves or appears. By default only facts are
    /// parked.
    pub fn park(mut self) -> Self {
        self.options.origin = Origin::CallerWhoParks;
        self
    }

    /// In a [`Tx`], lets the enclosing work commit even if this is `TooEarly`, `VersionChanged` or
    /// `NotFound`. Otherwise such an outcome rolls that work back, and frees its key for a retry.
    pub fn accept_unspent(mut self) -> Self {
        self.accepts_unspent = true;
        self
    }

    /// In a [`Tx`], lets the enclosing work commit even if this is `Refused` or `TooLate` with no
    /// compensation. Otherwise such an outcome rolls that work back, so that it cannot be missed.
    pub fn accept_refusal(mut self) -> Self {
        self.accepts_refusal = true;
        self
    }

    pub(crate) fn by_operator(self, who: &str, why: &str) -> Self {
        self.metadata("who", who).metadata("why", why)
    }

    /// Sends the command. On the pool it is queued before this returns, so commands for one
    /// document run in the order in which they were started, even if their futures are polled in
    /// another.
    pub(crate) fn start(self) -> BoxFuture<'a, Result<OutcomeOf<W>>> {
        const {
            assert!(
                NAMES_OWNER || W::OWNER.is_none(),
                "this workflow has an OWNER, so the command needs `.owner(…)` or `.for_anyone()`"
            );
        }
        match &self.via {
            Via::Pool(runner) => {
                let (runner, telemetry) =
                    (runner.clone(), CommandTelemetry::start(self.action.name()));
                let (mut span, limits) = (Span::none(), &runner.context.limits);
                let submitted = self.document.and_then(|document| {
                    Trace::ambient().inspect(|trace| trace.add(W::NAME, &document.text));
                    let command =
                        Command::new(runner.engine, limits, document, self.action, self.options)?;
                    span = command.span.clone();
                    let span = span.clone();
                    // The scheduler's task records the result, because the caller may have stopped
                    // waiting.
                    runner
                        .scheduler
                        .submit(&runner.context, Arc::new(command), move |answer| {
                            telemetry.finish::<W>(
                                &span,
                                answer.map(|answer| Judged::<W>::of(answer).outcome),
                            )
                        })
                });
                match submitted {
                    Ok(outcome) => Box::pin(outcome),
                    Err(error) => {
                        Box::pin(std::future::ready(telemetry.finish::<W>(&span, Err(error))))
                    }
                }
            }
            &Via::Tx(tx) => Box::pin(self.run_in(tx)),
        }
    }

    async fn run_in(self, tx: &Tx) -> Result<OutcomeOf<W>> {
        let (context, telemetry) = (tx.context(), CommandTelemetry::start(self.action.name()));
        // A command from `apply` needs no owner, and one from other code does. Both are sent
        // through a `Tx`, so this check cannot be made at compile time.
        if W::OWNER.is_some() && !self.is_for_anyone && tx.documents_being_applied().is_empty() {
            return Err(Error::NeedsOwner { workflow: W::NAME });
        }
        let engine = Engine::of(&context.registry)?;
        let command = Command::new(
            engine,
            &context.limits,
            self.document?,
            self.action,
            self.options,
        )?;
        let span = command.span.clone();
        let judged = run::nested(tx, Arc::new(command))
            .await
            .map(Judged::<W>::of);
        let outcome = judged.map(|judged| {
            let is_accepted = match judged.outcome.kind().spends_key() {
                true => self.accepts_refusal,
                false => self.accepts_unspent,
            };
            // The caller might ignore this outcome and go on as if the command had been applied, so
            // the enclosing work is kept from committing.
            if !is_accepted && !judged.lets_work_go_on() {
                tx.object_to_outcome(W::NAME, judged.outcome.kind(), judged.outcome.is_parked());
            }
            judged.outcome
        });
        telemetry.finish::<W>(&span, outcome)
    }
}

impl<'a, W: Workflow, const NAMES_OWNER: bool> IntoFuture for Fire<'a, W, NAMES_OWNER> {
    type Output = Result<OutcomeOf<W>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.start()
    }
}

impl<W: Workflow, const NAMES_OWNER: bool> std::fmt::Debug for Fire<'_, W, NAMES_OWNER> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fire")
            .field("workflow", &W::NAME)
            .field("event", &self.action.name())
            .finish_non_exhaustive()
    }
}
