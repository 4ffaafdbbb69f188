//! What a check sends, and by which way.

use std::cell::OnceCell;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use proptest::strategy::Strategy;
use sea_orm::EntityTrait;

use super::subject::{Command, Letter, Reply, Source, Standing, is_fact};
use super::watched::{Watch, Watched};
use super::{Check, Fallible, World};
use crate::engine::command::Action;
use crate::engine::{EventOf, document_id};
use crate::store::DocumentId;
use crate::{IdOf, Workflow};

/// The id of a document that may be created later than the route to it.
type Address = Rc<OnceCell<crate::Result<DocumentId>>>;

type Sender<A> = Box<
    dyn for<'a> Fn(&'a World<A>, &'a Letter, &'a [Rc<dyn Watched>]) -> LocalBoxFuture<'a, Reply>,
>;

pub(super) struct Route<A> {
    pub send: Sender<A>,
    document: Option<(Rc<dyn Watched>, Address)>,
}

impl<A> Route<A> {
    pub fn document(&self) -> Option<(&dyn Watched, &DocumentId)> {
        let (watched, address) = self.document.as_ref()?;
        Some((&**watched, address.get()?.as_ref().ok()?))
    }
}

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
        let (address, key) = (
            Address::default(),
            ("onceflow::testing", self.sources.len()),
        );
        let created = address.clone();
        let create = async move |world: &World<A>| {
            let documents = world.documents::<W>()?;
            let row = documents.create(key, row.clone()).await?.value;
            _ = created.set(documents.0.engine.table.id_of(&row));
            Ok(())
        };
        let send = fire::<A, W>(address.clone());
        self.given(create)
            .with_walk::<W>(address, true, events, send)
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
        let address = Rc::new(OnceCell::from(document_id::<W>(id)));
        let send = fire::<A, W>(address.clone());
        self.with_walk::<W>(address, true, events, send)
    }

    /// As [`walk`](Self::walk), but each event goes to a handler of yours, as for
    /// [`requests`](Self::requests), which is to fire it.
    pub fn walk_through<W: Workflow, R: Debug + 'static>(
        self,
        id: impl Into<IdOf<W>>,
        events: impl Strategy<Value = EventOf<W>> + 'static,
        handler: impl AsyncFn(&World<A>, String, EventOf<W>) -> Fallible<R> + 'static,
    ) -> Self
    where
        EventOf<W>: Clone + Debug,
    {
        let address = Rc::new(OnceCell::from(document_id::<W>(id)));
        self.with_walk::<W>(address, false, events, call(handler))
    }

    /// Sends requests to any async handler, each with an idempotency key.
    ///
    /// `Ok` is a final reply, which a repeat must return again; replies are compared by their
    /// `Debug` text. After an `Err`, or a watched workflow's outcome that spends no key, a repeat
    /// may do the work.
    pub fn requests<T: Clone + Debug + 'static, R: Debug + 'static>(
        mut self,
        name: &str,
        requests: impl Strategy<Value = T> + 'static,
        handler: impl AsyncFn(&World<A>, String, T) -> Fallible<R> + 'static,
    ) -> Self {
        self.sources.push(Source {
            name: name.to_owned(),
            machine: None,
            is_fired: false,
            commands: requests.prop_map(Command::new).boxed(),
        });
        let (send, document) = (call(handler), None);
        self.routes.push(Route { send, document });
        self
    }

    fn with_walk<W: Workflow>(
        mut self,
        address: Address,
        is_fired: bool,
        events: impl Strategy<Value = EventOf<W>> + 'static,
        send: Sender<A>,
    ) -> Self
    where
        EventOf<W>: Debug,
    {
        let source = Source::of_events::<W::State>(W::NAME, is_fired, events);
        self.sources.push(source);
        let document = Some((Rc::new(Watch::<W>(PhantomData)) as _, address));
        self.routes.push(Route { send, document });
        self.watch::<W>()
    }
}

fn fire<A: 'static, W: Workflow>(address: Address) -> Sender<A>
where
    EventOf<W>: Clone,
{
    Box::new(move |world, letter, _| {
        let id = address.get().cloned().expect("documents are created first");
        Box::pin(async move {
            let documents = match world.documents::<W>() {
                Ok(documents) => documents,
                Err(error) => return Reply::new(Standing::Broken, error.to_string()),
            };
            let event = letter.command.own();
            let is_fact = is_fact(documents.workflow(), &event);
            let mut fire = documents.command(id, Action::Event(event));
            fire.options.version = letter.command.version;
            Reply::of_fired(fire.key("onceflow::testing", &letter.key).await, is_fact)
        })
    })
}

fn call<A: 'static, T: Clone + 'static, R: Debug + 'static>(
    handler: impl AsyncFn(&World<A>, String, T) -> Fallible<R> + 'static,
) -> Sender<A> {
    let handler = Rc::new(handler);
    Box::new(move |world, letter, watched| {
        let handler = handler.clone();
        Box::pin(async move {
            match handler(world, letter.key.clone(), letter.command.own()).await {
                Ok(value) => (watched.iter().find_map(|watched| watched.reply(&value)))
                    .unwrap_or_else(|| Reply::new(Standing::Final, format!("{value:?}"))),
                Err(error) => Reply::new(Standing::Failed, format!("error: {error}")),
            }
        })
    })
}
