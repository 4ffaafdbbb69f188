//! Everything that needs a person.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{Admin, Page, Paging};
use crate::flow::failing::{self, FailingKind, Remedy};
use crate::json::for_listing;
use crate::store::timers::{TimerKind, Timers};
use crate::store::{Session, backlog, clock, due, outbox, overdue, unsettled};
use crate::{Failing, Result, Time, Tx, Why};

/// Workers that are only busy take a timer well within this.
const OVERDUE_AFTER: Duration = Duration::from_mins(1);
const MOST_RETRIED_AT_ONCE: u32 = 1000;

/// Why something needs a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IncidentKind {
    /// A fact was neither applied nor compensated. [`Resolve`](super::Action::Resolve) it.
    UnsettledFact,
    /// An effect or a timer will not be tried again until someone retries or discards it.
    DeadLetter,
    /// The last try of an effect or a timer failed, and it will be tried again.
    Failing,
    /// A timer was due over a minute ago, and no worker has taken it.
    OverdueTimer,
}

impl IncidentKind {
    /// Every kind, in the order in which they are listed.
    pub const ALL: &[Self] = &[
        Self::UnsettledFact,
        Self::DeadLetter,
        Self::Failing,
        Self::OverdueTimer,
    ];
}

/// A fact, an effect or a timer that needs a person.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Incident {
    /// Why it needs one.
    pub kind: IncidentKind,
    /// The workflow's name.
    pub workflow: &'static str,
    /// The document's id. The document may not exist.
    pub document: String,
    /// Names it to an [`Action`](super::Action).
    pub id: String,
    /// A fact's event, a timer's name, or an effect's channel, which is empty for the default one.
    pub name: String,
    /// A fact's data, or the effect.
    pub data: Value,
    /// For an effect, its id.
    pub effect_id: Option<Uuid>,
    /// For a fact, why onceflow could not settle it.
    pub why: Option<Why>,
    /// Why the last try failed.
    pub error: Option<String>,
    /// How many tries have failed.
    pub failures: u64,
    /// When a fact was reported, an overdue timer was due, or what is failing is tried next.
    pub at: Option<Time>,
}

/// How much of one workflow is waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// The number of incidents of every kind. A document's timers count as one.
    pub incidents: BTreeMap<IncidentKind, u64>,
    /// Effects that have not been delivered.
    pub pending_effects: u64,
    /// The age of the oldest of those.
    pub effect_lag: Duration,
}

/// The last incident of a page.
#[derive(Serialize, Deserialize)]
struct LastIncident {
    kind: IncidentKind,
    workflow: String,
    document: String,
    id: String,
}

impl Admin {
    /// The incidents of one kind, or of all, in every workflow: by kind, and then by workflow.
    pub async fn incidents(
        &self,
        kind: Option<IncidentKind>,
        paging: &Paging,
    ) -> Result<Page<Incident>> {
        let (after, wanted) = (paging.key::<LastIncident>()?, paging.to_read()?);
        let (reader, mut incidents) = (self.reader().await?, Vec::new());
        let is_wanted = |listed: &&IncidentKind| kind.is_none_or(|kind| kind == **listed);
        for &kind in IncidentKind::ALL.iter().filter(is_wanted) {
            for workflow in self.workflows().into_keys() {
                let order =
                    |after: &LastIncident| (after.kind, &*after.workflow).cmp(&(kind, workflow));
                if incidents.len() < wanted && after.iter().all(|after| order(after).is_le()) {
                    let after = after.as_ref().filter(|after| order(after).is_eq());
                    let room = wanted - incidents.len();
                    incidents.extend(list(&reader, kind, workflow, after, room).await?);
                }
            }
        }
        let keyed = incidents.into_iter().map(|incident| {
            let position = LastIncident {
                kind: incident.kind,
                workflow: incident.workflow.into(),
                document: incident.document.clone(),
                id: incident.id.clone(),
            };
            (position, incident)
        });
        Ok(paging.page(keyed.collect()))
    }

    /// The totals of each workflow, by its name. It reads all of `onceflow_due` and of the outbox.
    pub async fn totals(&self) -> Result<BTreeMap<&'static str, Totals>> {
        let reader = self.reader().await?;
        let queues = backlog::totals(&reader, None).await?;
        let oldest_effects = backlog::oldest_effects(&reader, None).await?;
        let (now, mut totals) = (reader.now().await?, BTreeMap::new());
        for workflow in self.workflows().into_keys() {
            let (mut dead, mut failing, mut late, mut pending, mut oldest) = (0, 0, 0, 0, now);
            for queue in &queues {
                let is_effects = outbox::ChannelQueue::of_queue(workflow, &queue.queue).is_some();
                let is_timers = TimerKind::BOTH
                    .iter()
                    .any(|it| it.queue(workflow) == queue.queue);
                if is_effects {
                    pending += queue.pending;
                    oldest = oldest.min(*oldest_effects.get(&queue.queue).unwrap_or(&now));
                } else if is_timers {
                    late += overdue::count(&reader, &queue.queue, overdue_before(now)).await?;
                } else {
                    continue;
                }
                (dead, failing) = (dead + queue.dead, failing + queue.failing);
            }
            let facts = unsettled::count_open(&reader, workflow).await?;
            let counts = [facts, dead, failing, late].map(|count| count as u64);
            let own = Totals {
                incidents: IncidentKind::ALL.iter().copied().zip(counts).collect(),
                pending_effects: pending as u64,
                effect_lag: Duration::from_micros((now - oldest) as u64),
            };
            totals.insert(workflow, own);
        }
        Ok(totals)
    }
}

fn overdue_before(now_micros: i64) -> i64 {
    now_micros - clock::micros(OVERDUE_AFTER)
}

/// At least `limit` incidents of one kind and workflow, if there are that many.
async fn list(
    session: &Session,
    kind: IncidentKind,
    workflow: &'static str,
    after: Option<&LastIncident>,
    limit: usize,
) -> Result<Vec<Incident>> {
    let which = match kind {
        IncidentKind::UnsettledFact => {
            let after = after.and_then(|after| after.id.parse().ok());
            let next = unsettled::Selection::After(after.unwrap_or(i64::MIN), limit as i64);
            let facts = unsettled::open(session, workflow, next).await?;
            return Ok(facts.into_iter().map(Incident::of_fact).collect());
        }
        IncidentKind::OverdueTimer => return list_overdue(session, workflow, after, limit).await,
        IncidentKind::DeadLetter => FailingKind::Dead,
        IncidentKind::Failing => FailingKind::StillTried,
    };
    let after_id = after.map(|after| after.id.as_str());
    let items = failing::list(session, workflow, which, after_id, limit as u32).await?;
    let as_incident = |item| Incident::of_failing(workflow, item);
    let mut incidents: Vec<_> = items.into_iter().map(as_incident).collect();
    // That list goes on with the next document, and a page may have ended among this one's timers.
    if let Some(after) = after {
        let row_of = |id: &str| id.rsplit_once('.').map(|(row, _)| row.to_owned());
        let mut rest = of_document(session, workflow, &after.document).await?;
        rest.retain(|it| {
            it.kind == kind && it.id > after.id && row_of(&it.id) == row_of(&after.id)
        });
        incidents.extend(rest);
    }
    incidents.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(incidents)
}

async fn list_overdue(
    session: &Session,
    workflow: &'static str,
    after: Option<&LastIncident>,
    limit: usize,
) -> Result<Vec<Incident>> {
    // An overdue timer's id is its row's due time and queue.
    let last = after.and_then(|after| {
        let (due, queue) = after.id.split_once(' ')?;
        Some((due.parse().ok()?, after.document.as_str(), queue))
    });
    let last = last.unwrap_or((-1, "", ""));
    let before = overdue_before(session.now().await?);
    let mut rows = Vec::new();
    for kind in TimerKind::BOTH {
        let (queue, start) = (kind.queue(workflow), (last.0, last.1));
        // One more, since the first may be the last of the page before.
        rows.extend(overdue::list(session, &queue, before, start, limit + 1).await?);
    }
    fn place(row: &due::Entry) -> (i64, &str, &str) {
        (row.due_micros, &row.document, &row.queue)
    }
    rows.retain(|row| place(row) > last);
    rows.sort_by(|a, b| place(a).cmp(&place(b)));
    let as_incident = |row| Incident::of_overdue(workflow, row);
    Ok(rows.iter().map(as_incident).collect())
}

/// All the incidents of one document, by kind.
pub(super) async fn of_document(
    session: &Session,
    workflow: &'static str,
    document: &str,
) -> Result<Vec<Incident>> {
    let facts = unsettled::open(
        session,
        workflow,
        unsettled::Selection::OfDocument(document),
    )
    .await?;
    let mut incidents: Vec<_> = facts.into_iter().map(Incident::of_fact).collect();
    let before = overdue_before(session.now().await?);
    for row in due::of_documents(session, workflow, &[document]).await? {
        if !row.error.is_empty() && row.queue != due::parked_queue(workflow) {
            let items = failing::describe(session, workflow, &row)
                .await?
                .into_iter();
            incidents.extend(items.map(|item| Incident::of_failing(workflow, item)));
        }
        if TimerKind::of_queue(&row.queue).is_some() && overdue::is_overdue(&row, before) {
            incidents.push(Incident::of_overdue(workflow, &row));
        }
    }
    incidents.sort_by_key(|incident| incident.kind);
    Ok(incidents)
}

pub(super) async fn retry_all(tx: &Tx, workflow: &str) -> Result<u64> {
    let (session, mut retried) = (tx.session(), 0);
    for item in failing::list(
        session,
        workflow,
        FailingKind::Both,
        None,
        MOST_RETRIED_AT_ONCE,
    )
    .await?
    {
        retried += u64::from(failing::mend(session, workflow, &item.id, Remedy::Retry).await?);
    }
    Ok(retried)
}

impl Incident {
    fn new(kind: IncidentKind, workflow: &'static str, document: &str, id: String) -> Self {
        Self {
            kind,
            workflow,
            document: document.into(),
            id,
            name: String::new(),
            data: Value::Null,
            effect_id: None,
            why: None,
            error: None,
            failures: 0,
            at: None,
        }
    }

    fn of_fact((id, fact): (i64, unsettled::Entry)) -> Self {
        let kind = IncidentKind::UnsettledFact;
        Self {
            name: fact.event,
            data: for_listing(&fact.data),
            why: Some(fact.why),
            at: Some(clock::time(fact.at_micros)),
            ..Self::new(kind, fact.workflow, &fact.document, id.to_string())
        }
    }

    fn of_failing(workflow: &'static str, item: Failing<String>) -> Self {
        let kind = match item.next_try {
            Some(_) => IncidentKind::Failing,
            None => IncidentKind::DeadLetter,
        };
        let (effect_id, effect) = item.effect.unzip();
        Self {
            name: item.timer.or(item.channel).unwrap_or_default(),
            data: effect.as_deref().map(for_listing).unwrap_or_default(),
            effect_id,
            error: Some(item.error),
            failures: item.failures.into(),
            at: item.next_try,
            ..Self::new(kind, workflow, &item.document, item.id)
        }
    }

    fn of_overdue(workflow: &'static str, row: &due::Entry) -> Self {
        let timers = Timers::of(row).ok();
        let next = timers.as_ref().and_then(Timers::next);
        let id = format!("{} {}", row.due_micros, row.queue);
        Self {
            name: next.map(|timer| timer.name.clone()).unwrap_or_default(),
            at: Some(clock::time(next.map_or(row.due_micros, |it| it.due_micros))),
            ..Self::new(IncidentKind::OverdueTimer, workflow, &row.document, id)
        }
    }
}
