//! `decide` can write every type of column that sea-orm's own update can.

use onceflow::{Never, OutcomeKind, StateMachine, Step, Time, Workflow};
use sea_orm::entity::prelude::*;
use sea_orm::{FromJsonQueryResult, IntoActiveModel, QueryOrder};
use serde::{Deserialize, Serialize};

use crate::engine::world::race;
use crate::support::{Db, own_sql};

on_each_database!(decide_writes_json_lists_and_the_other_common_types);
on_postgres!(decide_writes_arrays);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "form", event = Fill)]
#[transitions(Fill: Blank => Filled)]
pub enum FormState {
    #[state(initial)]
    Blank,
    #[state(terminal)]
    Filled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fill {
    Fill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, FromJsonQueryResult)]
pub struct Line {
    sku: String,
    quantity: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(
    rs_type = "String",
    db_type = "Enum",
    enum_name = "colour",
    rename_all = "snake_case"
)]
pub enum Colour {
    Red,
    Green,
}

entity!(common, #[derive(Default)] #[sea_orm(table_name = "common")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::FormState,
    #[sea_orm(column_type = "JsonBinary")]
    pub lines: Vec<super::Line>,
    #[sea_orm(column_type = "Json", nullable)]
    pub spare_lines: Option<Vec<super::Line>>,
    pub first: Option<super::Line>,
    pub json: Option<Json>,
    pub flag: bool,
    pub small: i16,
    pub ratio: f64,
    #[sea_orm(column_type = "Decimal(Some((10, 2)))")]
    pub price: Decimal,
    #[sea_orm(column_type = "Blob")]
    pub bytes: Vec<u8>,
    pub uuid: Uuid,
    pub day: Option<Date>,
    pub time: Option<Time>,
    pub other_day: Option<TimeDate>,
});

entity!(arrays, #[derive(Default)] #[sea_orm(table_name = "arrays")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::FormState,
    pub numbers: Vec<i64>,
    pub words: Option<Vec<String>>,
    pub uuids: Vec<Uuid>,
    pub colours: Vec<super::Colour>,
    pub colour: Option<super::Colour>,
});

// For the blank rows.
#[allow(clippy::derivable_impls)]
impl Default for FormState {
    fn default() -> Self {
        Self::Blank
    }
}

/// Makes a workflow whose one step fills a row in, differently for each id.
macro_rules! filling {
    ($workflow:ident, $module:ident, $fill:ident) => {
        struct $workflow;

        impl Workflow for $workflow {
            const NAME: &str = stringify!($module);
            type Entity = $module::Entity;
            type State = FormState;
            type Refusal = Never;
            type Effect = Never;
            const STATE: $module::Column = $module::Column::State;

            fn decide(
                &self,
                row: &mut $module::Model,
                _: &Fill,
                _: Time,
            ) -> Result<Step<Self>, Never> {
                *row = $fill(row.id);
                Ok(Step::new())
            }
        }

        impl $workflow {
            /// One row is created and filled in by itself, and the others together.
            async fn check(db: &Db) {
                db.create_table($module::Entity).await;
                let forms = db.flow.register(Self).unwrap();
                let create = |id| {
                    let mut row = $module::Model {
                        id,
                        ..Default::default()
                    }
                    .into_active_model()
                    .reset_all();
                    row.not_set($module::Column::State);
                    forms.create(("new", id), row)
                };
                for ids in [1..=1, 2..=9] {
                    futures_util::future::try_join_all(ids.clone().map(create))
                        .await
                        .unwrap();
                    let kinds = race(ids.map(|id| forms.fire(id, Fill::Fill))).await;
                    assert!(kinds.iter().all(|kind| *kind == OutcomeKind::Applied));
                }
                let stored = $module::Entity::find().order_by_asc($module::Column::Id);
                let filled = |id| $module::Model {
                    state: FormState::Filled,
                    ..$fill(id)
                };
                assert_eq!(
                    stored.all(&own_sql(&db.flow)).await.unwrap(),
                    Vec::from_iter((1..=9).map(filled))
                );
            }
        }
    };
}

filling!(Common, common, common_row);
filling!(Arrays, arrays, arrays_row);

fn common_row(id: i64) -> common::Model {
    let line = |quantity| Line {
        sku: "it's".into(),
        quantity,
    };
    common::Model {
        id,
        state: FormState::Blank,
        lines: (0..id % 4).map(line).collect(),
        spare_lines: (id % 3 > 0).then(|| (1..id % 3).map(line).collect()),
        first: Some(line(id)),
        json: Some(serde_json::json!([id, { "a": null }])),
        flag: id % 2 == 0,
        small: id as i16,
        ratio: id as f64 / 4.0,
        price: Decimal::new(id * 25, 2),
        bytes: vec![0, id as u8],
        uuid: Uuid::from_u128(id as u128),
        day: Date::from_ymd_opt(2030, 1, id as u32),
        time: chrono::NaiveTime::from_hms_opt(1, 2, id as u32),
        other_day: TimeDate::from_ordinal_date(2030, id as u16).ok(),
    }
}

fn arrays_row(id: i64) -> arrays::Model {
    arrays::Model {
        id,
        state: FormState::Blank,
        numbers: (0..id % 4).collect(),
        words: (id % 3 > 0).then(|| vec![id.to_string(), "{a,b}".into()]),
        uuids: vec![Uuid::from_u128(id as u128)],
        colours: vec![Colour::Green; id as usize % 3],
        colour: (id % 2 == 0).then_some(Colour::Red),
    }
}

async fn decide_writes_json_lists_and_the_other_common_types(db: &Db) {
    Common::check(db).await;
}

async fn decide_writes_arrays(db: &Db) {
    db.execute("CREATE TYPE colour AS ENUM ('red', 'green')")
        .await;
    Arrays::check(db).await;
}
