//! A command being put together, and sent when it is awaited.

use std::fmt::Display;

use futures_util::future::BoxFuture;
use sea_orm::sea_query::IntoValueTuple;
use tracing::Span;

use super::command::{Action, Command, Options};
use super::report::Report;
use super::{Engine, IdOf, OutcomeOf, Runner, Workflow};
use crate::store::DocumentId;
use crate::tx::{Context, Undo, ambient_metadata};
use crate::{Error, Result, Tx};

/// A command. It is sent when it is awaited.
#[must_use = "a command does nothing until it is awaited"]
pub struct Fire<'a, W: Workflow> {
    route: Route<'a, W>,
    document: Result<DocumentId>,
    action: Action<W>,
    pub(crate) options: Options,
    accepts_unspent: bool,
}

pub(crate) enum Route<'a, W: Workflow> {
    Pool(Runner<W>),
    Tx(&'a Tx),
}

pub(crate) fn document_id<W: Workflow>(id: impl Into<IdOf<W>>) -> Result<DocumentId> {
    DocumentId::new(id.into().into_value_tuple())
}

impl<'a, W: Workflow> Fire<'a, W> {
    pub(crate) fn new(
        route: Route<'a, W>,
        document: Result<DocumentId>,
        action: Action<W>,
    ) -> Self {
        let mut metadata = match route {
            Route::Tx(tx) => tx.metadata(),
            Route::Pool(_) => Default::default(),
        };
        metadata.extend(ambient_metadata());
        let options = Options {
            metadata,
            ..Options::default()
        };
        Self {
            route,
            document,
            action,
            options,
            accepts_unspent: false,
        }
    }

    /// Says who asks, and their id for this request. The same key with the same content returns
    /// the first outcome and runs nothing; with other content it is [`Error::KeyReused`].
    pub fn key(mut self, source: impl Display, seq: impl Display) -> Self {
        self.options.key = Some((source, seq).into());
        self
    }

    /// Makes the outcome `VersionChanged` unless the document is at this version.
    pub fn expect_version(mut self, version: impl Into<i64>) -> Self {
        self.options.version = Some(version.into());
        self
    }

    /// Makes the outcome `NotFound` unless the workflow's `OWNER` column holds this value.
    pub fn owner(mut self, owner: impl Into<sea_orm::Value>) -> Self {
        self.options.owner = Some(owner.into());
        self
    }

    /// Adds an entry to the metadata in the history. Nested commands inherit it.
    pub fn metadata(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.options.metadata.insert(name.to_owned(), value.into());
        self
    }

    /// In a [`Tx`], lets the enclosing work commit even if this is `TooEarly`, `VersionChanged` or
    /// `NotFound`. Otherwise such an outcome rolls that work back, and frees its key for a retry.
    pub fn accept_unspent(mut self) -> Self {
        self.accepts_unspent = true;
        self
    }

    pub(crate) fn by_operator(self, who: &str, why: &str) -> Self {
        self.metadata("who", who).metadata("why", why)
    }

    /// On the pool this queues the command before it returns, which fixes its order.
    pub(crate) fn start(self) -> BoxFuture<'a, Result<OutcomeOf<W>>> {
        let Self {
            route,
            document,
            action,
            options,
            accepts_unspent,
        } = self;
        let report = Report::start(action.name());
        let command = |engine: &Engine<W>, context: &Context| {
            Command::new(&engine.binding, &context.limits, document?, action, options)
        };
        let mut span = Span::none();
        match route {
            Route::Pool(runner) => {
                let command = command(&runner.engine, &runner.context)
                    .inspect(|command| span = command.span.clone());
                match command.and_then(|command| runner.submit(command, report)) {
                    Ok(outcome) => Box::pin(outcome),
                    Err(error) => {
                        Box::pin(std::future::ready(report.finish::<W>(&span, Err(error))))
                    }
                }
            }
            Route::Tx(tx) => {
                let nested = Engine::<W>::of(tx.context())
                    .and_then(|engine| Ok((command(&engine, tx.context())?, engine)));
                Box::pin(async move {
                    let (command, engine) = nested?;
                    report.finish::<W>(
                        &command.span,
                        run_nested(tx, &engine, &command, accepts_unspent).await,
                    )
                })
            }
        }
    }
}

async fn run_nested<W: Workflow>(
    tx: &Tx,
    engine: &Engine<W>,
    command: &Command<W>,
    accepts_unspent: bool,
) -> Result<OutcomeOf<W>> {
    let undo = if engine.binding.has_apply {
        Undo::Savepoint
    } else {
        Undo::Never
    };
    // A lane skips held rows. This sends the enclosing command aside, where it will wait.
    let held = || {
        tx.session()
            .break_with(Error::Conflict("it holds a nested document".into()))
    };
    let outcome = engine
        .run_one(tx, command, undo)
        .await?
        .ok_or_else(held)??;
    if !outcome.kind().spends_key() && !accepts_unspent {
        tx.note_unspent(Error::Unspent {
            workflow: W::NAME,
            outcome: outcome.kind(),
        });
    }
    Ok(outcome)
}

impl<'a, W: Workflow> IntoFuture for Fire<'a, W> {
    type Output = Result<OutcomeOf<W>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.start()
    }
}
