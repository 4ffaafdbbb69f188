//! Parked events are read back by a later release.

use onceflow::{Never, Outcome, StateMachine, Step, Workflow};
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(a_parked_event_outlives_the_renaming_of_its_variant);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "order", event = NextEvent)]
#[transitions(Settle as "pay": Open => Paid, Abandon as "cancel": Open => Cancelled)]
pub enum NextState {
    #[state(initial)]
    Open,
    #[state(terminal)]
    Paid,
    #[state(terminal)]
    Cancelled,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NextEvent {
    Abandon,
    Settle {
        coupon: Option<String>,
        cents: i64,
        payment: i64,
    },
}

entity!(next_order, #[sea_orm(table_name = "orders")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::NextState,
    pub customer: i32,
});

/// The orders of the next release.
struct NextOrders;

impl Workflow for NextOrders {
    const NAME: &str = "order";
    type Entity = next_order::Entity;
    type State = NextState;
    type Refusal = Never;
    type Effect = String;
    const STATE: next_order::Column = next_order::Column::State;
    const OWNER: Option<next_order::Column> = Some(next_order::Column::Customer);

    fn occurrence(&self, event: &NextEvent) -> Option<String> {
        match event {
            NextEvent::Settle { payment, .. } => Some(format!("p{payment}")),
            NextEvent::Abandon => None,
        }
    }

    fn decide(
        &self,
        _: &mut next_order::Model,
        event: &NextEvent,
        _: onceflow::Time,
    ) -> Result<Step<Self>, Never> {
        Ok(Step::new().emit(format!("{event:?}")))
    }
}

async fn a_parked_event_outlives_the_renaming_of_its_variant(db: &Db) {
    let old = shop(db, Orders).await;
    assert!(old.send(1, pay(7), "hook").await.is_parked());
    let cancel = old.documents.fire(2, OrderEvent::Cancel).park();
    assert!(cancel.owner(CUSTOMER).await.unwrap().is_parked());

    let new = Desk::on(db.process().await, NextOrders);
    insert_order(db, 1, "open", CUSTOMER).await;
    insert_order(db, 2, "open", CUSTOMER).await;
    new.work().await;
    let settle = NextEvent::Settle {
        coupon: None,
        cents: 100,
        payment: 7,
    };
    assert_eq!(new.effects(1).await, [format!("{settle:?}")]);
    assert_eq!(new.effects(2).await, ["Abandon"]);
    let retry = new.documents.fire(1, settle).key("test", "hook");
    assert_is!(
        retry.owner(CUSTOMER).await,
        Ok(Outcome::Applied {
            is_replay: true,
            ..
        })
    );
}
