//! Lists that are read a page at a time, by key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const MOST_ITEMS: usize = 1000;

/// Which part of a list to read. The default is its first 50 items.
///
/// A page starts after a key and not at an offset, so no item is skipped or repeated when others
/// come and go between two calls.
///
/// ```no_run
/// # use onceflow::admin::{Admin, Paging};
/// # async fn example(admin: Admin) -> onceflow::Result<()> {
/// let first = admin.actions(&Paging::first(20)).await?;
/// if first.next.is_some() {
///     let second = admin.actions(&Paging::first(20).after(first.next)).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Paging {
    limit: usize,
    after: Option<String>,
}

/// A part of a list.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items, in the list's order.
    pub items: Vec<T>,
    /// If there are more, this is for [`Paging::after`].
    pub next: Option<String>,
}

impl Default for Paging {
    fn default() -> Self {
        Self::first(50)
    }
}

impl Paging {
    /// At most `limit` items, which may be 1 to 1,000.
    pub fn first(limit: usize) -> Self {
        Self { limit, after: None }
    }

    /// Continues from an earlier page's [`next`](Page::next). With `None` the list starts afresh.
    pub fn after(self, next: Option<String>) -> Self {
        let after = next.filter(|next| !next.trim().is_empty());
        Self { after, ..self }
    }

    /// How many items to read: one more than a page holds, to learn whether another follows.
    pub(super) fn to_read(&self) -> Result<usize> {
        Error::check_limit("the items of a page", self.limit, 1, MOST_ITEMS)?;
        Ok(self.limit + 1)
    }

    /// The key of the last item of the page before.
    pub(super) fn key<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        let decode = |after: &str| {
            let json = hex::decode(after.trim()).ok();
            let key = json.and_then(|json| serde_json::from_slice(&json).ok());
            key.ok_or_else(|| Error::Misuse("this is not the `next` of a page of this list".into()))
        };
        self.after.as_deref().map(decode).transpose()
    }

    /// Makes a page of what was read, in the order of the keys.
    pub(super) fn page<K: Serialize, T>(&self, mut keyed: Vec<(K, T)>) -> Page<T> {
        let has_more = keyed.len() > self.limit;
        keyed.truncate(self.limit);
        let last = keyed.last().filter(|_| has_more);
        Page {
            next: last.map(|(key, _)| hex::encode(serde_json::json!(key).to_string())),
            items: keyed.into_iter().map(|(_, item)| item).collect(),
        }
    }
}
