//! One workflow: its diagram with counts and traffic, its charts, and the time spent in each state.

use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use onceflow::admin::{Activity, Count, Totals, Traffic};
use onceflow::machine::{Annotations, Graph};
use serde::Deserialize;

use super::{Link, WAITING};
use crate::chart::Chart;
use crate::figures::Figure;
use crate::show;
use crate::visit::{Shown, Sorry, Visit, render};

pub const DEFAULT_SPAN: Duration = Duration::from_hours(1);
const SPANS: [(&str, Duration); 3] = [
    ("hour", DEFAULT_SPAN),
    ("day", Duration::from_hours(24)),
    ("week", Duration::from_hours(7 * 24)),
];

#[derive(Deserialize)]
pub struct WorkflowQuery {
    workflow: String,
    span: Option<String>,
}

#[derive(Template)]
#[template(path = "workflow.html")]
struct WorkflowPage<'a> {
    visit: &'a Visit,
    workflow: &'static str,
    span: &'a str,
    spans: Vec<Link>,
    diagram: String,
    states: Vec<StateRow>,
    throughput: Chart,
    lag: Chart,
    outbox: String,
    provenance: String,
    is_waiting: bool,
    /// Forced moves and unknown states, which the diagram has no place for.
    off_the_graph: Vec<String>,
}

pub struct StateRow {
    pub link: Link,
    pub count: String,
    pub median: String,
    pub p95: String,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(asked): Query<WorkflowQuery>) -> Shown {
    let (workflow, graph) = visit.workflow(&asked.workflow)?;
    let span = asked.span.as_deref().unwrap_or(SPANS[0].0);
    let (_, length) = (SPANS.into_iter().find(|(name, _)| *name == span))
        .ok_or_else(|| Sorry::bad_request("The span is an hour, a day or a week."))?;
    let (counts, activity, totals) = tokio::try_join!(
        visit.counts(workflow),
        visit.activity(length),
        visit.totals()
    )?;
    let recent = activity.value.as_deref();
    let traffic = recent.and_then(|recent| recent.workflows.get(workflow));
    let span_link = |(name, _)| {
        let url = (visit.urls).to("workflow", &[("workflow", workflow), ("span", name)]);
        Link::new(name, url)
    };
    let outbox = totals.value.as_ref().and_then(|all| all.get(workflow));
    render(&WorkflowPage {
        visit: &visit,
        workflow,
        span,
        spans: SPANS.map(span_link).into(),
        diagram: diagram(&visit, workflow, graph, &counts, recent),
        states: state_rows(&visit, workflow, graph, &counts, traffic),
        throughput: Chart::throughput(recent, workflow),
        lag: Chart::lag(recent, workflow),
        outbox: outbox.map_or(WAITING.into(), |own| waiting_effects(own, totals.age)),
        provenance: provenance(&counts, &activity),
        is_waiting: counts.value.is_none() || recent.is_none(),
        off_the_graph: off_the_graph(&counts, traffic),
    })
}

fn waiting_effects(totals: &Totals, age: Option<Duration>) -> String {
    let waiting = match totals.pending_effects {
        0 => "No effects are waiting now".into(),
        count => format!(
            "Waiting now: {}, the oldest for {}",
            show::counted(count, "effect"),
            show::duration(totals.effect_lag)
        ),
    };
    match age {
        Some(_) => format!("{waiting} ({})", show::cached(age)),
        None => waiting,
    }
}

pub fn count_of(counts: &Figure<Vec<Count>>, state: &str) -> Option<u64> {
    let mut counts = counts.value.as_ref()?.iter();
    let count = counts.find(|count| count.is_known && count.state == state);
    Some(count?.documents)
}

pub fn state_rows(
    visit: &Visit,
    workflow: &str,
    graph: &Graph,
    counts: &Figure<Vec<Count>>,
    traffic: Option<&Traffic>,
) -> Vec<StateRow> {
    let row = |&state: &&str| {
        let time = traffic.and_then(|traffic| traffic.time_in_state.get(state));
        StateRow {
            link: Link::new(state, visit.urls.state(workflow, state)),
            count: count_of(counts, state).map_or(WAITING.into(), show::number),
            median: time.map_or("–".into(), |time| show::duration(time.median)),
            p95: time.map_or("–".into(), |time| show::duration(time.p95)),
        }
    };
    graph.states().iter().map(row).collect()
}

fn diagram(
    visit: &Visit,
    workflow: &str,
    graph: &Graph,
    counts: &Figure<Vec<Count>>,
    activity: Option<&Activity>,
) -> String {
    let mut annotations = Annotations::default();
    for &state in graph.states() {
        let count = count_of(counts, state).map_or(WAITING.into(), show::compact);
        annotations.note_state(state, count);
        annotations.link_state(state, visit.urls.state(workflow, state));
    }
    // Every edge has a note, even an empty one, so that the picture never changes its shape.
    for edge in graph.edges() {
        annotations.note_edge(edge.event, edge.from, edge.to, "");
    }
    let is_sampled = activity.is_some_and(|activity| activity.counted_one_in > 1);
    let traffic = activity.and_then(|activity| activity.workflows.get(workflow));
    for edge in traffic.iter().flat_map(|traffic| &traffic.edges) {
        if let Some(event) = &edge.event {
            let about = if is_sampled { "~" } else { "" };
            let times = format!("{about}{}", show::compact(edge.times));
            annotations.note_edge(event, &edge.from, &edge.to, times);
        }
    }
    graph.to_annotated_svg(&annotations)
}

/// Says which figures are not exact or not live.
pub fn provenance(counts: &Figure<Vec<Count>>, activity: &Figure<Activity>) -> String {
    let of_counts = match (&counts.value, counts.age) {
        (None, _) => "Counting…".into(),
        (_, None) => "Counts are live.".into(),
        (_, age) => format!("Counts are {}.", show::cached(age)),
    };
    let of_traffic = match (activity.value.as_deref(), activity.age) {
        (None, _) => "Reading the history…".into(),
        (Some(recent), age) => {
            let sampled = match (recent.counted_one_in, recent.measured_one_in) {
                (1, 1) => "exact".into(),
                (1, times) => format!("exact (times sampled, 1 in {times})"),
                (one_in, times) => format!("sampled, 1 in {one_in} (times 1 in {times})"),
            };
            let and = if age.is_some() { " and " } else { "" };
            format!("Traffic is {sampled}{and}{}.", show::cached(age))
        }
    };
    format!("{of_counts} {of_traffic}")
}

fn off_the_graph(counts: &Figure<Vec<Count>>, traffic: Option<&Traffic>) -> Vec<String> {
    let counts = counts.value.iter().flat_map(|counts| counts.iter());
    let unknown = counts
        .filter(|count| !count.is_known)
        .take(20)
        .map(|count| {
            let documents = show::counted(count.documents, "document");
            format!("The machine has no state “{}”: {documents}.", count.state)
        });
    let edges = traffic.iter().flat_map(|traffic| &traffic.edges);
    let forced = edges.filter(|edge| edge.event.is_none()).map(|edge| {
        let times = show::counted(edge.times, "time");
        format!("Forced from {} to {}: {times}.", edge.from, edge.to)
    });
    unknown.chain(forced).collect()
}
