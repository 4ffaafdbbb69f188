//! Asks in one statement which queues have work, so that an idle worker sends none of its own.

use std::sync::Arc;
use std::time::Duration;

use super::Queue;
use crate::store::backlog;
use crate::tx::Context;
use crate::{Error, Result};

/// Rings the bell of each queue that has work, every `interval`. It never returns.
pub(crate) async fn poll(context: &Arc<Context>, queues: &[Arc<Queue>], interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        match with_work(context, queues).await {
            Ok(queues) => queues.iter().for_each(|queue| queue.bell.send_replace(())),
            Err(error) => warn_of_outage("all", &error),
        }
    }
}

/// Those of the queues that have a due row, or a row whose document may have moved.
pub(crate) async fn with_work(
    context: &Arc<Context>,
    queues: &[Arc<Queue>],
) -> Result<Vec<Arc<Queue>>> {
    #[cfg(feature = "testing")]
    follow_test_clock(context).await?;
    let names: Vec<_> = queues.iter().map(|queue| &*queue.name).collect();
    let remaining = backlog::time_until_due(&context.reader().await?, &names).await?;
    let has_work = |(queue, remaining): &(&Arc<Queue>, Option<i64>)| {
        remaining.is_some_and(|micros| micros <= 0 || queue.handler.watches_documents())
    };
    let with_work = queues.iter().zip(remaining).filter(has_work);
    Ok(with_work.map(|(queue, _)| queue.clone()).collect())
}

/// Moves this process's clock to where a test in another process has put it.
#[cfg(feature = "testing")]
pub(crate) async fn follow_test_clock(context: &Arc<Context>) -> Result<()> {
    let offset = crate::store::leases::shared_clock_offset(&context.reader().await?).await?;
    context.store.clock_offset.catch_up(offset);
    Ok(())
}

pub(super) fn warn_of_outage(queue: &str, error: &Error) {
    let hint = matches!(error, Error::NotMigrated(_)).then(|| error.to_string());
    tracing::warn!(
        queue,
        error = error.name(),
        hint,
        "a worker cannot use its queue, and will try again"
    );
}
