//! A scratch database, with the one pool that both sides use.

use std::time::Duration;

use onceflow::Flow;
use sea_orm::{ConnectionTrait, DbBackend, Statement, TryGetable};

use crate::scratch::Scratch;
use crate::{Args, Result, proxy};

#[derive(Clone)]
pub struct Database {
    pub flow: Flow,
    /// Leads through the proxy, if there is one.
    pub url: String,
}

impl Database {
    pub async fn open(url: &str) -> Result<Self> {
        let mut options = onceflow::connect_options(url);
        options.acquire_timeout(Duration::from_secs(120));
        Ok(Self {
            flow: Flow::new(sea_orm::Database::connect(options).await?)?,
            url: url.into(),
        })
    }

    /// Runs `work` on a new database that has onceflow's tables, and then removes it.
    pub async fn with_scratch(
        args: &Args,
        work: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let (scratch, url) = Scratch::create(args.database.trim()).await?;
        let run = async {
            let url = match args.round_trip_ms {
                Some(millis) => proxy::start(&url, Duration::from_millis(millis))?,
                None => url,
            };
            let database = Self::open(&url).await?;
            database.flow.migrate().await?;
            let result = work(&database).await;
            database.close().await.and(result)
        };
        let result = run.await;
        result.and(scratch.remove().await)
    }

    pub async fn close(self) -> Result<()> {
        self.flow.shutdown().await;
        Ok(self.flow.db().close_by_ref().await?)
    }

    pub fn backend(&self) -> DbBackend {
        self.flow.db().get_database_backend()
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.flow.db().execute_unprepared(sql).await?;
        Ok(())
    }

    /// Inserts `columns` for each `n` from 1 to `count`.
    pub async fn fill(&self, table: &str, columns: &str, count: i64) -> Result<()> {
        let digit = (0..10)
            .map(|digit| format!("SELECT {digit} AS d"))
            .collect::<Vec<_>>()
            .join(" UNION ALL ");
        let digits = ["a", "b", "c", "d", "e"]
            .map(|name| format!("({digit}) {name}"))
            .join(", ");
        for first in (1..=count).step_by(100_000) {
            let numbers = format!(
                "SELECT {first} + a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d AS n FROM {digits}"
            );
            self.execute(&format!("INSERT INTO {table} SELECT {columns} FROM ({numbers}) numbers WHERE n <= {count} ORDER BY n")).await?;
        }
        Ok(())
    }

    pub async fn analyze(&self) -> Result<()> {
        if self.backend() != DbBackend::MySql {
            return self.execute("ANALYZE").await;
        }
        let tables = "SELECT CAST(GROUP_CONCAT(table_name) AS CHAR) \
                      FROM information_schema.tables WHERE table_schema = DATABASE()";
        let tables: String = self.value(tables).await?;
        self.execute(&format!("ANALYZE TABLE {tables}")).await
    }

    /// One whole number from `FROM …`. The sum of no rows is 0.
    pub async fn number(&self, expression: &str, from: &str) -> Result<i64> {
        let ty = if self.backend() == DbBackend::MySql {
            "SIGNED"
        } else {
            "BIGINT"
        };
        self.value(&format!(
            "SELECT CAST(COALESCE({expression}, 0) AS {ty}) FROM {from}"
        ))
        .await
    }

    async fn value<T: TryGetable>(&self, select: &str) -> Result<T> {
        let select = Statement::from_string(self.backend(), select);
        let row = self.flow.db().query_one_raw(select).await?;
        Ok(row.ok_or("no row")?.try_get_by_index(0)?)
    }
}
