//! What a transaction has read, as its commands have since changed it, and what they still need.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sea_orm::{Condition, Statement};

use crate::machine::OutcomeKind;
use crate::store::documents::{Found, Table};
use crate::store::history::Tally;
use crate::store::receipts::Stored;
use crate::store::summaries::Summary;
use crate::store::timers::{self, Timers};
use crate::store::untimely::Ruling;
use crate::store::{DocumentId, Session, Shape};
use crate::{Error, Key};

#[derive(Default)]
pub(crate) struct Cache {
    /// The database's time, read no earlier than when the last lock was won. A document's history
    /// therefore has its times in order.
    pub now_micros: Lazy<i64>,
    /// The receipts that were read, and those that earlier requests in this plan will write.
    pub receipts: HashMap<Key, Stored>,
    pub tables: Vec<TableCache>,
    pub workflows: Vec<WorkflowCache>,
}

/// Something that is read only if a command asks for it.
#[derive(Default)]
pub(crate) enum Lazy<T> {
    #[default]
    Unread,
    Wanted,
    Read(T),
}

pub(crate) struct TableCache {
    pub table: Arc<Table>,
    /// Keyed by the id as the command spells it.
    pub rows: HashMap<Arc<str>, Slot>,
    /// Rows to lock, in the order in which every transaction locks them.
    pub wanted: BTreeMap<Arc<str>, DocumentId>,
    /// Whether a command is for one of the wanted rows, and not only a `take` or a `give`.
    pub wants_documents: bool,
    pub has_triggers: Lazy<bool>,
    /// `has_triggers` is from before this transaction, so it is checked again with the writes.
    pub triggers_are_assumed: bool,
    pub shape: Lazy<Shape>,
    pub filters: Vec<Filter>,
}

#[derive(Clone)]
pub(crate) enum Slot {
    Locked(LockedRow),
    /// The table's collation matched the id to a row that spells it in this other way, such as
    /// `abc` for `ABC`. The row is cached under that spelling.
    Spelled(Arc<str>),
    Missing,
    /// Another transaction holds it.
    Held,
}

#[derive(Clone)]
pub(crate) struct LockedRow {
    pub found: Found,
    /// How many changes to it are planned.
    pub changes: usize,
    /// The database may round or pad what those changes write, so the cached row may not be exact.
    pub is_inexact: bool,
}

/// A sweep's condition, which is matched in SQL while its rows are locked.
pub(crate) struct Filter {
    pub condition: Arc<Condition>,
    pub query: fn(&Session, &Condition, &[&DocumentId]) -> Statement,
    pub wanted: Vec<DocumentId>,
    pub matches: HashMap<Arc<str>, bool>,
}

pub(crate) struct WorkflowCache {
    pub name: &'static str,
    /// Its place in `Cache::tables`.
    pub table: usize,
    /// Keyed by the id as the row spells it.
    pub documents: HashMap<Arc<str>, Memory>,
    /// What the next wave has to read, with each id as the command spells it.
    pub wanted: Vec<(Arc<str>, Need)>,
    /// How many commands the whole workflow has parked, for the limit on that.
    pub parked_commands: Lazy<usize>,
}

/// What onceflow's tables hold of one document. Each part is read when a command needs it.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    /// What became of each occurrence that a command names. `None` is a new one.
    pub occurrences: HashMap<String, Option<OutcomeKind>>,
    pub timeouts: Option<Timers>,
    pub scheduled: Option<Timers>,
    pub summary: Option<Summary>,
    /// The edges in its history, without those in the summary.
    pub stored_edges: Option<Vec<Tally>>,
    /// The edges of transitions that are planned.
    pub planned_edges: Vec<Tally>,
    /// Its rows in `onceflow_untimely`: for an event and an occurrence, each outcome that is on
    /// record.
    pub records: HashMap<(String, String), Vec<(OutcomeKind, Ruling)>>,
    /// The hash of each parked command, and its position in the order in which they were parked.
    pub parked: Option<Vec<(String, i64)>>,
}

/// A part of a [`Memory`] that has to be read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Need {
    Occurrence(String),
    Timers(timers::TimerKind),
    Summary,
    /// The edges, the summary, and the records for this event and occurrence.
    Past(String, String),
    Parked,
}

/// Why there is no decision: something has to be read first, or there was an error.
#[derive(Debug)]
pub(super) enum Undecided {
    Needs(Need),
    Failed(Error),
}

impl From<Error> for Undecided {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl<T> Lazy<T> {
    /// If it has not been read, the next wave of reads fetches it.
    pub fn want(&mut self) -> Option<&T> {
        if let Self::Unread = self {
            *self = Self::Wanted;
        }
        self.get()
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Read(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_wanted(&self) -> bool {
        matches!(self, Self::Wanted)
    }
}

impl Cache {
    pub fn ask_for_time(&mut self) {
        self.now_micros.want();
    }

    /// The clock never goes back within a transaction.
    pub fn saw_time(&mut self, micros: Option<i64>) {
        if let Some(latest) = self.now_micros.get().copied().max(micros) {
            self.now_micros = Lazy::Read(latest);
        }
    }

    /// The table's place in `tables`.
    pub fn table(&mut self, table: &Arc<Table>) -> usize {
        let known = self
            .tables
            .iter()
            .position(|known| Arc::ptr_eq(&known.table, table));
        known.unwrap_or_else(|| {
            let has_triggers = table.has_triggers();
            self.tables.push(TableCache {
                table: table.clone(),
                rows: HashMap::new(),
                wanted: BTreeMap::new(),
                wants_documents: false,
                has_triggers: has_triggers.map_or(Lazy::Unread, Lazy::Read),
                triggers_are_assumed: has_triggers.is_some(),
                shape: Lazy::Unread,
                filters: Vec::new(),
            });
            self.tables.len() - 1
        })
    }

    /// The workflow's place in `workflows`.
    pub fn workflow(&mut self, name: &'static str, table: &Arc<Table>) -> usize {
        let known = self.workflows.iter().position(|known| known.name == name);
        known.unwrap_or_else(|| {
            let table = self.table(table);
            self.workflows.push(WorkflowCache {
                name,
                table,
                documents: HashMap::new(),
                wanted: Vec::new(),
                parked_commands: Lazy::Unread,
            });
            self.workflows.len() - 1
        })
    }
}

impl TableCache {
    /// What is known of a row, or `None` if it has not been read. This follows `Slot::Spelled`, and
    /// so never returns one.
    pub fn slot(&self, id: &str) -> Option<&Slot> {
        match self.rows.get(id)? {
            Slot::Spelled(stored) => self.rows.get(stored),
            slot => Some(slot),
        }
    }

    pub fn want_row(&mut self, id: &DocumentId, is_document: bool) {
        if !self.rows.contains_key(&id.text) {
            self.wanted
                .entry(id.text.clone())
                .or_insert_with(|| id.clone());
            self.wants_documents |= is_document;
        }
    }
}

impl Memory {
    pub fn timers(&self, kind: timers::TimerKind) -> Option<&Timers> {
        match kind {
            timers::TimerKind::Timeout => self.timeouts.as_ref(),
            timers::TimerKind::Scheduled => self.scheduled.as_ref(),
        }
    }

    pub fn timers_mut(&mut self, kind: timers::TimerKind) -> &mut Option<Timers> {
        match kind {
            timers::TimerKind::Timeout => &mut self.timeouts,
            timers::TimerKind::Scheduled => &mut self.scheduled,
        }
    }

    /// Marks a part as read, with nothing found. What is stored can then be added to it.
    pub fn start_empty(&mut self, need: &Need) {
        match need {
            Need::Occurrence(occurrence) => {
                _ = self.occurrences.entry(occurrence.clone()).or_default()
            }
            Need::Timers(kind) => _ = self.timers_mut(*kind).get_or_insert(Timers::none(*kind)),
            Need::Summary => _ = self.summary.get_or_insert_default(),
            Need::Past(event, occurrence) => {
                self.summary.get_or_insert_default();
                self.stored_edges.get_or_insert_default();
                self.records
                    .entry((event.clone(), occurrence.clone()))
                    .or_default();
            }
            Need::Parked => _ = self.parked.get_or_insert_default(),
        }
    }

    pub fn has(&self, need: &Need) -> bool {
        match need {
            Need::Occurrence(occurrence) => self.occurrences.contains_key(occurrence),
            Need::Timers(kind) => self.timers(*kind).is_some(),
            Need::Summary => self.summary.is_some(),
            Need::Past(event, occurrence) => self
                .records
                .contains_key(&(event.clone(), occurrence.clone())),
            Need::Parked => self.parked.is_some(),
        }
    }
}
