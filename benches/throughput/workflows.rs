//! The scenarios' workflows: one machine on one table, with different rules.

use onceflow::{Abort, Change, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::entity::prelude::*;

use crate::baseline::credit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(16))",
    rename_all = "snake_case"
)]
#[machine(event = Event)]
#[transitions(Pay: Open => Open, Wait: Open => Waiting, Expire: Waiting => Open)]
pub enum State {
    #[state(initial)]
    Open,
    #[state(timeout(after = "1h", event = Expire))]
    Waiting,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub enum Event {
    Pay { cents: i64 },
    Wait,
    Expire,
}

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "documents")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: State,
    pub version: i64,
    pub cents: i64,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub const LIMIT_CENTS: i64 = 1 << 60;

macro_rules! workflow {
    ($name:ident, $stored:literal, $($rule:item)*) => {
        pub struct $name;

        impl Workflow for $name {
            const NAME: &str = $stored;
            type Entity = Entity;
            type State = State;
            type Refusal = ();
            type Effect = i64;
            const STATE: Column = Column::State;
            const VERSION: Option<Column> = Some(Column::Version);
            $($rule)*
        }
    };
}

workflow!(Plain, "plain",);

workflow!(
    Deciding,
    "decide",
    fn decide(&self, row: &mut Model, event: &Event, _: Time) -> Result<Step<Self>, ()> {
        if let Event::Pay { cents } = event {
            row.cents += cents;
        }
        if row.cents > LIMIT_CENTS {
            Err(())
        } else {
            Ok(Step::new())
        }
    }
);

workflow!(
    Emitting,
    "effects",
    fn decide(&self, row: &mut Model, _: &Event, _: Time) -> Result<Step<Self>, ()> {
        Ok(Step::new().emit(row.id))
    }
);

workflow!(
    Subscribed,
    "subscribed",
    const SUBSCRIBERS: &[&str] = &["audit"];
);

// With its default channel, its timers of two kinds and its parked commands, it has 100 queues.
workflow!(
    ManyChannels,
    "channels",
    const CHANNELS: &[&str] = &{
        const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        let (mut names, mut index) = ([""; 96], 0);
        while index < names.len() {
            names[index] = LETTERS.split_at(index / 2).1.split_at(1 + index % 2).0;
            index += 1;
        }
        names
    };
);

pub struct Large;

impl Workflow for Large {
    const NAME: &str = "large";
    type Entity = Entity;
    type State = State;
    type Refusal = ();
    type Effect = String;
    const STATE: Column = Column::State;
}

workflow!(
    Applying,
    "apply",
    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<()>> {
        Ok(credit(tx, change.row.id).await?)
    }
);
