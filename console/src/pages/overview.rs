//! The first page: what needs a person, and each workflow at a glance.

use askama::Template;
use axum::Extension;
use futures_util::future::try_join_all;

use super::attention::Tiles;
use super::workflow::{DEFAULT_SPAN, StateRow, provenance, state_rows};
use crate::chart::Chart;
use crate::visit::{Shown, Visit, render};

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    visit: &'a Visit,
    tiles: Tiles,
    cards: Vec<Card>,
}

struct Card {
    workflow: &'static str,
    states: Vec<StateRow>,
    throughput: Chart,
    provenance: String,
    is_waiting: bool,
}

pub async fn page(Extension(visit): Extension<Visit>) -> Shown {
    let counts = try_join_all(visit.workflows.keys().map(|name| visit.counts(name)));
    let (totals, counts, activity) =
        tokio::try_join!(visit.totals(), counts, visit.activity(DEFAULT_SPAN))?;
    let cards = visit.workflows.iter().zip(counts);
    let cards = cards.map(|((&workflow, graph), counts)| Card {
        workflow,
        states: state_rows(&visit, workflow, graph, &counts, None),
        throughput: Chart::throughput(activity.value.as_deref(), workflow),
        provenance: provenance(&counts, &activity),
        is_waiting: counts.value.is_none() || activity.value.is_none(),
    });
    render(&Overview {
        visit: &visit,
        tiles: Tiles::new(&visit, &totals, None),
        cards: cards.collect(),
    })
}
