//! A machine bound to an entity's column, with its business rules.

use std::fmt::Debug;
use std::time::Duration;

use sea_orm::{DbErr, EntityTrait, IntoActiveModel, PrimaryKeyTrait};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::machine::StateMachine;
use crate::{Error, Metadata, Time, Tx};

/// A workflow's row: its entity's `Model`.
pub type RowOf<W> = <<W as Workflow>::Entity as EntityTrait>::Model;

/// The `Column` of a workflow's entity.
pub type ColumnOf<W> = <<W as Workflow>::Entity as EntityTrait>::Column;

/// The primary key of a workflow's entity: one value, or a tuple.
pub type IdOf<W> =
    <<<W as Workflow>::Entity as EntityTrait>::PrimaryKey as PrimaryKeyTrait>::ValueType;

/// The `ActiveModel` of a workflow's entity.
pub type ActiveOf<W> = <<W as Workflow>::Entity as EntityTrait>::ActiveModel;

/// The enum of a workflow's events.
pub type EventOf<W> = <<W as Workflow>::State as StateMachine>::Event;

/// Ties a machine to a state column of your table, and holds the rules for moving its rows. The
/// manual has a [page on workflows](crate::manual::workflows).
///
/// Every method is optional. Any of them may run several times for one command, so its answer must
/// depend only on its arguments. Only `apply` may have side effects, and only through its `Tx`.
///
/// ```
/// use my_app::{OrderEffect, OrderEvent, OrderRefusal, OrderState, order};
/// use onceflow::{Step, Time, Workflow};
///
/// struct Orders;
///
/// impl Workflow for Orders {
///     const NAME: &str = "order";
///     type Entity = order::Entity;
///     type State = OrderState;
///     type Refusal = OrderRefusal;
///     type Effect = OrderEffect;
///     const STATE: order::Column = order::Column::State;
///
///     fn decide(
///         &self,
///         order: &mut order::Model,
///         event: &OrderEvent,
///         _now: Time,
///     ) -> Result<Step<Self>, OrderRefusal> {
///         match *event {
///             OrderEvent::Refund { cents } if cents != order.cents => Err(OrderRefusal::BadAmount),
///             OrderEvent::Refund { cents } => {
///                 Ok(Step::to(OrderState::Refunded).emit(OrderEffect::Refund { cents }))
///             }
///             _ => Ok(Step::new()),
///         }
///     }
/// }
/// ```
pub trait Workflow: Sized + Send + Sync + 'static {
    /// The name under which the history, timers and effects are stored, up to 64 bytes. It must be
    /// unique, and must never change.
    const NAME: &'static str;

    /// The table.
    type Entity: EntityTrait<
            Model: Sync + IntoActiveModel<ActiveOf<Self>> + 'static,
            ActiveModel: Send + Sync + 'static,
        >;
    /// The machine, as the state column stores it.
    type State: StateMachine<Event: Serialize + DeserializeOwned + Send + Sync + 'static>
        + Into<sea_orm::Value>;
    /// Why a rule may say no, or [`Never`].
    type Refusal: Serialize + DeserializeOwned + Debug + Send + Sync + 'static;
    /// Work outside the database, or [`Never`].
    type Effect: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// The state column.
    const STATE: ColumnOf<Self>;
    /// An integer column that every transition raises by one, so that a command can [expect a
    /// version](crate::Fire::expect_version). There is none by default.
    const VERSION: Option<ColumnOf<Self>> = None;
    /// A date-time column that every transition sets from the database's clock. There is none by
    /// default.
    const UPDATED_AT: Option<ColumnOf<Self>> = None;
    /// The column that says whose document it is, to keep callers from moving each other's. With
    /// one, each caller's command has to name an [`owner`](crate::Fire::owner) or be
    /// [`for_anyone`](crate::Fire::for_anyone). There is none by default.
    const OWNER: Option<ColumnOf<Self>> = None;

    /// The names of the channels that [`channel`](Self::channel) may choose, besides the default
    /// channel. There are none by default. A name is 1 to 64 ASCII letters, digits, `_` or `-`, and
    /// is stored, so it must not change.
    const CHANNELS: &'static [&'static str] = &[];
    /// The names of the [subscribers](crate::manual::effects#subscribers) that are told of every
    /// transition, such as a search index. There are none by default. Give each a handler with
    /// [`Workers::subscribe`](crate::Workers::subscribe).
    const SUBSCRIBERS: &'static [&'static str] = &[];

    /// The id of the real thing that the event reports, such as a payment: 1 to 255 bytes. It makes
    /// the event a [fact](crate::manual::facts). By default no event has one.
    ///
    /// A document counts each occurrence once, whichever event reports it. If one id stands for
    /// several things, tell them apart: `format!("capture:{id}")`.
    fn occurrence(&self, _event: &EventOf<Self>) -> Option<String> {
        None
    }

    /// The sender's sequence number or time, for [status
    /// reports](crate::manual::facts#status-reports) that can arrive out of order. A report with a
    /// lower one than the highest that was `Applied` or `AlreadyDone` is `TooLate`: it is recorded,
    /// and changes nothing. By default no event has one, and it is ignored for an event with an
    /// occurrence.
    fn sequence(&self, _event: &EventOf<Self>) -> Option<i64> {
        None
    }

    /// Whether commands can see the row. Use it for soft deletes: a hidden row is `NotFound`. By
    /// default every row is visible.
    fn visible(&self, _row: &RowOf<Self>) -> bool {
        true
    }

    /// Checks who is asking, by the command's metadata, before the event is judged. By default
    /// everyone is allowed. Timeouts and forced moves are not checked.
    ///
    /// An error refuses the command. For a fact it is [`Error::NotAllowed`] instead, and nothing is
    /// recorded or compensated, so the right sender can still report it.
    fn allow(
        &self,
        _row: &RowOf<Self>,
        _event: &EventOf<Self>,
        _metadata: &Metadata,
    ) -> Result<(), Self::Refusal> {
        Ok(())
    }

    /// Judges an event that is legal in the row's state: refuses it, or picks its target, effects
    /// and links. By default it accepts the event, which works only if that has a single target.
    ///
    /// `row` is a copy of the locked row. The columns that you change are written with the
    /// transition, and a refusal discards them.
    fn decide(
        &self,
        _row: &mut RowOf<Self>,
        _event: &EventOf<Self>,
        _now: Time,
    ) -> Result<Step<Self>, Self::Refusal> {
        Ok(Step::new())
    }

    /// Judges a new document: refuses it, or picks its effects and links. It may set columns. By
    /// default it accepts the row as it is.
    ///
    /// It runs before the entity's `before_save` and the insert, so columns that the database fills
    /// in are not set yet.
    fn decide_create(
        &self,
        _row: &mut ActiveOf<Self>,
        _now: Time,
    ) -> Result<Step<Self>, Self::Refusal> {
        Ok(Step::new())
    }

    /// Runs [your own SQL](crate::manual::transactions#your-own-sql-in-a-command), after the
    /// transition and in its transaction. By default it does nothing.
    ///
    /// A command for which this uses `tx` cannot share its transaction with others, so prefer a
    /// [`Step`]'s links where they will do.
    fn apply(
        &self,
        _tx: &Tx,
        _change: Change<'_, Self>,
    ) -> impl Future<Output = Result<(), Abort<Self::Refusal>>> + Send {
        std::future::ready(Ok(()))
    }

    /// The effects that make up for an event that came too late, such as returning a payment for a
    /// cancelled order. Unless you implement [`compensate`](Self::compensate), they also make up
    /// for a fact that is refused. They are emitted once for each occurrence, and once for each
    /// event that has none. There are none by default, so such a fact is listed for a person.
    fn too_late(&self, _row: &RowOf<Self>, _event: &EventOf<Self>) -> Vec<Self::Effect> {
        Vec::new()
    }

    /// What is owed for a late event, or for a fact with this `refusal`. By default that is what
    /// [`too_late`](Self::too_late) gives, and a person is asked if it gives nothing.
    fn compensate(
        &self,
        row: &RowOf<Self>,
        event: &EventOf<Self>,
        _refusal: Option<&Self::Refusal>,
    ) -> Compensation<Self::Effect> {
        match self.too_late(row, event) {
            effects if effects.is_empty() => Compensation::AskAPerson,
            effects => Compensation::Emit(effects),
        }
    }

    /// How long this event stays parked if it is early or finds no document, before it counts as
    /// late: 3 days by default. With `Duration::MAX` it waits for ever. With `None` it is never
    /// parked, and its sender has to retry.
    fn park_for(&self, _event: &EventOf<Self>) -> Option<Duration> {
        Some(Duration::from_hours(3 * 24))
    }

    /// How long a timeout of `state` lasts for this row. Use it to take the duration from your
    /// configuration. By default it is the duration that is `declared` on the machine.
    fn timeout(&self, _row: &RowOf<Self>, _state: Self::State, declared: Duration) -> Duration {
        declared
    }

    /// When the timeout that fires `event` in `state` is due for this row. Use it to leave a timeout
    /// out for some rows, or to work out a moment that no column holds. By default it is what is
    /// `declared`, with a duration as [`timeout`](Self::timeout) gives it.
    fn deadline(
        &self,
        _row: &RowOf<Self>,
        _state: Self::State,
        _event: &EventOf<Self>,
        declared: Deadline,
    ) -> Deadline {
        declared
    }

    /// The part of the event that a retry with the same key must repeat. Use it to leave out data
    /// that changes between retries, such as an attempt count. By default it is all of the event's
    /// data.
    fn fingerprint(&self, _event: &EventOf<Self>) -> Option<serde_json::Value> {
        None
    }

    /// The part of a new row that a retry of its `create` must repeat. By default that is every
    /// column that is set, but for the primary key, the state, the version and date-times.
    fn create_fingerprint(&self, _row: &ActiveOf<Self>) -> Option<serde_json::Value> {
        None
    }

    /// Which of [`CHANNELS`](Self::CHANNELS) carries the effect. By default it is `None`, the
    /// default channel. A document's effects keep their order within a channel, and never wait for
    /// another channel.
    fn channel(&self, _effect: &Self::Effect) -> Option<&'static str> {
        None
    }

    /// Whether the effect goes to a service that cannot deduplicate. Its handler is then called at
    /// most once, and it becomes a dead letter unless that call is known to have succeeded. By
    /// default this is false, and effects are delivered at least once.
    fn at_most_once(&self, _effect: &Self::Effect) -> bool {
        false
    }
}

/// The `Refusal` or `Effect` of a workflow that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::exhaustive_enums, reason = "it has no values")]
pub enum Never {}

/// When a timer is due: the answer of [`Workflow::deadline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// This long after the document entered its state.
    After(Duration),
    /// At this moment. If that has passed, the timer fires at once.
    At(Time),
    /// This row has no such timer.
    Never,
}

/// What is owed for a fact that is late or refused: the answer of [`Workflow::compensate`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compensation<Effect> {
    /// These effects make up for it, such as by returning the money.
    Emit(Vec<Effect>),
    /// Turning it away is the end of the matter, as for a request that only has an id.
    NothingOwed,
    /// It is listed in [`Documents::unsettled`](crate::Documents::unsettled).
    AskAPerson,
}

/// The transition that [`Workflow::apply`] follows.
#[non_exhaustive]
pub struct Change<'a, W: Workflow> {
    /// The event.
    pub event: &'a EventOf<W>,
    /// The state that the document left.
    pub from: W::State,
    /// The state that it entered.
    pub to: W::State,
    /// The row before the transition.
    pub before: &'a RowOf<W>,
    /// The row now.
    pub row: &'a RowOf<W>,
    /// The time that `decide` was given.
    pub now: Time,
}

/// Why [`Workflow::apply`] stopped. Either way the command's writes are undone.
#[derive(Debug, thiserror::Error)]
#[expect(clippy::exhaustive_enums, reason = "callers must handle every case")]
pub enum Abort<R> {
    /// The outcome is `Refused`, and the key is spent.
    #[error("refused: {0}")]
    Refuse(R),
    /// The command fails, and the key stays free.
    #[error(transparent)]
    Fail(#[from] Error),
}

impl<R> From<DbErr> for Abort<R> {
    fn from(error: DbErr) -> Self {
        Self::Fail(error.into())
    }
}

impl<W: Workflow> Debug for Change<'_, W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Change")
            .field("event", &W::State::event_name(self.event))
            .field("from", &self.from)
            .field("to", &self.to)
            .field("now", &self.now)
            .finish_non_exhaustive()
    }
}
