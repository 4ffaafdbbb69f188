//! A document's timers, which are a list in the `payload` of its row in `onceflow_due`.
//!
//! The timers of its state have one row and its scheduled commands have another, so that a
//! transition can replace the first without reading either.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::due::{self, Entry, NEVER};
use super::history;
use crate::store::{Dialect, Lock, Row, Session, Sql, sql};
use crate::{Error, Result};

/// A cluster's nodes may disagree by this much without a timer looking outdated.
const CLOCK_SLACK_MICROS: i64 = 1_000_000;

/// Of two that are due at the same moment, the first kind here goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TimerKind {
    /// Commands that a step or a caller has scheduled. They outlast transitions.
    Scheduled,
    /// The timeouts of the document's state.
    Timeout,
}

impl TimerKind {
    pub const BOTH: [Self; 2] = [Self::Scheduled, Self::Timeout];

    pub fn queue(self, workflow: &str) -> String {
        match self {
            Self::Scheduled => format!("scheduled:{workflow}"),
            Self::Timeout => format!("timers:{workflow}"),
        }
    }

    pub fn of_queue(queue: &str) -> Option<Self> {
        match queue.split_once(':')?.0 {
            "scheduled" => Some(Self::Scheduled),
            "timers" => Some(Self::Timeout),
            _ => None,
        }
    }
}

/// A document's timers of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Timers {
    pub kind: TimerKind,
    /// The state that they were armed in, as stored. It is empty for scheduled commands.
    pub state: String,
    pub list: Vec<StoredTimer>,
    /// When they were written, and no earlier than the document's last change of state.
    pub written_micros: i64,
    /// A process that does not know these timeouts has since moved the document, and left them.
    pub is_outdated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StoredTimer {
    pub name: String,
    #[serde(rename = "due")]
    pub due_micros: i64,
    /// Someone has moved it, so it may differ from the row's moment.
    #[serde(rename = "moved", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_moved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<ScheduledCommand>,
    /// Why it is a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// If another timer armed this one when it was due already: the timers that have fired one after
    /// another to lead here, each with its due time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub led_by: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ScheduledCommand {
    /// The event's stored name.
    pub event: String,
    /// serde's JSON of the event.
    pub json: String,
    pub metadata: String,
}

/// New timers for a document. If their list is empty, its row is deleted.
pub(crate) struct NewTimers {
    pub workflow: &'static str,
    pub document: Arc<str>,
    pub timers: Timers,
}

impl StoredTimer {
    pub fn new(name: &str, due_micros: i64) -> Self {
        Self {
            name: name.to_owned(),
            due_micros,
            ..Self::default()
        }
    }

    /// The stored name of the event that it fires. A timeout's name is that, perhaps with a number.
    pub fn event_name(&self) -> &str {
        let numbered = self
            .name
            .rsplit_once('#')
            .filter(|(_, number)| number.parse::<u32>().is_ok());
        match &self.command {
            Some(command) => &command.event,
            None => numbered.map_or(&self.name, |(event, _)| event),
        }
    }
}

impl Timers {
    pub fn none(kind: TimerKind) -> Self {
        Self {
            kind,
            state: String::new(),
            list: Vec::new(),
            written_micros: 0,
            is_outdated: false,
        }
    }

    pub fn get(&self, name: &str) -> Option<&StoredTimer> {
        self.list.iter().find(|timer| timer.name == name)
    }

    /// Adds a timer, in the place of any with its name.
    pub fn set(&mut self, timer: StoredTimer) {
        match self.list.iter_mut().find(|old| old.name == timer.name) {
            Some(old) => *old = timer,
            None => self.list.push(timer),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.list.retain(|timer| timer.name != name);
    }

    /// Those that are not dead letters.
    pub fn live(&self) -> impl Iterator<Item = &StoredTimer> {
        self.list.iter().filter(|timer| timer.error.is_none())
    }

    /// The live one that is due first.
    pub fn next(&self) -> Option<&StoredTimer> {
        self.live().min_by_key(|timer| timer.due_micros)
    }

    pub fn of(entry: &Entry) -> Result<Self> {
        let unreadable = || Error::Encoding("this version cannot read the stored timers".into());
        let kind = TimerKind::of_queue(&entry.queue).ok_or_else(unreadable)?;
        let (state, list) = serde_json::from_str(&entry.payload)
            .or_else(|_| Self::of_format_1(entry))
            .map_err(|_| unreadable())?;
        Ok(Self {
            state,
            list,
            written_micros: entry.at_micros,
            ..Self::none(kind)
        })
    }

    /// Format 1 has one timer, whose time is the row's until a worker first takes it.
    fn of_format_1(entry: &Entry) -> serde_json::Result<(String, Vec<StoredTimer>)> {
        let (state, event): (String, String) = serde_json::from_str(&entry.payload)?;
        let was_taken = entry.claim != 0 || entry.failures + entry.passes > 0;
        let timer = StoredTimer {
            error: (entry.due_micros == NEVER).then(|| entry.error.clone()),
            ..StoredTimer::new(
                &event,
                if was_taken {
                    entry.at_micros
                } else {
                    entry.due_micros
                },
            )
        };
        Ok((state, vec![timer]))
    }

    /// The row that holds them, or `None` if there are none.
    pub fn to_entry(&self, workflow: &str, document: Arc<str>) -> Option<Entry> {
        let error = self.list.iter().find_map(|timer| timer.error.clone());
        (!self.list.is_empty()).then(|| Entry {
            queue: self.kind.queue(workflow),
            document,
            due_micros: self.next().map_or(NEVER, |timer| timer.due_micros.max(0)),
            pending: self.list.len() as i64,
            payload: serde_json::to_string(&(&self.state, &self.list)).unwrap_or_default(),
            error: error.unwrap_or_default(),
            at_micros: self.written_micros,
            ..Entry::default()
        })
    }
}

/// The last change for each document and kind counts.
pub(super) fn write(dialect: &dyn Dialect, changes: Vec<NewTimers>) -> Vec<Sql> {
    let keyed = |change: NewTimers| {
        (
            (change.workflow, change.timers.kind, change.document),
            change.timers,
        )
    };
    let last: BTreeMap<_, _> = changes.into_iter().map(keyed).collect();
    let (mut entries, mut emptied) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for ((workflow, kind, document), timers) in &last {
        match timers.to_entry(workflow, document.clone()) {
            Some(entry) => entries.push(entry),
            None => emptied
                .entry((workflow, kind))
                .or_default()
                .push(&**document),
        }
    }
    let mut statements = due::replace(dialect, entries);
    for ((workflow, kind), documents) in emptied {
        let delete = due::delete(dialect, &kind.queue(workflow), &documents);
        statements.extend(delete.map(Sql::contended));
    }
    statements
}

/// The timers of documents that the caller has locked.
pub(crate) async fn find(
    session: &Session,
    workflow: &str,
    kind: TimerKind,
    documents: &[&str],
) -> Result<Vec<(Arc<str>, Timers)>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let read = async |lock: &str| {
        let list = format!("{}, {}", due::COLUMNS.join(", "), history::last_move());
        let rest = sql!(format!(" AND queue = ?{lock}"), kind.queue(workflow));
        let mut select = sql!(format!("SELECT {list} FROM ("), workflow);
        select.append(due::by_document(session.dialect, documents, rest));
        select.push(") AS onceflow_due").is_contended = !lock.is_empty();
        let row = |row: &mut Row| Ok((Entry::read(row)?, row.get::<Option<i64>>()?.unwrap_or(0)));
        session.read::<_, Vec<_>>(select, row).await
    };
    let mut rows = read(session.latest()).await?;
    // An operator retries or discards a failing timer without locking its document. Without a lock
    // on its row, the caller could write back the list from before that.
    let may_write = session.wait.is_some() || session.is_callers;
    if may_write && rows.iter().any(|(entry, _)| !entry.error.is_empty()) {
        rows = read(session.dialect.lock(Lock::Wait)).await?;
    }
    let timers = |(entry, moved_micros): (Entry, i64)| {
        let mut timers = Timers::of(&entry)?;
        timers.is_outdated = kind == TimerKind::Timeout
            && moved_micros > entry.at_micros.saturating_add(CLOCK_SLACK_MICROS);
        timers.written_micros = entry.at_micros.max(moved_micros);
        Ok((entry.document, timers))
    };
    rows.into_iter().map(timers).collect()
}

/// How many documents have timeouts that were armed in this state.
pub(crate) async fn count_in_state(session: &Session, workflow: &str, state: &str) -> Result<i64> {
    let start = format!("[{},", serde_json::Value::from(state));
    let rest = format!(
        " AND queue = ? AND substr(payload, 1, {}) = ?",
        start.chars().count()
    );
    let mut select = due::by_time(session.dialect, "COUNT(*)");
    select.append(sql!(rest, TimerKind::Timeout.queue(workflow), start));
    let counts: Vec<i64> = session.read(select, Row::get).await?;
    Ok(counts.iter().sum())
}
