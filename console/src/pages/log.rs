//! What operators have done, and the words for what came of it.

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use onceflow::OutcomeKind;
use onceflow::admin::{Action, ActionRecord, ActionResult, Paging};
use serde::Deserialize;

use super::{Link, Tone};
use crate::show::{self, Redactor};
use crate::visit::{Shown, Sorry, Visit, render};

#[derive(Deserialize)]
pub struct LogQuery {
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "log.html")]
struct LogPage<'a> {
    visit: &'a Visit,
    rows: Vec<LogRow>,
    next_url: Option<String>,
    version: u64,
}

struct LogRow {
    subject: Link,
    outcome: ActionSummary,
    who: String,
    why: String,
    at: String,
}

/// An action and its result, in words.
#[derive(Default)]
pub struct ActionSummary {
    pub action: String,
    pub result: String,
    pub tone: Tone,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(asked): Query<LogQuery>) -> Shown {
    let paging = Paging::default().after(asked.after);
    let page = visit.admin().actions(&paging).await?;
    let row = |record: &ActionRecord| {
        let (workflow, id) = (&record.workflow, &record.document);
        let url = match record.action {
            Action::RetryAll => visit.urls.workflow(workflow),
            _ => visit.urls.document(workflow, id),
        };
        LogRow {
            subject: Link::new(format!("{workflow} {id}"), url),
            outcome: ActionSummary::new(visit.redactor(workflow), &record.action, &record.result),
            who: record.who.clone(),
            why: visit.redactor(workflow).text("why", &record.why),
            at: show::timestamp(record.at),
        }
    };
    render(&LogPage {
        visit: &visit,
        rows: page.items.iter().map(row).collect(),
        next_url: (page.next.as_ref()).map(|next| visit.urls.to("log", &[("after", next)])),
        version: show::version(page.items.first().map(|record| &record.id)),
    })
}

impl ActionSummary {
    /// What came of the action with this id, if there is one. It is read from the record, so an
    /// address cannot make the page claim something that did not happen.
    pub async fn of(
        visit: &Visit,
        workflow: &str,
        document: &str,
        action_id: Option<&str>,
    ) -> Result<Option<Self>, Sorry> {
        let Some(id) = action_id else { return Ok(None) };
        let record = visit.admin().action(workflow, document, id).await?;
        Ok(record.map(|it| Self::new(visit.redactor(workflow), &it.action, &it.result)))
    }

    pub fn new(redactor: Redactor, action: &Action, result: &ActionResult) -> Self {
        let (tone, result) = match result {
            ActionResult::Moved { to } => (Tone::Good, format!("The document moved to {to}.")),
            ActionResult::Done { changed } => (Tone::Good, done(action, *changed)),
            ActionResult::Refused { reason } => {
                let reason = redactor.refusal(reason);
                (Tone::Warn, format!("A rule refused it. {reason}"))
            }
            ActionResult::Parked => {
                let parked =
                    "It was parked, and is judged again when the document moves or appears.";
                (Tone::Warn, parked.into())
            }
            ActionResult::TurnedAway { outcome } => (Tone::Warn, turned_away(*outcome).into()),
            _ => {
                let outdated =
                    "Nothing was done, because things had changed since the page was opened.";
                (Tone::Warn, outdated.into())
            }
        };
        let action = match action {
            Action::Fire { event, .. } => format!("Fire {event}"),
            Action::Force { from, to } => format!("Force from {from} to {to}"),
            Action::MoveTimer { name, .. } => format!("Move the timer {name}"),
            Action::Retry { .. } => "Retry".into(),
            Action::RetryAll => "Retry all".into(),
            Action::Discard { .. } => "Discard".into(),
            Action::Resolve { .. } => "Resolve a fact".into(),
            Action::Erase => "Erase".into(),
            _ => "Action".into(),
        };
        Self {
            action,
            result,
            tone,
        }
    }
}

fn done(action: &Action, changed: u64) -> String {
    match action {
        Action::MoveTimer { to, .. } => format!("It was set to {}.", show::timestamp(*to)),
        Action::Retry { .. } => "It was queued to be tried again at once.".into(),
        Action::RetryAll => format!(
            "{} queued to be tried again at once.",
            show::number(changed)
        ),
        Action::Discard { .. } => "It was given up, and will not be tried again.".into(),
        Action::Resolve { .. } => "It was taken off the list.".into(),
        Action::Erase => format!(
            "Personal data was removed from {}.",
            show::counted(changed, "record")
        ),
        _ => "Done.".into(),
    }
}

fn turned_away(outcome: OutcomeKind) -> &'static str {
    match outcome {
        OutcomeKind::AlreadyDone => "That had been done already, so nothing changed.",
        OutcomeKind::TooLate => "It was too late, and the document did not move.",
        OutcomeKind::TooEarly => "It was too early, and the document did not move.",
        _ => "Commands cannot see this document, so it did not move.",
    }
}
