//! What an operator reads and does.

mod actions;
mod dry_run;
mod erasure;
mod lists;
mod stories;
mod world;

use onceflow::admin::{Action, ActionResult, Admin, Page, Paging, Signature};
use serde_json::{Value, json};

/// Does an action as Ada, under a new id.
async fn act(admin: &Admin, order: &str, action: Action) -> onceflow::Result<ActionResult> {
    let id = uuid::Uuid::new_v4().to_string();
    let (id, who, why) = (&*id, "ada", "the customer rang");
    let record = admin.act("order", order, &action, Signature { id, who, why });
    Ok(record.await?.value.result)
}

/// An order's story as JSON.
async fn story(admin: &Admin, order: &str) -> Value {
    json!(
        admin
            .story("order", order, &Paging::default())
            .await
            .unwrap()
    )
}

/// The values at these places in each item, joined by spaces. Those that are absent are left out.
fn outline(items: &Value, fields: &[&str]) -> Vec<String> {
    let line = |item: &Value| {
        let values = fields.iter().filter_map(|&field| match &item[field] {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        });
        Vec::from_iter(values).join(" ")
    };
    items.as_array().unwrap().iter().map(line).collect()
}

/// Reads a whole list two items at a time.
async fn in_pairs<T>(read: impl AsyncFn(&Paging) -> onceflow::Result<Page<T>>) -> Vec<Vec<T>> {
    let (mut pages, mut next) = (Vec::new(), None);
    loop {
        let page = read(&Paging::first(2).after(next)).await.unwrap();
        assert!(page.items.len() == 2 || page.next.is_none());
        pages.push(page.items);
        next = page.next;
        if next.is_none() {
            return pages;
        }
    }
}
