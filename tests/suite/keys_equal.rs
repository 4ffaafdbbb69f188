//! Equal requests share a key, and a replay equals the first result.

use std::collections::HashSet;

use onceflow::{Documents, Error, Never, Once, StateMachine, Tx, Workflow};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use crate::engine::world::assert_fails;
use crate::support::Db;

on_each_database!(
    a_command_replays_whatever_the_scale_of_its_amount,
    once_replays_for_equal_values_and_not_for_other_text,
    a_create_replays_whatever_the_scale_of_its_amount,
    a_replayed_float_is_the_same_bit_for_bit,
    a_result_that_could_not_be_replayed_commits_nothing,
    an_event_that_holds_nan_is_refused,
    a_fingerprint_has_a_fixed_value,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "bill", event = BillEvent)]
#[transitions(Charge: Open => Open, Tax: Open => Open, Close: Open => Closed)]
pub enum BillState {
    #[state(initial)]
    Open,
    #[state(terminal)]
    Closed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BillEvent {
    Charge { amount: Decimal },
    Tax { rate: f64 },
    Close,
}

entity!(bill, #[sea_orm(table_name = "bills")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::BillState,
    #[sea_orm(column_type = "Decimal(Some((12, 2)))")]
    pub total: Decimal,
});

struct Bills;

impl Workflow for Bills {
    const NAME: &str = "bill";
    type Entity = bill::Entity;
    type State = BillState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: bill::Column = bill::Column::State;
}

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

fn new_bill(total: &str) -> bill::ActiveModel {
    bill::ActiveModel {
        id: Set(1),
        total: Set(decimal(total)),
        ..Default::default()
    }
}

/// With one bill, created under the key `("test", "create")`.
async fn bills(db: &Db) -> Documents<Bills> {
    db.create_table(bill::Entity).await;
    let bills = db.flow.register(Bills).unwrap();
    let created = bills.create(("test", "create"), new_bill("63.5")).await;
    assert!(!created.unwrap().is_replay);
    bills
}

async fn a_command_replays_whatever_the_scale_of_its_amount(db: &Db) {
    let bills = bills(db).await;
    let charge = |amount| {
        let amount = decimal(amount);
        bills.fire(1, BillEvent::Charge { amount }).key("test", "k")
    };
    assert!(!charge("63.0").await.unwrap().is_replay());
    for equal in ["63.00", "63", "63.0"] {
        assert!(charge(equal).await.unwrap().is_replay());
    }
    for other in ["630", "63.00000000000000001"] {
        assert_fails!(charge(other).await, Error::KeyReused);
    }
    let history = bills.history(1).await.unwrap();
    assert_eq!(history.len(), 2);
    assert_eq!(history[1].data["amount"], "63.0");
}

async fn once_replays_for_equal_values_and_not_for_other_text(db: &Db) {
    #[derive(Serialize)]
    #[serde(transparent)]
    struct Money(Decimal);
    #[derive(Serialize)]
    #[serde(transparent)]
    struct Release(String);

    let send = async |amount: &str, zero: f64, release: &str| {
        let tags: HashSet<u8> = (0..40).collect();
        let releases = vec![Release(release.into())];
        let request = (vec![Some(Money(decimal(amount)))], zero, tags, releases);
        let work = async |_: &Tx| Ok::<_, Error>(());
        let once = db.flow.once(("test", "k"), &request, work).await;
        once.map(|once| once.is_replay)
    };
    assert!(!send("63.0", 0.0, "1.10").await.unwrap());
    assert!(send("63.00", -0.0, "1.10").await.unwrap());
    assert_fails!(send("63.0", 0.0, "1.1").await, Error::KeyReused);
    assert_fails!(send("63.01", 0.0, "1.10").await, Error::KeyReused);
}

async fn a_create_replays_whatever_the_scale_of_its_amount(db: &Db) {
    let bills = bills(db).await;
    let create = async |total| bills.create(("test", "create"), new_bill(total)).await;
    assert!(create("63.50").await.unwrap().is_replay);
    assert_fails!(create("63.51").await, Error::KeyReused);
    assert_eq!(db.count("bills").await, 1);
}

async fn a_replayed_float_is_the_same_bit_for_bit(db: &Db) {
    let gross = |cents| f64::from(cents) / 100.0 * 1.19;
    let prices: Vec<_> = (1..1000).map(gross).chain([-0.0, 5e-324]).collect();
    let bits = |prices: &[f64]| prices.iter().map(|p| p.to_bits()).collect::<Vec<_>>();
    for is_replay in [false, true] {
        let work = async |_: &Tx| Ok::<_, Error>(prices.clone());
        let once = db.flow.once(("test", "k"), &(), work).await.unwrap();
        assert_eq!(once.is_replay, is_replay);
        assert!(bits(&once.value) == bits(&prices));
    }
}

async fn a_result_that_could_not_be_replayed_commits_nothing(db: &Db) {
    db.execute("CREATE TABLE writes (n INT)").await;
    let write = async |result: Option<f64>| -> onceflow::Result<Once<Option<f64>>> {
        let work = async move |tx: &Tx| {
            tx.execute_unprepared("INSERT INTO writes VALUES (1)")
                .await?;
            Ok(result)
        };
        db.flow.once(("test", "k"), &(), work).await
    };
    assert_fails!(write(Some(f64::NAN)).await, Error::Encoding(_), "NaN");
    assert_fails!(write(Some(f64::INFINITY)).await, Error::Encoding(_), "inf");
    assert_eq!(db.count("writes").await, 0);
    assert!(!write(None).await.unwrap().is_replay);
}

async fn an_event_that_holds_nan_is_refused(db: &Db) {
    let bills = bills(db).await;
    let tax = |rate| bills.fire(1, BillEvent::Tax { rate }).key("test", "k");
    assert_fails!(tax(f64::NAN).await, Error::Encoding(_), "NaN");
    assert!(!tax(0.19).await.unwrap().is_replay());
}

/// `scripts/outside.rs` expects the same one with serde_json's other features on.
async fn a_fingerprint_has_a_fixed_value(db: &Db) {
    let request = serde_json::json!({
        "note": "1.10",
        "lines": [0.19, 63.0, -0.0],
        "id": 9_007_199_254_740_993_u64,
        "coupon": null,
        "amount": "63",
    });
    let work = async |_: &Tx| Ok::<_, Error>(());
    db.flow.once(("test", "k"), &request, work).await.unwrap();
    let receipt = db.flow.receipt(("test", "k")).await.unwrap().unwrap();
    assert_eq!(
        hex::encode(receipt.fingerprint),
        "8a29277e1b69760d20d9182899b05938aab0a97aec05aa64ac82ecb38c77dcd7"
    );
}
