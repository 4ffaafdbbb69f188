//! A correct order workflow, and a wallet for handlers to credit.

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Fallible, World, unit_events};
use onceflow::{StateMachine, Step, Time, Workflow};
use sea_orm::sea_query::{Expr, ExprTrait};
use sea_orm::{
    ConnectionTrait, DbErr, DeriveActiveEnum, EntityTrait, EnumIter, IntoActiveModel, Set,
};
use serde::{Deserialize, Serialize};

pub const PRICE_CENTS: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = Event)]
#[transitions(
    Pay: Created => Paid,
    Ship: Paid => Shipped,
    Cancel: Created => Cancelled,
    Expire: Created => Cancelled,
    Refund: Paid => Paid,
)]
pub enum State {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    Paid,
    #[state(terminal)]
    Shipped,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Pay { payment_id: i64 },
    Ship,
    Cancel,
    Expire,
    Refund { cents: i64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Receipt,
    Return { payment_id: i64 },
}

entity!(order, #[sea_orm(table_name = "orders")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::State,
    pub version: i64,
    pub payment_id: Option<i64>,
    pub refunded_cents: i64,
});

entity!(wallet, #[sea_orm(table_name = "wallets")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub cents: i64,
});

pub struct Orders {
    /// Without this a second payment looks like the first one again.
    pub tells_payments_apart: bool,
}

pub const ORDERS: Orders = Orders {
    tells_payments_apart: true,
};

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = State;
    type Refusal = String;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;
    const VERSION: Option<order::Column> = Some(order::Column::Version);

    fn occurrence(&self, event: &Event) -> Option<String> {
        let payment = payment_of(event).filter(|_| self.tells_payments_apart);
        payment.map(|id| id.to_string())
    }

    fn decide(&self, row: &mut order::Model, event: &Event, _: Time) -> Result<Step<Self>, String> {
        match *event {
            Event::Pay { payment_id } => {
                row.payment_id = Some(payment_id);
                return Ok(Step::new().emit(Effect::Receipt));
            }
            Event::Refund { cents } if row.refunded_cents + cents > PRICE_CENTS => {
                return Err("more than was paid".into());
            }
            Event::Refund { cents } => row.refunded_cents += cents,
            _ => {}
        }
        Ok(Step::new())
    }

    fn too_late(&self, _: &order::Model, event: &Event) -> Vec<Effect> {
        Vec::from_iter(payment_of(event).map(|payment_id| Effect::Return { payment_id }))
    }
}

fn payment_of(event: &Event) -> Option<i64> {
    match *event {
        Event::Pay { payment_id } => Some(payment_id),
        _ => None,
    }
}

pub fn events() -> impl Strategy<Value = Event> {
    prop_oneof![
        (1..100_i64).prop_map(|payment_id| Event::Pay { payment_id }),
        (1..=PRICE_CENTS).prop_map(|cents| Event::Refund { cents }),
        unit_events::<State>(),
    ]
}

pub fn new_order() -> order::Model {
    order::Model {
        id: 1,
        state: State::Created,
        version: 0,
        payment_id: None,
        refunded_cents: 0,
    }
}

pub fn is_each_payment_kept_or_returned(
    row: &order::Model,
    effects: &[Effect],
    events: &[Event],
) -> bool {
    events.iter().filter_map(payment_of).all(|payment_id| {
        let is_return = |effect: &&Effect| **effect == Effect::Return { payment_id };
        effects.iter().filter(is_return).count() == usize::from(row.payment_id != Some(payment_id))
    })
}

pub fn walked_order(tells_payments_apart: bool) -> Check {
    Check::new()
        .workflow(move || Orders {
            tells_payments_apart,
        })
        .document::<Orders>(new_order().into_active_model(), events())
        .invariant("each payment is kept or returned", async |world| {
            let row = world.row::<Orders>(1).await?;
            let effects = world.effects::<Orders>(1).await?;
            Ok(is_each_payment_kept_or_returned(
                &row,
                &effects,
                &world.events::<Orders>(1),
            ))
        })
}

pub async fn insert_order(world: &World) -> Fallible {
    order::Entity::insert(new_order().into_active_model())
        .exec(world.db())
        .await?;
    Ok(())
}

pub fn with_wallet() -> Check {
    Check::new().table(wallet::Entity).given(async |world| {
        let row = wallet::ActiveModel {
            id: Set(1),
            cents: Set(0),
        };
        wallet::Entity::insert(row).exec(world.db()).await?;
        Ok(())
    })
}

pub async fn credit(db: &impl ConnectionTrait, cents: i64) -> Result<(), DbErr> {
    let sum = Expr::col(wallet::Column::Cents).add(cents);
    let update = wallet::Entity::update_many().col_expr(wallet::Column::Cents, sum);
    update.exec(db).await.map(drop)
}

pub async fn balance(db: &impl ConnectionTrait) -> Result<i64, DbErr> {
    let wallet = wallet::Entity::find().one(db).await?;
    Ok(wallet.map_or(0, |wallet| wallet.cents))
}

/// A handler with no bug.
pub async fn top_up(world: &World, key: String, cents: i64) -> Fallible {
    let work = async |tx: &onceflow::Tx| Ok::<_, onceflow::Error>(credit(tx, cents).await?);
    world.flow().once(("web", key), &cents, work).await?;
    Ok(())
}
