//! The scenarios that drain a backlog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sea_orm::{ColumnTrait, DbBackend};

use crate::baseline::Baseline;
use crate::load::Measured;
use crate::workflows::{Column, Event};
use crate::{Args, Bench, Comparison, Result, Scenario};

/// As many as the pool has connections.
const BASELINE_WORKERS: u64 = 16;

pub async fn clear(bench: &Bench) -> Result<()> {
    let verb = if bench.database.backend() == DbBackend::Sqlite {
        "DELETE FROM"
    } else {
        "TRUNCATE"
    };
    for table in ["onceflow_due", "onceflow_outbox", "onceflow_delivered"] {
        bench.database.execute(&format!("{verb} {table}")).await?;
    }
    Ok(())
}

/// Makes one effect, or one timer, due for each of the first `count` documents.
async fn pile_up(bench: &Bench, scenario: Scenario, count: i64) -> Result<()> {
    let first = Column::Id.lte(count);
    let piled = if scenario == Scenario::Relay {
        bench
            .emitting
            .sweep(first, Event::Pay { cents: 1 })
            .key("pile", fastrand::u64(..))
            .run()
            .await?
            .applied
    } else {
        let armed = bench
            .plain
            .sweep(first, Event::Wait)
            .key("pile", fastrand::u64(..))
            .run()
            .await?
            .applied;
        bench
            .database
            .flow
            .fast_forward(Duration::from_secs(3600))
            .await?;
        armed
    };
    if piled as i64 == count {
        Ok(())
    } else {
        Err(format!("the backlog is {piled}, not {count}").into())
    }
}

pub async fn compare(bench: &Bench, args: &Args, scenario: Scenario) -> Result<Comparison> {
    clear(bench).await?;
    pile_up(bench, scenario, args.backlog).await?;
    if !args.no_statistics {
        bench.database.analyze().await?;
    }
    let done = if scenario == Scenario::Relay {
        "onceflow_delivered"
    } else {
        "onceflow_history WHERE cause = 'timeout'"
    };
    let before = bench.database.number("COUNT(*)", done).await?;

    // The baseline takes what it can of the backlog in its time, and onceflow takes the rest.
    let (baseline, mut theirs) = (
        Arc::new(Baseline::new(bench.database.flow.db()).await?),
        Measured::new()?,
    );
    let left = Arc::new(std::sync::atomic::AtomicI64::new(args.backlog / 4));
    // The store's clock has been moved ahead of this host's.
    let now_micros = bench.database.flow.now().await?.timestamp_micros();
    let take_one = move || {
        let (baseline, has_share) = (
            baseline.clone(),
            left.fetch_sub(1, std::sync::atomic::Ordering::Relaxed) > 0,
        );
        async move {
            if has_share {
                baseline.take_one(scenario, now_micros).await
            } else {
                Ok(false)
            }
        }
    };
    theirs
        .run(
            BASELINE_WORKERS,
            Duration::from_secs_f64(args.seconds),
            take_one,
        )
        .await?;
    let started = Instant::now();
    bench
        .database
        .flow
        .workers()
        .relay(&bench.emitting, async |_| Ok(()))
        .drain()
        .await?;
    let onceflow_per_s = (args.backlog - theirs.count()) as f64 / started.elapsed().as_secs_f64();

    let (finished, due) = (
        bench.database.number("COUNT(*)", done).await? - before,
        bench.database.number("COUNT(*)", "onceflow_due").await?,
    );
    if (finished, due) != (args.backlog, 0) {
        return Err(format!(
            "{finished} of {} are done, and {due} are still due",
            args.backlog
        )
        .into());
    }
    Ok(Comparison {
        scenario,
        callers: BASELINE_WORKERS,
        processes: None,
        onceflow_per_s,
        baseline_per_s: theirs.per_second(),
        ratio: onceflow_per_s / theirs.per_second(),
        p50_ms: None,
        p99_ms: None,
        baseline_p50_ms: None,
        baseline_p99_ms: None,
    })
}
