//! Many commands from one caller.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sea_orm::Condition;
use sea_orm::sea_query::IntoCondition;

use super::Documents;
use super::documents::typed_id;
use crate::engine::EventOf;
use crate::engine::command::{Operation, Options};
use crate::machine::{OutcomeKind, StateMachine};
use crate::store::DocumentId;
use crate::store::documents::Table;
use crate::tx::fingerprint;
use crate::{Error, Fire, IdOf, Key, OutcomeOf, Result, Workflow};

/// Two full batches, so that one is decided while the other commits.
const WINDOW: usize = 1024;

/// What became of each command of a [`Documents::fire_all`], in their order. It reads as a slice.
#[must_use = "each command succeeds or fails alone, so look at every result"]
pub struct Outcomes<W: Workflow>(Vec<Result<OutcomeOf<W>>>);

impl<W: Workflow> Outcomes<W> {
    /// The results as a `Vec`.
    pub fn into_vec(self) -> Vec<Result<OutcomeOf<W>>> {
        self.0
    }
}

impl<W: Workflow> std::ops::Deref for Outcomes<W> {
    type Target = [Result<OutcomeOf<W>>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<W: Workflow> IntoIterator for Outcomes<W> {
    type Item = Result<OutcomeOf<W>>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, W: Workflow> IntoIterator for &'a Outcomes<W> {
    type Item = &'a Result<OutcomeOf<W>>;
    type IntoIter = std::slice::Iter<'a, Result<OutcomeOf<W>>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<W: Workflow> std::fmt::Debug for Outcomes<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// One chunk of a [`Sweep`].
#[must_use = "some of the commands may have failed: look at `failed`"]
#[non_exhaustive]
pub struct Progress<W: Workflow> {
    /// What became of each document. One that no longer matched once it was locked is left out.
    pub outcomes: Vec<(IdOf<W>, Result<OutcomeOf<W>>)>,
    /// The documents looked at so far, in all chunks.
    pub seen: u64,
    /// Those that this sweep has moved so far.
    pub applied: u64,
    /// Those whose command has failed so far.
    pub failed: u64,
}

/// One action for every document that matches a filter, a chunk at a time in primary-key order.
///
/// Each chunk commits before the next is read, so the sweep waits for a row that is held. Starting
/// again is safe, and passes over what is done.
///
/// ```
/// use my_app::{OrderEvent, Orders, order};
/// use onceflow::Documents;
/// use sea_orm::ColumnTrait;
///
/// async fn withdraw_product(orders: &Documents<Orders>, product_id: i64) -> onceflow::Result<()> {
///     let mut sweep = orders.sweep(order::Column::ProductId.eq(product_id), OrderEvent::Cancel);
///     while let Some(progress) = sweep.next().await? {
///         println!("{} cancelled so far, {} failed", progress.applied, progress.failed);
///     }
///     Ok(())
/// }
/// ```
#[must_use = "a sweep does nothing until `next` or `run` is awaited"]
pub struct Sweep<W: Workflow> {
    documents: Documents<W>,
    action: Box<dyn Fn() -> Operation<W> + Send + Sync>,
    filter: Arc<Condition>,
    options: Options,
    chunk: usize,
    after: Option<DocumentId>,
    totals: [u64; 3],
}

impl<W: Workflow> Documents<W> {
    /// Sends many commands, and returns an outcome for each, in their order. Each succeeds or fails
    /// alone. Those for one document run in the order given.
    ///
    /// The manual shows it [in an axum handler](crate::manual::workflows#many-commands).
    pub fn fire_all<const NAMES_OWNER: bool>(
        &self,
        commands: impl IntoIterator<Item = Fire<'static, W, NAMES_OWNER>>,
    ) -> impl Future<Output = Outcomes<W>> + Send + 'static {
        let window = WINDOW.min(self.0.context.limits.queued_commands / 2).max(1);
        // Collected first, or the caller's closure would keep its future from being `Send`.
        Self::fire_in_window(commands.into_iter().collect(), window)
    }

    async fn fire_in_window<const NAMES_OWNER: bool>(
        commands: Vec<Fire<'static, W, NAMES_OWNER>>,
        window: usize,
    ) -> Outcomes<W> {
        // Outcomes are collected in any order. A command that waits for a locked row then takes up
        // one place in the window, and does not hold up those behind it.
        let (mut sent, mut outcomes) = (FuturesUnordered::new(), Vec::new());
        for (index, command) in commands.into_iter().enumerate() {
            if sent.len() >= window {
                outcomes.extend(sent.next().await);
            }
            sent.push(command.start().map(move |outcome| (index, outcome)));
        }
        outcomes.extend(sent.collect::<Vec<_>>().await);
        outcomes.sort_unstable_by_key(|&(index, _)| index);
        Outcomes(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    /// Fires `event` at every document that matches `filter` and has an edge for it. Each is an
    /// ordinary command, and the filter is matched again while its row is locked.
    pub fn sweep(&self, filter: impl IntoCondition, event: EventOf<W>) -> Sweep<W>
    where
        EventOf<W>: Clone,
    {
        let filter = self.can_take(&event).add(filter.into_condition());
        Sweep::new(self, filter, move || Operation::Event(event.clone()))
    }
}

impl<W: Workflow> Sweep<W> {
    pub(super) fn new(
        documents: &Documents<W>,
        filter: Condition,
        action: impl Fn() -> Operation<W> + Send + Sync + 'static,
    ) -> Self {
        let (documents, action, filter) = (documents.clone(), Box::new(action), Arc::new(filter));
        Self {
            documents,
            action,
            filter,
            options: Options::default(),
            chunk: WINDOW,
            after: None,
            totals: [0; 3],
        }
    }

    /// Derives a key for each document from this one, so that running the sweep again repeats
    /// nothing. There is none by default, and a repeatable event with no occurrence needs one.
    pub fn key(mut self, source: impl Display, seq: impl Display) -> Self {
        self.options.key = Some((source, seq).into());
        self
    }

    /// Adds an entry to the metadata of each command.
    pub fn metadata(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.options.metadata.insert(name.to_owned(), value.into());
        self
    }

    /// Sets how many documents each call of [`next`](Self::next) reads and moves: 1 to 65,536, and
    /// 1,024 by default. Smaller chunks let you pace the sweep.
    pub fn chunk(mut self, documents: usize) -> Self {
        self.chunk = documents;
        self
    }

    /// Runs the next chunk. `None` means that the sweep is over.
    pub async fn next(&mut self) -> Result<Option<Progress<W>>> {
        self.check()?;
        let runner = &self.documents.0;
        let reader = runner.context.reader().await?;
        let ids = Table::page::<W::Entity>(&reader, &self.filter, self.after.as_ref(), self.chunk)
            .await?;
        drop(reader);
        let Some(last) = ids.last().cloned() else {
            return Ok(None);
        };
        let commands: Vec<_> = ids.iter().map(|id| self.command(id)).collect();
        let outcomes = self.documents.fire_all(commands).await;

        let count = |test: fn(&Result<OutcomeOf<W>>) -> bool| {
            outcomes.iter().filter(|result| test(result)).count() as u64
        };
        let moved = count(|result| {
            result
                .as_ref()
                .is_ok_and(|done| done.kind() == OutcomeKind::Applied && !done.is_replay())
        });
        let [seen, applied, failed] = self.totals;
        let (seen, applied, failed) = (
            seen + ids.len() as u64,
            applied + moved,
            failed + count(Result::is_err),
        );
        (self.totals, self.after) = ([seen, applied, failed], Some(last));
        let outcomes = ids.into_iter().map(typed_id::<W>).zip(outcomes);
        let outcomes = outcomes
            .filter(|(_, result)| !matches!(result, Ok(crate::Outcome::NotFound { .. })))
            .collect();
        Ok(Some(Progress {
            outcomes,
            seen,
            applied,
            failed,
        }))
    }

    /// Runs every chunk, and returns the totals with the outcomes of only the first 1,000 failures.
    pub async fn run(mut self) -> Result<Progress<W>> {
        let mut outcomes = Vec::new();
        while let Some(chunk) = self.next().await? {
            let failures = chunk
                .outcomes
                .into_iter()
                .filter(|(_, result)| result.is_err());
            outcomes.extend(failures.take(1000 - outcomes.len()));
        }
        let [seen, applied, failed] = self.totals;
        Ok(Progress {
            outcomes,
            seen,
            applied,
            failed,
        })
    }

    fn check(&self) -> Result<()> {
        Error::check_limit("the documents in a sweep's chunk", self.chunk, 1, 65_536)?;
        match (&self.options.key, (self.action)()) {
            (Some(key), _) => key.check(),
            (None, Operation::Event(event))
                if W::State::is_repeatable(&event)
                    && self.documents.workflow().occurrence(&event).is_none() =>
            {
                Err(Error::NeedsKey {
                    workflow: W::NAME,
                    event: W::State::event_name(&event),
                })
            }
            _ => Ok(()),
        }
    }

    fn command(&self, id: &DocumentId) -> Fire<'static, W, true> {
        let mut command = self.documents.command(Ok(id.clone()), (self.action)());
        let derive = |Key { source, seq }: &Key| {
            (
                source,
                hex::encode(fingerprint::of([seq, W::NAME, &id.text])),
            )
                .into()
        };
        command.options.key = self.options.key.as_ref().map(derive);
        command
            .options
            .metadata
            .extend(self.options.metadata.clone());
        command.options.filter = Some(self.filter.clone());
        command
    }
}

impl<W: Workflow> std::fmt::Debug for Progress<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Progress")
            .field("seen", &self.seen)
            .field("applied", &self.applied)
            .field("failed", &self.failed)
            .finish_non_exhaustive()
    }
}

impl<W: Workflow> std::fmt::Debug for Sweep<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sweep")
            .field("workflow", &W::NAME)
            .field("chunk", &self.chunk)
            .finish_non_exhaustive()
    }
}
