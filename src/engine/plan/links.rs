//! Follows a step's links.

use std::sync::Arc;

use sea_orm::sea_query::IntoValueTuple;
use sea_orm::{EntityTrait, IdenStatic, PrimaryKeyTrait};

use super::rows::Access;
use super::{Plan, Stop};
use crate::engine::command::{Command, Operation, Options, Origin};
use crate::engine::create::Create;
use crate::engine::request::Answer;
use crate::engine::{ActiveOf, Engine, EventOf, IdOf, Workflow, document_id};
use crate::store::changes::{Role, RowChange};
use crate::store::documents::position;
use crate::store::rows::{checked_amount, largest, overflow};
use crate::store::{DocumentId, whole_number};
use crate::tx::EncodedMetadata;
use crate::{Error, Result};

/// Adds a change to another row to a plan, or gives the reason to refuse the step that has it.
pub(crate) struct Link<Refusal>(Box<Follow<Refusal>>);

type Follow<Refusal> =
    dyn FnOnce(&mut Plan, &Arc<EncodedMetadata>) -> Result<Option<Refusal>, Stop> + Send + Sync;

impl<Refusal: Send + Sync + 'static> Link<Refusal> {
    pub fn fire<W: Workflow>(id: IdOf<W>, event: EventOf<W>, is_optional: bool) -> Self {
        let document = document_id::<W>(id);
        Self(Box::new(move |plan, metadata| {
            let options = Options {
                origin: Origin::Link(metadata.clone()),
                ..Options::default()
            };
            let engine = Engine::<W>::of(plan.registry)?;
            let command = Command::new(
                engine,
                plan.limits,
                document?,
                Operation::Event(event),
                options,
            )?;
            let event = command.action.name();
            plan.ask_for(&command);
            let judged = plan.command(&Arc::new(command))?;
            let outcome = judged.outcome.kind();
            if !is_optional && !judged.lets_work_go_on() {
                return Err(Error::Unspent {
                    workflow: W::NAME,
                    outcome,
                }
                .into());
            }
            plan.linked.push((W::NAME, event, outcome));
            Ok(None)
        }))
    }

    pub fn create<W: Workflow>(row: ActiveOf<W>) -> Self {
        Self(Box::new(move |plan, metadata| {
            let create = Create::new(Engine::<W>::of(plan.registry)?, None, row, metadata.clone())?;
            match plan.create(&create)? {
                Answer::Refused(error) => Err(error.into()),
                _ => Ok(None),
            }
        }))
    }

    /// A `take` if it has a refusal for falling short, and otherwise a `give`.
    pub fn count<E: EntityTrait<Model: Sync + 'static>>(
        id: <E::PrimaryKey as PrimaryKeyTrait>::ValueType,
        column: E::Column,
        amount: impl TryInto<i64>,
        if_short: Option<Refusal>,
    ) -> Self {
        let (id, amount) = (
            DocumentId::new(id.into_value_tuple()),
            checked_amount(amount),
        );
        let (at, name, most) = (position(column), column.as_str(), largest(column));
        Self(Box::new(move |plan, _| {
            let (table, amount, most) = (plan.registry.table::<E>()?, amount?, most?);
            plan.uses_take_or_give = true;
            let found = plan.row(&table, &id?, Access::Counter)?;
            let found = found.ok_or(Error::RowMissing { table: table.name })?;
            let before = found.row.map_err(|unreadable| unreadable.error.clone())?;
            let held = whole_number(&before.value(at));
            let change = match if_short {
                _ if amount == 0 => return Ok(None),
                Some(refusal) if held.is_none_or(|held| held < amount.into()) => {
                    return Ok(Some(refusal));
                }
                Some(_) => -amount,
                None => amount,
            };
            let sum = held.and_then(|held| i64::try_from(held + i128::from(change)).ok());
            let after = sum
                .filter(|sum| *sum <= most)
                .and_then(|sum| before.with_number(at, sum));
            let after = after.ok_or_else(|| overflow(name))?;
            let cells = vec![(Role::Add, at, change.into())];
            plan.change_row(
                RowChange {
                    table,
                    id: found.id,
                    before,
                    cells,
                },
                after,
                None,
            );
            Ok(None)
        }))
    }
}

impl Plan<'_> {
    /// Follows the links of a step of this workflow and document, and gives the first refusal.
    pub(super) fn follow<Refusal>(
        &mut self,
        step: (&'static str, Arc<str>),
        links: Vec<Link<Refusal>>,
        metadata: &Arc<EncodedMetadata>,
    ) -> Result<Option<Refusal>, Stop> {
        if links.is_empty() {
            return Ok(None);
        }
        self.request.links_followed += links.len();
        Error::check_limit(
            "the links of one command",
            self.request.links_followed,
            0,
            self.limits.links,
        )?;
        let depth = self.running.len();
        Error::check_limit(
            "the depth of linked commands",
            depth + 1,
            0,
            self.limits.nesting,
        )?;
        self.running.push(step);
        let mut result = Ok(None);
        for Link(follow) in links {
            let followed = follow(self, metadata);
            self.running.truncate(depth + 1);
            // Once a link has stopped for a read, the later ones still run, so that their rows are
            // read in the same wave. Their results are ignored, because the whole request will be
            // judged again.
            if !matches!(result, Err(Stop::Unread)) {
                result = followed;
            }
            if !matches!(result, Ok(None) | Err(Stop::Unread)) {
                break;
            }
        }
        self.running.truncate(depth);
        result
    }

    /// Fails if a step of this document is already running, further up the chain of links.
    pub(super) fn refuse_cycle(&self, workflow: &'static str, document: &Arc<str>) -> Result<()> {
        let is_this = |(name, id): &(&str, Arc<str>)| *name == workflow && id == document;
        let Some(first) = self.running.iter().position(is_this) else {
            return Ok(());
        };
        let steps = self.running[first..]
            .iter()
            .map(|(name, id)| format!("`{name}` `{id}` → "));
        Err(Error::Misuse(format!(
            "the rules of `{workflow}` `{document}` led to another command for that same document, \
             in the cycle {}`{workflow}` `{document}`; decide it in one transition, or emit an \
             effect that sends the second",
            steps.collect::<String>()
        )))
    }
}
