//! The documents in one state, and what can be done with each.

use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use onceflow::admin::{Admin, Page, Paging, Waiting};
use serde::Deserialize;

use super::document::{Offer, offers};
use super::workflow::count_of;
use super::{Link, WAITING};
use crate::figures::Figure;
use crate::show;
use crate::visit::{Shown, Sorry, Visit, render};

/// Sorting by age reads the history of every document in the state. Past this many, the operator
/// has to ask for it.
const MOST_SORTED_UNASKED: u64 = 50_000;

#[derive(Deserialize)]
pub struct ListQuery {
    workflow: String,
    state: String,
    #[serde(default)]
    longer_than: String,
    order: Option<Order>,
    after: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Age,
    Id,
}

#[derive(Template)]
#[template(path = "documents.html")]
struct DocumentsPage<'a> {
    visit: &'a Visit,
    workflow: &'static str,
    state: &'a str,
    longer_than: &'a str,
    count: String,
    /// `None` until it has been worked out.
    list: Option<DocumentList>,
}

struct DocumentList {
    rows: Vec<DocumentRow>,
    cached: String,
    /// Present if the list is in the order of the ids.
    by_age_url: Option<String>,
    next_url: Option<String>,
    version: u64,
}

struct DocumentRow {
    link: Link,
    age: String,
    since: String,
    offers: Vec<Offer>,
    /// Where it has gone since the list was made.
    moved: Option<String>,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(asked): Query<ListQuery>) -> Shown {
    let (workflow, graph) = visit.workflow(&asked.workflow)?;
    if !graph.states().contains(&&*asked.state) {
        let message = format!("“{workflow}” has no state named “{}”.", asked.state);
        return Err(Sorry::not_found(message));
    }
    let least_age = match asked.longer_than.trim() {
        "" => Duration::ZERO,
        text => show::parse_duration(text).ok_or_else(|| {
            Sorry::bad_request(format!(
                "“{text}” is not a length of time. Try 30m, 2h or 3d."
            ))
        })?,
    };
    let counts = visit.counts(workflow).await?;
    let count = count_of(&counts, &asked.state);
    let order = match (asked.order, count) {
        _ if !least_age.is_zero() => Some(Order::Age),
        (None, Some(..=MOST_SORTED_UNASKED)) => Some(Order::Age),
        (None, Some(_)) => Some(Order::Id),
        (order, _) => order,
    };
    let mut list = None;
    if let Some(order) = order {
        let least_age = (order == Order::Age).then_some(least_age);
        let found = find(&visit, workflow, &asked, least_age).await?;
        if let Some(page) = &found.value {
            list = Some(DocumentList {
                cached: show::cached(found.age),
                ..DocumentList::new(&visit, workflow, &asked, order, page).await?
            });
        }
    }
    let count = count.map_or(WAITING.into(), |count| show::counted(count, "document"));
    render(&DocumentsPage {
        visit: &visit,
        workflow,
        state: &asked.state,
        longer_than: asked.longer_than.trim(),
        count: match counts.age {
            None => count,
            age => format!("{count} ({})", show::cached(age)),
        },
        list,
    })
}

async fn find(
    visit: &Visit,
    workflow: &'static str,
    asked: &ListQuery,
    least_age: Option<Duration>,
) -> Result<Figure<Page<Waiting>>, onceflow::Error> {
    let state = asked.state.clone();
    let paging = Paging::default().after(asked.after.clone());
    let key = (workflow, state.clone(), least_age, paging.clone());
    let query = move |admin: Admin| async move {
        match least_age {
            Some(age) => admin.oldest_in_state(workflow, &state, age, &paging).await,
            None => admin.in_state(workflow, &state, &paging).await,
        }
    };
    let cache = &visit.console.figures.documents;
    visit.figure(cache, key, query).await
}

impl DocumentList {
    async fn new(
        visit: &Visit,
        workflow: &'static str,
        asked: &ListQuery,
        order: Order,
        page: &Page<Waiting>,
    ) -> Result<Self, Sorry> {
        let ids = Vec::from_iter(page.items.iter().map(|waiting| waiting.document.as_str()));
        let metadata = visit.metadata();
        let choices = visit.admin().choices(workflow, &ids, &metadata).await?;
        let rows = page.items.iter().zip(&choices).map(|(waiting, choices)| {
            let age = |since: onceflow::Time| (visit.now - since).to_std().unwrap_or_default();
            let (id, since) = (&waiting.document, waiting.since);
            DocumentRow {
                link: Link::new(id, visit.urls.document(workflow, id)),
                age: since.map_or("unknown".into(), |since: onceflow::Time| {
                    show::duration(age(since))
                }),
                since: since.map_or("Its history does not show when".into(), show::timestamp),
                offers: offers(visit, workflow, choices),
                moved: match &choices.state {
                    Some(state) if *state == asked.state => None,
                    Some(state) => Some(format!("now {state}")),
                    None => Some("deleted".into()),
                },
            }
        });
        let url = |order: Order, after: &str| {
            let order = if order == Order::Age { "age" } else { "id" };
            let parameters = [
                ("workflow", workflow),
                ("state", &asked.state),
                ("longer_than", &asked.longer_than),
                ("order", order),
                ("after", after),
            ];
            visit.urls.to("documents", &parameters)
        };
        Ok(Self {
            rows: rows.collect(),
            cached: String::new(),
            by_age_url: (order == Order::Id).then(|| url(Order::Age, "")),
            next_url: page.next.as_ref().map(|next| url(order, next)),
            version: show::version(Vec::from_iter(
                choices.iter().map(|it| (&it.document, &it.state)),
            )),
        })
    }
}
