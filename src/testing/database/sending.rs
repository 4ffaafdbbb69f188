//! The methods that tell a check what to send.

use std::cell::OnceCell;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::rc::Rc;

use proptest::strategy::Strategy;
use sea_orm::EntityTrait;

use super::check::Check;
use super::recipient::{FutureId, KEY_SOURCE, Recipient, Sender, calling, firing};
use super::watched::WatchedWorkflow;
use super::world::World;
use crate::engine::document_id;
use crate::testing::fallible::Fallible;
use crate::testing::search::command::{DrawnCommand, Identity, Source};
use crate::{EventOf, IdOf, Workflow};

impl<A: 'static> Check<A> {
    /// Creates a document that every case starts with, and [`walk`](Self::walk)s it.
    pub fn document<W: Workflow>(
        self,
        row: <W::Entity as EntityTrait>::ActiveModel,
        events: impl Strategy<Value = EventOf<W>> + 'static,
    ) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        let id = FutureId::default();
        let key = (KEY_SOURCE, self.setup.sources.len());
        let created = id.clone();
        let create = async move |world: &World<A>| {
            let documents = world.documents::<W>()?;
            let row = documents.create(key, row.clone()).await?.value;
            _ = created.set(documents.0.engine.table.id_of(&row));
            Ok(())
        };
        self.given(create).with_walk::<W>(id, events, None)
    }

    /// Fires events at a document that [`given`](Self::given) creates: mostly those that are legal
    /// where it stands. Each kind of event is drawn from `events`, whatever its weight there.
    pub fn walk<W: Workflow>(
        self,
        id: impl Into<IdOf<W>>,
        events: impl Strategy<Value = EventOf<W>> + 'static,
    ) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        let id = Rc::new(OnceCell::from(document_id::<W>(id)));
        self.with_walk::<W>(id, events, None)
    }

    /// As [`walk`](Self::walk), but each event goes to a handler of yours, which is to fire it.
    /// The handler's result is read as for [`requests`](Self::requests).
    ///
    /// An event that has an occurrence, or cannot repeat, must change nothing when it comes again
    /// under a second key. One that has an occurrence must have been fired if the reply is final.
    pub fn walk_through<W: Workflow, R: Debug + 'static>(
        self,
        id: impl Into<IdOf<W>>,
        events: impl Strategy<Value = EventOf<W>> + 'static,
        handler: impl AsyncFn(&World<A>, String, EventOf<W>) -> Fallible<R> + 'static,
    ) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        let id = Rc::new(OnceCell::from(document_id::<W>(id)));
        self.with_walk::<W>(id, events, Some(calling(handler)))
    }

    /// Sends requests to any async handler, each with an idempotency key. Under another key, the
    /// same request is a new one.
    ///
    /// `Ok` is a final reply, which a repeat must return again; replies are compared by their
    /// `Debug` text. After an `Err`, or a watched workflow's outcome that spends no key, a repeat
    /// may do the work.
    pub fn requests<T: Clone + Debug + 'static, R: Debug + 'static>(
        self,
        name: &str,
        requests: impl Strategy<Value = T> + 'static,
        handler: impl AsyncFn(&World<A>, String, T) -> Fallible<R> + 'static,
    ) -> Self {
        self.facts(name, requests, |_| None, handler)
    }

    /// As [`requests`](Self::requests), for requests that report something that has happened, such
    /// as a provider's webhooks.
    ///
    /// Requests with the same `occurrence` report one fact, whatever their keys and handlers. Only
    /// the first may change anything, and a new fact must not be taken for an old one.
    pub fn facts<T: Clone + Debug + 'static, R: Debug + 'static>(
        mut self,
        name: &str,
        requests: impl Strategy<Value = T> + 'static,
        occurrence: impl Fn(&T) -> Option<String> + 'static,
        handler: impl AsyncFn(&World<A>, String, T) -> Fallible<R> + 'static,
    ) -> Self {
        self.setup.sources.push(Source {
            name: name.to_owned(),
            machine: None,
            document: String::new(),
            has_handler: true,
            commands: requests.prop_map(DrawnCommand::new).boxed(),
        });
        self.setup.recipients.push(Recipient {
            send: calling(handler),
            identify: Box::new(move |_, command| {
                occurrence(&command.value()).map(Identity::Declared)
            }),
            document: None,
        });
        self
    }

    fn with_walk<W: Workflow>(
        mut self,
        id: FutureId,
        events: impl Strategy<Value = EventOf<W>> + 'static,
        handler: Option<Sender<A>>,
    ) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        let source = Source::of_events::<W::State>(W::NAME, handler.is_some(), events);
        self.setup.sources.push(source);
        self.setup.recipients.push(Recipient {
            send: handler.unwrap_or_else(|| firing::<A, W>(id.clone())),
            document: Some((Rc::new(WatchedWorkflow::<W>(PhantomData)), id.clone())),
            identify: Box::new(move |world, command| {
                let documents = world.documents::<W>().ok()?;
                let id = id.get()?.as_ref().ok()?;
                Identity::of_event(documents.workflow(), &id.text, &command.value())
            }),
        });
        self.watch::<W>()
    }
}
