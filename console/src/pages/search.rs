//! One box for an id, the start of an id, or a key.

use askama::Template;
use axum::Extension;
use axum::extract::Query;
use axum::response::{IntoResponse, Redirect};
use onceflow::admin::{Admin, Located, Paging, SpentKey};
use serde::Deserialize;

use crate::show;
use crate::visit::{Shown, Sorry, Visit, render};

/// No id or key is longer.
const MOST_BYTES: usize = 1024;
/// Each place where the text could split into a source and a seq costs a query.
const MOST_SPLITS: usize = 8;

#[derive(Deserialize)]
pub struct SearchQuery {
    #[serde(default)]
    q: String,
    after: Option<String>,
    /// Present when the operator has asked to look through the keys of every source.
    any_source: Option<String>,
}

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    visit: &'a Visit,
    text: &'a str,
    documents: Vec<Located>,
    /// `None` while they are being looked through.
    keys: Option<Vec<SpentKey>>,
    cached: String,
    next_url: Option<String>,
    any_source_url: Option<String>,
}

pub async fn page(Extension(visit): Extension<Visit>, Query(asked): Query<SearchQuery>) -> Shown {
    let (text, paging) = (asked.q.trim(), Paging::default().after(asked.after));
    if text.len() > MOST_BYTES {
        return Err(Sorry::bad_request(
            "No id or key is longer than 1,024 bytes.",
        ));
    }
    let url = |any_source: &str, after: &str| {
        let parameters = [("q", text), ("any_source", any_source), ("after", after)];
        visit.urls.to("search", &parameters)
    };
    let mut page = SearchPage {
        visit: &visit,
        text,
        documents: Vec::new(),
        keys: None,
        cached: String::new(),
        next_url: None,
        any_source_url: None,
    };
    if asked.any_source.is_some() {
        let (cache, seq) = (&visit.console.figures.keys, text.to_owned());
        let key = (seq.clone(), paging.clone());
        let query = |admin: Admin| async move { admin.find_seq(&seq, &paging).await };
        let found = visit.figure(cache, key, query).await?;
        page.cached = show::cached(found.age);
        if let Some(keys) = found.value {
            page.keys = Some(keys.items.clone());
            page.next_url = keys.next.as_ref().map(|next| url("yes", next));
        }
        return render(&page);
    }

    let found = visit.admin().search(text, &paging).await?;
    let keys = spent_keys(&visit, text).await?;
    if let ([only], []) = (&found.items[..], &keys[..])
        && only.document.eq_ignore_ascii_case(text)
    {
        let story = visit.urls.document(only.workflow, &only.document);
        return Ok(Redirect::to(&story).into_response());
    }
    page.next_url = found.next.as_ref().map(|next| url("", next));
    page.any_source_url = (!text.is_empty()).then(|| url("yes", ""));
    (page.documents, page.keys) = (found.items, Some(keys));
    render(&page)
}

/// People write a key as `stripe evt_1`, `stripe:evt_1` or `stripe/evt_1`, and either part may hold
/// those characters too.
async fn spent_keys(visit: &Visit, text: &str) -> Result<Vec<SpentKey>, Sorry> {
    let mut keys = Vec::new();
    for (at, _) in text.match_indices([' ', ':', '/', ',']).take(MOST_SPLITS) {
        let key = (text[..at].trim(), text[at + 1..].trim());
        keys.extend(visit.admin().find_key(key).await?);
    }
    keys.dedup();
    Ok(keys)
}
