//! One connection that has been taken from the pool.
//!
//! onceflow begins and ends its transactions on the driver's connection. sea-orm's own take more
//! round trips, and can return an open transaction to the pool when a future is dropped.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Instant;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sea_orm::metric::Info;
use sea_orm::{DbErr, ExecResult, QueryResult, Statement, Values};
use sea_query_sqlx::SqlxValues;
use sqlx::{AssertSqlSafe, Connection as _, Either, Executor};
use tokio::sync::OwnedSemaphorePermit;

use super::failure::{self, DbFailure};
use super::pool::{Driver, Pool, each};
use crate::Result;

/// The answer to one statement, or to several that were sent together.
pub(super) struct DriverReply {
    pub total: ExecResult,
    pub rows: Vec<QueryResult>,
    /// For each statement, how many rows it wrote and how many it returned.
    pub counts: Vec<(u64, u64)>,
}

/// What is sent before and after each statement, to give it a transaction of its own.
pub(super) struct Brackets {
    pub begin: String,
    pub commit: String,
}

/// A connection of the pool's. However it is dropped, it goes back with no open transaction.
pub(super) struct Pooled {
    /// `None` once it has been closed.
    driver: Option<Driver>,
    pool: Arc<Pool>,
    /// The pool's, when this was acquired.
    generation: u64,
    pub acquired: Instant,
    /// Held by work that may wait long for a lock.
    pub permit: Option<OwnedSemaphorePermit>,
    /// It was taken right after another was done with, so the next one will probably be too.
    pub back_to_back: bool,
    pub in_transaction: bool,
    pub brackets: Option<Brackets>,
    /// The server's id for it, if BEGIN has told that.
    id: Option<i64>,
    /// `Dialect::restore` for the open transaction.
    restore: String,
    /// Goes before each statement until it has succeeded, so none can run outside the transaction.
    unsent_begin: Option<String>,
    mid_statement: bool,
    /// How many of the statements that were last sent together have succeeded.
    pub answered: usize,
}

impl Pooled {
    pub async fn acquire(pool: &Arc<Pool>) -> Result<Self> {
        let driver = pool.acquire().await?;
        Ok(Self {
            driver: Some(driver),
            pool: pool.clone(),
            generation: pool.generation(),
            acquired: Instant::now(),
            permit: None,
            back_to_back: false,
            in_transaction: false,
            brackets: None,
            id: None,
            restore: String::new(),
            unsent_begin: None,
            mid_statement: false,
            answered: 0,
        })
    }

    pub fn beginning_with(mut self, begin: String) -> Self {
        (self.in_transaction, self.unsent_begin) = (true, Some(begin));
        self
    }

    pub fn restoring_with(mut self, restore: String) -> Self {
        self.restore = restore;
        self
    }

    pub async fn begin(&mut self, script: String) -> Result<(), DbErr> {
        self.in_transaction = true;
        let reply = self.exchange(script, None, false).await?;
        self.id = (reply.rows.first()).and_then(|row| row.try_get_by_index(0).ok());
        Ok(())
    }

    /// Every call to the driver goes through here. If the server turns out to be silent or
    /// read-only, this connection is closed and the pool's others are retired with it.
    async fn run<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Driver) -> sqlx::Result<T>,
    ) -> Result<T, DbErr> {
        let lost = |kind, why: &str| failure::from_driver(std::io::Error::new(kind, why).into());
        let Some(driver) = &mut self.driver else {
            return Err(lost(
                ErrorKind::NotConnected,
                "the connection has been closed",
            ));
        };
        self.mid_statement = true;
        let result = match &self.pool.watch {
            None => Some(call(driver).await),
            Some(watch) => tokio::select! {
                biased;
                result = call(driver) => Some(result),
                () = watch.until_lost(&self.pool, self.id) => None,
            },
        };
        self.mid_statement = false;
        let error = match result.map(|result| result.map_err(failure::from_driver)) {
            None => lost(ErrorKind::TimedOut, "the connection went silent"),
            Some(Err(error)) if DbFailure::of(&error) == DbFailure::ReadOnly => error,
            Some(result) => return result,
        };
        self.pool.retire(self.generation);
        self.close();
        Err(error)
    }

    fn close(&mut self) {
        if let Some(mut driver) = self.driver.take() {
            each!(Driver, &mut driver, conn => conn.close_on_drop())
        }
    }

    pub async fn ping(&mut self) -> Result<(), DbErr> {
        self.run(async |driver| each!(Driver, driver, conn => conn.ping().await))
            .await
    }

    /// Text with no `values` is not prepared, and may hold several statements on any database.
    pub async fn send(
        &mut self,
        text: String,
        values: Option<Values>,
        is_cached: bool,
    ) -> Result<DriverReply, DbErr> {
        let Some(Brackets { begin, commit }) = &self.brackets else {
            return self.exchange(text, values, is_cached).await;
        };
        let (begin, commit) = (begin.clone(), commit.clone());
        let bracketed = async {
            self.begin(begin).await?;
            let reply = self.exchange(text, values, is_cached).await?;
            self.commit(commit, false).await.map(|()| reply)
        };
        // Boxed, so that the usual statement's future stays small.
        let reply = Box::pin(bracketed).await;
        if reply.is_err() {
            let answered = self.answered;
            Box::pin(self.rollback()).await;
            self.answered = answered;
        }
        reply
    }

    /// Sends statements, and tells the metric callback.
    async fn exchange(
        &mut self,
        mut text: String,
        values: Option<Values>,
        is_cached: bool,
    ) -> Result<DriverReply, DbErr> {
        let mut begin = self.unsent_begin.take();
        if let Some(begin) = &begin {
            text = format!("{begin}; {text}");
        }
        let measured = self.pool.metric_callback().map(|callback| {
            let statement = Statement {
                sql: text.clone(),
                values: values.clone(),
                db_backend: self.pool.dialect.backend(),
            };
            (callback, statement, Instant::now())
        });
        let (text, is_cached) = (
            AssertSqlSafe(text),
            is_cached && !self.pool.is_behind_pooler,
        );
        let mut answered = 0;
        let call = async |driver: &mut Driver| {
            each!(Driver, driver, conn => {
                let replies = match values {
                    Some(values) => conn.fetch_many(sqlx::query_with(text, SqlxValues(values)).persistent(is_cached)),
                    None => conn.fetch_many(text),
                };
                gather(replies, &mut begin, &mut answered, |count| count.rows_affected()).await
            })
        };
        let reply = self.run(call).await;
        (self.unsent_begin, self.answered) = (begin, answered);
        if let Some((callback, statement, started)) = measured {
            callback(&Info {
                elapsed: started.elapsed(),
                statement: &statement,
                failed: reply.is_err(),
            });
        }
        reply
    }

    pub async fn prepared(
        &mut self,
        statement: Statement,
        is_cached: bool,
    ) -> Result<DriverReply, DbErr> {
        let values = statement.values.unwrap_or(Values(Vec::new()));
        self.send(statement.sql, Some(values), is_cached).await
    }

    pub async fn script(&mut self, script: &str) -> Result<ExecResult, DbErr> {
        Ok(self.send(script.to_owned(), None, false).await?.total)
    }

    /// Sends a BEGIN that is waiting for the first statement.
    pub async fn begin_now(&mut self) -> Result<(), DbErr> {
        match self.unsent_begin {
            Some(_) => self.script("").await.map(drop),
            None => Ok(()),
        }
    }

    /// If it fails on a server, the connection is closed, which also ends the transaction.
    pub async fn rollback(&mut self) {
        self.unsent_begin = None;
        let script = format!("ROLLBACK{}", self.restore);
        if !self.mid_statement && self.exchange(script, None, false).await.is_ok() {
            self.in_transaction = false;
        } else if self.is_server() {
            self.close();
        }
    }

    /// `script` commits with its first statement.
    pub async fn commit(&mut self, mut script: String, begins_again: bool) -> Result<(), DbErr> {
        if self.unsent_begin.take().is_some() {
            self.in_transaction = false;
            return Ok(());
        }
        if !begins_again {
            script.push_str(&self.restore);
        }
        let has_more = begins_again || !self.restore.is_empty();
        match self.exchange(script, None, false).await {
            Ok(_) => self.in_transaction = begins_again,
            // Only what followed the commit has failed, so the connection is not to be used again.
            Err(_) if has_more && self.answered > 0 => self.close(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// SQLite's worker finishes each call by itself, and closing its connection could delete a
    /// database that lives in memory.
    fn is_server(&self) -> bool {
        self.pool.watch.is_some()
    }

    pub fn can_be_reused(&self) -> bool {
        self.driver.is_some() && !self.mid_statement && self.generation == self.pool.generation()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if self.is_server() && !self.can_be_reused() {
            self.close();
        }
        let Some(mut driver) = self.driver.take() else {
            return;
        };
        let needs_rollback = self.in_transaction || self.mid_statement;
        let limit = self.pool.watch.as_ref().map(|watch| watch.heartbeat());
        if limit.is_none() && !needs_rollback {
            return;
        }
        let rollback = needs_rollback.then(|| format!("ROLLBACK{}", self.restore));
        let permit = self.permit.take_if(|_| needs_rollback);
        // The driver pings a connection on its way back to the pool. On one that has gone silent
        // that would never end, and the pool would be one short for good.
        tokio::spawn(async move {
            let (): () = each!(Driver, &mut driver, conn => {
                let give_back = async {
                    let failed = match rollback {
                        Some(script) => conn.execute(AssertSqlSafe(script)).await.is_err(),
                        None => false,
                    };
                    drop(permit);
                    if !failed {
                        conn.return_to_pool().await;
                    }
                    !failed
                };
                match limit {
                    None => _ = give_back.await,
                    Some(limit) => {
                        if tokio::time::timeout(limit, give_back).await != Ok(true) {
                            conn.close_on_drop();
                        }
                    }
                }
            });
        });
    }
}

/// Sums the row counts and collects the rows. An unsent `begin` is cleared by its own reply.
async fn gather<Count, Row>(
    mut replies: BoxStream<'_, sqlx::Result<Either<Count, Row>>>,
    begin: &mut Option<String>,
    answered: &mut usize,
    written: impl Fn(&Count) -> u64,
) -> sqlx::Result<DriverReply>
where
    Count: Default + Extend<Count> + Into<ExecResult>,
    Row: Into<QueryResult>,
{
    let (mut total, mut rows) = (Count::default(), Vec::new());
    let (mut counts, mut counted_rows) = (Vec::new(), 0);
    while let Some(reply) = replies.try_next().await? {
        match reply {
            _ if begin.take().is_some() => {}
            Either::Left(count) => {
                let returned = rows.len() - std::mem::replace(&mut counted_rows, rows.len());
                counts.push((written(&count), returned as u64));
                total.extend([count]);
                *answered += 1;
            }
            Either::Right(row) => rows.push(row.into()),
        }
    }
    let total = total.into();
    Ok(DriverReply {
        total,
        rows,
        counts,
    })
}
