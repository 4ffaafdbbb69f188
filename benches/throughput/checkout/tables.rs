//! The checkout's tables and machines. As in the shop, each foreign key has an index and no constraint.

use onceflow::StateMachine;
use sea_orm::entity::prelude::*;
use sea_orm::{DbBackend, Set};
use serde::{Deserialize, Serialize};

use super::{PRICE_CENTS, PRODUCTS};
use crate::Database;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "order", event = OrderEvent)]
#[transitions(Pay: Created => Paid, Ship: Paid => Shipped, Expire: Created => Cancelled)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    Paid,
    #[state(terminal)]
    Shipped,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay { payment_id: Uuid },
    Ship,
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(Capture: Pending => Captured)]
pub enum PaymentState {
    #[state(initial)]
    Pending,
    #[state(terminal)]
    Captured,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum PaymentEvent {
    Capture,
}

#[derive(Serialize, Deserialize)]
pub enum Effect {
    Charge { cents: i64 },
    SendReceipt,
    SendTracking,
    Refund { payment_id: Uuid },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SoldOut;

pub mod product {
    use super::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "products")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub stock: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub mod order {
    use super::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub state: OrderState,
        pub customer_id: Uuid,
        pub product_id: Uuid,
        pub total_cents: i64,
        pub payment_id: Option<Uuid>,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn new(customer: Uuid, product: Uuid) -> ActiveModel {
        ActiveModel {
            id: Set(Uuid::now_v7()),
            customer_id: Set(customer),
            product_id: Set(product),
            total_cents: Set(PRICE_CENTS),
            payment_id: Set(None),
            ..Default::default()
        }
    }
}

pub mod payment {
    use super::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "payments")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub state: PaymentState,
        pub order_id: Uuid,
        pub amount_cents: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn new(order: Uuid) -> ActiveModel {
        ActiveModel {
            id: Set(Uuid::now_v7()),
            order_id: Set(order),
            amount_cents: Set(PRICE_CENTS),
            ..Default::default()
        }
    }
}

pub async fn create_tables(database: &Database, has_audit_trigger: bool) -> crate::Result<()> {
    let uuid = match database.backend() {
        DbBackend::Postgres => "UUID",
        DbBackend::MySql => "BINARY(16)",
        _ => "BLOB",
    };
    let (id, state) = (
        format!("id {uuid} NOT NULL PRIMARY KEY"),
        "state VARCHAR(16) NOT NULL",
    );
    let mut statements = vec![
        format!("CREATE TABLE products ({id}, stock BIGINT NOT NULL)"),
        format!(
            "CREATE TABLE orders ({id}, {state}, customer_id {uuid} NOT NULL, \
             product_id {uuid} NOT NULL, total_cents BIGINT NOT NULL, payment_id {uuid})"
        ),
        format!(
            "CREATE TABLE payments ({id}, {state}, order_id {uuid} NOT NULL, amount_cents BIGINT NOT NULL)"
        ),
        "CREATE INDEX orders_customer ON orders (customer_id)".into(),
        "CREATE INDEX orders_product ON orders (product_id)".into(),
        "CREATE INDEX payments_order ON payments (order_id)".into(),
    ];
    if has_audit_trigger {
        statements.push(format!(
            "CREATE TABLE order_audit (order_id {uuid} NOT NULL, {state})"
        ));
        statements.extend(audit_trigger(database.backend()));
    }
    for statement in statements {
        database.execute(&statement).await?;
    }
    let products = (1..=PRODUCTS).map(|number| product::ActiveModel {
        id: Set(Uuid::from_u128(number)),
        stock: Set(1_000_000_000),
    });
    product::Entity::insert_many(products)
        .exec_without_returning(database.flow.db())
        .await?;
    Ok(())
}

fn audit_trigger(backend: DbBackend) -> [String; 2] {
    let insert = "INSERT INTO order_audit VALUES (NEW.id, NEW.state)";
    if backend == DbBackend::Postgres {
        return [
            format!("CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {insert}; RETURN NULL; END'"),
            "CREATE TRIGGER audit AFTER INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION audit()".into(),
        ];
    }
    ["insert", "update"].map(|verb| {
        format!(
            "CREATE TRIGGER audit_{verb} AFTER {verb} ON orders FOR EACH ROW BEGIN {insert}; END"
        )
    })
}
