//! Random commands sent together give what they give one at a time, in some order.
//!
//! No model is involved. The test empties the tables and runs the commands again one at a time,
//! trying orders until one gives the same answers and the same rows.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use onceflow::with_metadata;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sea_orm::{ConnectionTrait, TransactionTrait};

use super::bank::{AccountEvent, tag};
use super::jobs::{JobEvent, Link};
use super::observe::transactions;
use super::schema::{audit, create_audit_table, raise, trigger};
use super::shop::*;
use crate::support::Db;

on_each_database!(
    on_plain_tables_some_serial_order_agrees,
    with_constraints_some_serial_order_agrees,
    with_triggers_some_serial_order_agrees,
);

const CASES: usize = 16;
const CONSTRAINTS: [&str; 3] = [
    "CHECK (cents >= 0)",
    "UNIQUE (tag)",
    "FOREIGN KEY (parent_id) REFERENCES accounts (id)",
];

#[derive(Clone, Debug)]
enum Command {
    Account(i64, AccountEvent),
    Place(i64, i32),
    Order(i64, OrderEvent),
    Capture(i64, i64),
    Job(i64, Vec<Link>),
}

/// A command and its key's seq.
type Request = (usize, Command);

/// Few rows, so that commands meet.
fn id() -> impl Strategy<Value = i64> {
    1..=2_i64
}

fn account_event() -> impl Strategy<Value = AccountEvent> {
    prop_oneof![
        4 => (-15..15_i64).prop_map(AccountEvent::Add),
        1 => Just(AccountEvent::Empty),
        2 => prop::sample::select(&["a", "b", "c"][..]).prop_map(tag),
        1 => (1..=3_i64).prop_map(|id| AccountEvent::Refer(Some(id))),
    ]
}

fn order_event() -> impl Strategy<Value = OrderEvent> {
    prop_oneof![
        id().prop_map(pay),
        Just(OrderEvent::Ship),
        Just(OrderEvent::Cancel)
    ]
}

fn link() -> impl Strategy<Value = Link> {
    let double = AccountEvent::Sql("UPDATE accounts SET cents = cents * 2 WHERE id = 2".into());
    let leaf = prop_oneof![
        2 => (id(), 1..3_i64).prop_map(|(id, count)| Link::Take(id, count)),
        2 => (id(), 1..3_i64).prop_map(|(id, count)| Link::Give(id, count)),
        2 => (id(), 1..12_i64).prop_map(|(id, cents)| Link::Debit(id, cents)),
        3 => (id(), account_event()).prop_map(|(id, event)| Link::Account(id, event)),
        1 => (id(), account_event()).prop_map(|(id, event)| Link::Teller(id, event)),
        1 => Just(Link::Teller(1, double)),
        2 => (id(), order_event()).prop_map(|(id, event)| Link::Order(id, event)),
        2 => (id(), order_event()).prop_map(|(id, event)| Link::OptionalOrder(id, event)),
        1 => (2..=3_i64).prop_map(|id| Link::Place(id, 1)),
    ]
    .boxed();
    let job = || (2..=4_i64, prop::collection::vec(leaf.clone(), 1..3));
    prop_oneof![
        6 => leaf.clone(),
        1 => job().prop_map(|(id, links)| Link::Job(id, links)),
        1 => job().prop_map(|(id, links)| Link::OptionalJob(id, links)),
    ]
}

fn command() -> impl Strategy<Value = Command> {
    let cents = prop::sample::select(&[PRICE, PRICE, 80][..]);
    let links = prop::collection::vec(link(), 1..4);
    prop_oneof![
        3 => (id(), account_event()).prop_map(|(id, event)| Command::Account(id, event)),
        2 => (2..=3_i64, 1..4).prop_map(|(id, quantity)| Command::Place(id, quantity)),
        2 => (id(), order_event()).prop_map(|(id, event)| Command::Order(id, event)),
        1 => (id(), cents).prop_map(|(id, cents)| Command::Capture(id, cents)),
        4 => (id(), links).prop_map(|(id, links)| Command::Job(id, links)),
    ]
}

/// Seven commands, and one more that repeats one of them or only its key.
fn case() -> impl Strategy<Value = Vec<Request>> {
    let commands = prop::collection::vec(command(), 7);
    let other = prop::option::weighted(0.3, command());
    (commands, 0..7_usize, other).prop_map(|(commands, seq, other)| {
        let last = (seq, other.unwrap_or_else(|| commands[seq].clone()));
        commands.into_iter().enumerate().chain([last]).collect()
    })
}

/// Returns all that the caller learns. What the command stores is marked with `index`.
async fn send(shop: &Shop, index: usize, (seq, command): Request) -> String {
    fn answer(result: onceflow::Result<impl std::fmt::Debug>) -> String {
        match result {
            Ok(value) => format!("{value:?}"),
            Err(onceflow::Error::Database(_)) => "Database".into(),
            Err(error) => format!("{error:?}"),
        }
    }
    let key = ("case", seq);
    let work = async {
        match command {
            Command::Account(id, event) => {
                answer(shop.accounts.fire(id, event).with_key(key).await)
            }
            Command::Place(id, quantity) => {
                answer(shop.orders.create(key, new_order(id, 1, quantity)).await)
            }
            Command::Order(id, event) => {
                answer(shop.orders.fire(id, event).with_key(key).for_anyone().await)
            }
            Command::Capture(id, cents) => {
                let capture = PaymentEvent::Capture { cents };
                answer(shop.payments.fire(id, capture).with_key(key).await)
            }
            Command::Job(id, links) => {
                answer(shop.jobs.fire(id, JobEvent::Run(links)).with_key(key).await)
            }
        }
    };
    with_metadata("index", index, work).await
}

/// Leaves two of each row, but only order 1.
async fn reset(db: &Db, shop: &Shop) {
    let txn = db.flow.db().begin().await.unwrap();
    let tables = "audit products orders payments jobs onceflow_receipts onceflow_history
        onceflow_occurrences onceflow_untimely onceflow_outbox onceflow_due onceflow_parked
        onceflow_unsettled";
    let empty = tables.split_whitespace();
    let empty: String = empty.map(|table| format!("DELETE FROM {table};")).collect();
    let script = format!(
        "UPDATE accounts SET version = 0, cents = 10, tag = NULL, parent_id = NULL; {empty}
         INSERT INTO products VALUES (1, 4), (2, 3);
         INSERT INTO payments VALUES (1, 'pending'), (2, 'pending');
         INSERT INTO jobs VALUES (1, 'ready', 0), (2, 'ready', 0), (3, 'ready', 0), (4, 'ready', 0)"
    );
    txn.execute_unprepared(&script).await.unwrap();
    txn.commit().await.unwrap();
    let first = shop.orders.create(("setup", 1), new_order(1, 1, 1));
    first.await.unwrap();
}

async fn audit_trail(db: &Db) -> Vec<String> {
    let columns = "source, row_id, amount,
        ROW_NUMBER() OVER (PARTITION BY source, row_id ORDER BY id) AS place";
    labelled(db, "audit", columns).await
}

async fn everything(db: &Db) -> BTreeSet<String> {
    let receipts = labelled(db, "onceflow_receipts", "source, seq, result").await;
    let lines = [contents(db).await, audit_trail(db).await, receipts];
    lines.into_iter().flatten().collect()
}

/// Whether the logs so far can lead to `stored`: they hold nothing else, and they hold all that
/// the command at `index` left there.
fn can_lead_to(stored: &BTreeSet<String>, so_far: &[String], index: usize) -> bool {
    let mark = format!(r#"{{"index":{index}}}"#);
    let mut marked = stored.iter().filter(|line| line.ends_with(&mark));
    so_far.iter().all(|line| stored.contains(line)) && marked.all(|line| so_far.contains(line))
}

/// A depth-first search, in which the database holds the result of the prefix last tried.
async fn has_serial_order(
    db: &Db,
    shop: &Shop,
    requests: &[Request],
    answers: &[String],
    stored: &BTreeSet<String>,
) -> bool {
    let steps_after = |prefix: Vec<usize>| {
        let left = (0..requests.len()).rev();
        let left = left.filter(|index| !prefix.contains(index));
        left.map(|index| (prefix.clone(), index))
            .collect::<Vec<_>>()
    };
    let (mut steps, mut visited, mut last_tried) = (steps_after(vec![]), BTreeSet::new(), None);
    while let Some((mut prefix, index)) = steps.pop() {
        if last_tried.as_ref() != Some(&prefix) {
            reset(db, shop).await;
            for &earlier in &prefix {
                send(shop, earlier, requests[earlier].clone()).await;
            }
        }
        prefix.push(index);
        last_tried = Some(prefix.clone());
        if send(shop, index, requests[index].clone()).await != answers[index] {
            continue;
        }
        let mut state = [logs(db).await, audit_trail(db).await].concat();
        if !can_lead_to(stored, &state, index) {
            continue;
        }
        if prefix.len() == requests.len() && everything(db).await == *stored {
            return true;
        }
        // The other tables follow from the logs. Two orders that reach one state have one future.
        state.extend(labelled(db, "accounts", "*").await);
        state.extend(labelled(db, "products", "*").await);
        state.extend(labelled(db, "onceflow_parked", "document, occurrence").await);
        let done = BTreeSet::from_iter(prefix.clone());
        if visited.insert((done, BTreeSet::from_iter(state))) {
            steps.extend(steps_after(prefix));
        }
    }
    false
}

/// Checks every case, and that the answers included each of `expected`. Returns how many cases had
/// commands that shared a transaction.
async fn check_cases(db: &Db, shop: &Shop, seed: u8, expected: &[&str]) -> usize {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng};
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    let (mut all_answers, mut cases_shared) = (String::new(), 0);
    for _ in 0..CASES {
        let requests = case().new_tree(&mut runner).unwrap().current();
        reset(db, shop).await;
        let sends = requests.iter().cloned().enumerate();
        let answers = join_all(sends.map(|(index, request)| send(shop, index, request))).await;
        let stored = everything(db).await;
        let writers = "(SELECT DISTINCT metadata FROM onceflow_history) writers";
        cases_shared += usize::from(transactions(db, "TRUE").await < db.count(writers).await);
        assert!(
            has_serial_order(db, shop, &requests, &answers, &stored).await,
            "no order of {requests:?}\ngives {answers:#?}\nand {stored:#?}"
        );
        all_answers.extend(answers);
    }
    let usual = [
        "Applied",
        "Refused",
        "TooEarly",
        "Unspent",
        "is_replay: true",
    ];
    for answer in usual.iter().chain(expected) {
        assert!(all_answers.contains(answer), "no case met {answer}");
    }
    cases_shared
}

async fn on_plain_tables_some_serial_order_agrees(db: &Db) {
    let shop = Shop::new(db, 0).await;
    create_audit_table(db).await;
    let cases_shared = check_cases(db, &shop, 1, &[]).await;
    assert!(cases_shared >= CASES / 3, "{cases_shared} cases shared");
}

async fn with_constraints_some_serial_order_agrees(db: &Db) {
    let shop = Shop::with_account_constraints(db, 0, &CONSTRAINTS).await;
    create_audit_table(db).await;
    let cases_shared = check_cases(db, &shop, 2, &["Database"]).await;
    assert!(cases_shared > 0);
}

async fn with_triggers_some_serial_order_agrees(db: &Db) {
    let shop = Shop::with_account_constraints(db, 0, &CONSTRAINTS).await;
    create_audit_table(db).await;
    // Jobs and products have none, so that commands with and without triggers meet.
    let moment = "AFTER UPDATE ON accounts";
    audit(db, "UPDATE", "accounts", "cents").await;
    audit(db, "INSERT", "orders", "quantity").await;
    trigger(db, "cap", moment, "NEW.cents > 30", raise(db)).await;
    let restock = "UPDATE products SET stock = stock + 1 WHERE id = 1";
    trigger(db, "restock", moment, "NEW.cents < OLD.cents", restock).await;
    check_cases(db, &shop, 3, &["Database"]).await;
}
