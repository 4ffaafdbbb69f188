//! Erases a document's personal data. [`Action::Erase`] says what goes and what stays.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::Action;
use crate::flow::WorkflowInfo;
use crate::json::for_listing;
use crate::store::erasure::{self, Traced};
use crate::store::timers::TimerKind;
use crate::store::{Lock, Session, actions, clock, due, unsettled};
use crate::{Error, Key, Result};

/// A receipt has the time at which its transaction began, and is seen only when that commits.
const LONGEST_TRANSACTION: Duration = Duration::from_hours(1);

/// The receipts that may hold a document's personal data, as they were found at one moment.
#[derive(Default)]
pub(super) struct Receipts {
    keys: BTreeSet<Key>,
    found_at_micros: i64,
}

impl Receipts {
    pub async fn find(session: &Session, workflow: &str, document: &str) -> Result<Self> {
        Ok(Self {
            found_at_micros: session.now().await?,
            keys: personal(session, workflow, document, None).await?,
        })
    }
}

async fn personal(
    session: &Session,
    workflow: &str,
    document: &str,
    since_micros: Option<i64>,
) -> Result<BTreeSet<Key>> {
    let mut traced = erasure::traced_receipts(session, workflow, document, since_micros).await?;
    traced.retain(|receipt| may_be_personal(receipt, document));
    Ok(traced.into_iter().map(|receipt| receipt.key).collect())
}

/// A result that holds only states or the document's id is kept, so that its retries still replay.
fn may_be_personal(receipt: &Traced, document: &str) -> bool {
    const OF_AN_OUTCOME: [&str; 5] = ["outcome", "from", "state", "version", "uncertain"];
    let is_harmless = match for_listing(&receipt.result) {
        Value::Null | Value::Bool(_) => true,
        Value::String(id) => id == document,
        Value::Object(fields) => {
            let outcome = fields.get("outcome").and_then(Value::as_str);
            outcome.is_some_and(|outcome| outcome.parse::<crate::OutcomeKind>().is_ok())
                && fields.keys().all(|name| OF_AN_OUTCOME.contains(&&**name))
        }
        _ => false,
    };
    receipt.has_body || !is_harmless
}

/// Gives the number of records that held anything.
pub(super) async fn erase(
    session: &Session,
    info: &WorkflowInfo<'_>,
    document: &str,
    receipts: &Receipts,
) -> Result<u64> {
    let workflow = info.name;
    // While the row is locked, no command can add to what is about to be erased.
    info.read(session, document, Lock::Wait).await?;
    if let Some(obstacle) = obstacle(session, workflow, document).await? {
        return Err(Error::Misuse(format!(
            "this `{workflow}` cannot be erased yet, because it has {obstacle}"
        )));
    }
    let mut erased = erasure::erase_records(session, workflow, document).await?;

    let since = receipts.found_at_micros - clock::micros(LONGEST_TRANSACTION);
    let newer = personal(session, workflow, document, Some(since)).await?;
    for key in receipts.keys.union(&newer) {
        erased += erasure::erase_receipt(session, key).await?;
    }

    let (of_document, all) = (Some((workflow, document)), i32::MAX as usize);
    for mut entry in actions::latest(session, of_document, (i64::MAX, ""), all).await? {
        // An earlier erasure keeps its reason, which is the proof that it was asked for.
        if !entry.why.is_empty() && entry.kind != <&str>::from(Action::Erase) {
            entry.detail = without(&entry.detail, "data");
            entry.result = without(&entry.result, "reason");
            erased += erasure::erase_action(session, &entry).await?;
        }
    }
    Ok(erased)
}

/// Work that is not finished needs its data, and erasing that could lose money.
async fn obstacle(
    session: &Session,
    workflow: &'static str,
    document: &str,
) -> Result<Option<&'static str>> {
    for entry in due::of_documents(session, workflow, &[document]).await? {
        let obstacle = match TimerKind::of_queue(&entry.queue) {
            // A timeout holds no data, unless it has failed with an error that quotes some.
            Some(TimerKind::Timeout) if entry.error.is_empty() => continue,
            Some(TimerKind::Timeout) => "a timer that fails; retry or discard that first",
            Some(TimerKind::Scheduled) => "a scheduled command; cancel that or let it fire first",
            None if entry.queue == due::parked_queue(workflow) => "a parked command",
            None => "effects that have not been delivered or discarded",
        };
        return Ok(Some(obstacle));
    }
    let facts = unsettled::open(
        session,
        workflow,
        unsettled::Selection::OfDocument(document),
    )
    .await?;
    Ok((!facts.is_empty()).then_some("a fact that nobody has resolved"))
}

/// The JSON, with `null` in one of its fields.
fn without(json: &str, field: &str) -> String {
    let mut value = for_listing(json);
    value.get_mut(field).map(Value::take);
    value.to_string()
}
