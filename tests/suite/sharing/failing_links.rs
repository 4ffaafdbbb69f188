//! A command and all that it links to are stored together or not at all.

use futures_util::future::try_join_all;
use onceflow::OutcomeKind::{self, NotFound, Refused, TooEarly, TooLate};
use onceflow::{Error, Flow, Limits, Outcome, Tx};
use sea_orm::TransactionTrait;

use super::bank::AccountEvent::{Add, Sql};
use super::bank::{stored, tag};
use super::jobs::Link::{self, *};
use super::jobs::{JobEvent, Jobs};
use super::observe::*;
use super::shop::OrderEvent::{Cancel, Ship};
use super::shop::*;
use crate::support::Db;

on_each_database!(
    a_link_that_is_not_settled_fails_its_command,
    a_fact_with_no_document_fails_its_command_until_there_is_one,
    a_take_that_falls_short_refuses_its_command_and_spends_the_key,
    a_take_or_give_needs_its_row_and_a_sound_amount,
    a_create_that_is_refused_or_rejected_fails_its_command,
    a_linked_apply_that_refuses_or_fails_fails_its_command,
    a_command_gets_the_same_error_whatever_ran_before,
    an_error_in_an_optional_link_still_fails_its_command,
    a_command_that_would_undo_a_refund_fails_and_leaves_its_key_free,
    a_cycle_is_an_error_and_a_diamond_is_not,
    a_link_to_a_row_that_the_command_creates_is_an_error,
    depth_is_bounded,
    the_number_of_links_is_bounded,
    a_link_to_a_workflow_that_is_not_registered_is_an_error,
    failures_leave_no_trace_among_commands_sent_together,
    a_failed_link_leaves_nothing_in_work_that_goes_on,
    a_short_take_leaves_nothing_in_the_callers_transaction,
);

/// With orders 900 to 939 for [`sound_links`] to pay.
async fn open_shop(db: &Db, stock: i32, constraints: &[&str]) -> Shop {
    let shop = Shop::with_account_constraints(db, stock, constraints).await;
    db.execute("INSERT INTO products VALUES (3, 40)").await;
    let place = |id| shop.orders.create(("place", id), new_order(id, 3, 1));
    try_join_all((900..940).map(place)).await.unwrap();
    db.execute("DELETE FROM onceflow_receipts").await;
    shop
}

/// One link of each kind, and each would succeed. `order` is from 100 to 139.
fn sound_links(order: i64) -> Vec<Link> {
    vec![
        Take(2, 1),
        Credit(2, 5),
        Account(2, Add(1)),
        Place(order, 1),
        Order(order + 800, pay(order)),
    ]
}

/// Has job 1 declare `link` after sound ones. That must fail, store nothing and leave the key free.
async fn failure_of(db: &Db, shop: &Shop, link: Link) -> Error {
    let before = contents(db).await;
    let links = [sound_links(100), vec![link.clone()]].concat();
    let error = shop.run(1, links).await.expect_err(&format!("{link:?}"));
    assert_eq!(contents(db).await, before, "{link:?}");
    assert!(shop.flow.receipt(("job", 1)).await.unwrap().is_none());
    error
}

fn unspent(error: Error) -> (&'static str, OutcomeKind) {
    match error {
        Error::Unspent { workflow, outcome } => (workflow, outcome),
        other => panic!("expected `Unspent`, not {other:?}"),
    }
}

async fn a_link_that_is_not_settled_fails_its_command(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    shop.place(1).await;
    shop.place(2).await;
    shop.move_order(2, Cancel).await;
    for (link, expected) in [
        (Order(1, Ship), ("order", TooEarly)),
        (Order(2, Ship), ("order", TooLate)),
        (Order(404, Cancel), ("order", NotFound)),
        (Job(2, vec![Take(1, 99)]), ("job", Refused)),
        (Job(2, vec![Order(1, Ship)]), ("order", TooEarly)),
    ] {
        assert_eq!(unspent(failure_of(db, &shop, link).await), expected);
    }
    assert_eq!(told(shop.run(1, sound_links(100)).await), APPLIED);
}

async fn a_fact_with_no_document_fails_its_command_until_there_is_one(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    shop.start_paying(1).await;
    let (before, capture) = (contents(db).await, || {
        shop.payments.fire(1, CAPTURE).key("bank", 1)
    });
    let error = capture().await.unwrap_err();
    assert!(error.is_retryable());
    assert_eq!(unspent(error), ("order", NotFound));
    assert_eq!(contents(db).await, before);

    shop.place(1).await;
    assert!(!capture().await.unwrap().is_replay());
    assert_eq!(states(db, 1).await, "paid captured");
}

async fn a_take_that_falls_short_refuses_its_command_and_spends_the_key(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    // One of the sound links has taken an item.
    let links = [sound_links(100), vec![Take(2, 10)]].concat();
    for is_replay in [false, true] {
        let before = contents(db).await;
        let outcome = shop.run(1, links.clone()).await.unwrap();
        assert_eq!(outcome.is_replay(), is_replay);
        let is_short =
            matches!(&outcome, Outcome::Refused { reason, .. } if *reason == Refusal::Short);
        assert!(is_short, "{outcome:?}");
        assert_eq!(contents(db).await, before);
        db.execute("UPDATE products SET stock = 11").await;
    }
    assert_eq!(told(shop.run(2, links).await), APPLIED);
    assert_eq!(stock(db, 2).await, 0);
}

async fn a_take_or_give_needs_its_row_and_a_sound_amount(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    let room = i64::from(i32::MAX) - 9;
    for (link, expected) in [
        (Take(404, 1), "row_missing"),
        (Take(404, 0), "row_missing"),
        (Give(404, 1), "row_missing"),
        (Take(1, -1), "amount"),
        (Give(1, -1), "amount"),
        (Give(1, room + 1), "amount"),
        (Credit(2, i64::MAX), "amount"),
    ] {
        let error = failure_of(db, &shop, link.clone()).await;
        assert_eq!(error.name(), expected, "{link:?}");
    }
    let edges = [Take(1, 0), Give(1, 0), Take(1, 1), Give(1, room)];
    assert_eq!(told(shop.run(1, edges).await), APPLIED);
    assert_eq!(stock(db, 1).await, i32::MAX);
}

async fn a_create_that_is_refused_or_rejected_fails_its_command(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    for (quantity, refusal) in [(0, Refusal::NoItems), (10, Refusal::SoldOut)] {
        let error = failure_of(db, &shop, Place(1, quantity)).await;
        assert_eq!(error.refusal(), Some(refusal));
    }
    shop.place(1).await;
    // One id was taken earlier, and the other by this same command.
    for id in [1, 100] {
        let error = failure_of(db, &shop, Place(id, 1)).await;
        assert!(matches!(error, Error::Database(_)), "{error:?}");
    }
}

async fn a_linked_apply_that_refuses_or_fails_fails_its_command(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    let overdraft = failure_of(db, &shop, Teller(1, Add(-1))).await;
    assert_eq!(unspent(overdraft), ("teller", Refused));

    db.execute("UPDATE accounts SET cents = -1 WHERE id = 1")
        .await;
    let wipe = Sql("UPDATE products SET stock = 0".into());
    let after_sql = failure_of(db, &shop, Teller(1, wipe)).await;
    assert_eq!(unspent(after_sql), ("teller", Refused));

    let nonsense = Teller(1, Sql("SELECT nothing".into()));
    assert_eq!(failure_of(db, &shop, nonsense).await.name(), "database");
}

async fn a_command_gets_the_same_error_whatever_ran_before(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    let overdraft_then_duplicate = [Teller(1, Add(-1)), Place(900, 1)];
    for id in 2..=3 {
        let result = shop.run(1, overdraft_then_duplicate.clone()).await;
        // The writes come before `apply`, whether or not it runs SQL.
        assert_eq!(told(result), REJECTED);
        // This may teach the engine that the event runs SQL.
        let with_sql = shop.run(id, [Teller(2, Sql("SELECT 1".into()))]).await;
        assert_eq!(told(with_sql), APPLIED);
    }
}

async fn an_error_in_an_optional_link_still_fails_its_command(db: &Db) {
    let shop = open_shop(db, 10, &["CHECK (cents >= 0)"]).await;
    for (link, expected) in [
        (Panic, "panicked"),
        (Give(404, 1), "row_missing"),
        (Account(1, Add(-1)), "database"),
    ] {
        let error = failure_of(db, &shop, OptionalJob(2, vec![link])).await;
        assert_eq!(error.name(), expected);
    }
}

async fn a_command_that_would_undo_a_refund_fails_and_leaves_its_key_free(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    shop.move_order(900, Cancel).await;
    for link in [Take(1, 99), Order(404, Cancel)] {
        let error = failure_of(db, &shop, link).await;
        assert_eq!(error.name(), "compensation_undone");
    }
    assert_eq!(told(shop.run(1, sound_links(100)).await), APPLIED);
    let effects = [Effect::Acknowledge, Effect::Refund { payment: 100 }];
    assert_eq!(shop.effects(900).await, effects);
}

async fn a_cycle_is_an_error_and_a_diamond_is_not(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    let back = || Job(1, vec![]);
    let inner_loop = Job(2, vec![Job(3, vec![Job(2, vec![])])]);
    for link in [back(), Job(2, vec![back()]), inner_loop] {
        let error = failure_of(db, &shop, link).await;
        let names_it = matches!(&error, Error::Misuse(text) if text.contains("cycle"));
        assert!(names_it, "{error:?}");
    }
    let diamond = [2, 3].map(|id| Job(id, vec![Job(4, vec![])]));
    assert_eq!(told(shop.run(1, diamond).await), APPLIED);
    let runs = rows(db, "SELECT runs FROM jobs WHERE id <= 4 ORDER BY id").await;
    assert_eq!(runs, ["1", "1", "1", "2"]);
}

async fn a_link_to_a_row_that_the_command_creates_is_an_error(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    for link in [Order(100, Cancel), OptionalOrder(100, Cancel)] {
        let error = failure_of(db, &shop, link).await;
        let names_it = matches!(&error, Error::Misuse(text) if text.contains("is creating"));
        assert!(names_it, "{error:?}");
    }
}

async fn with_limits(db: &Db, change: impl FnOnce(&mut Limits)) -> Shop {
    let mut limits = Limits::default();
    change(&mut limits);
    Shop::on(Flow::with_limits(db.flow.db().clone(), limits).unwrap())
}

/// Jobs 2, 3 and so on, each linked to by the one before.
fn chain(length: i64) -> Link {
    let ids = (2..=length).rev();
    ids.fold(Job(length + 1, vec![]), |inner, id| Job(id, vec![inner]))
}

async fn depth_is_bounded(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    assert_eq!(failure_of(db, &shop, chain(17)).await.name(), "limit");
    let shallow = with_limits(db, |limits| limits.nesting = 4).await;
    assert_eq!(failure_of(db, &shallow, chain(5)).await.name(), "limit");

    assert_eq!(told(shop.run(1, [chain(15)]).await), APPLIED);
    assert_eq!(db.count("jobs WHERE runs = 1").await, 16);
    assert_eq!(told(shallow.run(40, [chain(3)]).await), APPLIED);
}

async fn the_number_of_links_is_bounded(db: &Db) {
    let shop = Shop::new(db, 0).await;
    let gifts = |count| vec![Give(1, 1); count];
    assert_eq!(told(shop.run(1, gifts(1025)).await), Err("limit"));
    assert_eq!(told(shop.run(1, gifts(1024)).await), APPLIED);

    // The bound is on all that one command leads to, and not on all that share a transaction.
    let narrow = with_limits(db, |limits| limits.links = 8).await;
    let tree = [Job(3, gifts(4)), Job(4, gifts(4))];
    assert_eq!(told(narrow.run(2, tree).await), Err("limit"));
    let run = |id: i64| narrow.jobs.fire(id, JobEvent::Run(gifts(8))).key("job", id);
    let results = narrow.jobs.fire_all((2..=21).map(run)).await;
    assert_eq!(all_told(results), [APPLIED; 20]);
    assert_eq!(stock(db, 1).await, 1024 + 160);
}

async fn a_link_to_a_workflow_that_is_not_registered_is_an_error(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    shop.place(1).await;
    let payments = db.process().await.register(Payments).unwrap();
    let error = payments.fire(1, CAPTURE).await.unwrap_err();
    let names_it = matches!(&error, Error::Misuse(text) if text.contains("order"));
    assert!(names_it, "{error:?}");
    assert_eq!(states(db, 1).await, "placed pending");
}

async fn failures_leave_no_trace_among_commands_sent_together(db: &Db) {
    let shop = open_shop(db, 100, &["UNIQUE (tag)"]).await;
    db.execute("UPDATE accounts SET tag = 'taken' WHERE id = 1")
        .await;
    let endings = [
        (Take(1, 1000), Ok(Refused)),
        (Give(1, 0), APPLIED),
        (Order(404, Cancel), Err("unspent")),
        (Give(404, 1), Err("row_missing")),
        (Place(404, 0), Err("refused")),
        (Give(1, 0), APPLIED),
        (Panic, Err("panicked")),
        (Teller(1, Add(-1)), Err("unspent")),
        (Account(2, tag("taken")), REJECTED),
        (Give(1, 0), APPLIED),
    ];
    let (endings, expected): (Vec<_>, Vec<_>) = endings.into_iter().cycle().take(40).unzip();
    let commands = (1..).zip(endings).map(|(id, ending): (i64, _)| {
        let links = [sound_links(99 + id), vec![ending]].concat();
        shop.jobs.fire(id, JobEvent::Run(links)).key("job", id)
    });
    assert_eq!(all_told(shop.jobs.fire_all(commands).await), expected);

    assert_eq!((stock(db, 1).await, stock(db, 2).await), (88, 88));
    let account = stored(db, 2).await;
    assert_eq!((account.cents, account.version), (12 * 6, 12));
    for (from, count) in [
        ("jobs WHERE runs > 0", 12),
        ("orders WHERE product_id = 1", 12),
        ("onceflow_occurrences", 12),
        ("onceflow_history", 40 + 12 * 4),
        ("onceflow_outbox", 40 + 12 * 3),
        ("onceflow_receipts", 12 + 4),
    ] {
        assert_eq!(db.count(from).await, count, "{from}");
    }
}

fn ending_with(link: Link) -> JobEvent {
    JobEvent::Run([sound_links(100), vec![link]].concat())
}

async fn a_failed_link_leaves_nothing_in_work_that_goes_on(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    let before = contents(db).await;
    for link in [Order(404, Cancel), Give(404, 1), Teller(1, Add(-1))] {
        let event = ending_with(link);
        let swallow = async |tx: &Tx| {
            let run = tx.fire::<Jobs>(1, event.clone()).key("job", 1);
            assert!(run.await.is_err());
            Ok::<_, Error>(())
        };
        // Whether or not the work may then commit, no part of the command does.
        _ = shop.flow.transaction(swallow).await;
        assert_eq!(contents(db).await, before, "{event:?}");

        let attempt = async |tx: &Tx| {
            let run = async |tx: &Tx| tx.fire::<Jobs>(1, event.clone()).key("job", 1).await;
            Ok::<_, Error>(tx.attempt(run).await.is_err())
        };
        assert!(shop.flow.transaction(attempt).await.unwrap());
        assert_eq!(contents(db).await, before, "{event:?}");
    }
    assert_eq!(db.count("onceflow_receipts").await, 0);
}

async fn a_short_take_leaves_nothing_in_the_callers_transaction(db: &Db) {
    let shop = open_shop(db, 10, &[]).await;
    let before = contents(db).await;
    let run = async |tx: &Tx| {
        let run = tx.fire::<Jobs>(1, ending_with(Take(1, 99)));
        run.key("job", 1).await
    };
    let error = shop.flow.transaction(run).await.unwrap_err();
    assert_eq!(unspent(error), ("job", Refused));
    assert_eq!(db.count("onceflow_receipts").await, 0);

    let txn = shop.flow.db().begin().await.unwrap();
    let (txn, outcome) = shop.flow.within(txn, run).await.unwrap();
    txn.commit().await.unwrap();
    assert_eq!(outcome.kind(), Refused);
    assert_eq!(contents(db).await, before);
    assert_eq!(db.count("onceflow_receipts").await, 1);
}
