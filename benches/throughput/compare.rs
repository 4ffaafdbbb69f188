//! Runs two sides by turns on one database, and checks the rows that they wrote.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

use crate::load::Measured;
use crate::processes::Children;
use crate::{Args, Comparison, Database, Result, Scenario, arrivals};

const ROUNDS: u32 = 4;

/// The unit that is counted and timed: one command, or one order's four steps.
pub type Call = Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub struct Workload {
    /// onceflow's, and the baseline's.
    pub calls: [Call; 2],
    /// An aggregate, what it is taken from, and how much a call on either side must add to it.
    pub growth: Vec<(&'static str, &'static str, i64)>,
}

pub async fn closed_loop(
    into: &mut Measured,
    call: &Call,
    callers: u64,
    duration: Duration,
) -> Result<()> {
    let call = call.clone();
    into.run(callers, duration, move || call().map_ok(|()| true))
        .await
}

enum Sides {
    Here {
        calls: [Call; 2],
        rate: Option<u64>,
    },
    /// All of the processes, and then one of them.
    Children(Children),
}

impl Sides {
    async fn round(
        &mut self,
        measured: &mut [Measured; 2],
        callers: u64,
        duration: Duration,
    ) -> Result<()> {
        // Both sides meet the same arrivals.
        let seed = fastrand::u64(..);
        for (side, into) in measured.iter_mut().enumerate() {
            match self {
                Self::Here { calls, rate: None } => {
                    closed_loop(into, &calls[side], callers, duration).await?
                }
                Self::Here {
                    calls,
                    rate: Some(rate),
                } => {
                    let moments = arrivals::moments(*rate, duration, seed);
                    arrivals::run(into, &calls[side], callers, moments, duration).await?;
                }
                Self::Children(children) => {
                    let processes = if side == 0 { children.count() } else { 1 };
                    children.run(into, processes, callers, duration).await?;
                }
            }
        }
        Ok(())
    }
}

pub async fn run(
    database: &Database,
    args: &Args,
    scenario: Scenario,
    callers: u64,
    Workload { calls, growth }: Workload,
) -> Result<Comparison> {
    let mut sides = match args.processes {
        Some(count) if count > callers => return Err("--processes needs a caller for each".into()),
        Some(count) => Sides::Children(Children::start(database, args, scenario, count).await?),
        None => Sides::Here {
            calls,
            rate: args.rate,
        },
    };
    let slice = Duration::from_secs_f64(args.seconds) / ROUNDS;
    let mut warm_up = [Measured::new()?, Measured::new()?];
    sides.round(&mut warm_up, callers, slice / 2).await?;
    if !args.no_statistics {
        database.analyze().await?;
    }

    let mut before = Vec::new();
    for (aggregate, from, _) in &growth {
        before.push(database.number(aggregate, from).await?);
    }
    let mut measured = [Measured::new()?, Measured::new()?];
    for _ in 0..ROUNDS {
        sides.round(&mut measured, callers, slice).await?;
    }
    if let Sides::Children(children) = sides {
        children.stop().await?;
    }

    let [ours, theirs] = measured;
    for ((aggregate, from, each), before) in growth.into_iter().zip(before) {
        let grown = database.number(aggregate, from).await? - before;
        let expected = each * (ours.count() + theirs.count());
        if grown != expected {
            return Err(format!("{aggregate} of {from} grew by {grown}, not by {expected}").into());
        }
    }
    Ok(Comparison {
        scenario,
        callers,
        processes: args.processes,
        onceflow_per_s: ours.per_second(),
        baseline_per_s: theirs.per_second(),
        ratio: ours.per_second() / theirs.per_second(),
        p50_ms: Some(ours.millis(0.5)),
        p99_ms: Some(ours.millis(0.99)),
        baseline_p50_ms: Some(theirs.millis(0.5)),
        baseline_p99_ms: Some(theirs.millis(0.99)),
    })
}
