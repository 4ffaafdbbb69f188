//! A registered workflow without its types, which makes the requests that a worker would.

use std::sync::Arc;

use sea_orm::sea_query::Expr;
use sea_orm::{ActiveModelTrait, ColumnTrait, Iterable, TryIntoModel, Value};
use uuid::Uuid;

use crate::engine::Engine;
use crate::engine::command::{Command, Operation, Options, Origin};
use crate::engine::plan::{Judged, ParkedRequest};
use crate::engine::request::{Answer, Request};
use crate::flow::timer_queue::event_of;
use crate::machine::{Graph, OutcomeKind, StateMachine};
use crate::store::documents::{AnyRow, Table, integer};
use crate::store::scratch::GENERATED_IDS;
use crate::store::timers::{StoredTimer, Timers};
use crate::store::{parked, whole_number};
use crate::{ActiveOf, ColumnOf, Error, Limits, Result, RowOf, Workflow, json};

/// Makes the row that an insert of these cells would give, as the `number`th row of its table.
pub(crate) type MakeRow = fn(&Table, Vec<(usize, Value)>, usize) -> Result<Arc<dyn AnyRow>>;

pub(crate) trait AnyWorkflow {
    fn machine(&self) -> (&'static str, &'static Graph);

    /// The machine's name for a stored state.
    fn state_name(&self, stored: &str) -> String;

    /// The command that fires a timer, and whether it is a fact.
    fn timer_command(
        &self,
        document: &str,
        timers: &Timers,
        timer: &StoredTimer,
    ) -> Result<(Arc<dyn Request>, bool)>;

    fn parked_command(&self, entry: &parked::Entry, is_overdue: bool) -> Result<Arc<dyn Request>>;

    fn outcome(&self, answer: Answer) -> OutcomeKind;
}

impl<W: Workflow> AnyWorkflow for Arc<Engine<W>> {
    fn machine(&self) -> (&'static str, &'static Graph) {
        (W::NAME, W::State::graph())
    }

    fn state_name(&self, stored: &str) -> String {
        let state = self.binding.state(stored);
        state.map_or(stored, |state| state.state_name()).to_owned()
    }

    fn timer_command(
        &self,
        document: &str,
        timers: &Timers,
        timer: &StoredTimer,
    ) -> Result<(Arc<dyn Request>, bool)> {
        let event = event_of(self, timers, timer)?;
        let is_fact = self.binding.workflow.occurrence(&event).is_some();
        let kind = timers.kind;
        let seen = timer.clone();
        let action = Operation::Timer { event, kind, seen };
        Ok((
            command(self, document, action, Options::default())?,
            is_fact,
        ))
    }

    fn parked_command(&self, entry: &parked::Entry, is_overdue: bool) -> Result<Arc<dyn Request>> {
        let request: ParkedRequest = json::from_str("a parked command", &entry.request)?;
        let event = Operation::Event(request.event::<W>(&entry.event)?);
        let id = entry.id.clone();
        let options = Options {
            key: request.key.map(Into::into),
            version: request.version,
            origin: Origin::Parked { id, is_overdue },
            ..Options::default()
        };
        command(self, &entry.id.document, event, options)
    }

    fn outcome(&self, answer: Answer) -> OutcomeKind {
        Judged::<W>::of(answer).outcome.kind()
    }
}

pub(crate) fn command<W: Workflow>(
    engine: &Arc<Engine<W>>,
    document: &str,
    action: Operation<W>,
    options: Options,
) -> Result<Arc<dyn Request>> {
    let document = engine.table.decode_id(document)?;
    let limits = Limits::default();
    let command = Command::new(engine.clone(), &limits, document, action, options)?;
    Ok(Arc::new(command))
}

/// A column that is not set gets a generated id if it is the key, or else the entity's default for
/// it, or else its type's.
pub(crate) fn insert<W: Workflow>(
    table: &Table,
    cells: Vec<(usize, Value)>,
    number: usize,
) -> Result<Arc<dyn AnyRow>>
where
    ActiveOf<W>: TryIntoModel<RowOf<W>>,
{
    let mut draft = ActiveOf::<W>::default_values();
    let id = GENERATED_IDS.start + number as i64;
    for (at, column) in ColumnOf::<W>::iter().enumerate() {
        let as_integer = |number| integer::<W::Entity>(column, number);
        let given = cells.iter().find(|cell| cell.0 == at);
        match (given, column.def().get_column_default()) {
            (Some((_, value)), _) => draft.try_set(column, value.clone())?,
            _ if table.key.contains(&at) => {
                let uuid = || Uuid::from_u128(id as u128).into();
                draft.try_set(column, as_integer(id).unwrap_or_else(uuid))?;
            }
            (_, Some(Expr::Value(default))) => {
                let number = whole_number(default).and_then(|number| as_integer(number as i64));
                // A default of another type is left for the database to convert, and here unused.
                _ = draft.try_set(column, number.unwrap_or_else(|| default.clone()));
            }
            _ => {}
        }
    }
    let row = draft.try_into_model().map_err(|error| {
        Error::Misuse(format!(
            "a new `{}` needs a value that only a database could give it: {error}",
            W::NAME
        ))
    });
    Ok(Arc::new(row?))
}
