//! What the workers cost when they have nothing to do, and when their effects are large.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use onceflow::{Flow, Tx, Workflow};
use serde_json::{Value, json};

use crate::commands::random_key;
use crate::probes::resident_megabytes;
use crate::workflows::{Event, Large, ManyChannels, State};
use crate::{Database, Result};

const IDLE_TIME: Duration = Duration::from_secs(10);

pub async fn idle(database: &Database) -> Result<Value> {
    let (flow, statements) = (
        Flow::new(database.flow.db().clone())?,
        Arc::new(AtomicU64::new(0)),
    );
    let counter = statements.clone();
    flow.set_metric_callback(move |_| _ = counter.fetch_add(1, Relaxed));
    let documents = flow.register(ManyChannels)?;
    let mut workers = flow.workers().relay(&documents, async |_| Ok(()));
    for &channel in ManyChannels::CHANNELS {
        workers = workers.channel(&documents, channel, async |_| Ok(()));
    }
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let workers = tokio::spawn(workers.run_until(stopped));

    tokio::time::sleep(Duration::from_secs(2)).await;
    statements.store(0, Relaxed);
    tokio::time::sleep(IDLE_TIME).await;
    let per_second = statements.load(Relaxed) as f64 / IDLE_TIME.as_secs_f64();
    if per_second == 0.0 {
        return Err("no statement was counted".into());
    }
    let mut latest = chrono::TimeDelta::zero();
    for id in 1..=10 {
        documents
            .fire(id, Event::Wait)
            .key("idle", random_key())
            .await?
            .applied()?;
        let due = flow.now().await? + Duration::from_millis(fastrand::u64(100..350));
        documents.move_timer(id, "expire", due).await?;
        documents.wait_for(id, [State::Open], IDLE_TIME).await?;
        let fired = documents
            .history(id)
            .await?
            .pop()
            .filter(|last| last.to == "open");
        latest = latest.max(fired.ok_or("a timer did not fire")?.at - due);
    }
    drop(stop);
    workers.await??;
    Ok(
        json!({"scenario": "idle", "statements_per_s": per_second, "latest_timer_ms": latest.num_milliseconds()}),
    )
}

pub async fn large_effects(database: &Database) -> Result<Value> {
    let flow = Flow::new(database.flow.db().clone())?;
    let documents = flow.register(Large)?;
    for id in 1..=32 {
        let emit = async |tx: &Tx| {
            for _ in 0..128 {
                tx.emit::<Large>(id, "x".repeat(128 << 10)).await?;
            }
            Ok::<_, onceflow::Error>(())
        };
        flow.transaction(emit).await?;
    }
    let most = Arc::new(AtomicU64::new(0));
    let seen = most.clone();
    let slow = async move |_| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        seen.fetch_max(resident_megabytes()? as u64, Relaxed);
        Ok(())
    };
    flow.workers().relay(&documents, slow).drain().await?;
    if documents.effect_backlog().await?.pending > 0 {
        return Err("some effects were not delivered".into());
    }
    Ok(json!({"scenario": "large-effects", "most_mb": most.load(Relaxed)}))
}
