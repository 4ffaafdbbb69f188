//! `Tx` as a sea-orm connection.

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement, StreamTrait};
use tokio::sync::OwnedMutexGuard;

use super::Tx;
use crate::Error;

/// The word with which `sql` would end the transaction. This catches slips; it is not a parser.
fn ending_word<'a>(sql: &'a str, implicit_commits: &[&str]) -> Option<&'a str> {
    const ENDS: [&str; 6] = ["commit", "rollback", "begin", "start", "end", "abort"];
    let is_among =
        |words: &[&str], word: &str| words.iter().any(|known| word.eq_ignore_ascii_case(known));
    let mut words = sql.trim_start().split(|c: char| !c.is_ascii_alphabetic());
    let (first, second) = (words.next()?, words.next().unwrap_or_default());
    let commits = is_among(implicit_commits, first) && !is_among(&["temporary"], second);
    if commits || is_among(&ENDS, first) {
        return Some(first);
    }
    sql.split(';')
        .map(str::trim)
        .find(|statement| is_among(&ENDS[..2], statement))
}

impl Tx {
    async fn admit(&self, sql: &str) -> Result<OwnedMutexGuard<()>, DbErr> {
        match ending_word(sql, self.session().dialect.traits().implicit_commits) {
            Some(word) => Err(self.refuse(Error::Misuse(format!(
                "a `Tx` cannot run {word}, which would end the transaction"
            )))),
            None => self.exclusive().await.map_err(|misuse| self.refuse(misuse)),
        }
    }

    pub(super) fn refuse(&self, misuse: Error) -> DbErr {
        DbErr::Custom(self.session().break_with(misuse).to_string())
    }
}

#[async_trait::async_trait]
impl ConnectionTrait for Tx {
    fn get_database_backend(&self) -> DbBackend {
        self.session().backend()
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let _exclusive = self.admit(&statement.sql).await?;
        self.session().user_execute(statement).await
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        let _exclusive = self.admit(sql).await?;
        // Only a script's first statement would check that the transaction is still open.
        let is_several = sql.trim_end().trim_end_matches(';').contains(';');
        if is_several && self.session().dialect.traits().is_cluster {
            let remedy =
                "on Galera, send each statement by itself, and bind any text that holds a `;`";
            return Err(self.refuse(Error::Misuse(remedy.into())));
        }
        self.session().user_script(sql).await
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let _exclusive = self.admit(&statement.sql).await?;
        self.session().user_fetch(statement).await
    }
}

/// The rows are all fetched first, so that other statements can run while the stream is being read.
impl StreamTrait for Tx {
    type Stream<'a> = BoxStream<'a, Result<QueryResult, DbErr>>;

    fn get_database_backend(&self) -> DbBackend {
        self.session().backend()
    }

    fn stream_raw(&self, statement: Statement) -> BoxFuture<'_, Result<Self::Stream<'_>, DbErr>> {
        Box::pin(async move {
            let rows = self.query_all_raw(statement).await?;
            Ok(futures_util::stream::iter(rows).map(Ok).boxed())
        })
    }
}
