//! Queries over many rows of an application's table, for sweeps, adoption and the operator's lists.

use std::collections::HashSet;
use std::sync::Arc;

use sea_orm::{
    ColumnTrait, Condition, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
};

use super::{Table, read_id};
use crate::Result;
use crate::store::tables::rows::{equal, primary_key};
use crate::store::{DocumentId, Session, Sql};

impl Table {
    /// The next `limit` ids that match `filter`, in the order of the primary key.
    pub async fn page<E: EntityTrait>(
        session: &Session,
        filter: &Condition,
        after: Option<&DocumentId>,
        limit: usize,
    ) -> Result<Vec<DocumentId>> {
        let key: Vec<_> = primary_key::<E>().collect();
        let mut select = E::find().filter(filter.clone()).limit(limit as u64);
        if let Some(after) = after {
            let parts = key.iter().zip(&after.values).rev();
            let beyond = parts.fold(None, |later: Option<Condition>, (column, value)| {
                let tied =
                    later.map(|later| Condition::all().add(column.eq(value.clone())).add(later));
                Some(
                    Condition::any()
                        .add(column.gt(value.clone()))
                        .add_option(tied),
                )
            });
            // The bound on the first column alone is what lets the index start in the right place.
            let first = key[0].gte(after.values[0].clone());
            select = select.filter(Condition::all().add(first).add_option(beyond));
        }
        select_ids(
            session,
            key.into_iter().fold(select, QueryOrder::order_by_asc),
        )
        .await
    }

    /// The query for which of `ids` match `filter`. [`matching`](Self::matching) runs it.
    pub fn filter_query<E: EntityTrait>(
        session: &Session,
        filter: &Condition,
        ids: &[&DocumentId],
    ) -> sea_orm::Statement {
        let key: Vec<_> = primary_key::<E>().collect();
        let among = match key[..] {
            [column] => {
                Condition::all().add(column.is_in(ids.iter().map(|id| id.values[0].clone())))
            }
            _ => ids.iter().fold(Condition::any(), |any, id| {
                any.add(equal(key.iter().copied().zip(id.values.iter().cloned())))
            }),
        };
        let select = E::find().filter(filter.clone()).filter(among);
        select.select_only().columns(key).build(session.backend())
    }

    pub async fn matching(
        &self,
        session: &Session,
        query: sea_orm::Statement,
    ) -> Result<HashSet<Arc<str>>> {
        let rows = session.user_fetch(query).await?;
        rows.iter()
            .map(|row| Ok((self.read_id)(row)?.text))
            .collect()
    }

    /// How many rows hold each value of a column.
    pub async fn count_values(
        &self,
        session: &Session,
        column: usize,
    ) -> Result<Vec<(Option<String>, i64)>> {
        let text = self.dialect.as_text(self.field(column).name);
        let exactly = match self.dialect.traits().matches_text_loosely {
            true => format!(", HEX({text})"),
            false => String::new(),
        };
        let mut count = Sql::default();
        count.push(&format!(
            "SELECT {text}, COUNT(*) FROM {} GROUP BY 1{exactly} ORDER BY 1",
            self.quoted
        ));
        session
            .read(count, |row| Ok((row.get()?, row.get()?)))
            .await
    }

    /// The ids of the last `limit` rows in the order of the primary key, which are often the newest.
    pub async fn last_ids<E: EntityTrait>(
        session: &Session,
        limit: u64,
    ) -> Result<Vec<DocumentId>> {
        let select = primary_key::<E>().fold(E::find().limit(limit), QueryOrder::order_by_desc);
        select_ids(session, select).await
    }
}

async fn select_ids<E: EntityTrait>(
    session: &Session,
    select: Select<E>,
) -> Result<Vec<DocumentId>> {
    let select = select.select_only().columns(primary_key::<E>());
    let rows = session.user_fetch(select.build(session.backend())).await?;
    rows.iter().map(read_id::<E>).collect()
}
