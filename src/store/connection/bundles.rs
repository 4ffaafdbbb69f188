//! Sends several statements in one round trip, and tells their results apart.

use sea_orm::{DbErr, QueryResult};

use super::driver::Connection;
use super::failure;
use super::{Session, lost_race};
use crate::Result;
use crate::store::Sql;
use crate::store::dialect::{Bundle, Counts};

/// What has come of the statements so far.
#[derive(Default)]
struct Sent {
    counts: Vec<u64>,
    rows: Vec<QueryResult>,
    /// The position of the statement that failed, if it ran by itself.
    failed: Option<usize>,
}

impl Session {
    /// Runs statements in as few round trips as the database allows. Gives the number of rows that
    /// each counted one wrote or found. A duplicate in onceflow's tables means that a race was lost.
    pub async fn execute_all(&self, statements: Vec<Sql>) -> Result<Vec<u64>> {
        let is_own: Vec<_> = statements
            .iter()
            .map(|sql| !sql.is_on_users_table)
            .collect();
        let mut sent = Sent::default();
        let Err(error) = self.send_all(statements, &mut sent).await? else {
            return Ok(sent.counts);
        };
        let is_own_statement = sent.failed.is_some_and(|at| is_own.get(at) == Some(&true));
        Err(
            self.break_with(match failure::is_own_duplicate(&error, is_own_statement) {
                true => lost_race(),
                false => error.into(),
            }),
        )
    }

    /// As `execute_all`, for queries that each follow the last. Gives all of their rows.
    pub(in crate::store) async fn fetch_all(
        &self,
        mut queries: Vec<Sql>,
    ) -> Result<Vec<QueryResult>> {
        for query in &mut queries {
            (query.is_query, query.must_follow) = (true, true);
        }
        let mut sent = Sent::default();
        let done = self.send_all(queries, &mut sent).await?;
        done.map(|()| sent.rows)
            .map_err(|error| self.break_with(error.into()))
    }

    async fn send_all(
        &self,
        mut statements: Vec<Sql>,
        sent: &mut Sent,
    ) -> Result<Result<(), DbErr>> {
        for sql in &mut statements {
            sql.prepend(&self.dialect.prefix(self.lock_wait_for(sql)));
        }
        let bundles = match self.is_callers {
            true => statements.into_iter().map(Bundle::from).collect(),
            false => self.dialect.bundle(statements),
        };
        for bundle in bundles {
            let send = async |connection: &mut Connection| {
                let (is_each_by_itself, earlier) =
                    (bundle.counts == Counts::FromEach, sent.counts.len());
                let done = self.send(connection, bundle, sent).await;
                if done.is_err() && is_each_by_itself {
                    sent.failed = Some(earlier + connection.statements_answered());
                }
                done
            };
            if let Err(error) = self.call(send).await? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    async fn send(
        &self,
        connection: &mut Connection,
        bundle: Bundle,
        sent: &mut Sent,
    ) -> Result<(), DbErr> {
        let Bundle {
            sql,
            queries,
            counts,
        } = bundle;
        let (is_query, is_cached) = (queries.last() == Some(&true), !sql.is_one_off);
        let statement = self.ready_to_send(sql.into_statement(self.dialect))?;
        let (each, rows) = match self.is_callers {
            true if is_query => {
                let rows = connection.fetch(statement).await?;
                (vec![(0, rows.len() as u64)], rows)
            }
            true => (
                vec![(
                    connection
                        .execute(statement, is_cached)
                        .await?
                        .rows_affected(),
                    0,
                )],
                Vec::new(),
            ),
            false => connection
                .send(statement, is_cached)
                .await
                .map(|reply| (reply.counts, reply.rows))?,
        };
        if counts == Counts::InRow {
            let row = rows.first().ok_or(DbErr::RecordNotInserted)?;
            for index in 0..queries.len() {
                sent.counts.push(row.try_get_by_index::<i64>(index)? as u64);
            }
            return Ok(());
        }
        let uncounted = if counts == Counts::OfLast {
            queries.len() - 1
        } else {
            0
        };
        if uncounted + each.len() != queries.len() {
            return Err(DbErr::Custom(
                "a statement gave no count of its rows".into(),
            ));
        }
        let each = std::iter::repeat_n((0, 0), uncounted)
            .chain(each)
            .zip(queries);
        let count = |((written, found), is_query)| if is_query { found } else { written };
        sent.counts.extend(each.map(count));
        sent.rows.extend(rows);
        Ok(())
    }
}
