//! Tells a slow statement from one whose connection has gone silent.
//!
//! The driver would wait for ever for either. A fixed deadline would fail a long wait for a lock, or
//! an application's slow query. So when a reply is overdue, the server is asked on a new connection
//! whether it is still running the statement.

use std::time::Duration;

use sea_orm::QueryResult;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::pool::Pool;

/// MySQL counts a statement's age in whole seconds.
const AGE_SLACK: Duration = Duration::from_secs(2);

/// What the server said when it was asked which statements it is running.
pub(super) enum Activity {
    Running(Vec<Running>),
    /// It is there, and cannot say.
    Unknown,
    Unreachable,
}

pub(super) struct Running {
    connection_id: i64,
    age: Duration,
}

impl Activity {
    /// Reads the rows of `Traits::running_statements`.
    pub fn read(rows: impl Iterator<Item = QueryResult>) -> Self {
        let read = |row: QueryResult| {
            let age_ms: i64 = row.try_get_by_index(1).ok()?;
            Some(Running {
                connection_id: row.try_get_by_index(0).ok()?,
                age: Duration::from_millis(age_ms.max(0) as u64),
            })
        };
        rows.map(read)
            .collect::<Option<_>>()
            .map_or(Self::Unknown, Self::Running)
    }

    /// Without the connection's id, any statement of about the right age may be the one. A mistake
    /// then only makes the wait last until that other statement has ended.
    fn may_include(&self, connection_id: Option<i64>, age: Duration) -> bool {
        let is_it = |running: &Running| match connection_id {
            Some(id) => running.connection_id == id,
            None => (age / 2..age + AGE_SLACK).contains(&running.age),
        };
        match self {
            Self::Running(statements) => statements.iter().any(is_it),
            Self::Unknown => true,
            Self::Unreachable => false,
        }
    }
}

pub(super) struct Watch {
    /// `Limits::silence`.
    pub limit: Duration,
    running_statements: &'static str,
    /// The last answer and its time. All the statements that are overdue share it.
    latest: Mutex<Option<(Activity, Instant)>>,
}

impl Watch {
    pub fn new(limit: Duration, running_statements: &'static str) -> Self {
        Self {
            limit,
            running_statements,
            latest: Mutex::default(),
        }
    }

    /// How often an idle transaction shows the server that its client is alive.
    pub fn heartbeat(&self) -> Duration {
        self.limit / 3
    }

    /// Resolves once a statement that has just been sent can be given up for lost.
    pub async fn until_lost(&self, pool: &Pool, connection_id: Option<i64>) {
        let (sent, interval) = (Instant::now(), self.limit / 5);
        sleep(self.limit).await;
        // Boxed, because this rare future is large and would be part of every statement's.
        while Box::pin(self.may_be_running(pool, connection_id, sent, interval)).await {
            sleep(interval).await;
        }
        // It may have just finished, with its reply on the way.
        sleep(interval.min(Duration::from_secs(1))).await;
    }

    async fn may_be_running(
        &self,
        pool: &Pool,
        connection_id: Option<i64>,
        sent: Instant,
        interval: Duration,
    ) -> bool {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        let (activity, at) = match latest.take().filter(|(_, at)| *at + interval > asked) {
            Some(recent) => recent,
            None => (
                pool.ask_activity(self.running_statements).await,
                Instant::now(),
            ),
        };
        let may_be_running = activity.may_include(connection_id, at - sent);
        *latest = Some((activity, at));
        may_be_running
    }
}
