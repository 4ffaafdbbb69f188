// The order that the manual's examples share.
use onceflow::*;
use sea_orm::entity::prelude::{ActiveModelTrait, ColumnTrait, ConnectionTrait, DeriveActiveEnum, EntityTrait, EnumIter, QueryFilter};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Created => Paid,
    Cancel: Created => Cancelled,
    Expire: Created => Cancelled,
    Refund: Paid => Paid | Refunded,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    Paid,
    #[state(terminal)]
    Refunded,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub enum OrderEvent { Pay { payment_id: i64 }, Cancel, Expire, Refund { cents: i64 } }

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum OrderRefusal { BadAmount }

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum OrderEffect { SendReceipt, ReturnPayment { payment_id: i64 } }

pub mod order {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub state: super::OrderState,
        pub version: i64,
        pub customer_id: i64,
        pub cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub struct Orders;

macro_rules! orders {
    () => {
        impl Workflow for Orders {
            const NAME: &str = "order";
            type Entity = order::Entity;
            type State = OrderState;
            type Refusal = OrderRefusal;
            type Effect = OrderEffect;
            const STATE: order::Column = order::Column::State;
        }
    };
}
