//! An open loop: calls start on a schedule, however slowly the earlier ones are answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::Result;
use crate::compare::Call;
use crate::load::Measured;

/// The arrivals of independent customers: as many as `rate` gives, each at a uniformly random moment.
pub fn moments(rate: u64, duration: Duration, seed: u64) -> Vec<Duration> {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = (rate as f64 * duration.as_secs_f64()).ceil() as usize;
    let mut moments: Vec<_> = (0..count).map(|_| duration.mul_f64(random.f64())).collect();
    moments.sort();
    moments
}

/// A call's latency runs from its moment, so it includes any wait for one of the `callers`.
pub async fn run(
    into: &mut Measured,
    call: &Call,
    callers: u64,
    moments: Vec<Duration>,
    duration: Duration,
) -> Result<()> {
    let (call, permits) = (call.clone(), Arc::new(Semaphore::new(callers as usize)));
    // On a thread, because tokio's timers round up to a millisecond, which is as long as a call.
    let schedule = tokio::task::spawn_blocking(move || {
        let (started, mut calls) = (Instant::now(), JoinSet::new());
        for moment in moments {
            std::thread::sleep(moment.saturating_sub(started.elapsed()));
            let (call, permits) = (call.clone(), permits.clone());
            calls.spawn(async move {
                let _permit = permits.acquire().await?;
                call().await?;
                Ok((started.elapsed() - moment).as_micros() as u64)
            });
        }
        (started, calls)
    });
    let (started, calls) = schedule.await?;
    let micros: Result<Vec<_>> = calls.join_all().await.into_iter().collect();
    into.add(micros?, started.elapsed().max(duration))
}
