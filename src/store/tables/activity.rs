//! Figures over many documents, from `onceflow_history` and `onceflow_delivered`.
//!
//! The history has no index by time, because every command would pay for it. Its ids rise with
//! time, so a span of time is a span of ids, and every n-th id is a fair sample of it.

use std::ops::RangeInclusive;

use super::history::Cause;
use crate::Result;
use crate::store::sets::Keys;
use crate::store::{Session, Sql, sql};

const HISTORY: &str = "onceflow_history";

/// Every `one_in`-th history row since a moment.
pub(crate) struct Sample {
    pub since_micros: i64,
    pub ids: RangeInclusive<i64>,
    pub one_in: i64,
}

/// How often one edge was taken in one interval of time.
pub(crate) struct EdgeTally {
    pub workflow: String,
    pub cause: Cause,
    pub event: String,
    pub from: String,
    pub to: String,
    pub interval_start_micros: i64,
    pub rows: i64,
}

/// A stay in a state that has ended. Its length is `None` if the history does not show its start.
pub(crate) struct Stay {
    pub workflow: String,
    pub state: String,
    pub micros: Option<i64>,
}

/// The effects that were delivered in one interval of time.
pub(crate) struct Deliveries {
    pub workflow: String,
    pub interval_start_micros: i64,
    pub effects: i64,
    pub mean_lag_micros: i64,
    pub longest_lag_micros: i64,
}

/// The ids of the history rows since a moment, or `None` if there are no such rows.
pub(crate) async fn ids_since(
    session: &Session,
    micros: i64,
) -> Result<Option<RangeInclusive<i64>>> {
    let is_indexed = session.dialect.traits().indexes_serials;
    let ends = match is_indexed {
        true => sql!(format!(
            "SELECT (SELECT MIN(id) FROM {HISTORY}), (SELECT MAX(id) FROM {HISTORY})"
        )),
        false => sql!(
            format!("SELECT MIN(id), MAX(id) FROM {HISTORY} WHERE at_micros >= ?"),
            micros
        ),
    };
    let ends: Vec<(Option<i64>, Option<i64>)> = session
        .read(ends, |row| Ok((row.get()?, row.get()?)))
        .await?;
    let [(Some(mut first), Some(last))] = ends[..] else {
        return Ok(None);
    };
    // A binary search. Rows commit a little out of order, so it can be off by a moment's worth.
    let mut end = if is_indexed { last + 1 } else { first };
    while first < end {
        let (middle, table) = (first.midpoint(end), session.dialect.through(HISTORY, "id"));
        let next = format!("SELECT at_micros FROM {table} WHERE id >= ? ORDER BY id LIMIT 1");
        let times: Vec<i64> = session.read(sql!(next, middle), |row| row.get()).await?;
        match times.first().is_none_or(|&at| at >= micros) {
            true => end = middle,
            false => first = middle + 1,
        }
    }
    Ok((first <= last).then_some(first..=last))
}

impl Sample {
    fn select(&self, session: &Session, list: &str) -> Sql {
        let table = session.dialect.through(&format!("{HISTORY} h"), "id");
        let condition = "h.id >= ? AND h.id <= ? AND h.id % ? = 0 AND h.at_micros >= ?";
        sql!(
            format!("SELECT {list} FROM {table} WHERE {condition}"),
            *self.ids.start(),
            *self.ids.end(),
            self.one_in,
            self.since_micros,
        )
    }

    pub async fn edges(&self, session: &Session, interval_micros: i64) -> Result<Vec<EdgeTally>> {
        let interval = interval_start(interval_micros);
        let list = format!("workflow, cause, event, from_state, to_state, {interval}, COUNT(*)");
        let mut select = self.select(session, &list);
        select.push(" GROUP BY 1, 2, 3, 4, 5, 6");
        let edges = session.read(select, |row| {
            Ok(EdgeTally {
                workflow: row.text()?,
                cause: row.word()?,
                event: row.text()?,
                from: row.text()?,
                to: row.text()?,
                interval_start_micros: row.get()?,
                rows: row.get()?,
            })
        });
        edges.await
    }

    pub async fn stays(&self, session: &Session) -> Result<Vec<Stay>> {
        let earlier = session.dialect.through(&format!("{HISTORY} e"), "PRIMARY");
        let list = format!(
            "workflow, from_state, at_micros - (SELECT e.at_micros FROM {earlier} \
             WHERE e.workflow = h.workflow AND e.document = h.document AND e.id < h.id \
             AND e.from_state <> e.to_state AND e.to_state = h.from_state ORDER BY e.id DESC LIMIT 1)"
        );
        let mut select = self.select(session, &list);
        select.push(" AND cause <> 'create' AND from_state <> to_state");
        let stays = session.read(select, |row| {
            Ok(Stay {
                workflow: row.text()?,
                state: row.text()?,
                micros: row.get()?,
            })
        });
        stays.await
    }
}

fn interval_start(interval_micros: i64) -> String {
    format!("at_micros - at_micros % {interval_micros}")
}

pub(crate) async fn deliveries(
    session: &Session,
    since_micros: i64,
    interval_micros: i64,
) -> Result<Vec<Deliveries>> {
    let (interval, lag) = (
        interval_start(interval_micros),
        "at_micros - emitted_micros",
    );
    let mean = session.dialect.as_int(&format!("AVG({lag})"));
    let select = format!(
        "SELECT workflow, {interval}, COUNT(*), {mean}, MAX({lag}) FROM onceflow_delivered \
         WHERE at_micros >= ? AND fate = 'delivered' GROUP BY 1, 2"
    );
    let deliveries = session.read(sql!(select, since_micros), |row| {
        Ok(Deliveries {
            workflow: row.text()?,
            interval_start_micros: row.get()?,
            effects: row.get()?,
            mean_lag_micros: row.get()?,
            longest_lag_micros: row.get()?,
        })
    });
    deliveries.await
}

/// When each of the documents last entered `state`, for those whose history shows it.
pub(crate) async fn entered(
    session: &Session,
    workflow: &str,
    documents: &[&str],
    state: &str,
) -> Result<Vec<(String, i64)>> {
    let (dialect, keys) = (session.dialect, Keys::documents(documents.iter().copied()));
    let rest = " AND workflow = ? AND to_state = ? AND from_state <> to_state GROUP BY document";
    let select = dialect.select(
        "document, MAX(at_micros)",
        &dialect.through(HISTORY, "PRIMARY"),
        keys,
        sql!(rest, workflow, state),
    );
    session
        .read(select, |row| Ok((row.text()?, row.get()?)))
        .await
}
