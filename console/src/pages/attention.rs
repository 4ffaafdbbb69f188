//! Everything that needs a person, in one list.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use onceflow::Why;
use onceflow::admin::{Admin, Page, Paging, Problem, ProblemKind, Totals};
use serde::Deserialize;

use super::log::ActionSummary;
use super::{Link, Tone, WAITING};
use crate::figures::Figure;
use crate::show::{self, Fields};
use crate::visit::{Shown, Visit, render};

#[derive(Deserialize)]
pub struct AttentionQuery {
    kind: Option<ProblemKind>,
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
    list: Option<ProblemList>,
}

struct ProblemList {
    retry_all: Vec<Link>,
    problems: Vec<ProblemRow>,
    cached: String,
    next_url: Option<String>,
    version: u64,
}

/// The total of each kind of problem.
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
#[template(path = "problem.html")]
pub struct ProblemRow {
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
fn words(kind: ProblemKind) -> (&'static str, &'static str, &'static str, Tone) {
    match kind {
        ProblemKind::UnsettledFact => (
            "unsettled_fact",
            "unsettled fact",
            "Unsettled facts",
            Tone::Bad,
        ),
        ProblemKind::DeadLetter => ("dead_letter", "dead letter", "Dead letters", Tone::Bad),
        ProblemKind::Failing => ("failing", "failing", "Failing", Tone::Warn),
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
    let (cache, key) = (&visit.console.figures.problems, (kind, paging.clone()));
    let query = move |admin: Admin| async move { admin.problems(kind, &paging).await };
    let problems = visit.figure(cache, key, query);
    let (problems, totals) = tokio::try_join!(problems, visit.totals())?;
    let list = |page| ProblemList {
        cached: show::cached(problems.age),
        ..ProblemList::new(&visit, kind, page)
    };
    let done = asked.done.as_deref();
    render(&AttentionPage {
        visit: &visit,
        outcome: ActionSummary::of(&visit, &asked.workflow, &asked.id, done).await?,
        tiles: Tiles::new(&visit, &totals, kind),
        is_filtered: kind.is_some(),
        list: problems.value.as_deref().map(list),
    })
}

impl ProblemList {
    fn new(visit: &Visit, kind: Option<ProblemKind>, page: &Page<Problem>) -> Self {
        let kind = kind.map(|kind| words(kind).0);
        let next_url = |next: &String| {
            let parameters = [("kind", kind.unwrap_or_default()), ("after", next)];
            visit.urls.to("attention", &parameters)
        };
        let can_be_retried = |problem: &&Problem| {
            visit.operator.may_write()
                && matches!(problem.kind, ProblemKind::DeadLetter | ProblemKind::Failing)
        };
        let retriable = page.items.iter().filter(can_be_retried);
        let with_failures: BTreeSet<_> = retriable.map(|problem| problem.workflow).collect();
        let retry_all = |workflow| {
            let parameters = [("kind", "retry_all"), ("back", "all")];
            let url = visit.urls.act(workflow, "", &parameters);
            Link::new(format!("Retry all of {workflow}…"), url)
        };
        let row = |problem| ProblemRow::new(visit, problem, kind.unwrap_or("all"));
        let listed: Vec<_> = page.items.iter().map(|it| (&it.id, it.kind)).collect();
        Self {
            retry_all: with_failures.into_iter().map(retry_all).collect(),
            problems: page.items.iter().map(row).collect(),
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
        current: Option<ProblemKind>,
    ) -> Self {
        let tile = |&of: &ProblemKind| {
            let (kind, _, label, tone) = words(of);
            let all = totals.value.as_ref();
            let total = all.map(|all| all.values().map(|totals| totals.problems[&of]).sum());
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
            tiles: ProblemKind::ALL.iter().map(tile).collect(),
            cached: show::cached(totals.age),
        }
    }
}

impl ProblemRow {
    /// `back` names the list to return to after an action. It is empty on a document's own page.
    pub fn new(visit: &Visit, problem: &Problem, back: &str) -> Self {
        let (workflow, id) = (problem.workflow, &problem.document);
        let (redactor, (_, tag, _, tone)) = (visit.redactor(workflow), words(problem.kind));
        let (title, fields) = match (problem.effect_id, problem.why) {
            (Some(_), _) => {
                let (variant, fields) = redactor.variant("effect", &problem.data);
                (format!("Effect {variant}"), fields)
            }
            (_, Some(_)) => (
                problem.name.clone(),
                redactor.fields(&problem.name, &problem.data),
            ),
            _ => (format!("Timer {}", problem.name), Vec::new()),
        };
        let button = |label: &str, kind, subject| {
            let parameters = [("kind", kind), subject, ("back", back)];
            Link::new(label, visit.urls.act(workflow, id, &parameters))
        };
        let itself = ("problem", &*problem.id);
        let buttons = match problem.kind {
            _ if !visit.operator.may_write() => vec![],
            ProblemKind::UnsettledFact => vec![button("Resolve…", "resolve", itself)],
            ProblemKind::OverdueTimer => {
                vec![button("Move…", "move_timer", ("timer", &problem.name))]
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
        let error = problem.error.as_ref();
        Self {
            tone,
            tag,
            title,
            document: (!back.is_empty()).then_some(document),
            remark: remark(visit, problem),
            fields,
            error: error.map_or_else(String::new, |error| redactor.text("error", error)),
            buttons,
        }
    }
}

fn remark(visit: &Visit, problem: &Problem) -> String {
    let when = problem.at.map(|at| show::relative(at, visit.now));
    let (when, failures) = (
        when.unwrap_or_default(),
        show::counted(problem.failures, "failure"),
    );
    let failures = match problem.effect_id.is_some() && !problem.name.is_empty() {
        true => format!("{failures} on {}", problem.name),
        false => failures,
    };
    match (problem.why, problem.kind) {
        (Some(why), _) => format!("Reported {when}. {}", why_unsettled(why)),
        (_, ProblemKind::OverdueTimer) => format!("Due {when}. Are the workers running?"),
        (_, ProblemKind::Failing) if problem.at > Some(visit.now) => {
            format!("{failures}. Next try {when}.")
        }
        (_, ProblemKind::Failing) => format!("{failures}. The next try is due."),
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
