//! Measurements that have no baseline.

use std::time::{Duration, Instant};

use onceflow::Tx;
use sea_orm::{Condition, DbBackend, TransactionTrait};
use serde_json::{Value, json};

use crate::commands::{random_key, through};
use crate::load::Measured;
use crate::workflows::{Event, Plain};
use crate::{Bench, Result, queues};

const PAY: Event = Event::Pay { cents: 1 };

/// Sends `count` commands from one caller, and checks that each applied.
async fn send_all(bench: &Bench, count: u64) -> Result<()> {
    let command = |_| {
        bench
            .plain
            .fire(fastrand::i64(1..=bench.documents), PAY)
            .key("bench", random_key())
    };
    for outcome in bench.plain.fire_all((0..count).map(command)).await {
        outcome?.applied()?;
    }
    Ok(())
}

pub async fn bulk(bench: &Bench) -> Result<Value> {
    let started = Instant::now();
    send_all(bench, 100_000).await?;
    let (fire_all, started) = (100_000.0 / started.elapsed().as_secs_f64(), Instant::now());
    let swept = bench
        .plain
        .sweep(Condition::all(), PAY)
        .key("sweep", random_key())
        .run()
        .await?;
    let sweep = swept.applied as f64 / started.elapsed().as_secs_f64();
    Ok(json!({"scenario": "bulk", "fire_all_per_s": fire_all, "sweep_per_s": sweep}))
}

pub async fn wake(bench: &Bench) -> Result<Value> {
    queues::clear(bench).await?;
    let (handled, mut times) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |_| std::future::ready(handled.send(Instant::now()).map_err(Into::into));
    let (send, mut millis) = (through(&bench.emitting).1, Vec::new());
    let measure = async {
        for id in 0..100 {
            tokio::time::sleep(Duration::from_millis(30)).await;
            let sent = Instant::now();
            send(1 + id % bench.documents, random_key()).await.ok()?;
            millis.push((times.recv().await? - sent).as_secs_f64() * 1000.0);
        }
        Some(())
    };
    bench
        .database
        .flow
        .workers()
        .relay(&bench.emitting, handler)
        .run_until(measure)
        .await?;
    millis.sort_by(f64::total_cmp);
    Ok(
        json!({"scenario": "wake", "p50_ms": millis.get(50), "p99_ms": millis.get(98).ok_or("a command failed")?}),
    )
}

pub async fn held(bench: &Bench, callers: u64) -> Result<Value> {
    if bench.database.backend() == DbBackend::Sqlite {
        return Err("`held` needs a server: SQLite has one writer".into());
    }
    let (send, documents, key) = (through(&bench.plain).1, bench.documents, random_key());
    let others = {
        let send = send.clone();
        move || {
            let sent = send(fastrand::i64(10..documents.max(11)), random_key());
            async { sent.await.map(|_| true) }
        }
    };
    let (mut free, mut held) = (Measured::new()?, Measured::new()?);
    free.run(callers, Duration::from_secs(5), others.clone())
        .await?;

    let hold = async |tx: &Tx| tx.fire::<Plain>(1, PAY).key("bench", &key).await;
    let (txn, _) = bench
        .database
        .flow
        .within(bench.database.flow.db().begin().await?, hold)
        .await?;
    let blocked = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        [send(1, random_key()), send(2, key.clone())]
    };
    let ([row, key], measured) =
        tokio::join!(blocked, held.run(callers, Duration::from_secs(5), others));
    measured?;
    txn.commit().await?;
    if row.await.is_err() || key.await.is_ok() {
        return Err("a blocked command got the wrong answer".into());
    }
    Ok(
        json!({"scenario": "held", "callers": callers, "slowest_ms": held.millis(1.0), "slowest_with_nothing_held_ms": free.millis(1.0)}),
    )
}

pub fn resident_megabytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let resident = status
        .split("VmRSS:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next());
    Ok(resident.ok_or("no VmRSS")?.parse::<f64>()? / 1024.0)
}

pub async fn memory(bench: &Bench, commands: u64) -> Result<Value> {
    let mut megabytes = Vec::new();
    for _ in 0..commands.div_ceil(50_000) {
        send_all(bench, 50_000).await?;
        megabytes.push(resident_megabytes()?);
    }
    let most = megabytes.iter().copied().fold(0.0, f64::max);
    Ok(
        json!({"scenario": "memory", "after_a_tenth_mb": megabytes.get(megabytes.len() / 10), "at_the_end_mb": megabytes.last(), "most_mb": most}),
    )
}

pub async fn check(bench: &Bench) -> Result<Value> {
    let flow = onceflow::Flow::new(bench.database.flow.db().clone())?;
    flow.register(Plain)?;
    let set_state = |state| format!("UPDATE documents SET state = '{state}' WHERE id = 1");
    bench.database.execute(&set_state("lost")).await?;
    let started = Instant::now();
    let checkup = flow.check().await?;
    let seconds = started.elapsed().as_secs_f64();
    bench.database.execute(&set_state("open")).await?;
    let found = checkup
        .problems
        .iter()
        .filter(|problem| problem.what.contains("lost"));
    Ok(json!({"scenario": "check", "seconds": seconds, "unknown_states_found": found.count()}))
}
