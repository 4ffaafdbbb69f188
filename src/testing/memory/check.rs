//! The builder for a check with no database.

use std::fmt::Debug;

use futures_util::FutureExt;
use proptest::strategy::Strategy;

use super::subject::{OneDocument, RowInvariant};
use crate::testing::coverage::Coverage;
use crate::testing::finding::Finding;
use crate::testing::mask::Mask;
use crate::testing::search::command::Source;
use crate::testing::search::run::search;
use crate::testing::search::settings::{SearchSettings, settings_methods};
use crate::{EventOf, RowOf, Workflow};

/// The laws of [`Check`](crate::testing::Check) for one document in memory, with no database or runtime.
///
/// The engine's own decision code judges each command, so every rule runs but `apply`. Links are not
/// followed, since there is no other row; [`Exhaustive`](crate::testing::Exhaustive) follows them.
///
/// ```
/// use my_app::{Orders, order, order_events};
/// use onceflow::testing::InMemory;
///
/// fn nothing_takes_effect_twice(unpaid_order: order::Model) {
///     InMemory::new(Orders, unpaid_order, order_events()).run();
/// }
/// ```
#[must_use = "a check does nothing until `run` is called"]
pub struct InMemory<W: Workflow> {
    workflow: W,
    row: RowOf<W>,
    source: Source,
    invariants: Vec<RowInvariant<W>>,
    mask: Mask,
    settings: SearchSettings,
}

impl<W: Workflow> InMemory<W>
where
    EventOf<W>: Clone + Debug,
{
    /// A check of 256 cases that each start with `row`, and walk it with `events`.
    pub fn new(
        workflow: W,
        row: RowOf<W>,
        events: impl Strategy<Value = EventOf<W>> + 'static,
    ) -> Self {
        Self {
            workflow,
            row,
            source: Source::of_events::<W::State>(W::NAME, false, events),
            invariants: Vec::new(),
            mask: Mask::default(),
            settings: SearchSettings::new(256),
        }
    }

    /// Something that must be true after every step: of the row, the effects emitted so far, and
    /// the events that have had a final reply, one for each key.
    pub fn invariant(
        mut self,
        name: &str,
        holds: impl Fn(&RowOf<W>, &[W::Effect], &[EventOf<W>]) -> bool + 'static,
    ) -> Self {
        self.invariants.push((name.to_owned(), Box::new(holds)));
        self
    }

    /// As [`Check::ignore`](crate::testing::Check::ignore).
    pub fn ignore(mut self, name: &str) -> Self {
        self.mask.ignore(name);
        self
    }

    settings_methods!();

    /// Runs the check, and prints its [warnings](Coverage::warnings).
    ///
    /// # Panics
    ///
    /// With the [`Finding`], if a law is broken.
    #[track_caller]
    pub fn run(self) -> Coverage {
        match self.try_run() {
            Ok(coverage) => {
                coverage.print_warnings();
                coverage
            }
            Err(finding) => panic!("{finding}"),
        }
    }

    /// As [`run`](Self::run), and returns what it finds.
    pub fn try_run(self) -> Result<Coverage, Finding> {
        let cannot_run = |why| Finding::cannot_run(why, None);
        let seed = self.settings.seed().map_err(cannot_run)?;
        let subject = OneDocument::new(
            self.workflow,
            self.row,
            self.source,
            self.invariants,
            self.mask,
        );
        let subject = subject.map_err(cannot_run)?;
        let result = search(&subject, self.settings, seed).now_or_never();
        result.expect("nothing in memory waits")
    }
}

impl<W: Workflow> Debug for InMemory<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("InMemory").field(&W::NAME).finish()
    }
}
