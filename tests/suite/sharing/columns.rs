//! Each command sees its row as the database stored it, which may not be as the last one wrote it.

use onceflow::{Documents, Never, StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::bank::{assert_together_as_alone, bank, tag};
use super::observe::*;
use crate::support::Db;

on_each_database!(
    a_generated_column_is_fresh_for_each_command,
    a_null_is_rejected_though_a_value_follows,
);
only_on!(
    postgres: a_decimal_is_rounded_after_each_command,
    a_time_is_rounded_after_each_command,
    text_that_is_too_long_is_rejected_though_short_text_follows,
    a_decimal_that_is_too_large_is_rejected_though_it_shrinks_again,
);
only_on!(
    mysql: a_decimal_is_rounded_after_each_command,
    a_time_is_rounded_after_each_command,
    text_that_is_too_long_is_rejected_though_short_text_follows,
    a_decimal_that_is_too_large_is_rejected_though_it_shrinks_again,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "meter", event = MeterEvent)]
#[transitions(Double: On => On, Charge: On => On, Wait: On => On, Label: On => On, Stop: On => Off)]
pub enum MeterState {
    #[state(initial)]
    On,
    #[state(terminal)]
    Off,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MeterEvent {
    Double,
    Charge { thousandths: i64 },
    Wait { millis: i64 },
    Label(Option<String>),
    Stop,
}

entity!(meter, #[sea_orm(table_name = "meters")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::MeterState,
    pub units: i64,
    pub twice: i64,
    pub price: Option<Decimal>,
    pub read_at: DateTime,
    pub label: Option<String>,
});

struct Meters;

impl Workflow for Meters {
    const NAME: &str = "meter";
    type Entity = meter::Entity;
    type State = MeterState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: meter::Column = meter::Column::State;

    fn decide(
        &self,
        row: &mut meter::Model,
        event: &MeterEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        match event {
            MeterEvent::Double => row.units = row.twice,
            MeterEvent::Charge { thousandths } => {
                row.price = Some(row.price.unwrap_or_default() + Decimal::new(*thousandths, 3));
            }
            MeterEvent::Wait { millis } => row.read_at += chrono::TimeDelta::milliseconds(*millis),
            MeterEvent::Label(label) => row.label = label.clone(),
            MeterEvent::Stop => {}
        }
        Ok(Step::new())
    }
}

/// Only one test's table has a generated column, so that it cannot be why the others pass.
const PLAIN: &str = "DEFAULT 0";

async fn meters(db: &Db, twice: &str) -> Documents<Meters> {
    let time = match db.backend {
        sea_orm::DbBackend::Postgres => "TIMESTAMP(0)",
        _ => "DATETIME",
    };
    db.execute(&format!(
        "CREATE TABLE meters (
            id BIGINT PRIMARY KEY, state VARCHAR(32), units BIGINT, twice BIGINT {twice},
            price DECIMAL(6, 2), read_at {time}, label VARCHAR(32) NOT NULL
        )"
    ))
    .await;
    db.execute(
        "INSERT INTO meters (id, state, units, read_at, label)
         VALUES (1, 'on', 1, '2030-01-01 00:00:00', '')",
    )
    .await;
    db.flow.register(Meters).unwrap()
}

/// Sends `round` ten times over, together, to the one meter.
async fn send(db: &Db, twice: &str, round: &[MeterEvent]) -> (Vec<Told>, meter::Model) {
    let meters = meters(db, twice).await;
    let events = std::iter::repeat_n(round, 10).flatten().enumerate();
    let commands = events.map(|(seq, event)| meters.fire(1, event.clone()).key("test", seq));
    let results = all_told(meters.fire_all(commands).await);
    let row = meter::Entity::find().one(db.flow.db()).await;
    (results, row.unwrap().unwrap())
}

async fn a_generated_column_is_fresh_for_each_command(db: &Db) {
    let twice = "GENERATED ALWAYS AS (units * 2) STORED";
    let (results, row) = send(db, twice, &[MeterEvent::Double]).await;
    assert_eq!(results, [APPLIED; 10]);
    assert_eq!((row.units, row.twice), (1024, 2048));
}

async fn a_null_is_rejected_though_a_value_follows(db: &Db) {
    let round = [None, Some("hall".into())].map(MeterEvent::Label);
    let (results, row) = send(db, PLAIN, &round).await;
    assert_eq!(results, [REJECTED, APPLIED].repeat(10));
    assert_eq!(row.label.as_deref(), Some("hall"));
}

async fn a_decimal_is_rounded_after_each_command(db: &Db) {
    let (results, row) = send(db, PLAIN, &[MeterEvent::Charge { thousandths: 14 }]).await;
    assert_eq!(results, [APPLIED; 10]);
    assert_eq!(row.price, Some(Decimal::new(10, 2)));
}

async fn a_time_is_rounded_after_each_command(db: &Db) {
    let (results, row) = send(db, PLAIN, &[MeterEvent::Wait { millis: 1400 }]).await;
    assert_eq!(results, [APPLIED; 10]);
    assert_eq!(row.read_at.to_string(), "2030-01-01 00:00:10");
}

async fn a_decimal_that_is_too_large_is_rejected_though_it_shrinks_again(db: &Db) {
    let round = [12_000_000, -6_000_000, 6_000_000];
    let round = round.map(|thousandths| MeterEvent::Charge { thousandths });
    let (results, row) = send(db, PLAIN, &round).await;
    assert_eq!(results, [REJECTED, APPLIED, APPLIED].repeat(10));
    assert_eq!(row.price, Some(Decimal::ZERO));
}

async fn text_that_is_too_long_is_rejected_though_short_text_follows(db: &Db) {
    let accounts = bank(db, 2, &[]).await;
    let round = [(tag("more than eight"), REJECTED), (tag("short"), APPLIED)];
    assert_together_as_alone(db, &accounts, &round).await;
}
