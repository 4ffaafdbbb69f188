//! What a rule chooses: a target, effects, and links to other rows.

use sea_orm::{EntityTrait, PrimaryKeyTrait};

use super::command::Scheduling;
use super::plan::Link;
use super::{ActiveOf, EventOf, IdOf, Workflow};
use crate::Time;

/// What happens when a rule accepts a command: the target state, and any effects, links and
/// scheduled commands. [`Workflow::decide`] and [`Workflow::decide_create`] return one.
///
/// A [link](crate::manual::links) is a change to another row. A command and all that it links to
/// commit together or not at all. Links are followed in the order given, and each sees the rows
/// that the earlier ones changed. None can reach a row that the same command creates, or see what
/// an `apply` writes.
///
/// ```
/// use my_app::{OrderEffect, OrderState, Orders, order, product};
/// use onceflow::Step;
///
/// fn refund_and_restock(order: &order::Model) -> Step<Orders> {
///     Step::to(OrderState::Refunded)
///         .emit(OrderEffect::Refund { cents: order.cents })
///         .give::<product::Entity>(order.product_id, product::Column::Stock, order.quantity)
/// }
/// ```
#[must_use]
pub struct Step<W: Workflow> {
    pub(super) target: Option<W::State>,
    pub(super) effects: Vec<W::Effect>,
    pub(super) links: Vec<Link<W::Refusal>>,
    pub(super) schedulings: Vec<Scheduling<W>>,
}

impl<W: Workflow> Step<W> {
    /// Makes the transition, for an event that has only one target from this state.
    pub fn new() -> Self {
        Self {
            target: None,
            effects: Vec::new(),
            links: Vec::new(),
            schedulings: Vec::new(),
        }
    }

    /// Makes the transition to `target`, for an event that has several.
    pub fn to(target: W::State) -> Self {
        Self {
            target: Some(target),
            ..Self::new()
        }
    }

    /// Writes an effect to the outbox with the transition.
    pub fn emit(mut self, effect: W::Effect) -> Self {
        self.effects.push(effect);
        self
    }

    /// Sends `event` to this document at the moment `at`, whatever state it is in by then. It takes
    /// the place of any scheduled command with the same `name`, and inherits this command's metadata.
    pub fn schedule(mut self, name: impl Into<String>, at: Time, event: EventOf<W>) -> Self {
        self.schedulings.push(Scheduling {
            name: name.into(),
            command: Some((at, event)),
        });
        self
    }

    /// Cancels this document's scheduled command with this name, if there is one.
    pub fn unschedule(mut self, name: impl Into<String>) -> Self {
        self.schedulings.push(Scheduling {
            name: name.into(),
            command: None,
        });
        self
    }

    /// Sends an event to another document, whose own workflow judges it. It needs no key or owner.
    ///
    /// This command goes on if the event is applied, already done or compensated, or is listed
    /// because the other document's past is uncertain. Any other outcome fails this command with
    /// [`Error::Unspent`](crate::Error::Unspent), and leaves its key free.
    pub fn fire<Other: Workflow>(self, id: impl Into<IdOf<Other>>, event: EventOf<Other>) -> Self {
        self.link(Link::fire::<Other>(id.into(), event, false))
    }

    /// As [`fire`](Self::fire), and this command goes on whatever the outcome. A fact that is early
    /// or finds no document is parked.
    pub fn fire_optional<Other: Workflow>(
        self,
        id: impl Into<IdOf<Other>>,
        event: EventOf<Other>,
    ) -> Self {
        self.link(Link::fire::<Other>(id.into(), event, true))
    }

    /// Creates another document. If its [`decide_create`](Workflow::decide_create) refuses, this
    /// command fails with [`Error::Refused`](crate::Error::Refused).
    pub fn create<Other: Workflow>(self, row: ActiveOf<Other>) -> Self {
        self.link(Link::create::<Other>(row))
    }

    /// Subtracts `amount` from an integer column, such as stock or a balance. If less remains, this
    /// command is refused with `if_short`.
    ///
    /// A row that does not exist is [`Error::RowMissing`](crate::Error::RowMissing), and a negative
    /// amount is [`Error::Amount`](crate::Error::Amount).
    pub fn take<E: EntityTrait<Model: Sync + 'static>>(
        self,
        id: impl Into<<E::PrimaryKey as PrimaryKeyTrait>::ValueType>,
        column: E::Column,
        amount: impl TryInto<i64>,
        if_short: W::Refusal,
    ) -> Self {
        self.link(Link::count::<E>(id.into(), column, amount, Some(if_short)))
    }

    /// Adds `amount` to an integer column. It fails as [`take`](Self::take) does, and also if the
    /// column is NULL or cannot hold the sum.
    pub fn give<E: EntityTrait<Model: Sync + 'static>>(
        self,
        id: impl Into<<E::PrimaryKey as PrimaryKeyTrait>::ValueType>,
        column: E::Column,
        amount: impl TryInto<i64>,
    ) -> Self {
        self.link(Link::count::<E>(id.into(), column, amount, None))
    }

    fn link(mut self, link: Link<W::Refusal>) -> Self {
        self.links.push(link);
        self
    }
}

impl<W: Workflow> Default for Step<W> {
    fn default() -> Self {
        Self::new()
    }
}

impl<W: Workflow> std::fmt::Debug for Step<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step")
            .field("target", &self.target)
            .field("effects", &self.effects.len())
            .field("links", &self.links.len())
            .finish()
    }
}
