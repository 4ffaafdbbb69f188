//! Works out when a state's timeouts are due for a row. Pure.

use std::str::FromStr;

use chrono::{NaiveTime, TimeDelta};
use sea_orm::sea_query::ArrayType;
use sea_orm::{ModelTrait, Value};

use super::binding::misuse;
use super::{Binding, ColumnOf, Deadline, RowOf, Workflow};
use crate::machine::__private::DeclaredTimeout;
use crate::machine::{Graph, StateMachine, Timing};
use crate::store::clock;
use crate::store::timers::{StoredTimer, TimerKind, Timers};
use crate::{Result, Time};

pub(super) fn declared<S: StateMachine>(state: S) -> &'static [DeclaredTimeout] {
    S::graph().timeouts(state.state_index())
}

/// Checks that the entity has the columns which the machine's timeouts name. The derive cannot,
/// because it does not know the entity.
pub(super) fn check_columns<W: Workflow>() -> Result<()> {
    for timeout in W::State::STATES.iter().flat_map(|&state| declared(state)) {
        let Timing::At { column, .. } = timeout.timing else {
            continue;
        };
        let found = ColumnOf::<W>::from_str(column).ok();
        if !found.is_some_and(|column| holds_a_moment(RowOf::<W>::get_value_type(column))) {
            return Err(misuse::<W>(format!(
                "its timeout `{}` is `at = {column}`, and its entity has no date or date-time field \
                 with that name; work out any other moment in `Workflow::deadline`",
                timeout.name
            )));
        }
    }
    Ok(())
}

fn holds_a_moment(column: ArrayType) -> bool {
    use ArrayType::*;
    matches!(
        column,
        ChronoDate
            | ChronoDateTime
            | ChronoDateTimeUtc
            | ChronoDateTimeLocal
            | ChronoDateTimeWithTimeZone
            | TimeDate
            | TimeDateTime
            | TimeDateTimeWithTimeZone
    )
}

/// `None` for NULL. A value with no time zone is in UTC, and a date stands for its start.
fn moment(value: Value) -> Option<Time> {
    let of_nanos = |nanos: i128| Time::from_timestamp_micros((nanos / 1000).try_into().ok()?);
    match value {
        Value::ChronoDate(date) => Some(date?.and_time(NaiveTime::MIN).and_utc()),
        Value::ChronoDateTime(time) => Some(time?.and_utc()),
        Value::ChronoDateTimeUtc(time) => time,
        Value::ChronoDateTimeLocal(time) => Some(time?.to_utc()),
        Value::ChronoDateTimeWithTimeZone(time) => Some(time?.to_utc()),
        Value::TimeDate(date) => of_nanos(date?.midnight().assume_utc().unix_timestamp_nanos()),
        Value::TimeDateTime(time) => of_nanos(time?.assume_utc().unix_timestamp_nanos()),
        Value::TimeDateTimeWithTimeZone(time) => of_nanos(time?.unix_timestamp_nanos()),
        _ => None,
    }
}

impl Deadline {
    /// The due time, for a duration that starts at `start_micros`.
    pub(super) fn micros(self, start_micros: i64) -> Option<i64> {
        match self {
            Self::After(duration) => Some(start_micros + clock::micros(duration)),
            Self::At(moment) => Some(moment.timestamp_micros()),
            Self::Never => None,
        }
    }
}

impl<W: Workflow> Binding<W> {
    pub fn deadline(&self, row: &RowOf<W>, state: W::State, timeout: &DeclaredTimeout) -> Deadline {
        let declared = match timeout.timing {
            Timing::After(duration) => Deadline::After(self.workflow.timeout(row, state, duration)),
            Timing::At {
                column,
                offset_micros,
            } => ColumnOf::<W>::from_str(column)
                .ok()
                .and_then(|column| moment(row.get(column)))
                .and_then(|at| at.checked_add_signed(TimeDelta::microseconds(offset_micros)))
                .map_or(Deadline::Never, Deadline::At),
        };
        self.workflow.deadline(
            row,
            state,
            &W::State::timeout_event(timeout.event),
            declared,
        )
    }

    /// The timeouts of a row that enters `state` now.
    pub fn timers_on_entering(&self, row: &RowOf<W>, state: W::State, now_micros: i64) -> Timers {
        let arm = |timeout: &DeclaredTimeout| {
            let due_micros = self.deadline(row, state, timeout).micros(now_micros)?;
            Some(StoredTimer::new(timeout.name, due_micros))
        };
        Timers {
            state: self.stored(state).to_owned(),
            list: declared(state).iter().filter_map(arm).collect(),
            written_micros: now_micros,
            ..Timers::none(TimerKind::Timeout)
        }
    }

    /// The machine, with the timeouts that this row would get in each state.
    pub fn graph_for(&self, row: &RowOf<W>) -> Graph {
        W::State::graph().with_timeout_labels(|state, timeout| {
            match (
                timeout.timing,
                self.deadline(row, W::State::STATES[state], timeout),
            ) {
                // The column may be filled in by the time the row gets to that state.
                (Timing::At { .. }, Deadline::At(_) | Deadline::Never) => {
                    Some(timeout.label.to_owned())
                }
                (Timing::After(declared), Deadline::After(duration)) if declared == duration => {
                    Some(timeout.label.to_owned())
                }
                (_, Deadline::After(duration)) => {
                    let word = if timeout.label.starts_with("every") {
                        "every"
                    } else {
                        "after"
                    };
                    Some(format!("{word} {}", humantime::format_duration(duration)))
                }
                (_, Deadline::At(moment)) => Some(format!("at {moment}")),
                (_, Deadline::Never) => None,
            }
        })
    }
}
