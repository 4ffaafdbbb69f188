//! Everything that needs a person, in one list.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use onceflow::Why;
use onceflow::admin::{Admin, Incident, IncidentKind, Page, Paging, Totals};
use serde::Deserialize;

use super::log::ActionSummary;
use super::{Link, Tone, WAITING};
use crate::figures::Figure;
use crate::show::{self, Fields};
use crate::visit::{Shown, Visit, render};

#[derive(Deserialize)]
pub struct AttentionQuery {
    kind: Option<IncidentKind>,
    after: Option<String>,
    /// The id of an action that has just been done, with its `workflow` and its document's `id`.
    done: Option<String>,
    #[serde(default)]
    workflow: String,
    #[serde(default)]
    id: String,
}

#[derive(Template)]
#[template(path = "attention.html")]
struct AttentionPage<'a> {
    visit: &'a Visit,
    outcome: Option<ActionSummary>,
    tiles: Tiles,
    is_filtered: bool,
    /// `None` until it has been worked out.
    list: Option<IncidentList>,
}

struct IncidentList {
    retry_all: Vec<Link>,
    incidents: Vec<IncidentRow>,
    cached: String,
    next_url: Option<String>,
    version: u64,
}

/// The total of each kind of incident.
#[derive(Template)]
#[template(path = "tiles.html")]
pub struct Tiles {
    tiles: Vec<Tile>,
    cached: String,
}

struct Tile {
    kind: &'static str,
    link: Link,
    tone: Tone,
    total: String,
    /// The class of the total: `waiting`, `none` or `some`.
    class: &'static str,
    is_current: bool,
}

#[derive(Template)]
#[template(path = "incident.html")]
pub struct IncidentRow {
    tone: Tone,
    tag: &'static str,
    title: String,
    /// Left out on the document's own page.
    document: Option<Link>,
    remark: String,
    fields: Fields,
    error: String,
    pub buttons: Vec<Link>,
}

/// A kind's name in addresses, its name for one and for several, and its colour.
fn words(kind: IncidentKind) -> (&'static str, &'static str, &'static str, Tone) {
    match kind {
        IncidentKind::UnsettledFact => (
            "unsettled_fact",
            "unsettled fact",
            "Unsettled facts",
            Tone::Bad,
        ),
        IncidentKind::DeadLetter => ("dead_letter", "dead letter", "Dead letters", Tone::Bad),
        IncidentKind::Failing => ("failing", "failing", "Failing", Tone::Warn),
        _ => (
            "overdue_timer",
            "overdue timer",
            "Overdue timers",
            Tone::Warn,
        ),
    }
}

pub async fn page(
    Extension(visit): Extension<Visit>,
    Query(asked): Query<AttentionQuery>,
) -> Shown {
    let (kind, paging) = (asked.kind, Paging::default().after(asked.after));
    let (cache, key) = (&visit.console.figures.incidents, (kind, paging.clone()));
    let query = move |admin: Admin| async move { admin.incidents(kind, &paging).await };
    let incidents = visit.figure(cache, key, query);
    let (incidents, totals) = tokio::try_join!(incidents, visit.totals())?;
    let list = |page| IncidentList {
        cached: show::cached(incidents.age),
        ..IncidentList::new(&visit, kind, page)
    };
    let done = asked.done.as_deref();
    render(&AttentionPage {
        visit: &visit,
        outcome: ActionSummary::of(&visit, &asked.workflow, &asked.id, done).await?,
        tiles: Tiles::new(&visit, &totals, kind),
        is_filtered: kind.is_some(),
        list: incidents.value.as_deref().map(list),
    })
}

impl IncidentList {
    fn new(visit: &Visit, kind: Option<IncidentKind>, page: &Page<Incident>) -> Self {
        let kind = kind.map(|kind| words(kind).0);
        let next_url = |next: &String| {
            let parameters = [("kind", kind.unwrap_or_default()), ("after", next)];
            visit.urls.to("attention", &parameters)
        };
        let can_be_retried = |incident: &&Incident| {
            visit.operator.may_write()
                && matches!(
                    incident.kind,
                    IncidentKind::DeadLetter | IncidentKind::Failing
                )
        };
        let retriable = page.items.iter().filter(can_be_retried);
        let with_failures: BTreeSet<_> = retriable.map(|incident| incident.workflow).collect();
        let retry_all = |workflow| {
            let parameters = [("kind", "retry_all"), ("back", "all")];
            let url = visit.urls.act(workflow, "", &parameters);
            Link::new(format!("Retry all of {workflow}…"), url)
        };
        let row = |incident| IncidentRow::new(visit, incident, kind.unwrap_or("all"));
        let listed: Vec<_> = page.items.iter().map(|it| (&it.id, it.kind)).collect();
        Self {
            retry_all: with_failures.into_iter().map(retry_all).collect(),
            incidents: page.items.iter().map(row).collect(),
            cached: String::new(),
            next_url: page.next.as_ref().map(next_url),
            version: show::version(listed),
        }
    }
}

impl Tiles {
    pub fn new(
        visit: &Visit,
        totals: &Figure<BTreeMap<&str, Totals>>,
        current: Option<IncidentKind>,
    ) -> Self {
        let tile = |&of: &IncidentKind| {
            let (kind, _, label, tone) = words(of);
            let all = totals.value.as_ref();
            let total = all.map(|all| all.values().map(|totals| totals.incidents[&of]).sum());
            Tile {
                kind,
                link: Link::new(label, visit.urls.to("attention", &[("kind", kind)])),
                tone,
                total: total.map_or(WAITING.into(), show::number),
                class: total.map_or("waiting", |total| if total == 0 { "none" } else { "some" }),
                is_current: current == Some(of),
            }
        };
        Self {
            tiles: IncidentKind::ALL.iter().map(tile).collect(),
            cached: show::cached(totals.age),
        }
    }
}

impl IncidentRow {
    /// `back` names the list to return to after an action. It is empty on a document's own page.
    pub fn new(visit: &Visit, incident: &Incident, back: &str) -> Self {
        let (workflow, id) = (incident.workflow, &incident.document);
        let (redactor, (_, tag, _, tone)) = (visit.redactor(workflow), words(incident.kind));
        let (title, fields) = match (incident.effect_id, incident.why) {
            (Some(_), _) => {
                let (variant, fields) = redactor.effect(&incident.data);
                (format!("Effect {variant}"), fields)
            }
            (_, Some(_)) => (
                incident.name.clone(),
                redactor.fields(&incident.name, &incident.data),
            ),
            _ => (format!("Timer {}", incident.name), Vec::new()),
        };
        let button = |label: &str, kind, subject| {
            let parameters = [("kind", kind), subject, ("back", back)];
            Link::new(label, visit.urls.act(workflow, id, &parameters))
        };
        let itself = ("incident", &*incident.id);
        let buttons = match incident.kind {
            _ if !visit.operator.may_write() => vec![],
            IncidentKind::UnsettledFact => vec![button("Resolve…", "resolve", itself)],
            IncidentKind::OverdueTimer => {
                let (timer, due) = (&incident.name, incident.at.unwrap_or_default());
                let url = visit.urls.move_timer(workflow, id, timer, due, back);
                vec![Link::new("Move…", url)]
            }
            _ => vec![
                button("Retry…", "retry", itself),
                button("Discard…", "discard", itself),
            ],
        };
        let document = Link::new(
            format!("{workflow} {id}"),
            visit.urls.document(workflow, id),
        );
        let error = incident.error.as_ref();
        Self {
            tone,
            tag,
            title,
            document: (!back.is_empty()).then_some(document),
            remark: remark(visit, incident),
            fields,
            error: error.map_or_else(String::new, |error| redactor.text("error", error)),
            buttons,
        }
    }
}

fn remark(visit: &Visit, incident: &Incident) -> String {
    let when = incident.at.map(|at| show::relative(at, visit.now));
    let (when, failures) = (
        when.unwrap_or_default(),
        show::counted(incident.failures, "failure"),
    );
    let failures = match incident.effect_id.is_some() && !incident.name.is_empty() {
        true => format!("{failures} on {}", incident.name),
        false => failures,
    };
    match (incident.why, incident.kind) {
        (Some(why), _) => format!("Reported {when}. {}", why_unsettled(why)),
        (_, IncidentKind::OverdueTimer) => format!("Due {when}. Are the workers running?"),
        (_, IncidentKind::Failing) if incident.at > Some(visit.now) => {
            format!("{failures}. Next try {when}.")
        }
        (_, IncidentKind::Failing) => format!("{failures}. The next try is due."),
        _ => format!("{failures}. It is not tried again until someone decides."),
    }
}

pub fn why_unsettled(why: Why) -> &'static str {
    match why {
        Why::Uncertain => {
            "It may have been applied before the history begins, so compensating could pay twice."
        }
        Why::NoCompensation => {
            "It was late or refused, and the workflow has no compensation for it."
        }
        Why::NoDocument => "Its document never appeared.",
        Why::OtherOwner => "Its document appeared with another owner.",
        Why::CouldNotBeJudged => "It was parked, and then could not be judged.",
        Why::NeverRetried => "It came too early, and its sender never reported it again.",
        Why::MaybeRetried => {
            "It came too early, and may have been applied in history that is pruned."
        }
        _ => "onceflow could not settle it.",
    }
}
