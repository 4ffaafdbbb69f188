//! Judges commands without running them: no transaction, no locks and no writes.

use std::sync::Arc;

use serde::Serialize;

use super::{lock, read, waves};
use crate::engine::command::Command;
use crate::engine::plan::cache::Slot;
use crate::engine::plan::{Hooks, Judged, Plan, Stop};
use crate::engine::request::Request;
use crate::engine::{Outcome, Workflow};
use crate::machine::{StateMachine, Verdict};
use crate::store::Lock;
use crate::tx::Context;
use crate::{Error, Result, Tx};

/// What a command would do if it were sent now, by [`Documents::dry_run`](crate::Documents::dry_run).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Prediction<S, R> {
    /// It would be applied, and take the document to this state.
    Target(S),
    /// A rule would refuse it, for this reason.
    Refused(R),
    /// The document's state has no edge for it, or the document has already had its occurrence.
    NotLegal,
    /// There is no such document, or not for this owner.
    NotFound,
    /// It would fail with an error that has this message, as when a link leads nowhere.
    Fails(String),
}

type PredictionOf<W> = Prediction<<W as Workflow>::State, <W as Workflow>::Refusal>;

/// Each command is judged against what is stored, as if it were the only one.
pub(crate) async fn predict<W: Workflow>(
    context: &Arc<Context>,
    commands: Vec<Arc<Command<W>>>,
) -> Result<Vec<PredictionOf<W>>> {
    let tx = Tx::reading(context).await?;
    let hooks = Hooks::alone(context, true, &[]);
    let mut plan = Plan::new(&context.registry, &context.limits, hooks);
    commands.iter().for_each(|command| plan.ask_for(command));
    let mut predictions: Vec<_> = commands.iter().map(|_| None).collect();
    for _ in 0..waves::most_waves(&context.limits) {
        lock::lock_rows(&tx, &mut plan.cache, Lock::None).await?;
        read::read_the_rest(tx.session(), &mut plan.cache).await?;
        for (prediction, command) in predictions.iter_mut().zip(&commands) {
            if prediction.is_none() {
                *prediction = without_rules(&plan, command).or_else(|| judge(&mut plan, command));
            }
        }
        if predictions.iter().all(Option::is_some) {
            break;
        }
    }
    let endless =
        || Prediction::Fails("its rules link to other rows each time that they run".into());
    let predictions = predictions.into_iter();
    Ok(predictions
        .map(|made| made.unwrap_or_else(endless))
        .collect())
}

/// The answer for a command that no rule would see. The plan would go on to read the document's
/// past, to tell late from early and to park the command, and a dry run needs neither.
fn without_rules<W: Workflow>(plan: &Plan, command: &Command<W>) -> Option<PredictionOf<W>> {
    // The commands' own table is the first that was asked for.
    let Some(Slot::Locked(row)) = plan.cache.tables[0].slot(&command.document.text) else {
        return Some(Prediction::NotFound);
    };
    let (binding, opened) = (&command.engine.binding, command.engine.open(&row.found));
    let is_another_owners = |row| command.owner.is_some() && command.owner != binding.owner(row);
    match opened {
        // The row cannot be read, so its owner cannot be checked. The error might reveal something
        // of another owner's row.
        Err(_) if command.owner.is_some() => Some(Prediction::NotFound),
        Err(error) => Some(Prediction::Fails(error.to_string())),
        Ok((row, _)) if is_another_owners(row) || !binding.workflow.visible(row) => {
            Some(Prediction::NotFound)
        }
        Ok((_, state)) => (state.verdict(command.action.event()?) != Verdict::Legal)
            .then_some(Prediction::NotLegal),
    }
}

/// `None` if the command has asked for something that has to be read first.
fn judge<W: Workflow>(plan: &mut Plan, command: &Arc<Command<W>>) -> Option<PredictionOf<W>> {
    let request: Arc<dyn Request> = command.clone();
    let answer = plan.look_ahead(&request);
    Some(match answer.map(|answer| Judged::<W>::of(answer).outcome) {
        Ok(Outcome::Applied { state, .. }) => Prediction::Target(state),
        Ok(Outcome::Refused { reason, .. }) => Prediction::Refused(reason),
        Ok(_) => Prediction::NotLegal,
        Err(Stop::Unread) => return None,
        Err(Stop::Failed(error)) => match (&error, error.refusal()) {
            (Error::NotAllowed(_), Some(reason)) => Prediction::Refused(reason),
            _ => Prediction::Fails(error.to_string()),
        },
        Err(Stop::Held | Stop::CannotShare(_)) => {
            Prediction::Fails("a linked row appeared while it was being read".into())
        }
    })
}
