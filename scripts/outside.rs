//! Run by `scripts/outside`, with serde_json's `arbitrary_precision` and `preserve_order` on, as
//! any other crate in an application can turn them on.

use json::{Number, Value, json};
use onceflow::{Error, Flow, Never, StateMachine, Tx, Workflow};
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

/// `tests/suite/keys_equal.rs` expects the same one without those features.
const ONCE: &str = "8a29277e1b69760d20d9182899b05938aab0a97aec05aa64ac82ecb38c77dcd7";
/// SHA-256 of `command`, `bill`, `1`, `charge` and `{"amount":63.5}`, each after its length.
const COMMAND: &str = "7234a3dd408c458daa2a523f7c7ca093b66eeac237fbc502ca7f7fffc5d5e76c";

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(name = "bill", event = BillEvent)]
#[transitions(Charge: Open => Open, Close: Open => Closed)]
pub enum BillState {
    #[state(initial)]
    Open,
    #[state(terminal)]
    Closed,
}

#[derive(Serialize, Deserialize)]
pub enum BillEvent {
    Charge { amount: Number },
    Close,
}

#[derive(Clone, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "bills")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: BillState,
}

#[derive(Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

struct Bills;

impl Workflow for Bills {
    const NAME: &str = "bill";
    type Entity = Entity;
    type State = BillState;
    type Refusal = Never;
    type Effect = Never;
    const STATE: Column = Column::State;
}

/// serde buffers a tagged enum's fields, and under `arbitrary_precision` loses track of floats.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Quote {
    Gross { price: f64 },
}

const AMOUNT: &str = "1.000000000000000001";
const NEXT_AMOUNT: &str = "1.000000000000000002";

fn number(text: &str) -> Number {
    text.parse().unwrap()
}

async fn fingerprint(flow: &Flow, seq: &str) -> String {
    let receipt = flow.receipt(("test", seq)).await.unwrap().unwrap();
    let bytes = receipt.fingerprint.iter();
    bytes.map(|byte| format!("{byte:02x}")).collect()
}

async fn check_once(flow: &Flow) -> onceflow::Result<()> {
    let once = async |seq: &str, request: Value| {
        let quote = || Quote::Gross { price: 0.01 * 1.19 };
        let work = async |_: &Tx| Ok::<_, Error>(quote());
        let once = flow.once(("test", seq), &request, work).await?;
        assert_eq!(once.value, quote());
        Ok::<_, Error>(once.is_replay)
    };
    let request = json!({
        "note": "1.10",
        "lines": [0.19, 63.0, -0.0],
        "id": 9_007_199_254_740_993_u64,
        "coupon": null,
        "amount": "63",
    });
    assert!(!once("fixed", request).await?);
    assert_eq!(fingerprint(flow, "fixed").await, ONCE);

    assert!(!once("long", json!(number(AMOUNT))).await?);
    assert!(once("long", json!(number(&format!("{AMOUNT}00")))).await?);
    let other = once("long", json!(number(NEXT_AMOUNT))).await;
    assert!(matches!(other, Err(Error::KeyReused)), "{other:?}");

    // Version 0.1 spelled the second as 1, and that spelling must match only its own receipts.
    assert!(!once("round", json!(1)).await?);
    let other = once("round", json!(number(AMOUNT))).await;
    assert!(matches!(other, Err(Error::KeyReused)), "{other:?}");
    Ok(())
}

async fn check_commands(flow: &Flow) -> onceflow::Result<()> {
    let table = "CREATE TABLE bills (id INTEGER PRIMARY KEY, state TEXT); \
                 INSERT INTO bills VALUES (1, 'open')";
    flow.db().execute_unprepared(table).await?;
    let bills = flow.register(Bills)?;
    let charge = |seq, amount| {
        let amount = number(amount);
        bills.fire(1, BillEvent::Charge { amount }).key("test", seq)
    };
    assert!(!charge("charge", "63.50").await?.is_replay());
    assert!(charge("charge", "63.5").await?.is_replay());
    assert_eq!(fingerprint(flow, "charge").await, COMMAND);

    assert!(!charge("exact", AMOUNT).await?.is_replay());
    let other = charge("exact", NEXT_AMOUNT).await;
    assert!(matches!(other, Err(Error::KeyReused)), "{other:?}");
    let history = bills.history(1).await?;
    assert_eq!(history[1].data["amount"].to_string(), AMOUNT);
    Ok(())
}

#[tokio::main]
async fn main() -> onceflow::Result<()> {
    let probe = json!({"b": number(AMOUNT), "a": 0}).to_string();
    assert_eq!(
        probe,
        format!(r#"{{"b":{AMOUNT},"a":0}}"#),
        "the features are off"
    );

    let flow = Flow::connect("sqlite::memory:").await?;
    flow.migrate().await?;
    check_once(&flow).await?;
    check_commands(&flow).await
}
