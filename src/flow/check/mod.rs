//! `Flow::check`: what would go wrong if this version of the application ran on this database.

mod documents;
mod installation;
mod queues;
mod report;

pub use report::{Checkup, Problem, ProblemKind};

use super::{Documents, Flow};
use crate::{Result, Workflow, locked};

impl Flow {
    /// Looks for what would go wrong if this version ran on this database, and gives a remedy for
    /// each [`Problem`]. Call it at start-up or in a deploy pipeline, after every workflow is registered.
    ///
    /// It only reads, and its time is bounded however large the tables are. An error means that it
    /// could not look, as when the database is down.
    ///
    /// ```
    /// async fn is_safe_to_deploy(flow: &onceflow::Flow) -> onceflow::Result<bool> {
    ///     let checkup = flow.check().await?;
    ///     println!("{checkup}");
    ///     Ok(checkup.problems.is_empty())
    /// }
    /// ```
    pub async fn check(&self) -> Result<Checkup> {
        crate::tx::refuse_inside_tx(&self.context)?;
        let mut checkup = Checkup::default();
        if installation::check(&self.context.store, &mut checkup).await? {
            let (names, workflows): (Vec<_>, Vec<_>) =
                locked(&self.workflows).clone().into_iter().unzip();
            for workflow in workflows {
                workflow.check(&mut checkup).await?;
            }
            queues::check_workers(&self.context.reader().await?, &names, &mut checkup).await?;
        }
        Ok(checkup)
    }
}

pub(super) async fn workflow<W: Workflow>(
    documents: &Documents<W>,
    checkup: &mut Checkup,
) -> Result<()> {
    documents::check(&documents.0, checkup).await?;
    queues::check(&documents.0, checkup).await
}
