//! What a database would hold, as values that are each read and written whole.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

use crate::Key;
use crate::engine::plan::cache::{Memory, Need};
use crate::machine::OutcomeKind;
use crate::store::documents::{AnyRow, Table};
use crate::store::history::Tally;
use crate::store::receipts::Stored;
use crate::store::summaries::Summary;
use crate::store::timers::{StoredTimer, TimerKind, Timers};
use crate::store::untimely::{RecordId, Ruling};
use crate::store::{clock, parked, value_text};
use crate::testing::mask::Mask;
use crate::testing::observation::ObservedRow;
use crate::testing::search::script::WaitFor;

/// Where a value is kept. Each kind of address holds one type of [`Content`], which is named here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Address {
    /// The time in microseconds, as an `i64`.
    Clock,
    /// A [`MemoryRow`], by its table and id.
    Row(&'static str, Arc<str>),
    /// The ids of a table's rows, as a `BTreeSet<Arc<str>>`.
    Ids(&'static str),
    /// A document's [`Records`], by its workflow and id.
    Records(&'static str, Arc<str>),
    /// The JSON of every effect that a document has emitted, as a sorted `Vec<String>`.
    Emitted(String, Arc<str>),
    /// An [`EffectQueue`], by its name and document.
    Queue(String, Arc<str>),
    Receipt(Key),
    /// Whatever a check keeps beside the tables, by a name of its choice.
    Other(String),
}

pub(crate) trait Content: Any {
    /// Two contents with the same text are the same in every way that matters.
    fn canonical_text(&self) -> String;
}

/// Implements [`Content`] for types whose `Debug` text is canonical.
macro_rules! content_by_debug {
    ($($type:ty),+) => {
        $(impl $crate::testing::memory::tables::Content for $type {
            fn canonical_text(&self) -> String {
                format!("{self:?}")
            }
        })+
    };
}
pub(crate) use content_by_debug;

content_by_debug!(i64, BTreeSet<Arc<str>>, Vec<String>, EffectQueue);

#[derive(Clone, Default)]
pub(crate) struct Tables {
    contents: BTreeMap<Address, Rc<dyn Content>>,
    /// Every address that has been looked at, in the order of the first look. Clones share it.
    read: Rc<RefCell<Vec<Address>>>,
    written: BTreeSet<Address>,
}

impl Tables {
    pub fn holding(contents: impl Iterator<Item = (Address, Rc<dyn Content>)>) -> Self {
        Self {
            contents: contents.collect(),
            ..Self::default()
        }
    }

    pub fn get<T: Content>(&self, address: &Address) -> Option<&T> {
        let read = &mut *self.read.borrow_mut();
        if !read.contains(address) {
            read.push(address.clone());
        }
        let content: &dyn Any = &**self.contents.get(address)?;
        content.downcast_ref()
    }

    pub fn set(&mut self, address: Address, content: impl Content) {
        self.written.insert(address.clone());
        self.contents.insert(address, Rc::new(content));
    }

    pub fn remove(&mut self, address: Address) {
        self.contents.remove(&address);
        self.written.insert(address);
    }

    /// Changes an address's content, which starts as its default.
    pub fn edit<T: Content + Clone + Default, R>(
        &mut self,
        address: Address,
        change: impl FnOnce(&mut T) -> R,
    ) -> R {
        let mut content = self.get::<T>(&address).cloned().unwrap_or_default();
        let result = change(&mut content);
        self.set(address, content);
        result
    }

    pub fn now_micros(&self) -> i64 {
        self.get(&Address::Clock).copied().unwrap_or_default()
    }

    pub fn forget_reads(&mut self) {
        self.read = Rc::default();
    }

    pub fn addresses_read(&self) -> Vec<Address> {
        self.read.borrow().clone()
    }

    /// Each address that has been written, with its content unless it was removed.
    pub fn writes(&self) -> impl Iterator<Item = (&Address, Option<&Rc<dyn Content>>)> {
        self.written
            .iter()
            .map(|address| (address, self.contents.get(address)))
    }

    /// Every row of the application's tables. This does not count as reading them.
    pub fn rows(&self) -> impl Iterator<Item = &MemoryRow> {
        let contents = self.contents.values();
        contents.filter_map(|content| (&**content as &dyn Any).downcast_ref())
    }
}

/// A row of one of the application's tables.
#[derive(Clone)]
pub(crate) struct MemoryRow {
    pub table: Arc<Table>,
    pub row: Arc<dyn AnyRow>,
}

impl MemoryRow {
    pub fn comparable(&self, mask: &Mask, version_column: Option<&str>) -> ObservedRow {
        let text = |at: usize| {
            let value = self.row.value(at);
            let is_null = value == value.as_null();
            (!is_null).then(|| value_text(&value).unwrap_or_else(|| value.to_string()))
        };
        let columns = &self.table.column_names;
        let cells: Vec<_> = (0..columns.len()).map(text).collect();
        let cells = columns
            .iter()
            .copied()
            .zip(cells.iter().map(Option::as_deref));
        let is_version = |column: &str| version_column == Some(column);
        ObservedRow::of_table(self.table.name, cells, mask, is_version)
    }
}

impl Content for MemoryRow {
    fn canonical_text(&self) -> String {
        let values = (0..self.table.column_names.len()).map(|at| self.row.value(at));
        format!("{:?}", values.collect::<Vec<_>>())
    }
}

impl Content for Stored {
    fn canonical_text(&self) -> String {
        format!("{:?} {}", self.fingerprint, self.result)
    }
}

/// One document's undelivered effects on one channel.
#[derive(Clone, Debug, Default)]
pub(crate) struct EffectQueue {
    pub workflow: String,
    pub effects: Vec<QueuedEffect>,
    /// What the outside world chose when the first effect was delivered before, if it has been.
    pub choices: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct QueuedEffect {
    pub id: Uuid,
    pub json: String,
    pub is_at_most_once: bool,
}

/// What onceflow's own tables hold of one document.
#[derive(Clone, Default)]
pub(crate) struct Records {
    pub edges: Vec<Tally>,
    pub occurrences: BTreeMap<String, OutcomeKind>,
    pub untimely: Vec<(RecordId, Ruling)>,
    /// The occurrences that are listed for a person.
    pub listed: Vec<String>,
    pub summary: Summary,
    pub timers: BTreeMap<TimerKind, Timers>,
    /// In the order in which they were parked.
    pub parked: Vec<parked::Entry>,
}

impl Records {
    /// Reads one part into a plan's memory of the document.
    pub fn supply(&self, need: &Need, memory: &mut Memory) {
        memory.start_empty(need);
        match need {
            Need::Occurrence(occurrence) => {
                let outcome = self.occurrences.get(occurrence).copied();
                memory.occurrences.insert(occurrence.clone(), outcome);
            }
            Need::Timers(kind) => {
                let stored = self.timers.get(kind).cloned();
                *memory.timers_mut(*kind) = stored.or(Some(Timers::none(*kind)));
            }
            Need::Summary => memory.summary = Some(self.summary.clone()),
            Need::Past(event, occurrence) => {
                memory.summary = Some(self.summary.clone());
                memory.stored_edges = Some(self.edges.clone());
                let records = self
                    .untimely
                    .iter()
                    .filter(|(mark, _)| (&mark.event, &mark.occurrence) == (event, occurrence))
                    .map(|(mark, ruling)| (mark.outcome, ruling.clone()));
                memory
                    .records
                    .insert((event.clone(), occurrence.clone()), records.collect());
            }
            Need::Parked => {
                let address = |entry: &parked::Entry| (entry.id.hash.clone(), entry.place);
                memory.parked = Some(self.parked.iter().map(address).collect());
            }
        }
    }

    /// The timer that fires first, with the list that it is in.
    pub fn next_timer(&self) -> Option<(&Timers, &StoredTimer)> {
        let next = self
            .timers
            .values()
            .filter_map(|timers| Some((timers, timers.next()?)));
        next.min_by_key(|(_, timer)| timer.due_micros)
    }

    /// The moments still to come at which a timer is due or a parked command becomes late. One that
    /// is more than a century off stands for "never".
    pub fn deadlines_after(&self, now_micros: i64) -> impl Iterator<Item = i64> {
        let timers = self.timers.values().flat_map(Timers::live);
        let parked = self.parked.iter().map(|entry| entry.deadline_micros);
        let to_come = now_micros + 1..now_micros + clock::micros(WaitFor::LONGEST);
        (timers.map(|timer| timer.due_micros).chain(parked)).filter(move |at| to_come.contains(at))
    }
}

impl Content for Records {
    /// The order in which edges were taken and records made changes no decision, so it is left out.
    fn canonical_text(&self) -> String {
        fn sorted<T: Debug>(items: impl Iterator<Item = T>) -> BTreeSet<String> {
            items.map(|item| format!("{item:?}")).collect()
        }
        let edges = self.edges.iter().map(|edge| {
            (
                edge.cause,
                &edge.event,
                &edge.from,
                &edge.to,
                edge.has_occurrence,
                edge.times,
            )
        });
        let timers = self
            .timers
            .values()
            .map(|timers| (&timers.state, &timers.list));
        let parked = self
            .parked
            .iter()
            .map(|entry| (&entry.request, entry.deadline_micros));
        format!(
            "{:?} {:?} {:?} {:?} {:?} {:?} {:?}",
            sorted(edges),
            self.occurrences,
            sorted(self.untimely.iter()),
            sorted(self.listed.iter()),
            self.summary.highest_sequence,
            timers.collect::<Vec<_>>(),
            parked.collect::<Vec<_>>(),
        )
    }
}
