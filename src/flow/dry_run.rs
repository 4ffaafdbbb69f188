//! "What can be done now?"

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Documents;
use crate::engine::command::{Command, Operation, Options, Origin};
use crate::engine::{EventOf, Prediction, document_id, predict};
use crate::store::DocumentId;
use crate::tx::{EncodedMetadata, ambient_metadata};
use crate::{Error, IdOf, Metadata, Result, Workflow};

/// Keeps each statement below every database's limit on bound values.
const MOST_COMMANDS: usize = 4096;

/// Commands to judge and not to run, from [`Documents::dry_run`]. They are judged when it is awaited.
#[must_use = "a dry run does nothing until it is awaited"]
pub struct DryRun<W: Workflow> {
    documents: Documents<W>,
    commands: Vec<(Result<DocumentId>, EventOf<W>)>,
    owner: Option<sea_orm::Value>,
    is_for_anyone: bool,
    metadata: Metadata,
}

impl<W: Workflow> Documents<W> {
    /// Says what each command would do if it were the only one sent now, in the order given, so that
    /// a page can show only the buttons that will work. It takes up to 4,096 commands.
    ///
    /// It asks [`allow`](Workflow::allow) and [`decide`](Workflow::decide) and follows links, but
    /// does not run [`apply`](Workflow::apply). It locks and writes nothing. One query reads all the
    /// documents, one their occurrences if any event has one, and one each table that links lead to.
    ///
    /// ```
    /// use my_app::{OrderEvent, Orders};
    /// use onceflow::{Documents, Prediction};
    ///
    /// async fn can_cancel(orders: &Documents<Orders>, id: i64) -> onceflow::Result<bool> {
    ///     let predictions = orders.dry_run([(id, OrderEvent::Cancel)]).await?;
    ///     Ok(matches!(predictions[0], Prediction::Target(_)))
    /// }
    /// ```
    pub fn dry_run<Id: Into<IdOf<W>>>(
        &self,
        commands: impl IntoIterator<Item = (Id, EventOf<W>)>,
    ) -> DryRun<W> {
        let encode = |(id, event): (Id, _)| (document_id::<W>(id), event);
        DryRun::new(self, commands.into_iter().map(encode).collect())
    }
}

impl<W: Workflow> DryRun<W> {
    pub(super) fn new(
        documents: &Documents<W>,
        commands: Vec<(Result<DocumentId>, EventOf<W>)>,
    ) -> Self {
        Self {
            documents: documents.clone(),
            commands,
            owner: None,
            is_for_anyone: false,
            metadata: ambient_metadata(),
        }
    }

    /// Makes every document of another owner `NotFound`. If the workflow has an
    /// [`OWNER`](Workflow::OWNER), a dry run needs this or [`for_anyone`](Self::for_anyone).
    pub fn owner(mut self, owner: impl Into<sea_orm::Value>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// Says that the caller may ask about any owner's documents.
    pub fn for_anyone(mut self) -> Self {
        self.is_for_anyone = true;
        self
    }

    /// Adds an entry to the metadata that [`Workflow::allow`] is given.
    pub fn metadata(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.metadata.insert(name.to_owned(), value.into());
        self
    }

    async fn run(self) -> Result<Vec<Prediction<W::State, W::Refusal>>> {
        if W::OWNER.is_some() && self.owner.is_none() && !self.is_for_anyone {
            return Err(Error::NeedsOwner { workflow: W::NAME });
        }
        let count = self.commands.len();
        Error::check_limit("the commands of a dry run", count, 0, MOST_COMMANDS)?;
        let (engine, context) = (&self.documents.0.engine, &self.documents.0.context);
        let metadata = EncodedMetadata::new(self.metadata, &context.limits)?;
        let mut commands = Vec::with_capacity(count);
        for (document, event) in self.commands {
            let options = Options {
                owner: self.owner.clone(),
                // It is given the origin of a linked command, because that needs no key, and its
                // changes to the plan's cache can be undone.
                origin: Origin::Link(metadata.clone()),
                ..Options::default()
            };
            let (engine, action) = (engine.clone(), Operation::Event(event));
            let command = Command::new(engine, &context.limits, document?, action, options)?;
            commands.push(Arc::new(command));
        }
        predict(context, commands).await
    }
}

impl<W: Workflow> IntoFuture for DryRun<W> {
    type Output = Result<Vec<Prediction<W::State, W::Refusal>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<W: Workflow> std::fmt::Debug for DryRun<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DryRun")
            .field("workflow", &W::NAME)
            .field("commands", &self.commands.len())
            .finish_non_exhaustive()
    }
}
