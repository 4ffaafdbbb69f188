//! Status reports that come out of order.

use futures_util::future::join_all;
use onceflow::OutcomeKind::{self, *};
use onceflow::{Never, StateMachine, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use self::Report::*;
use super::desk::*;
use crate::support::Db;

on_each_database!(
    a_report_with_a_lower_sequence_changes_nothing,
    reports_in_any_order_end_where_the_highest_says,
    a_report_that_was_turned_away_does_not_raise_the_sequence,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "subscription", event = Report)]
#[transitions(Pause: Active => Paused, Resume: Paused => Active, End: Paused => Ended)]
pub enum Status {
    #[state(initial)]
    Active,
    Paused,
    #[state(terminal)]
    Ended,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Report {
    Pause(i64),
    Resume(i64),
    End(i64),
}

entity!(subscription, #[sea_orm(table_name = "subscriptions")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::Status,
});

struct Subscriptions;

impl Workflow for Subscriptions {
    const NAME: &str = "subscription";
    type Entity = subscription::Entity;
    type State = Status;
    type Refusal = Never;
    type Effect = String;
    const STATE: subscription::Column = subscription::Column::State;

    fn sequence(
        &self,
        &(Pause(sequence) | Resume(sequence) | End(sequence)): &Report,
    ) -> Option<i64> {
        Some(sequence)
    }

    fn too_late(&self, _: &subscription::Model, report: &Report) -> Vec<String> {
        vec![format!("{report:?}")]
    }
}

async fn subscribe(db: &Db, count: i64) -> Desk<Subscriptions> {
    db.create_table(subscription::Entity).await;
    let desk = Desk::on(db.flow.clone(), Subscriptions);
    for id in 0..count {
        let row = subscription::ActiveModel {
            id: Set(id),
            ..Default::default()
        };
        desk.documents.create(("subscribe", id), row).await.unwrap();
    }
    desk
}

async fn tell(desk: &Desk<Subscriptions>, id: i64, report: Report) -> OutcomeKind {
    desk.documents
        .fire(id, report)
        .key("billing", fresh())
        .await
        .unwrap()
        .kind()
}

async fn a_report_with_a_lower_sequence_changes_nothing(db: &Db) {
    let desk = subscribe(db, 2).await;
    assert_eq!(tell(&desk, 0, Resume(7)).await, AlreadyDone);
    desk.prune().await;

    let desk = Desk::on(db.process().await, Subscriptions);
    assert_eq!(tell(&desk, 0, Pause(6)).await, TooLate);
    assert_eq!(tell(&desk, 0, Resume(7)).await, AlreadyDone);
    assert_eq!(desk.row(0).await.state, Status::Active);
    let records = desk.documents.untimely_of(0).await.unwrap();
    assert_eq!(
        records
            .iter()
            .map(|record| (&*record.event, record.outcome))
            .collect::<Vec<_>>(),
        [("pause", TooLate)]
    );

    assert_eq!(
        tell(&desk, 1, Pause(6)).await,
        Applied,
        "each document has its own"
    );
    assert_eq!(tell(&desk, 0, Pause(10)).await, Applied);
    assert_eq!(tell(&desk, 0, Resume(9)).await, TooLate);
    assert_eq!(
        (desk.effects(0).await, desk.listed().await),
        (vec![], vec![])
    );
}

async fn reports_in_any_order_end_where_the_highest_says(db: &Db) {
    let desks = [
        subscribe(db, 40).await,
        Desk::on(db.process().await, Subscriptions),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for id in 0..40 {
        let (last, status) = [
            (Pause(i64::MAX), Status::Paused),
            (Resume(i64::MAX), Status::Active),
        ][id as usize % 2];
        let mut reports = [
            Pause(i64::MIN),
            Resume(-1),
            Pause(0),
            Resume(9),
            Pause(10),
            last,
        ]
        .repeat(2);
        random.shuffle(&mut reports);
        let sends = reports.iter().zip(desks.iter().cycle());
        let sends = sends.map(|(&report, desk)| tell(desk, id, report));
        // Half of the documents get theirs in turn, and half all at once.
        if id < 20 {
            for send in sends {
                send.await;
            }
        } else {
            join_all(sends).await;
        }
        assert_eq!(desks[0].row(id).await.state, status, "{reports:?}");
    }
}

async fn a_report_that_was_turned_away_does_not_raise_the_sequence(db: &Db) {
    let desk = subscribe(db, 1).await;
    assert_eq!(tell(&desk, 0, End(9)).await, TooEarly);
    assert_eq!(tell(&desk, 0, Pause(8)).await, Applied);
    assert_eq!(tell(&desk, 0, End(9)).await, Applied);
}
