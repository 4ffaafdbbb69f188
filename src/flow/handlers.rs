//! What the application's handlers are given, and how a row of the outbox becomes that.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::Documents;
use crate::engine::channels::StoredTransition;
use crate::engine::command::{Command, Operation, Options, Origin};
use crate::engine::nested::Unattended;
use crate::engine::{Engine, document_id, stored_event};
use crate::store::outbox::Pending;
use crate::store::{DocumentId, clock};
use crate::tx::Context;
use crate::{Cause, Error, EventOf, Failure, IdOf, Metadata, Result, Time, Workflow, json};

/// An effect, as its handler receives it.
///
/// ```
/// use my_app::{OrderEffect, Orders, Provider, send_receipt};
/// use onceflow::{Delivery, Failure};
///
/// async fn handle(provider: &Provider, delivery: Delivery<Orders>) -> Result<(), Failure> {
///     let Delivery { id, document, effect, .. } = delivery;
///     Ok(match effect {
///         OrderEffect::SendReceipt => send_receipt(document).await?,
///         OrderEffect::Refund { cents } => provider.refund(document, cents, id).await?,
///         OrderEffect::ReturnPayment { payment_id } => provider.return_payment(payment_id, id).await?,
///     })
/// }
/// ```
#[non_exhaustive]
pub struct Delivery<W: Workflow> {
    /// The same on every try. Use it as the receiver's idempotency key.
    pub id: Uuid,
    /// The document that emitted it.
    pub document: IdOf<W>,
    /// The effect.
    pub effect: W::Effect,
    /// How many tries are known to have failed. A crash is not counted.
    pub failures: u32,
    /// When it was emitted.
    pub at: Time,
    /// For answering with a command.
    pub next: NextCommand<W>,
}

/// A transition, as a subscriber receives it.
///
/// ```
/// use my_app::{Orders, reindex};
/// use onceflow::{Failure, Notification};
///
/// async fn update_search(moved: Notification<Orders>) -> Result<(), Failure> {
///     Ok(reindex(moved.document, moved.to).await?)
/// }
/// ```
#[non_exhaustive]
pub struct Notification<W: Workflow> {
    /// The same on every try. Use it as the receiver's idempotency key.
    pub id: Uuid,
    /// The document that moved.
    pub document: IdOf<W>,
    /// What moved it.
    pub cause: Cause,
    /// The event, unless the document was created or forced.
    pub event: Option<EventOf<W>>,
    /// The state that it left, unless it was created.
    pub from: Option<W::State>,
    /// The state that it entered.
    pub to: W::State,
    /// Its version afterwards, if the workflow has a `VERSION`.
    pub version: Option<i64>,
    /// Who asked, and why.
    pub metadata: Metadata,
    /// How many tries are known to have failed.
    pub failures: u32,
    /// When it moved.
    pub at: Time,
    /// For answering with a command.
    pub next: NextCommand<W>,
}

/// Lets a handler answer with a command. If the handler then returns `Ok`, the command commits
/// together with the mark that the effect was delivered, so neither can happen without the other.
///
/// The command needs no key or owner. If it is early it is parked, and if it is late it is recorded
/// and compensated. If a rule refuses it and it is not a fact, the effect becomes a dead letter.
///
/// ```
/// use my_app::{OrderEvent, Orders, Provider};
/// use onceflow::{Delivery, Failure};
///
/// async fn charge(provider: &Provider, delivery: Delivery<Orders>) -> Result<(), Failure> {
///     let payment_id = provider.charge(delivery.document, delivery.id).await?;
///     delivery.next.fire(OrderEvent::Pay { payment_id })
/// }
/// ```
pub struct NextCommand<W: Workflow> {
    context: Arc<Context>,
    effect_id: Uuid,
    document: DocumentId,
    sender: oneshot::Sender<Arc<dyn Unattended>>,
    workflow: PhantomData<fn() -> W>,
}

impl<W: Workflow> NextCommand<W> {
    /// Answers with an event for the same document. Return the result from the handler.
    pub fn fire(self, event: EventOf<W>) -> Result<(), Failure> {
        let document = self.document.clone();
        self.send::<W>(Ok(document), event)
            .map_err(Failure::permanent)
    }

    /// As [`fire`](Self::fire), for another document.
    pub fn fire_at<Other: Workflow>(
        self,
        id: impl Into<IdOf<Other>>,
        event: EventOf<Other>,
    ) -> Result<(), Failure> {
        self.send::<Other>(document_id::<Other>(id), event)
            .map_err(Failure::permanent)
    }

    fn send<To: Workflow>(self, document: Result<DocumentId>, event: EventOf<To>) -> Result<()> {
        let options = Options {
            key: Some(("onceflow:answer", self.effect_id).into()),
            metadata: Metadata::from_iter([("answers".into(), self.effect_id.to_string().into())]),
            origin: Origin::CallerWhoParks,
            ..Options::default()
        };
        let (engine, limits) = (
            Engine::<To>::of(&self.context.registry)?,
            &self.context.limits,
        );
        let command = Command::new(engine, limits, document?, Operation::Event(event), options)?;
        let too_late = |_| Error::Misuse("a handler has to answer before it returns".into());
        self.sender.send(Arc::new(command)).map_err(too_late)
    }
}

/// The application's handler for one channel, without its types.
pub(super) trait Receiver: Send + Sync {
    /// Decodes the row, and readies the call without making it.
    fn prepare(&self, pending: &Pending, json: &str, failures: u32) -> Result<Call, Unfit>;
}

pub(super) struct Call {
    pub result: BoxFuture<'static, Result<(), Failure>>,
    pub next_command: oneshot::Receiver<Arc<dyn Unattended>>,
}

/// Why a row is not for this handler.
pub(super) enum Unfit {
    /// The workflow has moved this kind of effect to the channel with this queue.
    Moved(String),
    Unreadable(Error),
}

impl From<Error> for Unfit {
    fn from(error: Error) -> Self {
        Self::Unreadable(error)
    }
}

/// A handler, and how to make what it takes.
pub(super) struct Typed<W: Workflow, Item, H> {
    pub documents: Documents<W>,
    pub channel: Option<&'static str>,
    pub decode: fn(Parts<W>) -> Result<Item, Unfit>,
    pub handler: H,
}

/// What a [`Delivery`] or a [`Notification`] is made from.
pub(super) struct Parts<'a, W: Workflow> {
    engine: &'a Engine<W>,
    channel: Option<&'static str>,
    pending: &'a Pending,
    json: &'a str,
    failures: u32,
    next: NextCommand<W>,
}

impl<W, Item, H, F> Receiver for Typed<W, Item, H>
where
    W: Workflow,
    Item: Send + 'static,
    H: FnOnce(Item) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    fn prepare(&self, pending: &Pending, json: &str, failures: u32) -> Result<Call, Unfit> {
        let ((sender, next_command), runner) = (oneshot::channel(), &self.documents.0);
        let next = NextCommand {
            context: runner.context.clone(),
            effect_id: pending.id,
            document: runner.engine.table.decode_id(&pending.document)?,
            sender,
            workflow: PhantomData,
        };
        let (engine, channel) = (&*runner.engine, self.channel);
        let item = (self.decode)(Parts {
            engine,
            channel,
            pending,
            json,
            failures,
            next,
        })?;
        let handler = self.handler.clone();
        let result = Box::pin(async move { handler(item).await });
        Ok(Call {
            result,
            next_command,
        })
    }
}

pub(super) fn decode_effect<W: Workflow>(stored: &str) -> Result<W::Effect> {
    json::decode_whole("the effect", stored, |text| {
        json::from_str("the effect", text)
    })
}

impl<W: Workflow> Parts<'_, W> {
    pub fn into_delivery(self) -> Result<Delivery<W>, Unfit> {
        let (binding, effect) = (&self.engine.binding, decode_effect::<W>(self.json)?);
        let channel = binding.workflow.channel(&effect);
        if channel != self.channel {
            return Err(Unfit::Moved(binding.channel(channel, false)?.queue.clone()));
        }
        Ok(Delivery {
            id: self.pending.id,
            document: super::documents::typed_id::<W>(self.next.document.clone()),
            effect,
            failures: self.failures,
            at: clock::time(self.pending.at_micros),
            next: self.next,
        })
    }

    pub fn into_notification(self) -> Result<Notification<W>, Unfit> {
        let moved = decode_transition(self.engine, self.json)?;
        Ok(Notification {
            id: self.pending.id,
            document: super::documents::typed_id::<W>(self.next.document.clone()),
            cause: moved.stored.cause,
            event: moved.event,
            from: moved.from,
            to: moved.to,
            version: moved.stored.version,
            metadata: json::object_for_listing(moved.stored.metadata.get()),
            failures: self.failures,
            at: clock::time(self.pending.at_micros),
            next: self.next,
        })
    }
}

pub(super) struct DecodedTransition<'a, W: Workflow> {
    stored: StoredTransition<'a>,
    event: Option<EventOf<W>>,
    from: Option<W::State>,
    to: W::State,
}

pub(super) fn decode_transition<'a, W: Workflow>(
    engine: &Engine<W>,
    json: &'a str,
) -> Result<DecodedTransition<'a, W>> {
    let unreadable = |error| Error::Encoding(format!("the transition cannot be decoded: {error}"));
    let stored: StoredTransition = serde_json::from_str(json).map_err(unreadable)?;
    let event_json = stored.json.map_or("null", |json| json.get());
    let event = stored
        .event
        .as_ref()
        .map(|name| stored_event::read::<W>(name, event_json));
    let from = stored
        .from
        .as_ref()
        .map(|state| engine.binding.known_state(state));
    Ok(DecodedTransition {
        event: event.transpose()?,
        from: from.transpose()?,
        to: engine.binding.known_state(&stored.to)?,
        stored,
    })
}

impl<W: Workflow> fmt::Debug for Delivery<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Delivery");
        shown
            .field("id", &self.id)
            .field("document", &self.document)
            .finish_non_exhaustive()
    }
}

impl<W: Workflow> fmt::Debug for Notification<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Notification");
        shown
            .field("document", &self.document)
            .field("from", &self.from)
            .field("to", &self.to);
        shown.finish_non_exhaustive()
    }
}

impl<W: Workflow> fmt::Debug for NextCommand<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NextCommand").field(&self.effect_id).finish()
    }
}
