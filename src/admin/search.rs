//! Finding a document from an id, the start of one, or a key.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Admin, DocumentRef, Located, Page, Paging};
use crate::store::search::{self, Spent};
use crate::store::{DocumentId, Lock, clock, story};
use crate::{Key, Result, Time};

/// A spent key, and the documents that its request was for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SpentKey {
    /// Who asked.
    pub source: String,
    /// Their id for the request.
    pub seq: String,
    /// When it was spent.
    pub at: Time,
    /// Empty if the request touched no document, or if version 0.1 wrote the receipt.
    pub documents: Vec<DocumentRef>,
}

impl From<Spent> for SpentKey {
    fn from(spent: Spent) -> Self {
        Self {
            source: spent.key.source,
            seq: spent.key.seq,
            at: clock::time(spent.at_micros),
            documents: story::documents_in(&spent.documents),
        }
    }
}

impl Admin {
    /// The documents of every workflow whose id is `text` or starts with it, by workflow and id.
    ///
    /// Spaces around the text do not matter, nor does the letter case of a UUID. A row that no
    /// command has ever touched is found only by its whole id.
    pub async fn search(&self, text: &str, paging: &Paging) -> Result<Page<Located>> {
        let (text, wanted) = (text.trim(), paging.to_read()?);
        let after: Option<(String, String)> = paging.key()?;
        let (reader, mut found) = (self.reader().await?, Vec::new());
        for workflow in self.flow.untyped() {
            let info = workflow.info();
            let after = match &after {
                Some((name, _)) if name.as_str() > info.name => continue,
                Some((name, id)) if name == info.name => Some(id.as_str()),
                _ => None,
            };
            if found.len() >= wanted || text.is_empty() {
                break;
            }
            let mut ids = Vec::new();
            for spelling in spellings(text) {
                let starting =
                    search::ids_starting_with(&reader, info.name, &spelling, after, wanted);
                ids.extend(starting.await?);
                // PostgreSQL fails a query for a key with NUL in it.
                if !spelling.contains("%00") {
                    let (id, row) = info.read(&reader, &spelling, Lock::None).await?;
                    ids.extend(row.map(|_| id).filter(|id| Some(id.as_str()) > after));
                }
            }
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(wanted);
            let located = super::locate(&reader, &*workflow, ids, None).await?;
            let with_key = |located: Located| ((info.name, located.document.clone()), located);
            found.extend(located.into_iter().map(with_key));
        }
        Ok(paging.page(found))
    }

    /// The request that spent a key, if one has.
    pub async fn find_key(&self, key: impl Into<Key>) -> Result<Option<SpentKey>> {
        let spent = search::by_key(&self.reader().await?, &key.into()).await?;
        Ok(spent.map(Into::into))
    }

    /// The keys of every source that have this `seq`, such as a webhook's id or an HTTP request's
    /// `Idempotency-Key`. It reads the whole table of receipts.
    pub async fn find_seq(&self, seq: &str, paging: &Paging) -> Result<Page<SpentKey>> {
        let (after, reader) = (paging.key::<String>()?, self.reader().await?);
        let after = after.unwrap_or_default();
        let spent = search::by_seq(&reader, seq.trim(), &after, paging.to_read()?).await?;
        let with_key = |spent: Spent| (spent.key.source.clone(), spent.into());
        Ok(paging.page(spent.into_iter().map(with_key).collect()))
    }
}

/// The ways in which onceflow's tables may spell what a person has typed.
fn spellings(text: &str) -> BTreeSet<String> {
    let as_typed = text.replace('\0', "%00");
    let as_one_part = DocumentId::new([text.into()]).map(|id| id.text.to_string());
    let spellings = [as_typed.to_ascii_lowercase(), as_typed];
    spellings.into_iter().chain(as_one_part).collect()
}
