//! Translates between a workflow's types and what its columns and receipts hold. Pure.

use std::sync::Arc;

use sea_orm::prelude::{TimeDateTime, TimeDateTimeWithTimeZone};
use sea_orm::sea_query::ArrayType;
use sea_orm::{IdenStatic, Iterable, ModelTrait, PrimaryKeyToColumn, Value};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{ColumnOf, Outcome, OutcomeOf, RowOf, Workflow};
use crate::machine::{OutcomeKind, StateMachine};
use crate::store::changes::Role;
use crate::store::documents::{integer, position};
use crate::store::outbox::ChannelQueue;
use crate::store::receipts::Stored;
use crate::store::value_text;
use crate::tx::once;
use crate::{Error, Result, Time, json};

pub(crate) struct Binding<W: Workflow> {
    pub workflow: W,
    /// The default channel, the named ones, and then those of the subscribers.
    pub channels: Vec<Arc<ChannelQueue>>,
    /// The state column's value for each state, as text.
    stored_states: Vec<String>,
    /// Each column, and whether `decide` must leave it alone.
    columns: Vec<(ColumnOf<W>, bool)>,
}

/// A command's result in its receipt.
#[derive(Serialize, Deserialize)]
struct StoredOutcome {
    outcome: OutcomeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    uncertain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Box<RawValue>>,
}

pub(super) fn misuse<W: Workflow>(what: impl std::fmt::Display) -> Error {
    Error::Misuse(format!("workflow `{}`: {what}", W::NAME))
}

impl<W: Workflow> Binding<W> {
    pub fn new(workflow: W) -> Result<Self> {
        Error::check_limit("the bytes of a workflow's NAME", W::NAME.len(), 1, 64)?;
        let stored_states: Option<Vec<_>> = W::State::STATES
            .iter()
            .map(|&state| value_text(&state.into()))
            .collect();
        let stored_states = stored_states
            .ok_or_else(|| misuse::<W>("its states must be stored as text or integers"))?;
        for (index, stored) in stored_states.iter().enumerate() {
            Error::check_limit("the bytes of a stored state", stored.len(), 0, 255)?;
            if stored_states[..index].contains(stored) {
                return Err(misuse::<W>(format!(
                    "two of its states are stored as {stored:?}"
                )));
            }
        }
        if RowOf::<W>::get_value_type(W::STATE) != W::State::INITIAL.into().array_type() {
            return Err(misuse::<W>(format!(
                "its STATE column `{}` does not hold its `State`",
                W::STATE.as_str()
            )));
        }
        if W::VERSION.is_some_and(|column| integer::<W::Entity>(column, 0).is_none()) {
            return Err(misuse::<W>("its VERSION column must be an integer"));
        }
        if W::UPDATED_AT.is_some_and(|column| time_value::<W>(column, Time::UNIX_EPOCH).is_none()) {
            return Err(misuse::<W>(
                "its UPDATED_AT column must be a date-time; set any other type in `decide`",
            ));
        }

        super::deadlines::check_columns::<W>()?;

        let key = <W::Entity as sea_orm::EntityTrait>::PrimaryKey::iter()
            .map(PrimaryKeyToColumn::into_column);
        let reserved: Vec<_> = key
            .chain([W::STATE])
            .chain(W::VERSION)
            .map(position)
            .collect();
        let columns = ColumnOf::<W>::iter()
            .enumerate()
            .map(|(at, column)| (column, reserved.contains(&at)));
        Ok(Self {
            workflow,
            channels: super::channels::declared::<W>()?,
            stored_states,
            columns: columns.collect(),
        })
    }

    pub fn stored(&self, state: W::State) -> &str {
        &self.stored_states[state.state_index()]
    }

    pub fn state(&self, stored: &str) -> Option<W::State> {
        let index = self
            .stored_states
            .iter()
            .position(|known| known == stored)?;
        Some(W::State::STATES[index])
    }

    pub fn known_state(&self, stored: &str) -> Result<W::State> {
        let unknown = || {
            Error::Encoding(format!(
                "workflow `{}` does not know the stored state {stored:?}",
                W::NAME
            ))
        };
        self.state(stored).ok_or_else(unknown)
    }

    /// A NULL version counts as 0.
    pub fn version(&self, row: &RowOf<W>) -> Option<i64> {
        let text = value_text(&row.get(W::VERSION?));
        Some(text.map_or(0, |text| text.parse().unwrap_or(i64::MAX)))
    }

    pub fn owner(&self, row: &RowOf<W>) -> Option<String> {
        value_text(&row.get(W::OWNER?))
    }

    /// Finishes the draft of a row that moves from `before` into `state`.
    pub fn enter(
        &self,
        before: &RowOf<W>,
        draft: &mut RowOf<W>,
        state: W::State,
        now: Time,
    ) -> Result<()> {
        let mut reserved = self
            .columns
            .iter()
            .filter(|(_, reserved)| *reserved)
            .map(|&(column, _)| column);
        if let Some(column) = reserved.find(|&column| before.get(column) != draft.get(column)) {
            let remedy = "which only onceflow may; pick a state with `Step::to`";
            return Err(misuse::<W>(format!(
                "`decide` changed `{}`, {remedy}",
                column.as_str()
            )));
        }
        draft.try_set(W::STATE, state.into())?;
        if let Some((column, version)) = W::VERSION.zip(self.version(before)) {
            let next = version
                .checked_add(1)
                .and_then(|next| integer::<W::Entity>(column, next));
            let full = || {
                misuse::<W>(format!(
                    "version {version} is the last that `{}` can hold",
                    column.as_str()
                ))
            };
            draft.try_set(column, next.ok_or_else(full)?)?;
        }
        if let Some((column, value)) = self.updated_at(now) {
            draft.try_set(column, value)?;
        }
        Ok(())
    }

    pub fn updated_at(&self, now: Time) -> Option<(ColumnOf<W>, Value)> {
        W::UPDATED_AT.and_then(|column| Some((column, time_value::<W>(column, now)?)))
    }

    /// Whether the column at this position is the state, the version or a part of the primary key.
    pub fn is_reserved(&self, position: usize) -> bool {
        self.columns[position].1
    }

    /// What the guarded update of one transition checks and writes.
    pub fn changed_cells(&self, before: &RowOf<W>, after: &RowOf<W>) -> Vec<(Role, usize, Value)> {
        let state = position(W::STATE);
        let mut cells = vec![
            (Role::Guard, state, before.get(W::STATE)),
            (Role::Set, state, after.get(W::STATE)),
        ];
        cells.extend(W::VERSION.map(|column| (Role::Add, position(column), 1_i64.into())));
        let clock = W::UPDATED_AT.map(position);
        for (at, &(column, is_reserved)) in self.columns.iter().enumerate() {
            let value = (!is_reserved).then(|| after.get(column));
            // `UPDATED_AT` is written even if it has not changed, so that every transition sets the
            // same columns and a batch can share one UPDATE.
            let value = value.filter(|value| clock == Some(at) || *value != before.get(column));
            cells.extend(value.map(|value| (Role::Set, at, value)));
        }
        cells
    }

    pub fn encode_outcome(&self, outcome: &OutcomeOf<W>, limit: usize) -> Result<String> {
        const WHAT: &str = "the bytes of a stored result";
        let mut stored = StoredOutcome {
            outcome: outcome.kind(),
            from: None,
            state: outcome
                .state()
                .map(|state| self.stored(state).to_owned())
                .unwrap_or_default(),
            version: outcome.version(),
            uncertain: matches!(
                outcome,
                Outcome::TooLate {
                    uncertain: true,
                    ..
                }
            ),
            reason: None,
        };
        match outcome {
            Outcome::Applied { from, .. } => stored.from = Some(self.stored(*from).to_owned()),
            Outcome::Refused { reason, .. } => {
                stored.reason = RawValue::from_string(json::to_string(WHAT, reason, limit)?).ok();
            }
            _ => {}
        }
        json::to_string(WHAT, &stored, usize::MAX)
    }

    pub fn replay(&self, receipt: &Stored) -> Result<OutcomeOf<W>> {
        let StoredOutcome {
            outcome,
            from,
            state,
            version,
            uncertain,
            reason,
        } = once::decode_result(receipt)?;
        let (state, is_replay) = (self.known_state(&state)?, true);
        Ok(match (outcome, from) {
            (OutcomeKind::Applied, Some(from)) => Outcome::Applied {
                from: self.known_state(&from)?,
                state,
                version,
                is_replay,
            },
            (OutcomeKind::AlreadyDone, _) => Outcome::AlreadyDone {
                state,
                version,
                is_replay,
            },
            (OutcomeKind::TooLate, _) => Outcome::TooLate {
                state,
                version,
                uncertain,
                is_replay,
            },
            (OutcomeKind::Refused, _) => {
                let reason = reason.as_deref().map_or("null", RawValue::get);
                let reason = json::from_str("the refusal stored for this key", reason)?;
                Outcome::Refused {
                    reason,
                    state,
                    version,
                    is_replay,
                }
            }
            _ => {
                return Err(Error::Encoding(
                    "the result stored for this key is not a final outcome".into(),
                ));
            }
        })
    }
}

fn time_value<W: Workflow>(column: ColumnOf<W>, now: Time) -> Option<Value> {
    let nanos = i128::from(now.timestamp_micros()) * 1000;
    let other = TimeDateTimeWithTimeZone::from_unix_timestamp_nanos(nanos).ok()?;
    Some(match RowOf::<W>::get_value_type(column) {
        ArrayType::ChronoDateTime => now.naive_utc().into(),
        ArrayType::ChronoDateTimeUtc => now.into(),
        ArrayType::ChronoDateTimeLocal => sea_orm::prelude::DateTimeLocal::from(now).into(),
        ArrayType::ChronoDateTimeWithTimeZone => now.fixed_offset().into(),
        ArrayType::TimeDateTime => TimeDateTime::new(other.date(), other.time()).into(),
        ArrayType::TimeDateTimeWithTimeZone => other.into(),
        _ => return None,
    })
}
