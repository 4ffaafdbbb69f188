//! One document: its story beside its diagram, and everything that can be done with it.

use std::collections::HashMap;

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use onceflow::admin::{Admin, Choice, Choices, Happening, Located, Paging, Story};
use onceflow::machine::{Annotations, Graph};
use onceflow::{Prediction, Timer};
use serde::Deserialize;

use super::attention::IncidentRow;
use super::log::ActionSummary;
use super::timeline::TimelineItem;
use super::{Link, Tone};
use crate::figures::Figure;
use crate::show::{self, Fields};
use crate::visit::{Shown, Sorry, Visit, render};

const ENTRIES: usize = 100;

#[derive(Deserialize)]
pub struct DocumentQuery {
    workflow: String,
    #[serde(default)]
    id: String,
    after: Option<String>,
    /// The id of an action that has just been done.
    done: Option<String>,
}

#[derive(Template)]
#[template(path = "document.html")]
struct DocumentPage<'a> {
    visit: &'a Visit,
    story: &'a Story,
    outcome: Option<ActionSummary>,
    offers: Vec<Offer>,
    overrides: Vec<Link>,
    own_page: Option<String>,
    incidents: Vec<IncidentRow>,
    timers: Vec<TimerRow>,
    lines: Vec<TimelineItem>,
    earlier_url: Option<String>,
    is_latest: bool,
    diagram: String,
    row: Fields,
    /// `None` until they have been found.
    linked: Option<Vec<Located>>,
    linked_cached: String,
    version: u64,
}

/// An event, as a button if the operator can fire it now, and otherwise as a label.
pub struct Offer {
    pub label: String,
    pub url: Option<String>,
    pub tone: Tone,
}

struct TimerRow {
    name: String,
    due: String,
    at: String,
    move_url: Option<String>,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(asked): Query<DocumentQuery>) -> Shown {
    let (workflow, graph) = visit.workflow(&asked.workflow)?;
    let paging = Paging::first(ENTRIES).after(asked.after.clone());
    let story = story(&visit, workflow, &asked.id, &paging).await?;
    let (id, metadata) = (&story.document, visit.metadata());
    let choices = visit.admin().choices(workflow, &[id], &metadata).await?;
    let related = related(&visit, workflow, id.clone()).await?;

    let linked = related.value.map(|related| {
        let mut linked = [&story.linked[..], &related[..]].concat();
        linked.sort_by(|a, b| (a.workflow, &a.document).cmp(&(b.workflow, &b.document)));
        linked.dedup_by(|a, b| (a.workflow, &a.document) == (b.workflow, &b.document));
        linked
    });
    let (redactor, entries) = (visit.redactor(workflow), &story.entries);
    let earlier_url = |next: &String| {
        let parameters = [("workflow", workflow), ("id", id), ("after", next)];
        visit.urls.to("document", &parameters)
    };
    let incident = |incident| IncidentRow::new(&visit, incident, "");
    let line = |entry| TimelineItem::new(&visit, workflow, entry);
    render(&DocumentPage {
        visit: &visit,
        story: &story,
        outcome: ActionSummary::of(&visit, workflow, id, asked.done.as_deref()).await?,
        offers: (choices.iter().flat_map(|it| offers(&visit, workflow, it))).collect(),
        overrides: overrides(&visit, graph, &story),
        own_page: (visit.console.document_link)(workflow, id),
        incidents: story.incidents.iter().map(incident).collect(),
        timers: (story
            .timers
            .iter()
            .map(|it| TimerRow::new(&visit, &story, it)))
        .collect(),
        lines: entries.items.iter().map(line).collect(),
        earlier_url: entries.next.as_ref().map(earlier_url),
        is_latest: asked.after.is_none(),
        diagram: diagram(graph, &story),
        row: redactor.row(&story.row),
        linked,
        linked_cached: show::cached(related.age),
        version: version(&story),
    })
}

async fn related(
    visit: &Visit,
    workflow: &'static str,
    id: String,
) -> Result<Figure<Vec<Located>>, onceflow::Error> {
    let (cache, key) = (&visit.console.figures.related, (workflow, id.clone()));
    let query = move |admin: Admin| async move { admin.related(workflow, &id).await };
    visit.figure(cache, key, query).await
}

pub async fn story(visit: &Visit, workflow: &str, id: &str, part: &Paging) -> Result<Story, Sorry> {
    let story = visit.admin().story(workflow, id, part).await?;
    story.ok_or_else(|| Sorry::not_found(format!("There is no {workflow} “{id}”.")))
}

/// It must not be made of the stored values, or a redacted one could be guessed from it.
fn version(story: &Story) -> u64 {
    let entries = story.entries.items.iter().map(|entry| match entry.what {
        Happening::Effect { fate, failures, .. } => (entry.at, Some((fate as u8, failures))),
        _ => (entry.at, None),
    });
    let incidents = Vec::from_iter(story.incidents.iter().map(|incident| &incident.id));
    show::version((&story.state, Vec::from_iter(entries), incidents))
}

pub fn offers(visit: &Visit, workflow: &str, choices: &Choices) -> Vec<Offer> {
    let offer = |Choice {
                     event, prediction, ..
                 }: &Choice| {
        let (label, tone) = match prediction {
            None => (format!("{event}…"), Tone::Move),
            Some(Prediction::Target(to)) => (format!("{event} → {to}"), Tone::Move),
            Some(Prediction::Refused(reason)) => {
                let reason = visit.redactor(workflow).refusal(reason);
                (format!("{event} is refused: {reason}"), Tone::Plain)
            }
            Some(Prediction::Fails(error)) => {
                let error = visit.redactor(workflow).text("error", error);
                (format!("{event} would fail: {error}"), Tone::Bad)
            }
            Some(_) => return None,
        };
        let from = choices.state.as_deref()?;
        let parameters = [("kind", "fire"), ("event", *event), ("from", from)];
        let url = (tone == Tone::Move && visit.operator.may_write())
            .then(|| visit.urls.act(workflow, &choices.document, &parameters));
        Some(Offer { label, url, tone })
    };
    choices.events.iter().filter_map(offer).collect()
}

fn overrides(visit: &Visit, graph: &Graph, story: &Story) -> Vec<Link> {
    let url = |parameters: &[_]| visit.urls.act(story.workflow, &story.document, parameters);
    let state = (story.state.as_deref()).filter(|state| graph.states().contains(state));
    let force = state.map(|from| url(&[("kind", "force"), ("from", from)]));
    let force = force.map(|url| Link::new("Force a state…", url));
    let erase = Link::new("Erase…", url(&[("kind", "erase")]));
    let links = force.into_iter().chain([erase]);
    links.filter(|_| visit.operator.may_write()).collect()
}

/// Marks the current state, and the edges that were taken in this part of the story.
fn diagram(graph: &Graph, story: &Story) -> String {
    let (mut annotations, mut taken) = (Annotations::default(), HashMap::<_, u64>::new());
    annotations.current(story.state.as_deref().unwrap_or_default());
    for entry in &story.entries.items {
        if let Happening::Transition {
            event: Some(event),
            from: Some(from),
            to,
            ..
        } = &entry.what
        {
            let times = taken.entry((event, from, to)).or_default();
            *times += 1;
            annotations.note_edge(event, from, to, format!("×{times}"));
        }
    }
    graph.to_annotated_svg(&annotations)
}

impl TimerRow {
    fn new(visit: &Visit, story: &Story, timer: &Timer) -> Self {
        let (workflow, id) = (story.workflow, &story.document);
        let move_url = || {
            visit
                .urls
                .move_timer(workflow, id, &timer.name, timer.at, "")
        };
        Self {
            name: timer.name.clone(),
            due: show::relative(timer.at, visit.now),
            at: show::timestamp(timer.at),
            move_url: visit.operator.may_write().then(move_url),
        }
    }
}
