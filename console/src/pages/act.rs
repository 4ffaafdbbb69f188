//! Asks for confirmation and a reason, does the action, and leads to what came of it.

use askama::Template;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use axum::{Extension, Form};
use onceflow::admin::{Action, Paging, Signature};
use onceflow::{Error, Time};
use serde::Deserialize;
use serde_json::Value;

use super::attention::IncidentRow;
use super::log::ActionSummary;
use super::{Tone, document};
use crate::show;
use crate::visit::{Shown, Sorry, Visit, render};

/// What the link to the confirmation says. The form is posted to the same address.
#[derive(Deserialize)]
pub struct ActQuery {
    kind: ActionKind,
    workflow: String,
    /// The action's id.
    request: String,
    #[serde(default)]
    id: String,
    #[serde(default)]
    event: String,
    #[serde(default)]
    from: String,
    #[serde(default)]
    timer: String,
    /// When that timer was seen to be due.
    due: Option<Time>,
    #[serde(default)]
    incident: String,
    /// `all`, or the kind of incidents to list afterwards. Without it, the story is shown.
    back: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ActionKind {
    Fire,
    Force,
    MoveTimer,
    Retry,
    RetryAll,
    Discard,
    Resolve,
    Erase,
}

/// What the operator has filled in.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filled {
    why: String,
    data: String,
    to: String,
    when: String,
}

impl Filled {
    fn has_chosen(&self, state: &str) -> bool {
        self.to == state
    }
}

#[derive(Template)]
#[template(path = "act.html")]
struct Confirmation<'a> {
    visit: &'a Visit,
    asked: &'a ActQuery,
    filled: &'a Filled,
    title: String,
    explanation: &'static str,
    tone: Tone,
    incident: Option<IncidentRow>,
    /// For an event that needs data, what is missing without it.
    data_hint: Option<String>,
    targets: Vec<&'static str>,
    /// Why the last try did nothing.
    error: Option<String>,
    /// Present if the action has been done already.
    outcome: Option<ActionSummary>,
    back_url: String,
}

pub async fn confirm(Extension(visit): Extension<Visit>, Query(asked): Query<ActQuery>) -> Shown {
    may_write(&visit)?;
    form(&visit, &asked, &Filled::default(), None).await
}

pub async fn submit(
    Extension(visit): Extension<Visit>,
    Query(asked): Query<ActQuery>,
    Form(filled): Form<Filled>,
) -> Shown {
    may_write(&visit)?;
    let Err(Sorry { status, message }) = act(&visit, &asked, &filled).await else {
        return Ok(Redirect::to(&back_url(&visit, &asked, &asked.request)).into_response());
    };
    Ok((status, form(&visit, &asked, &filled, Some(message)).await?).into_response())
}

fn may_write(visit: &Visit) -> Result<(), Sorry> {
    let denied = || {
        Sorry::new(
            StatusCode::FORBIDDEN,
            "You may look, but not change anything.",
        )
    };
    visit.operator.may_write().then_some(()).ok_or_else(denied)
}

async fn act(visit: &Visit, asked: &ActQuery, filled: &Filled) -> Result<(), Sorry> {
    if filled.why.trim().is_empty() {
        return Err(Sorry::bad_request("Give a reason."));
    }
    let signature = Signature {
        id: &asked.request,
        who: visit.operator.name(),
        why: &filled.why,
    };
    let (action, admin) = (action(visit, asked, filled)?, visit.admin());
    let done = admin.act(&asked.workflow, &asked.id, &action, signature);
    let done = done.await;
    visit.console.figures.forget_incidents();
    match done {
        // The same form was sent before with other values. The next page says what that one did.
        Ok(_) | Err(Error::KeyReused) => Ok(()),
        Err(error @ (Error::Misuse(_) | Error::Limit { .. })) => Err(error.into()),
        Err(error @ Error::NotAllowed(_)) => {
            let reason = error.refusal().unwrap_or_default();
            let reason = visit.redactor(&asked.workflow).refusal(&reason);
            let message = format!("A rule does not let you report this. {reason}");
            Err(Sorry::new(StatusCode::FORBIDDEN, message))
        }
        Err(error) => {
            // The message of a rule or of the database may quote stored values.
            let Sorry { status, message } = error.into();
            let message = visit.redactor(&asked.workflow).text("error", &message);
            Err(Sorry { status, message })
        }
    }
}

fn action(visit: &Visit, asked: &ActQuery, filled: &Filled) -> Result<Action, Sorry> {
    let (from, incident) = (asked.from.clone(), asked.incident.clone());
    Ok(match asked.kind {
        ActionKind::Fire => {
            let data = match filled.data.trim() {
                "" => Value::Null,
                json => serde_json::from_str(json).map_err(|error| {
                    Sorry::bad_request(format!("The data is not JSON: {error}"))
                })?,
            };
            let event = asked.event.clone();
            Action::Fire { event, data, from }
        }
        ActionKind::Force => {
            let to = filled.to.clone();
            Action::Force { from, to }
        }
        ActionKind::MoveTimer => Action::MoveTimer {
            name: asked.timer.clone(),
            from: asked.due.unwrap_or_default(),
            to: moment(&filled.when, visit.now).ok_or_else(|| {
                Sorry::bad_request("Write the time as now, as 2h, or as 2030-01-31 17:00.")
            })?,
        },
        ActionKind::Retry => Action::Retry { incident },
        ActionKind::RetryAll => Action::RetryAll,
        ActionKind::Discard => Action::Discard { incident },
        ActionKind::Resolve => Action::Resolve { incident },
        ActionKind::Erase => Action::Erase,
    })
}

/// Reads `now`, a length of time from now, or a date and time. With no offset that is in UTC.
fn moment(text: &str, now: Time) -> Option<Time> {
    let text = text.trim().to_lowercase();
    if text == "now" {
        return Some(now);
    }
    if let Some(delay) = show::parse_duration(text.trim_start_matches("in ")) {
        return now.checked_add_signed(chrono::TimeDelta::from_std(delay).ok()?);
    }
    let text = text.trim_end_matches("utc").trim().to_uppercase();
    let endings = ["", "Z", ":00Z", " 00:00:00Z"];
    (endings.iter()).find_map(|ending| format!("{text}{ending}").parse().ok())
}

fn back_url(visit: &Visit, asked: &ActQuery, done: &str) -> String {
    let subject = [
        ("workflow", &*asked.workflow),
        ("id", &asked.id),
        ("done", done),
    ];
    match asked.back.as_deref() {
        None => visit.urls.to("document", &subject),
        Some("all") => visit.urls.to("attention", &subject),
        Some(kind) => (visit.urls).to("attention", &[&subject[..], &[("kind", kind)]].concat()),
    }
}

async fn form(visit: &Visit, asked: &ActQuery, filled: &Filled, error: Option<String>) -> Shown {
    let (workflow, graph) = visit.workflow(&asked.workflow)?;
    let mut incident = None;
    if asked.kind != ActionKind::RetryAll {
        let story = document::story(visit, workflow, &asked.id, &Paging::first(1)).await?;
        let found = story.incidents.iter().find(|it| it.id == asked.incident);
        incident = found.map(|found| IncidentRow::new(visit, found, ""));
        incident.iter_mut().for_each(|row| row.buttons.clear());
    }
    let without_data = (asked.kind == ActionKind::Fire).then(|| {
        visit
            .admin()
            .check_event(workflow, &asked.event, &Value::Null)
    });
    let mut targets = graph.states().to_vec();
    targets.retain(|state| *state != asked.from);
    let (title, tone, explanation) = describe(asked);
    render(&Confirmation {
        visit,
        asked,
        filled,
        title,
        explanation,
        tone,
        incident,
        data_hint: without_data.and_then(Result::err).map(|it| it.to_string()),
        targets,
        error,
        outcome: ActionSummary::of(visit, workflow, &asked.id, Some(&asked.request)).await?,
        back_url: back_url(visit, asked, ""),
    })
}

fn describe(asked: &ActQuery) -> (String, Tone, &'static str) {
    match asked.kind {
        ActionKind::Fire => (
            format!("Fire {}", asked.event),
            Tone::Move,
            "The rules judge it like any other command, and its effects are delivered.",
        ),
        ActionKind::Force => (
            "Force a state".into(),
            Tone::Bad,
            "This sets the state directly. No rule runs, so nothing is charged, refunded, reserved \
             or released.",
        ),
        ActionKind::MoveTimer => (
            format!("Move the timer {}", asked.timer),
            Tone::Move,
            "It fires at the new time. If it has fired or moved meanwhile, nothing changes.",
        ),
        ActionKind::Retry => (
            "Retry".into(),
            Tone::Move,
            "It is tried again at once. If an earlier try got through and the receiver has \
             forgotten its key, it happens twice, so check there first.",
        ),
        ActionKind::RetryAll => (
            "Retry all".into(),
            Tone::Bad,
            "Up to 1,000 of this workflow’s failing and dead effects and timers are tried again at \
             once. One that got through before happens twice if the receiver has forgotten its key.",
        ),
        ActionKind::Discard => (
            "Discard".into(),
            Tone::Bad,
            "It is never tried again, and whatever waits behind it goes on. This cannot be undone.",
        ),
        ActionKind::Resolve => (
            "Resolve a fact".into(),
            Tone::Move,
            "This records that you have settled it yourself. It moves no money, and the fact is \
             never applied or compensated afterwards.",
        ),
        ActionKind::Erase => (
            "Erase personal data".into(),
            Tone::Bad,
            "This removes the data and metadata of its commands, its effects, and the stored answers \
             to its requests. Its states, times and keys stay, and its own row is not touched. Your \
             reason is kept, so put no personal data in it. This cannot be undone.",
        ),
    }
}
