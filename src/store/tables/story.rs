//! Reads what each table has on one document, newest first.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::history::Cause;
use super::outbox::Fate;
use super::parked::NO_DEADLINE;
use super::unsettled::Why;
use crate::json::for_listing;
use crate::machine::OutcomeKind;
use crate::store::{Row, Session, Sql, clock, sql};
use crate::{Result, Time};

/// Names a document of any workflow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DocumentRef {
    /// The workflow's name.
    pub workflow: String,
    /// The document's id.
    pub document: String,
}

/// Something that happened to a document.
///
/// `event` is an event's stored name, `occurrence` its occurrence, `data` its data, and `metadata`
/// says who sent it and why. Stored JSON that cannot be read is given as a string.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the shared fields are described once, above")]
pub enum Happening {
    /// It was created, or it moved.
    #[non_exhaustive]
    Transition {
        cause: Cause,
        event: Option<String>,
        occurrence: Option<String>,
        from: Option<String>,
        to: String,
        data: Value,
        metadata: Value,
        /// The other documents that moved or were created with it, through a step's links: at most 32.
        links: Vec<DocumentRef>,
    },
    /// A command was late, early or refused in `state`. A late or early one is recorded when it is
    /// first seen, and so is a refused fact. Of other refusals, the last for each event is kept.
    #[non_exhaustive]
    TurnedAway {
        outcome: OutcomeKind,
        event: String,
        occurrence: Option<String>,
        state: String,
        refusal: Option<Value>,
        data: Value,
        metadata: Value,
    },
    /// A command was parked, and still is. At its `deadline` it becomes late.
    #[non_exhaustive]
    Parked {
        event: String,
        occurrence: Option<String>,
        deadline: Option<Time>,
        data: Value,
        metadata: Value,
    },
    /// A fact was listed for a person.
    #[non_exhaustive]
    Listed {
        event: String,
        occurrence: Option<String>,
        why: Why,
        resolution: Option<Resolution>,
        data: Value,
        metadata: Value,
    },
    /// An effect was emitted.
    #[non_exhaustive]
    Effect {
        id: Uuid,
        effect: Value,
        fate: Fate,
        /// How many tries have failed.
        failures: u64,
        /// Why the last of them failed, or why it was discarded.
        error: Option<String>,
    },
    /// An operator acted on it.
    #[non_exhaustive]
    Action {
        id: String,
        /// The [`Action`](crate::admin::Action), as JSON.
        action: Value,
        /// The [`ActionResult`](crate::admin::ActionResult), as JSON.
        result: Value,
        who: String,
        why: String,
    },
}

/// How a person settled a fact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resolution {
    /// When.
    pub at: Time,
    /// Who did it. Empty once the document has been erased, as is `why`.
    pub who: String,
    /// What they said.
    pub why: String,
}

/// Things that happened, each with its time in microseconds, newest first.
type Timed = Vec<(i64, Happening)>;

/// The part of a document's records to read: from each table, the latest `limit` up to a moment.
pub(crate) struct StoryPart<'a> {
    pub session: &'a Session,
    pub workflow: &'static str,
    pub document: &'a str,
    pub until_micros: i64,
    pub limit: usize,
}

/// Reads `onceflow_receipts.documents` or `onceflow_history.links`.
pub(crate) fn documents_in(json: &str) -> Vec<DocumentRef> {
    serde_json::from_str(json).unwrap_or_default()
}

fn present(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

impl StoryPart<'_> {
    /// Selects `columns` after the time. `ending` has any further condition, and the order.
    async fn read(
        &self,
        [table, columns, ending]: [&str; 3],
        read: impl Fn(&mut Row) -> Result<Happening>,
    ) -> Result<Timed> {
        let table = (self.session.dialect).through(&format!("onceflow_{table}"), "PRIMARY");
        let select: Sql = sql!(
            format!(
                "SELECT at_micros, {columns} FROM {table} \
                 WHERE workflow = ? AND document = ? AND at_micros <= ? {ending} LIMIT ?"
            ),
            self.workflow,
            self.document,
            self.until_micros,
            self.limit as i64,
        );
        let timed = self
            .session
            .read(select, |row| Ok((row.get()?, read(row)?)));
        timed.await
    }

    /// The times that version 0.1 wrote can go back a little, and the ids have the true order. So a
    /// row counts as no later than those that follow it.
    pub async fn transitions(&self) -> Result<Timed> {
        let table = self.session.dialect.through("onceflow_history", "PRIMARY");
        let last = format!(
            "SELECT id FROM {table} WHERE workflow = ? AND document = ? AND at_micros <= ? \
             ORDER BY id DESC LIMIT 1"
        );
        let last = sql!(last, self.workflow, self.document, self.until_micros);
        let last: Vec<i64> = self.session.read(last, Row::get).await?;
        let Some(last) = last.first() else {
            return Ok(Vec::new());
        };
        let up_to_last = format!("AND id <= {last} ORDER BY id DESC");
        let at_any_time = Self {
            until_micros: i64::MAX,
            ..*self
        };
        let columns =
            "cause, event, occurrence, from_state, to_state, data, metadata, COALESCE(links, '')";
        let timed = at_any_time.read(["history", columns, &up_to_last], |row| {
            let cause = row.word()?;
            Ok(Happening::Transition {
                cause,
                event: present(row.text()?),
                occurrence: present(row.exact()?),
                from: Some(row.text()?).filter(|_| cause != Cause::Create),
                to: row.text()?,
                data: for_listing(&row.text()?),
                metadata: for_listing(&row.text()?),
                links: documents_in(&row.text()?),
            })
        });
        let (mut timed, mut later) = (timed.await?, i64::MAX);
        for (at_micros, _) in &mut timed {
            later = later.min(*at_micros);
            *at_micros = later;
        }
        Ok(timed)
    }

    pub async fn turned_away(&self) -> Result<Timed> {
        let columns = "outcome, event, occurrence, state, reason, data, metadata";
        let order = "ORDER BY at_micros DESC, event, occurrence, outcome";
        let timed = self.read(["untimely", columns, order], |row| {
            let (outcome, event, occurrence) = (row.word()?, row.text()?, row.exact()?);
            turned_away(outcome, event, present(occurrence), row)
        });
        timed.await
    }

    pub async fn refusals(&self) -> Result<Timed> {
        let columns = "event, state, reason, data, metadata";
        let order = "ORDER BY at_micros DESC, event";
        let timed = self.read(["refusals", columns, order], |row| {
            turned_away(OutcomeKind::Refused, row.text()?, None, row)
        });
        timed.await
    }

    /// With an `owner`, commands that were sent for another are left out.
    pub async fn parked(&self, owner: Option<&str>) -> Result<Timed> {
        let mut entries =
            super::parked::list(self.session, self.workflow, Some(self.document), i64::MAX).await?;
        entries.retain(|entry| {
            let is_theirs = |owner| {
                let request = serde_json::from_str::<Value>(&entry.request);
                request.is_ok_and(|request| request["owner"].is_null() || request["owner"] == owner)
            };
            entry.at_micros <= self.until_micros && owner.is_none_or(is_theirs)
        });
        let timed = entries.into_iter().rev().map(|entry| {
            let deadline = Some(entry.deadline_micros).filter(|&micros| micros < NO_DEADLINE);
            let parked = Happening::Parked {
                event: entry.event,
                occurrence: present(entry.occurrence),
                deadline: deadline.map(clock::time),
                data: for_listing(&entry.data),
                metadata: for_listing(&entry.metadata),
            };
            (entry.at_micros, parked)
        });
        Ok(timed.collect())
    }

    /// `is_for_owner` leaves out the facts that were listed after being parked, since those may
    /// have been sent for another owner before the document existed.
    pub async fn listed(&self, is_for_owner: bool) -> Result<Timed> {
        let columns = "event, occurrence, why, resolved_micros, resolution, data, metadata";
        let judged_here = "AND why IN ('uncertain', 'no_compensation')";
        let ending = format!(
            "{} ORDER BY at_micros DESC, id DESC",
            if is_for_owner { judged_here } else { "" }
        );
        let timed = self.read(["unsettled", columns, &ending], |row| {
            let (event, occurrence, why) = (row.text()?, present(row.exact()?), row.word()?);
            let (resolved_micros, resolution) = (row.get()?, for_listing(&row.text()?));
            let said = |field: &str| match is_for_owner {
                true => String::new(),
                false => resolution[field].as_str().unwrap_or_default().to_owned(),
            };
            Ok(Happening::Listed {
                event,
                occurrence,
                why,
                resolution: (resolved_micros != 0).then(|| Resolution {
                    at: clock::time(resolved_micros),
                    who: said("who"),
                    why: said("why"),
                }),
                data: for_listing(&row.text()?),
                metadata: for_listing(&row.text()?),
            })
        });
        timed.await
    }

    pub async fn actions(&self) -> Result<Timed> {
        let columns = "id, detail, result, who, why";
        let order = "ORDER BY at_micros DESC, id DESC";
        let timed = self.read(["actions", columns, order], |row| {
            Ok(Happening::Action {
                id: row.text()?,
                action: for_listing(&row.text()?),
                result: for_listing(&row.text()?),
                who: row.text()?,
                why: row.text()?,
            })
        });
        timed.await
    }
}

fn turned_away(
    outcome: OutcomeKind,
    event: String,
    occurrence: Option<String>,
    row: &mut Row,
) -> Result<Happening> {
    Ok(Happening::TurnedAway {
        outcome,
        event,
        occurrence,
        state: row.text()?,
        refusal: present(row.text()?).as_deref().map(for_listing),
        data: for_listing(&row.text()?),
        metadata: for_listing(&row.text()?),
    })
}
