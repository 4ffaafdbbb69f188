//! A session's connection, which is the pool's or is lent by the caller.

use futures_util::future::BoxFuture;
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbErr, ExecResult, QueryResult, Statement};

use super::pooled::{DriverReply, Pooled};
use crate::Result;

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every connection is the large one"
)]
pub(super) enum Connection {
    Pooled(Pooled),
    /// A connection for which the first statement has to wait.
    Awaited(BoxFuture<'static, Result<Pooled>>),
    Caller(DatabaseTransaction),
}

impl Connection {
    /// Comes before any statement.
    pub async fn open(&mut self) -> Result<()> {
        if let Self::Awaited(connection) = self {
            *self = Self::Pooled(connection.await?);
        }
        Ok(())
    }

    pub async fn begin_now(&mut self) -> Result<(), DbErr> {
        match self {
            Self::Pooled(pooled) => pooled.begin_now().await,
            _ => Ok(()),
        }
    }

    /// After statements that were sent together have failed, how many of them had succeeded.
    pub fn statements_answered(&self) -> usize {
        match self {
            Self::Pooled(pooled) => pooled.answered,
            _ => 0,
        }
    }

    /// Sends statements that may have been bundled, which the caller's connection cannot do.
    pub async fn send(
        &mut self,
        statement: Statement,
        is_cached: bool,
    ) -> Result<DriverReply, DbErr> {
        (self
            .pooled()?
            .send(statement.sql, statement.values, is_cached))
        .await
    }

    pub async fn execute(
        &mut self,
        statement: Statement,
        is_cached: bool,
    ) -> Result<ExecResult, DbErr> {
        match self {
            Self::Caller(txn) => txn.execute_raw(statement).await,
            _ => Ok(self.pooled()?.prepared(statement, is_cached).await?.total),
        }
    }

    pub async fn fetch(&mut self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        match self {
            Self::Caller(txn) => txn.query_all_raw(statement).await,
            _ => Ok(self.pooled()?.prepared(statement, true).await?.rows),
        }
    }

    pub async fn script(&mut self, script: &str) -> Result<ExecResult, DbErr> {
        match self {
            Self::Caller(txn) => txn.execute_unprepared(script).await,
            _ => self.pooled()?.script(script).await,
        }
    }

    fn pooled(&mut self) -> Result<&mut Pooled, DbErr> {
        match self {
            Self::Pooled(pooled) => Ok(pooled),
            _ => Err(DbErr::Custom("the connection is not open".into())),
        }
    }
}
