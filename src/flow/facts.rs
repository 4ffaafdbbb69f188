//! Facts that have not come to an end: those that are parked, and those that wait for a person.

use super::Documents;
use super::queries::present;
use crate::machine::OutcomeKind;
use crate::store::unsettled::{self, Selection, Why};
use crate::store::{clock, occurrences, parked};
use crate::{IdOf, Metadata, Result, Time, Tx, Workflow, json};

/// A command that waits for its document to move or to appear.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Parked<Id> {
    /// The document, which may not exist.
    pub document: Id,
    /// The event's stored name.
    pub event: String,
    /// The event's occurrence.
    pub occurrence: Option<String>,
    /// The event's data.
    pub data: serde_json::Value,
    /// Who asked, and why.
    pub metadata: Metadata,
    /// When it was parked.
    pub at: Time,
    /// When it becomes late, if it ever does.
    pub deadline: Option<Time>,
}

/// A fact that was neither applied nor compensated, so that a person has to settle it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Unsettled<Id> {
    /// Names it to [`Documents::resolve`].
    pub id: i64,
    /// The document, which may not exist.
    pub document: Id,
    /// The event's stored name.
    pub event: String,
    /// The event's occurrence. Only a command that was parked on request can have none.
    pub occurrence: Option<String>,
    /// Why onceflow could not settle it.
    pub why: Why,
    /// The event's data.
    pub data: serde_json::Value,
    /// Who asked, and why.
    pub metadata: Metadata,
    /// When it was reported.
    pub at: Time,
}

impl<W: Workflow> Documents<W> {
    /// The oldest `limit` parked commands.
    pub async fn parked(&self, limit: u32) -> Result<Vec<Parked<IdOf<W>>>> {
        let entries =
            parked::list(&self.0.context.reader().await?, W::NAME, None, limit.into()).await?;
        let decode = |entry: parked::Entry| {
            Some(Parked {
                document: self.id_for_listing(&entry.id.document, &entry.event)?,
                event: entry.event,
                occurrence: present(entry.occurrence),
                data: json::for_listing(&entry.data),
                metadata: json::object_for_listing(&entry.metadata),
                at: clock::time(entry.at_micros),
                deadline: (entry.deadline_micros < parked::NO_DEADLINE)
                    .then(|| clock::time(entry.deadline_micros)),
            })
        };
        Ok(entries.into_iter().filter_map(decode).collect())
    }

    /// The oldest `limit` facts that wait for a person. Each stays until it is [resolved](Self::resolve).
    ///
    /// ```
    /// use my_app::Orders;
    /// use onceflow::Documents;
    ///
    /// async fn report(orders: &Documents<Orders>) -> onceflow::Result<()> {
    ///     for fact in orders.unsettled(100).await? {
    ///         println!("order {}: {} {}, {:?}", fact.document, fact.event, fact.data, fact.why);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn unsettled(&self, limit: u32) -> Result<Vec<Unsettled<IdOf<W>>>> {
        let reader = self.0.context.reader().await?;
        let entries = unsettled::open(&reader, W::NAME, Selection::Oldest(limit.into())).await?;
        let decode = |(id, entry): (i64, unsettled::Entry)| {
            Some(Unsettled {
                id,
                document: self.id_for_listing(&entry.document, &id)?,
                event: entry.event,
                occurrence: present(entry.occurrence),
                why: entry.why,
                data: json::for_listing(&entry.data),
                metadata: json::object_for_listing(&entry.metadata),
                at: clock::time(entry.at_micros),
            })
        };
        Ok(entries.into_iter().filter_map(decode).collect())
    }

    /// Records that a person has settled a fact, and takes it off the list. It moves no money, and
    /// the fact is never applied or compensated afterwards. Returns false if it is not on the list.
    pub async fn resolve(&self, id: i64, who: &str, why: &str) -> Result<bool> {
        let resolve = async |tx: &Tx| resolve_fact(tx, W::NAME, id, who, why).await;
        Tx::run(&self.0.context, resolve).await
    }
}

pub(crate) async fn resolve_fact(
    tx: &Tx,
    workflow: &'static str,
    id: i64,
    who: &str,
    why: &str,
) -> Result<bool> {
    let resolution = serde_json::json!({ "who": who, "why": why });
    let (session, limit) = (tx.session(), tx.context().limits.payload_bytes);
    let resolution = json::to_string("the bytes of a resolution", &resolution, limit)?;
    let Some((_, entry)) = unsettled::open(session, workflow, Selection::WithId(id))
        .await?
        .pop()
    else {
        return Ok(false);
    };
    // While the entry was open, the fact could still be reported again and applied. Now that a
    // person has settled it, that must be prevented.
    if entry.why.is_provisional() && !entry.occurrence.is_empty() {
        let settled = occurrences::Settled {
            workflow,
            document: entry.document.clone(),
            occurrence: entry.occurrence.clone(),
            outcome: OutcomeKind::TooLate,
        };
        if !occurrences::settle(session, settled).await? {
            return Ok(false);
        }
    }
    unsettled::resolve(session, id, &entry, &resolution).await
}
