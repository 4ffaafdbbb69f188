//! How one source's commands reach the application.

use std::cell::OnceCell;
use std::fmt::Debug;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::watched::Watched;
use super::world::World;
use crate::engine::command::Operation;
use crate::store::DocumentId;
use crate::testing::fallible::Fallible;
use crate::testing::search::command::{DrawnCommand, Identity};
use crate::testing::search::reply::{ReplyKind, TaskReply};
use crate::{EventOf, Workflow};

/// The source of the keys that the kit itself fires and creates with.
pub(super) const KEY_SOURCE: &str = "onceflow::testing";

/// The id of a document that may be created later than the route to it.
pub(super) type FutureId = Rc<OnceCell<crate::Result<DocumentId>>>;

/// A command on its way to one process.
pub(super) struct Envelope<'a, A> {
    pub world: &'a World<A>,
    pub command: &'a DrawnCommand,
    pub key: &'a str,
    pub watched: &'a [Rc<dyn Watched>],
}

pub(super) type Sender<A> = Box<dyn for<'a> Fn(Envelope<'a, A>) -> LocalBoxFuture<'a, TaskReply>>;

type Identify<A> = Box<dyn Fn(&World<A>, &DrawnCommand) -> Option<Identity>>;

pub(super) struct Recipient<A> {
    pub send: Sender<A>,
    pub identify: Identify<A>,
    pub document: Option<(Rc<dyn Watched>, FutureId)>,
}

impl<A> Recipient<A> {
    pub fn document(&self) -> Option<(&dyn Watched, &DocumentId)> {
        let (watched, id) = self.document.as_ref()?;
        Some((&**watched, id.get()?.as_ref().ok()?))
    }
}

/// Fires each event at the document.
pub(super) fn firing<A: 'static, W: Workflow>(id: FutureId) -> Sender<A>
where
    EventOf<W>: Clone,
{
    Box::new(move |envelope| {
        let id = id.get().cloned().expect("documents are created first");
        Box::pin(async move {
            let documents = match envelope.world.documents::<W>() {
                Ok(documents) => documents,
                Err(error) => return TaskReply::new(ReplyKind::Broken, error.to_string()),
            };
            let mut fire = documents.command(id, Operation::Event(envelope.command.value()));
            fire.options.version = envelope.command.version;
            TaskReply::of_fired(&fire.key(KEY_SOURCE, envelope.key).await)
        })
    })
}

/// Passes each command to a handler of the user's.
pub(super) fn calling<A: 'static, T: Clone + 'static, R: Debug + 'static>(
    handler: impl AsyncFn(&World<A>, String, T) -> Fallible<R> + 'static,
) -> Sender<A> {
    let handler = Rc::new(handler);
    Box::new(move |envelope| {
        let handler = handler.clone();
        Box::pin(async move {
            match handler(
                envelope.world,
                envelope.key.into(),
                envelope.command.value(),
            )
            .await
            {
                Ok(value) => envelope
                    .watched
                    .iter()
                    .find_map(|watched| watched.reply(&value))
                    .unwrap_or_else(|| TaskReply::new(ReplyKind::Final, format!("{value:?}"))),
                Err(error) => TaskReply::of_handler_error(&*error),
            }
        })
    })
}
