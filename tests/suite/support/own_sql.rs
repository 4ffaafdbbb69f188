//! A test's own statements, sent as the manual tells an application behind PgBouncer to send them.

use sea_orm::{
    ConnectionTrait, DatabaseConnection, DbBackend, DbErr, ExecResult, QueryResult, Statement,
    TransactionTrait,
};

/// A flow's pool, on which each statement for PostgreSQL has a transaction of its own.
pub struct OwnSql<'a>(&'a DatabaseConnection);

pub fn own_sql(flow: &onceflow::Flow) -> OwnSql<'_> {
    OwnSql(flow.db())
}

#[async_trait::async_trait]
impl ConnectionTrait for OwnSql<'_> {
    fn get_database_backend(&self) -> DbBackend {
        self.0.get_database_backend()
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        if statement.db_backend != DbBackend::Postgres {
            return self.0.execute_raw(statement).await;
        }
        let txn = self.0.begin().await?;
        let done = txn.execute_raw(statement).await?;
        txn.commit().await.map(|()| done)
    }

    /// What is not prepared takes one round trip, and so needs no transaction.
    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.0.execute_unprepared(sql).await
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        if statement.db_backend != DbBackend::Postgres {
            return self.0.query_all_raw(statement).await;
        }
        let txn = self.0.begin().await?;
        let rows = txn.query_all_raw(statement).await?;
        txn.commit().await.map(|()| rows)
    }
}
