//! Reading, moving and scheduling a document's timers.

use std::time::Duration;

use super::Documents;
use crate::engine::command::{Operation, Scheduling};
use crate::engine::{Via, document_id};
use crate::machine::{Graph, OutcomeKind, StateMachine};
use crate::store::timers::{TimerKind, Timers};
use crate::store::{Lock, Session, clock, due};
use crate::{Deadline, Error, EventOf, Fire, IdOf, Result, RowOf, Time, Workflow, json};

/// A timeout or a scheduled command that has yet to fire.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Timer {
    /// A scheduled command's name, or a [timeout's](crate::machine::Timeout::name).
    pub name: String,
    /// The stored name of the event that it fires.
    pub event: String,
    /// A scheduled command's event, as serde writes it. A timeout has none.
    pub scheduled: Option<serde_json::Value>,
    /// When it is due.
    pub at: Time,
    /// Why it is a dead letter, if it is one.
    pub error: Option<String>,
}

/// A document's timers in the order in which they fire.
pub(crate) async fn of_document(
    session: &Session,
    workflow: &str,
    document: &str,
) -> Result<Vec<Timer>> {
    let [scheduled, timeouts] = TimerKind::BOTH.map(|kind| kind.queue(workflow));
    let rows = due::find(session, &[&scheduled, &timeouts], &[document], Lock::None).await?;
    let lists = rows.iter().filter_map(|row| Timers::of(row).ok());
    let listed = lists.flat_map(|timers| timers.list).map(|timer| Timer {
        event: timer.event_name().to_owned(),
        scheduled: timer
            .command
            .map(|command| json::for_listing(&command.json)),
        at: clock::time(timer.due_micros),
        name: timer.name,
        error: timer.error,
    });
    let mut timers: Vec<_> = listed.collect();
    timers.sort_by_key(|timer| (timer.at, timer.scheduled.is_none()));
    Ok(timers)
}

impl<W: Workflow> Documents<W> {
    /// A document's timeouts and scheduled commands, in the order in which they fire.
    pub async fn timers(&self, id: impl Into<IdOf<W>>) -> Result<Vec<Timer>> {
        let (id, reader) = (document_id::<W>(id)?, self.0.context.reader().await?);
        let document = self.0.engine.table.as_stored(&reader, id).await?;
        of_document(&reader, W::NAME, &document).await
    }

    /// Sends `event` to a document at the moment `at`, whatever state it is in by then. It takes the
    /// place of any of the document's scheduled commands with the same `name`.
    ///
    /// The outcome is `Applied` once it is stored. Its metadata goes with the event.
    ///
    /// ```
    /// use my_app::{OrderEvent, Orders};
    /// use onceflow::{Documents, Time};
    ///
    /// async fn refund_later(orders: &Documents<Orders>, id: i64, at: Time) -> onceflow::Result<()> {
    ///     orders.schedule(id, "goodwill", at, OrderEvent::Refund { cents: 500 }).await?.applied()?;
    ///     Ok(())
    /// }
    /// ```
    pub fn schedule(
        &self,
        id: impl Into<IdOf<W>>,
        name: impl Into<String>,
        at: Time,
        event: EventOf<W>,
    ) -> Fire<'static, W> {
        self.scheduling(
            id,
            Scheduling {
                name: name.into(),
                command: Some((at, event)),
            },
        )
    }

    /// Cancels a scheduled command. The outcome is `AlreadyDone` if the document has none with this
    /// name, which may be because it has fired.
    pub fn unschedule(&self, id: impl Into<IdOf<W>>, name: impl Into<String>) -> Fire<'static, W> {
        self.scheduling(
            id,
            Scheduling {
                name: name.into(),
                command: None,
            },
        )
    }

    fn scheduling(&self, id: impl Into<IdOf<W>>, scheduling: Scheduling<W>) -> Fire<'static, W> {
        Fire::new(
            Via::Pool(self.0.clone()),
            document_id::<W>(id),
            Operation::Schedule(scheduling),
        )
    }

    /// Makes a [timer](Self::timers) due at another moment. Returns false if the document's state
    /// has no timeout with this name, and the document no scheduled command.
    pub async fn move_timer(&self, id: impl Into<IdOf<W>>, name: &str, to: Time) -> Result<bool> {
        self.set_deadline(id, name, Deadline::At(to), None).await
    }

    /// Moves the deadline of a state's only timeout to `after` from now. Returns false if the
    /// document is not in `state`.
    pub async fn set_timeout(
        &self,
        id: impl Into<IdOf<W>>,
        state: W::State,
        after: Duration,
    ) -> Result<bool> {
        match W::State::graph().timeouts(state.state_index()) {
            [only] => {
                self.set_deadline(id, only.name, Deadline::After(after), Some(state))
                    .await
            }
            [] => Err(Error::Misuse(format!(
                "{state:?} has no `#[state(timeout(…))]` to set"
            ))),
            _ => Err(Error::Misuse(format!(
                "{state:?} has several timeouts; name one to `move_timer`"
            ))),
        }
    }

    async fn set_deadline(
        &self,
        id: impl Into<IdOf<W>>,
        name: &str,
        to: Deadline,
        only_in: Option<W::State>,
    ) -> Result<bool> {
        let action = Operation::MoveTimer {
            name: name.to_owned(),
            to,
            only_in,
        };
        Ok(self.command(document_id::<W>(id), action).await?.kind() == OutcomeKind::Applied)
    }

    /// The machine, to draw with the durations that [`Workflow::timeout`] and [`Workflow::deadline`]
    /// give this row. [`StateMachine::graph`] shows the declared ones.
    pub fn graph_for(&self, row: &RowOf<W>) -> Graph {
        self.0.engine.binding.graph_for(row)
    }
}
