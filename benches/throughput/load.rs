//! Callers that each send their next request when the last is answered.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::Result;

pub struct Measured {
    pub micros: Histogram<u64>,
    elapsed: Duration,
}

impl Measured {
    pub fn new() -> Result<Self> {
        Ok(Self {
            micros: Histogram::new(3)?,
            elapsed: Duration::ZERO,
        })
    }

    /// Adds a run of `callers`, for `duration` or until `call` returns false.
    pub async fn run<F>(
        &mut self,
        callers: u64,
        duration: Duration,
        call: impl Fn() -> F + Clone + Send + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<bool>> + Send,
    {
        let (started, mut tasks) = (Instant::now(), tokio::task::JoinSet::new());
        for _ in 0..callers {
            let call = call.clone();
            tasks.spawn(async move {
                let mut micros = Vec::new();
                while started.elapsed() < duration {
                    let sent = Instant::now();
                    if !call().await? {
                        break;
                    }
                    micros.push(sent.elapsed().as_micros() as u64);
                }
                Result::Ok(micros)
            });
        }
        let results = tasks.join_all().await;
        let elapsed = started.elapsed();
        let micros = results.into_iter().collect::<Result<Vec<_>>>()?;
        self.add(micros.into_iter().flatten(), elapsed)
    }

    /// Adds the latencies of a run that took `elapsed`.
    pub fn add(&mut self, micros: impl IntoIterator<Item = u64>, elapsed: Duration) -> Result<()> {
        self.elapsed += elapsed;
        for micros in micros {
            self.micros.record(micros)?;
        }
        Ok(())
    }

    pub fn count(&self) -> i64 {
        self.micros.len() as i64
    }

    pub fn per_second(&self) -> f64 {
        self.micros.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn millis(&self, quantile: f64) -> f64 {
        self.micros.value_at_quantile(quantile) as f64 / 1000.0
    }
}
