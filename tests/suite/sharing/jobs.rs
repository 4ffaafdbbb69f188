//! A workflow whose event lists the links for its step to declare.

use onceflow::{StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::bank::{AccountEvent, Accounts, Tellers, account};
use super::shop::{OrderEvent, Orders, Refusal, new_order, product};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "job", event = JobEvent)]
#[transitions(Run: Ready => Ready, Retire: Ready => Retired)]
pub enum JobState {
    #[state(initial)]
    Ready,
    #[state(terminal)]
    Retired,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobEvent {
    Run(Vec<Link>),
    Retire,
}

/// The first field is the id of the row that is linked to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Link {
    Order(i64, OrderEvent),
    OptionalOrder(i64, OrderEvent),
    Account(i64, AccountEvent),
    Teller(i64, AccountEvent),
    Job(i64, Vec<Link>),
    OptionalJob(i64, Vec<Link>),
    /// Creates an order for this many of product 1.
    Place(i64, i32),
    Take(i64, i64),
    Give(i64, i64),
    /// Takes cents from an account, which is also a document.
    Debit(i64, i64),
    Credit(i64, i64),
    /// Not a link: `decide` panics.
    Panic,
}

entity!(job, #[sea_orm(table_name = "jobs")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::JobState,
    pub runs: i64,
});

pub struct Jobs;

impl Workflow for Jobs {
    const NAME: &str = "job";
    type Entity = job::Entity;
    type State = JobState;
    type Refusal = Refusal;
    type Effect = String;
    const STATE: job::Column = job::Column::State;

    fn decide(
        &self,
        row: &mut job::Model,
        event: &JobEvent,
        _: Time,
    ) -> Result<Step<Self>, Refusal> {
        let JobEvent::Run(links) = event else {
            return Ok(Step::new());
        };
        row.runs += 1;
        let step = Step::new().emit(format!("run {}", row.runs));
        Ok(links.iter().cloned().fold(step, declare))
    }
}

fn declare(step: Step<Jobs>, link: Link) -> Step<Jobs> {
    let (stock, cents) = (product::Column::Stock, account::Column::Cents);
    match link {
        Link::Order(id, event) => step.fire::<Orders>(id, event),
        Link::OptionalOrder(id, event) => step.fire_optional::<Orders>(id, event),
        Link::Account(id, event) => step.fire::<Accounts>(id, event),
        Link::Teller(id, event) => step.fire::<Tellers>(id, event),
        Link::Job(id, links) => step.fire::<Jobs>(id, JobEvent::Run(links)),
        Link::OptionalJob(id, links) => step.fire_optional::<Jobs>(id, JobEvent::Run(links)),
        Link::Place(id, quantity) => step.create::<Orders>(new_order(id, 1, quantity)),
        Link::Take(id, amount) => step.take::<product::Entity>(id, stock, amount, Refusal::Short),
        Link::Give(id, amount) => step.give::<product::Entity>(id, stock, amount),
        Link::Debit(id, amount) => step.take::<account::Entity>(id, cents, amount, Refusal::Short),
        Link::Credit(id, amount) => step.give::<account::Entity>(id, cents, amount),
        Link::Panic => panic!("asked to"),
    }
}
