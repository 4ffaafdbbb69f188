//! Two workflows whose state columns are in the same row.

use onceflow::{Documents, Never, StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::observe::*;
use crate::support::Db;

on_each_database!(
    two_workflows_on_one_row_see_each_others_writes,
    a_link_can_move_the_other_workflow_of_its_own_row,
    a_step_can_give_to_its_own_row,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "task", event = TaskEvent)]
#[transitions(Work: Open => Open, WorkTwice: Open => Open, Finish: Open => Done)]
pub enum TaskState {
    #[state(initial)]
    Open,
    #[state(terminal)]
    Done,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskEvent {
    Work,
    WorkTwice,
    Finish,
}

entity!(parcel, #[sea_orm(table_name = "parcels")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub packing: super::TaskState,
    pub billing: super::TaskState,
    pub version: i32,
    pub hours: i64,
});

struct Task<const IS_BILLING: bool>;
type Packing = Task<false>;
type Billing = Task<true>;

impl<const IS_BILLING: bool> Workflow for Task<IS_BILLING> {
    const NAME: &'static str = if IS_BILLING { "billing" } else { "packing" };
    type Entity = parcel::Entity;
    type State = TaskState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: parcel::Column = match IS_BILLING {
        true => parcel::Column::Billing,
        false => parcel::Column::Packing,
    };
    const VERSION: Option<parcel::Column> = Some(parcel::Column::Version);

    fn decide(
        &self,
        row: &mut parcel::Model,
        event: &TaskEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        row.hours += 1;
        Ok(match event {
            TaskEvent::WorkTwice => {
                Step::new().give::<parcel::Entity>(row.id, parcel::Column::Hours, 1)
            }
            TaskEvent::Finish if !IS_BILLING => {
                Step::new().fire::<Billing>(row.id, TaskEvent::Finish)
            }
            _ => Step::new(),
        })
    }
}

async fn parcels(db: &Db) -> (Documents<Packing>, Documents<Billing>) {
    db.create_table(parcel::Entity).await;
    db.execute("INSERT INTO parcels VALUES (1, 'open', 'open', 0, 0)")
        .await;
    let flow = &db.flow;
    (flow.register(Task).unwrap(), flow.register(Task).unwrap())
}

async fn stored(db: &Db) -> Vec<String> {
    rows(db, "SELECT packing, billing, version, hours FROM parcels").await
}

async fn two_workflows_on_one_row_see_each_others_writes(db: &Db) {
    let (packing, billing) = parcels(db).await;
    let both = |seq| {
        let pack = packing.fire(1, TaskEvent::Work).key("pack", seq);
        let bill = billing.fire(1, TaskEvent::Work).key("bill", seq);
        [pack.into_future(), bill.into_future()]
    };
    let results = futures_util::future::join_all((0..100).flat_map(both)).await;
    let versions = results.into_iter().map(|result| result.unwrap().version());
    let mut versions: Vec<_> = versions.flatten().collect();
    versions.sort_unstable();
    assert_eq!(versions, (1..=200).collect::<Vec<_>>());
    assert_eq!(stored(db).await, ["open open 200 200"]);
}

async fn a_link_can_move_the_other_workflow_of_its_own_row(db: &Db) {
    let (packing, billing) = parcels(db).await;
    assert_eq!(told(packing.fire(1, TaskEvent::Finish).await), APPLIED);
    assert_eq!(stored(db).await, ["done done 2 2"]);
    assert_eq!(packing.history(1).await.unwrap().len(), 1);
    assert_eq!(billing.history(1).await.unwrap().len(), 1);
}

async fn a_step_can_give_to_its_own_row(db: &Db) {
    let (packing, _) = parcels(db).await;
    let work = |seq| packing.fire(1, TaskEvent::WorkTwice).key("pack", seq);
    let results = packing.fire_all((0..20).map(work)).await;
    assert_eq!(all_told(results), [APPLIED; 20]);
    assert_eq!(stored(db).await, ["open open 20 40"]);
}
