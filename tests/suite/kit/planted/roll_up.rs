//! An order is complete when both of its shipments have arrived, and each thinks the other has not.

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Law, World, unit_events};
use onceflow::{Abort, Change, Error, Never, StateMachine, Tx, Workflow};
use sea_orm::{
    ActiveModelTrait, ColumnTrait, ConnectionTrait, DbBackend, DbErr, DeriveActiveEnum,
    EntityTrait, EnumIter, PaginatorTrait, QueryFilter, QuerySelect, Set,
};
use serde::{Deserialize, Serialize};

use crate::support::Db;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = ShipmentEvent)]
#[transitions(
    Pack: Open => Packed,
    Send: Packed => Sent,
    Deliver: Sent => Delivered,
    Cancel: Open | Packed => Cancelled,
    Lose: Sent => Cancelled,
)]
pub enum ShipmentState {
    #[state(initial)]
    Open,
    Packed,
    Sent,
    #[state(terminal)]
    Delivered,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ShipmentEvent {
    Pack,
    Send,
    Deliver,
    Cancel,
    Lose,
}

entity!(shipment, #[sea_orm(table_name = "shipments")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::ShipmentState,
});

entity!(purchase, #[sea_orm(table_name = "purchases")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub is_complete: bool,
});

/// Where the order is rolled up.
#[derive(Clone, Copy, PartialEq)]
enum Shipments {
    ByTheHandler,
    InApply,
    WithTheOrderLocked,
}

impl Workflow for Shipments {
    const NAME: &str = "shipment";
    type Entity = shipment::Entity;
    type State = ShipmentState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: shipment::Column = shipment::Column::State;

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Never>> {
        if change.to != ShipmentState::Delivered || *self == Self::ByTheHandler {
            return Ok(());
        }
        if *self == Self::WithTheOrderLocked {
            purchase::Entity::find().lock_exclusive().all(tx).await?;
        }
        if has_the_other_arrived(tx, change.row.id).await? {
            complete(tx).await?;
        }
        Ok(())
    }
}

async fn has_the_other_arrived(db: &impl ConnectionTrait, id: i64) -> Result<bool, DbErr> {
    let others = shipment::Entity::find()
        .filter(shipment::Column::Id.ne(id))
        .filter(shipment::Column::State.ne(ShipmentState::Delivered));
    Ok(others.count(db).await? == 0)
}

fn purchase(is_complete: bool) -> purchase::ActiveModel {
    purchase::ActiveModel {
        id: Set(1),
        is_complete: Set(is_complete),
    }
}

async fn complete(tx: &Tx) -> Result<(), DbErr> {
    purchase(true).update(tx).await.map(drop)
}

fn two_shipments(shipments: Shipments) -> Check {
    let check = Check::new().workflow(move || shipments);
    check.table(purchase::Entity).given(async |world| {
        purchase(false).insert(world.db()).await?;
        for id in [1, 2] {
            let row = shipment::ActiveModel {
                id: Set(id),
                ..Default::default()
            };
            let shipments = world.documents::<Shipments>()?;
            shipments.create(("test", id), row).await?;
        }
        Ok(())
    })
}

fn events() -> impl Strategy<Value = ShipmentEvent> {
    unit_events::<ShipmentState>()
}

fn other_shipment_read_before_the_transaction(has_bug: bool) -> Check {
    let scan = move |id: i64| {
        async move |world: &World, key: String, event: ShipmentEvent| {
            let is_last = has_bug && has_the_other_arrived(world.db(), id).await?;
            let work = async |tx: &Tx| {
                let fire = tx.fire::<Shipments>(id, event.clone()).key("scanner", &key);
                let outcome = fire.accept_refusal().accept_unspent().await?;
                if is_last && outcome.state() == Some(ShipmentState::Delivered) {
                    complete(tx).await?;
                }
                Ok::<_, Error>(outcome)
            };
            Ok(world.flow().transaction(work).await?)
        }
    };
    two_shipments(match has_bug {
        true => Shipments::ByTheHandler,
        false => Shipments::WithTheOrderLocked,
    })
    .walk_through::<Shipments, _>(1, events(), scan(1))
    .walk_through::<Shipments, _>(2, events(), scan(2))
}

planted! {
    other_shipment_read_before_the_transaction breaks Serial in 7,
}

fn order_not_locked(has_bug: bool) -> Check {
    two_shipments(match has_bug {
        true => Shipments::InApply,
        false => Shipments::WithTheOrderLocked,
    })
    .walk::<Shipments>(1, events())
    .walk::<Shipments>(2, events())
}

/// SQLite has one writer, so there the lock makes no difference.
async fn a_missing_lock_is_caught_wherever_it_matters(db: &Db) {
    if db.backend == DbBackend::Sqlite {
        order_not_locked(true).cases(4).run().await;
        return;
    }
    super::is_caught(&db.url, super::seeds(), order_not_locked, &[Law::Serial], 7).await;
    let fixed = order_not_locked(false).database(&db.url);
    fixed.cases(4).run().await;
}

mod in_apply {
    use super::a_missing_lock_is_caught_wherever_it_matters;

    on_each_database!(a_missing_lock_is_caught_wherever_it_matters);
}
