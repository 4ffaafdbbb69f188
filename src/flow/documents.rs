//! The handle for one workflow's documents, and its commands.

use std::sync::Arc;

use sea_orm::sea_query::{FromValueTuple, ValueTuple};

use super::timer_queue::TimerQueue;
use super::waiting::SharedReads;
use crate::engine::command::Operation;
use crate::engine::{ActiveOf, EventOf, Runner, Via, document_id};
use crate::queue::Handler;
use crate::store::outbox::ChannelQueue;
use crate::store::{DocumentId, timers};
use crate::{Fire, IdOf, Key, Once, Result, RowOf, Workflow};

/// The handle for one workflow's rows, from [`Flow::register`](crate::Flow::register). It creates
/// them, sends them commands, and reads their history. Clones share everything, so keep one in your
/// application's state.
///
/// ```
/// use my_app::{OrderEvent, Orders, order};
/// use onceflow::Documents;
///
/// async fn place_and_pay(orders: &Documents<Orders>, row: order::ActiveModel) -> onceflow::Result<()> {
///     let id = orders.create(("customer-7", "basket-1001"), row).await?.value.id;
///     orders.fire(id, OrderEvent::Pay { payment_id: 7 }).key("stripe", "evt_1").await?.applied()?;
///     for transition in orders.history(id).await? {
///         println!("{}: {}", transition.at, transition.to);
///     }
///     Ok(())
/// }
/// ```
pub struct Documents<W: Workflow>(pub(crate) Runner<W>, pub(super) Arc<SharedReads>);

impl<W: Workflow> Documents<W> {
    pub(crate) fn new(runner: Runner<W>) -> Self {
        Self(runner, Arc::default())
    }

    /// Sends an event to one document, when the returned command is awaited. Commands that are
    /// waiting at the same time share a transaction, and each caller gets its outcome after COMMIT.
    pub fn fire(&self, id: impl Into<IdOf<W>>, event: EventOf<W>) -> Fire<'static, W> {
        Fire::new(
            Via::Pool(self.0.clone()),
            document_id::<W>(id),
            Operation::Event(event),
        )
    }

    /// Sets the state directly, bypassing the machine and the rules, if the document is still in
    /// `from`. The history records it, with `who` and `why`, and the new state's timeouts start
    /// from now.
    ///
    /// The outcome is `AlreadyDone` if the document is in `to`, and `VersionChanged` in any other
    /// state.
    pub fn force(
        &self,
        id: impl Into<IdOf<W>>,
        from: W::State,
        to: W::State,
        who: &str,
        why: &str,
    ) -> Fire<'static, W> {
        Fire::new(
            Via::Pool(self.0.clone()),
            document_id::<W>(id),
            Operation::Force { from, to },
        )
        .by_operator(who, why)
    }

    /// Inserts a document in its initial state, once for `key`, such as `(customer, order_number)`.
    ///
    /// A second call with that key and the same content returns the first document, and with other
    /// content it is [`Error::KeyReused`](crate::Error::KeyReused). The primary key and date-times
    /// are not compared, since a retry often makes new ones; see [`Workflow::create_fingerprint`].
    ///
    /// It runs [`Workflow::decide_create`], whose refusal is
    /// [`Error::Refused`](crate::Error::Refused), and the entity's `before_save` and `after_save`.
    /// Creates that wait together share a transaction.
    pub async fn create(&self, key: impl Into<Key>, row: ActiveOf<W>) -> Result<Once<RowOf<W>>> {
        self.0.create(key.into(), row).await
    }

    /// The workflow that was registered.
    pub fn workflow(&self) -> &W {
        &self.0.engine.binding.workflow
    }

    /// One of onceflow's own commands, which act for anyone.
    pub(crate) fn command(
        &self,
        document: Result<DocumentId>,
        action: Operation<W>,
    ) -> Fire<'static, W, true> {
        Fire::new(Via::Pool(self.0.clone()), document, action)
    }

    /// The primary key that a stored document id stands for. One that does not fit the key's type
    /// must not spoil a whole listing, so it is logged with the `entry` that names it, and left out.
    pub(super) fn id_for_listing(
        &self,
        text: &str,
        entry: &dyn std::fmt::Display,
    ) -> Option<IdOf<W>> {
        let id = self.0.engine.table.decode_id(text).ok();
        if id.is_none() {
            tracing::warn!(workflow = W::NAME, document = ?text, %entry, "a listing leaves out an entry whose document id cannot be read");
        }
        id.map(typed_id::<W>)
    }
}

pub(crate) fn typed_id<W: Workflow>(id: DocumentId) -> IdOf<W> {
    let mut values = id.values.into_iter();
    let mut next = || values.next();
    IdOf::<W>::from_value_tuple(match (next(), next(), next(), next()) {
        (Some(a), None, ..) => ValueTuple::One(a),
        (Some(a), Some(b), None, _) => ValueTuple::Two(a, b),
        (Some(a), Some(b), Some(c), None) => ValueTuple::Three(a, b, c),
        (a, b, c, d) => {
            ValueTuple::Many([a, b, c, d].into_iter().flatten().chain(values).collect())
        }
    })
}

#[async_trait::async_trait]
impl<W: Workflow> super::Registered for Documents<W> {
    fn channels(&self) -> &[Arc<ChannelQueue>] {
        &self.0.engine.binding.channels
    }

    fn timer_queue(&self, kind: timers::TimerKind) -> Arc<dyn Handler> {
        let documents = self.clone();
        Arc::new(TimerQueue { documents, kind })
    }

    fn parked(&self) -> Arc<dyn Handler> {
        Arc::new(super::parked::ParkedCommands(self.clone()))
    }

    async fn check(&self, checkup: &mut super::Checkup) -> Result<()> {
        super::check::workflow(self, checkup).await
    }

    async fn prune_history(&self, before_micros: i64) -> Result<u64> {
        super::prune::history(self, before_micros).await
    }
}

impl<W: Workflow> Clone for Documents<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<W: Workflow> std::fmt::Debug for Documents<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Documents").field(&W::NAME).finish()
    }
}
