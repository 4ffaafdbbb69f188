//! The scenarios in which callers send commands.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use onceflow::{Documents, Workflow};

use crate::baseline::Baseline;
use crate::compare::{Call, Workload};
use crate::workflows::{self, Event, State};
use crate::{Bench, Result, Scenario};

const SPENT_KEYS: usize = 5_000;

/// Sends a keyed command for a document, and says whether it was a replay.
pub type Send =
    Arc<dyn Fn(i64, String) -> BoxFuture<'static, Result<bool>> + std::marker::Send + Sync>;

pub fn through<W: Workflow<Entity = workflows::Entity, State = State>>(
    documents: &Documents<W>,
) -> (&'static str, Send) {
    let documents = documents.clone();
    let send = move |id: i64, key: String| {
        let outcome = documents
            .fire(id, Event::Pay { cents: 1 })
            .key("bench", key)
            .into_future();
        async move {
            let outcome = outcome.await?;
            let is_replay = outcome.is_replay();
            outcome.applied()?;
            Ok(is_replay)
        }
        .boxed()
    };
    (W::NAME, Arc::new(send))
}

pub fn random_key() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// One call of a scenario, through `send`.
async fn caller(send: Send, scenario: Scenario, documents: i64) -> Result<Call> {
    let last = if scenario == Scenario::Hot {
        1
    } else {
        documents
    };
    let random = move || (fastrand::i64(1..=last), random_key());
    let spent: Arc<[_]> = (0..if scenario == Scenario::Replay {
        SPENT_KEYS
    } else {
        0
    })
        .map(|_| random())
        .collect();
    for chunk in spent.chunks(64) {
        futures_util::future::try_join_all(chunk.iter().map(|(id, key)| send(*id, key.clone())))
            .await?;
    }
    Ok(Arc::new(move || {
        let (id, key) = fastrand::choice(spent.iter())
            .cloned()
            .unwrap_or_else(random);
        let expected = scenario == Scenario::Replay;
        send(id, key)
            .map(move |sent| {
                if sent? == expected {
                    Ok(())
                } else {
                    Err("a wrong answer".into())
                }
            })
            .boxed()
    }))
}

pub async fn workload(bench: &Bench, scenario: Scenario) -> Result<Workload> {
    let (workflow, onceflow) = match scenario {
        Scenario::Decide => through(&bench.deciding),
        Scenario::Effects => through(&bench.emitting),
        Scenario::Subscribed => through(&bench.subscribed),
        Scenario::Apply => through(&bench.applying),
        _ => through(&bench.plain),
    };
    let baseline = Arc::new(Baseline::new(bench.database.flow.db()).await?);
    let by_hand: Send = Arc::new(move |id, key| {
        let baseline = baseline.clone();
        async move { baseline.command(scenario, workflow, id, &key).await }.boxed()
    });
    let calls = [
        caller(onceflow, scenario, bench.documents).await?,
        caller(by_hand, scenario, bench.documents).await?,
    ];
    let (new, only) = (i64::from(scenario != Scenario::Replay), |kind| {
        i64::from(scenario == kind)
    });
    let growth = vec![
        ("COUNT(*)", "onceflow_receipts", new),
        ("COUNT(*)", "onceflow_history", new),
        ("SUM(version)", "documents", new),
        ("SUM(cents)", "documents", only(Scenario::Decide)),
        (
            "COUNT(*)",
            "onceflow_outbox",
            only(Scenario::Effects) + only(Scenario::Subscribed),
        ),
        ("SUM(credits)", "accounts", only(Scenario::Apply)),
    ];
    Ok(Workload { calls, growth })
}
