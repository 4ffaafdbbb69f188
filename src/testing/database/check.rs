//! The builder for a check against a real database.

use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use futures_util::FutureExt;
use sea_orm::{DatabaseConnection, EntityTrait};

use super::application::Application;
use super::outside::Outside;
use super::setup::{CheckSetup, DatabaseInvariant, Hook, hook};
use super::watched::WatchedWorkflow;
use super::world::World;
use crate::store::scratch::{Scratch, create_table};
use crate::testing::coverage::Coverage;
use crate::testing::fallible::Fallible;
use crate::testing::finding::Finding;
use crate::testing::search::run::search;
use crate::testing::search::settings::{SearchSettings, settings_methods};
use crate::{Error, Flow, Workers, Workflow};

/// A property test of workflows and handlers against a real database.
///
/// Say what exists ([`workflow`](Self::workflow), [`table`](Self::table), [`given`](Self::given)),
/// what to send ([`document`](Self::document), [`requests`](Self::requests)) and what must hold
/// ([`invariant`](Self::invariant)), then [`run`](Self::run) it. The [manual](crate::manual::testing) has examples.
///
/// ```
/// use my_app::{Orders, new_order, order_events};
/// use onceflow::testing::Check;
///
/// async fn nothing_takes_effect_twice() {
///     let check = Check::new().workflow(|| Orders);
///     check.document::<Orders>(new_order(1), order_events()).run().await;
/// }
/// ```
#[must_use = "a check does nothing until `run` is awaited"]
pub struct Check<A = ()> {
    url: String,
    settings: SearchSettings,
    pub(super) setup: CheckSetup<A>,
}

impl Check {
    /// A check on a temporary SQLite file, with 48 cases of up to 10 commands.
    pub fn new() -> Self {
        Self::app(async |_, _| Ok(()))
    }
}

impl Default for Check {
    fn default() -> Self {
        Self::new()
    }
}

impl<A: 'static> Check<A> {
    /// As [`new`](Check::new), for an application that has state of its own or registers its own
    /// workflows. `start` runs once in each of three processes, after the tables are created, and
    /// [`World::app`] gives what it returned.
    pub fn app(start: impl AsyncFn(&Flow, &Outside) -> Fallible<A> + 'static) -> Self {
        Self {
            url: "sqlite:".into(),
            settings: SearchSettings::new(48),
            setup: CheckSetup::new(hook(async move |(flow, outside): &(Flow, Outside)| {
                start(flow, outside).await
            })),
        }
    }

    /// Runs on this URL's server, in a new database that is dropped afterwards. The database that
    /// the URL names is never read or changed. A SQLite URL stands for a temporary file.
    pub fn database(mut self, url: impl Into<String>) -> Self {
        self.url = url.into();
        self
    }

    /// Creates your tables, for example with your migrator. It runs once, before anything else.
    pub fn schema(
        mut self,
        create: impl AsyncFn(&DatabaseConnection) -> Fallible + 'static,
    ) -> Self {
        self.setup.schemas.push(hook(create));
        self
    }

    /// Creates an entity's table, unless [`schema`](Self::schema) has.
    pub fn table<E: EntityTrait>(mut self, _entity: E) -> Self {
        let create = async |db: &DatabaseConnection| Ok(create_table::<E>(db).await?);
        self.setup.tables.push(hook(create));
        self
    }

    /// Registers a workflow in each process, creates its [`table`](Self::table), and
    /// [`watch`](Self::watch)es it: `.workflow(|| Orders)`.
    pub fn workflow<W: Workflow>(mut self, make: impl Fn() -> W + 'static) -> Self {
        let register = async move |flow: &Flow| Ok(flow.register(make()).map(drop)?);
        self.setup.registrations.push(hook(register));
        self.table(W::Entity::default()).watch::<W>()
    }

    /// Checks the history of every document of a workflow that [`app`](Self::app) registers, and
    /// counts its edges.
    pub fn watch<W: Workflow>(mut self) -> Self {
        if self
            .setup
            .watched
            .iter()
            .all(|known| known.machine().0 != W::NAME)
        {
            self.setup
                .watched
                .push(Rc::new(WatchedWorkflow::<W>(PhantomData)));
        }
        self
    }

    /// Writes rows that every case starts with. It runs once, in turn with the other calls of
    /// `given` and [`document`](Self::document).
    pub fn given(mut self, write: impl AsyncFn(&World<A>) -> Fallible + 'static) -> Self {
        self.setup.givens.push(hook(write));
        self
    }

    /// Delivers effects with these workers, one at a time: between commands, racing with them, and
    /// at the end of each case. Otherwise effects stay in the outbox. It runs once in each process.
    pub fn workers(mut self, make: impl Fn(&World<A>) -> Fallible<Workers> + 'static) -> Self {
        self.setup.workers = Some(Box::new(make));
        self
    }

    /// Something that must be true after every step. An `Err` breaks it too, and is printed.
    pub fn invariant(
        self,
        name: &str,
        holds: impl AsyncFn(&World<A>) -> Fallible<bool> + 'static,
    ) -> Self {
        self.with_invariant(name, false, hook(holds))
    }

    /// Something that must be true at the end of a case, once the [`workers`](Self::workers) are idle.
    /// It is not asked of a case in which a fault has rightly left at-most-once work in doubt.
    pub fn finally(
        self,
        name: &str,
        holds: impl AsyncFn(&World<A>) -> Fallible<bool> + 'static,
    ) -> Self {
        self.with_invariant(name, true, hook(holds))
    }

    fn with_invariant(
        mut self,
        name: &str,
        only_at_end: bool,
        holds: Hook<World<A>, bool>,
    ) -> Self {
        self.setup.invariants.push(DatabaseInvariant {
            name: name.to_owned(),
            only_at_end,
            holds,
        });
        self
    }

    /// Leaves something out of comparisons: `"table.column"`, `"table.*"`, or a bare name for every
    /// column, and every field of a reply or an effect, that has it.
    ///
    /// Date-times, keys, new UUIDs and auto-increment ids are left out already.
    pub fn ignore(mut self, name: &str) -> Self {
        self.setup.mask.ignore(name);
        self
    }

    settings_methods!();

    /// Runs the check, and prints its [warnings](Coverage::warnings).
    ///
    /// # Panics
    ///
    /// With the [`Finding`], if a law is broken.
    pub async fn run(self) -> Coverage {
        let result = self.try_run().await;
        let coverage = result.unwrap_or_else(|finding| panic!("{finding}"));
        coverage.print_warnings();
        coverage
    }

    /// As [`run`](Self::run), and returns what it finds.
    pub async fn try_run(self) -> Result<Coverage, Finding> {
        fn cannot_run(why: impl std::fmt::Display) -> Finding {
            Finding::cannot_run(why, None)
        }
        let settings = self.settings;
        let seed = self.settings.seed().map_err(cannot_run)?;
        let scratch = Box::pin(Scratch::create(&self.url))
            .await
            .map_err(cannot_run)?;
        let mut pools = Vec::new();
        let run = async {
            let application = Box::pin(Application::start(self.setup, &scratch, &mut pools)).await;
            search(&application.map_err(cannot_run)?, settings, seed).await
        };
        let result = AssertUnwindSafe(Box::pin(run)).catch_unwind().await;
        let removed = Box::pin(scratch.remove(pools)).await;
        let coverage = result.map_err(|panic| cannot_run(Error::from_panic(panic)))??;
        removed.map(|()| coverage).map_err(cannot_run)
    }
}

impl<A> std::fmt::Debug for Check<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Check").finish_non_exhaustive()
    }
}
