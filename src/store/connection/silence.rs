//! Tells a slow statement from one whose connection has gone silent.
//!
//! The driver would wait for ever for either. A fixed deadline would fail a long wait for a lock, or
//! an application's slow query. So when a reply is overdue, the server is asked on a new connection
//! whether it is still running the statement.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use sea_orm::QueryResult;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::pool::Pool;
use crate::Limits;

/// MySQL counts a statement's age in whole seconds.
const AGE_SLACK: Duration = Duration::from_secs(2);

/// What the server said when it was asked which statements it is running.
pub(super) enum ServerActivity {
    Running(Vec<Running>),
    /// It is there, and cannot say.
    Unknown,
    Unreachable,
}

pub(super) struct Running {
    connection_id: i64,
    age: Duration,
}

impl ServerActivity {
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
    /// then only makes the wait last until that other statement has ended. `None` if there is no telling.
    fn includes(&self, connection_id: Option<i64>, age: Duration) -> Option<bool> {
        let is_it = |running: &Running| match connection_id {
            Some(id) => running.connection_id == id,
            None => (age / 2..age + AGE_SLACK).contains(&running.age),
        };
        match self {
            Self::Running(statements) => Some(statements.iter().any(is_it)),
            Self::Unknown => None,
            Self::Unreachable => Some(false),
        }
    }
}

pub(super) struct SilenceWatch {
    /// `Limits::silence`.
    pub limit: Duration,
    /// How long a statement is waited for while the server cannot say whether it is running. It
    /// outlasts any wait for a lock.
    limit_in_doubt: Duration,
    /// Dropping it ends the thread of `keep_runtime_awake`.
    waker: OnceLock<mpsc::Sender<()>>,
    running_statements: &'static str,
    /// The last answer and its time. All the statements that are overdue share it.
    latest: Mutex<Option<(ServerActivity, Instant)>>,
}

impl SilenceWatch {
    pub fn new(limits: &Limits, running_statements: &'static str) -> Self {
        Self {
            limit: limits.bounded_silence(),
            limit_in_doubt: limits.bounded_silence() + limits.bounded_lock_wait(),
            waker: OnceLock::new(),
            running_statements,
            latest: Mutex::default(),
        }
    }

    /// How often an idle transaction shows the server that its client is alive.
    pub fn heartbeat(&self) -> Duration {
        self.limit / 3
    }

    /// On a quiet runtime, a task that blocks its thread stops every timer, because the other
    /// threads are asleep and none takes the timers over. An empty task now and then wakes one.
    pub fn keep_runtime_awake(&self) {
        self.waker.get_or_init(|| {
            let (sender, dropped) = mpsc::channel();
            let (runtime, interval) = (tokio::runtime::Handle::current(), self.heartbeat() / 2);
            let wake = move || {
                while dropped.recv_timeout(interval) == Err(mpsc::RecvTimeoutError::Timeout) {
                    runtime.spawn(async {});
                }
            };
            let thread = std::thread::Builder::new().name("onceflow-heartbeat".into());
            if let Err(error) = thread.spawn(wake) {
                tracing::warn!(%error, "cannot start the heartbeat's thread");
            }
            sender
        });
    }

    /// Resolves once a statement that has just been sent can be given up for lost.
    pub async fn until_lost(&self, pool: &Pool, connection_id: Option<i64>) {
        let (sent, interval) = (Instant::now(), self.limit / 5);
        sleep(self.limit).await;
        let mut last_known = sent;
        loop {
            // Boxed, because this rare future is large and would be part of every statement's.
            match Box::pin(self.is_running(pool, connection_id, sent, interval)).await {
                Some(true) => last_known = Instant::now(),
                None if last_known.elapsed() < self.limit_in_doubt => {}
                _ => break,
            }
            sleep(interval).await;
        }
        // It may have just finished, with its reply on the way.
        sleep(interval.min(Duration::from_secs(1))).await;
    }

    async fn is_running(
        &self,
        pool: &Pool,
        connection_id: Option<i64>,
        sent: Instant,
        interval: Duration,
    ) -> Option<bool> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        let (activity, at) = match latest.take().filter(|(_, at)| *at + interval > asked) {
            Some(recent) => recent,
            None => (
                pool.ask_activity(self.running_statements).await,
                Instant::now(),
            ),
        };
        let is_running = activity.includes(connection_id, at - sent);
        *latest = Some((activity, at));
        is_running
    }
}
