//! The workflows under test that have links and facts.

use std::time::Duration;

use onceflow::{Compensation, Never, StateMachine, Step, Time, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bank::{account, payment};

const PRODUCTS: i64 = 8;

/// Short, so that many parked facts reach their deadline while faults are being dealt.
const PARKED_FOR: Duration = Duration::from_millis(1500);

/// The first products sell out, and the last never do.
pub fn schema(commands: u64) -> [String; 4] {
    let product = |id| {
        let stock = 1 + commands as i64 * (id + 1) / 1200;
        format!("({id}, {stock}, {stock})")
    };
    let products: Vec<_> = (0..PRODUCTS).map(product).collect();
    [
        "CREATE TABLE products (id BIGINT PRIMARY KEY, stock BIGINT, supplied BIGINT)".into(),
        format!("INSERT INTO products VALUES {}", products.join(", ")),
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, state VARCHAR(9), account BIGINT, \
         deposit BIGINT, product BIGINT, quantity BIGINT, paid BIGINT, hidden BIGINT)"
            .into(),
        "CREATE TABLE invoices (id BIGINT PRIMARY KEY, state VARCHAR(9))".into(),
    ]
}

/// A rule refuses this payment.
pub fn is_refused(fact: u64) -> bool {
    fact.is_multiple_of(5)
}

/// Nothing can be done for this payment if it is turned away.
pub fn has_no_compensation(fact: u64) -> bool {
    fact.is_multiple_of(7)
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    SoldOut,
    WrongAmount,
}

pub mod product {
    use super::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "products")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub stock: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// Only ever created, by an order's link.
pub mod invoice {
    use super::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "invoices")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub state: payment::State,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub struct Invoices;

    impl Workflow for Invoices {
        const NAME: &str = "invoice";
        type Entity = Entity;
        type State = payment::State;
        type Refusal = Never;
        type Effect = Never;
        const STATE: Column = Column::State;
    }
}

pub mod order {
    use super::*;

    const STOCK: product::Column = product::Column::Stock;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
    #[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
    #[machine(event = Event)]
    #[transitions(Confirm: Draft => Open, Pay: Open => Open | Paid, Cancel: Draft | Open => Cancelled)]
    pub enum State {
        #[state(initial)]
        Draft,
        Open,
        #[state(terminal)]
        Paid,
        #[state(terminal)]
        Cancelled,
    }

    #[derive(Serialize, Deserialize)]
    pub enum Event {
        Confirm,
        Pay(u64),
        Cancel,
    }

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "orders")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub state: State,
        pub account: i64,
        /// The `n` of the request that placed it.
        pub deposit: i64,
        pub product: i64,
        pub quantity: i64,
        /// The sum of the facts that were applied.
        pub paid: i64,
        pub hidden: i64,
    }

    #[derive(Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn new(id: i64, account: i64, n: u64) -> ActiveModel {
        ActiveModel {
            id: Set(id),
            account: Set(account),
            deposit: Set(n as i64),
            product: Set(id % PRODUCTS),
            quantity: Set(1 + id % 3),
            paid: Set(0),
            hidden: Set(0),
            ..Default::default()
        }
    }

    pub struct Orders;

    impl Workflow for Orders {
        const NAME: &str = "order";
        type Entity = Entity;
        type State = State;
        type Refusal = Refusal;
        /// The fact to refund.
        type Effect = u64;
        const STATE: Column = Column::State;

        fn occurrence(&self, event: &Event) -> Option<String> {
            match event {
                Event::Pay(fact) => Some(fact.to_string()),
                _ => None,
            }
        }

        fn visible(&self, row: &Model) -> bool {
            row.hidden == 0
        }

        fn park_for(&self, _: &Event) -> Option<Duration> {
            Some(PARKED_FOR)
        }

        /// The link that can refuse comes last, so that a refusal has the other two to undo.
        fn decide_create(&self, row: &mut ActiveModel, _: Time) -> Result<Step<Self>, Refusal> {
            let deposit = account::Event::Deposit(*row.deposit.as_ref() as u64);
            let invoice = invoice::ActiveModel {
                id: row.id.clone(),
                ..Default::default()
            };
            let (product, quantity) = (*row.product.as_ref(), *row.quantity.as_ref());
            Ok(Step::new()
                .fire::<account::Accounts>(*row.account.as_ref(), deposit)
                .create::<invoice::Invoices>(invoice)
                .take::<product::Entity>(product, STOCK, quantity, Refusal::SoldOut))
        }

        /// A payment is also deposited, which leaves a trace where history is never pruned.
        fn decide(&self, row: &mut Model, event: &Event, _: Time) -> Result<Step<Self>, Refusal> {
            match *event {
                Event::Confirm => Ok(Step::new()),
                Event::Cancel => {
                    Ok(Step::new().give::<product::Entity>(row.product, STOCK, row.quantity))
                }
                Event::Pay(fact) if is_refused(fact) => Err(Refusal::WrongAmount),
                Event::Pay(fact) => {
                    row.paid += fact as i64;
                    let to = if fact.is_multiple_of(3) {
                        State::Paid
                    } else {
                        State::Open
                    };
                    Ok(Step::to(to)
                        .fire::<account::Accounts>(row.account, account::Event::Deposit(fact)))
                }
            }
        }

        fn compensate(&self, _: &Model, event: &Event, _: Option<&Refusal>) -> Compensation<u64> {
            match *event {
                Event::Pay(fact) if has_no_compensation(fact) => Compensation::AskAPerson,
                Event::Pay(fact) => Compensation::Emit(vec![fact]),
                _ => Compensation::NothingOwed,
            }
        }
    }
}
