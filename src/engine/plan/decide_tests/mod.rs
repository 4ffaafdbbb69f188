//! Every branch of the verdicts and of `decide`, with no database.

#![allow(unnameable_types, reason = "the test machine is no part of the API")]

mod events;
mod timers;

use std::time::Duration;

use sea_orm::{DeriveActiveEnum, EnumIter};

use super::cache::Undecided;
use super::cache::{Memory, Need};
use super::decide::{Decision, Document, decide};
use crate::engine::command::{Command, Operation, Options};
use crate::engine::{Engine, Step, Workflow};
use crate::store::history::{Cause, Tally};
use crate::store::{DocumentId, offline_dialect};
use crate::tx::Registry;
use crate::{Limits, Result, StateMachine, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = Event)]
#[transitions(
    Pay: Created => Paid,
    Remind: Created => Created,
    Expire: Created => Cancelled,
    Cancel: Created | Paid => Cancelled,
    Poll: Paid => Paid,
    Hold: Paid => Held,
    Release: Held => Paid,
    Ship: Paid => Shipped,
    Return: Shipped => Shipped | Returned,
)]
pub enum State {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    #[state(timeout(after = "5m", event = Poll))]
    Paid,
    Held,
    Shipped,
    #[state(terminal)]
    Returned,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Event {
    /// With its occurrence.
    Pay(Option<u8>),
    Remind,
    Expire,
    Cancel,
    Poll,
    Hold,
    Release,
    Ship,
    /// With the target that `decide` is to pick.
    Return(#[serde(skip)] Option<State>),
}

mod order {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub state: super::State,
        pub version: i64,
        pub customer: i64,
        pub is_deleted: bool,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = State;
    type Refusal = ();
    type Effect = String;
    const STATE: order::Column = order::Column::State;
    const VERSION: Option<order::Column> = Some(order::Column::Version);
    const OWNER: Option<order::Column> = Some(order::Column::Customer);

    fn occurrence(&self, event: &Event) -> Option<String> {
        match event {
            Event::Pay(id) => id.map(|id| id.to_string()),
            _ => None,
        }
    }

    fn visible(&self, row: &order::Model) -> bool {
        !row.is_deleted
    }

    fn decide(&self, _: &mut order::Model, event: &Event, _: Time) -> Result<Step<Self>, ()> {
        match *event {
            Event::Pay(Some(FORGED)) => Err(()),
            Event::Pay(_) => Ok(Step::new().emit("receipt".into())),
            Event::Return(Some(target)) => Ok(Step::to(target)),
            _ => Ok(Step::new()),
        }
    }

    fn too_late(&self, _: &order::Model, _: &Event) -> Vec<String> {
        vec!["refund".into()]
    }
}

const FORGED: u8 = 66;
const VERSION: i64 = 3;
const CUSTOMER: i64 = 8;

fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

#[derive(Clone)]
struct Stored {
    row: order::Model,
    memory: Memory,
}

impl Stored {
    fn edges(&mut self) -> &mut Vec<Tally> {
        self.memory.stored_edges.get_or_insert_default()
    }
}

/// A document with no history.
fn document(state: State) -> Stored {
    let row = order::Model {
        id: 1,
        state,
        version: VERSION,
        customer: CUSTOMER,
        is_deleted: false,
    };
    Stored {
        row,
        memory: Memory::default(),
    }
}

/// A document that was created and then took `path`: each an event, `force` or `paid_by_id`, with
/// the state that it led to.
fn after(path: &[(&str, State)]) -> Stored {
    let mut document = document(path.last().map_or(State::INITIAL, |last| last.1));
    let mut from = "";
    for &(event, to) in [("create", State::INITIAL)].iter().chain(path) {
        let (cause, name) = match event {
            "create" => (Cause::Create, ""),
            "force" => (Cause::Force, ""),
            "paid_by_id" => (Cause::Command, "pay"),
            _ => (Cause::Command, event),
        };
        document.edges().push(Tally {
            cause,
            event: name.into(),
            from: std::mem::replace(&mut from, to.state_name()).into(),
            to: to.state_name().into(),
            has_occurrence: event == "paid_by_id",
            times: 1,
        });
    }
    document
}

fn command(action: Operation<Orders>, options: Options) -> Command<Orders> {
    let engine = Engine::register(&Registry::new(offline_dialect()), Orders).unwrap();
    let id = DocumentId::new([1_i64.into()]).unwrap();
    let key = Some(("test", 1).into());
    Command::new(
        engine,
        &Limits::default(),
        id,
        action,
        Options { key, ..options },
    )
    .unwrap()
}

fn try_judge(
    document: &Stored,
    action: Operation<Orders>,
    options: Options,
) -> Result<Decision<Orders>> {
    with_needs(document, &command(action, options)).0
}

/// The decision, and what had to be read for it. Nothing is stored beyond what `document` has.
fn with_needs(
    document: &Stored,
    command: &Command<Orders>,
) -> (Result<Decision<Orders>>, Vec<Need>) {
    let (Stored { row, mut memory }, mut needs) = (document.clone(), Vec::new());
    loop {
        let document = Document {
            row: &row,
            state: row.state,
            memory: &memory,
        };
        match decide(command, &document, Time::UNIX_EPOCH, None) {
            Ok(decision) => return (Ok(decision), needs),
            Err(Undecided::Failed(error)) => return (Err(error), needs),
            Err(Undecided::Needs(need)) => {
                memory.start_empty(&need);
                needs.push(need);
            }
        }
    }
}

fn judge(document: &Stored, action: Operation<Orders>) -> Decision<Orders> {
    try_judge(document, action, Options::default()).unwrap()
}

fn fire(document: &Stored, event: Event) -> Decision<Orders> {
    judge(document, Operation::Event(event))
}
