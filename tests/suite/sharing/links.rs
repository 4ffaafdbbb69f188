//! What links do when their command goes on.

use std::time::Duration;

use onceflow::OutcomeKind::{Refused, TooLate};
use onceflow::{Error, Tx};
use sea_orm::TransactionTrait;

use super::bank::AccountEvent::{Add, Sql};
use super::bank::stored;
use super::jobs::Link::*;
use super::jobs::{JobEvent, Jobs};
use super::observe::*;
use super::schema::{audit, create_audit_table, trigger};
use super::shop::OrderEvent::{Cancel, Ship};
use super::shop::*;
use crate::support::Db;

on_each_database!(
    a_capture_pays_its_order_once,
    a_linked_command_needs_no_key_or_owner_and_inherits_metadata,
    links_run_in_the_order_declared,
    a_link_that_is_already_done_lets_its_command_go_on,
    a_late_or_refused_fact_is_compensated_and_its_command_goes_on,
    an_uncertain_fact_is_listed_and_its_command_goes_on,
    an_optional_link_goes_on_whatever_its_outcome,
    an_optional_fact_with_no_document_is_parked_and_applied_later,
    a_refused_optional_link_keeps_none_of_its_own_links,
    a_timeout_and_a_sweep_follow_links,
    takes_and_commands_on_one_row_all_count,
    a_linked_workflows_apply_runs_once_and_sees_earlier_links,
    a_linked_apply_runs_after_every_link_is_written,
    triggers_on_linked_tables_see_every_write,
    a_triggers_write_to_a_linked_row_is_kept,
    a_take_cannot_overdraw_what_a_trigger_left,
    commands_with_links_share_transactions,
    links_commit_and_roll_back_with_a_tx,
    links_commit_and_roll_back_with_the_callers_transaction,
);

async fn a_capture_pays_its_order_once(db: &Db) {
    let shop = Shop::new(db, 10).await;
    shop.place(1).await;
    for is_replay in [false, true] {
        let outcome = shop.payments.fire(1, CAPTURE).key("bank", 1).await.unwrap();
        assert_eq!(outcome.is_replay(), is_replay);
        assert_eq!(outcome.applied().unwrap(), PaymentState::Captured);
    }
    assert_eq!(states(db, 1).await, "paid captured");
    let effects = [Effect::Acknowledge, Effect::Confirm];
    assert_eq!(shop.effects(1).await, effects);
    let history = shop.orders.history(1).await.unwrap();
    assert_eq!(history.len(), 2);
    assert_eq!(history[1].occurrence.as_deref(), Some("1"));
    assert_eq!(db.count("orders WHERE version = 1").await, 1);
    let timers = "onceflow_due WHERE queue = 'timers:order'";
    assert_eq!(db.count(timers).await, 0);
}

async fn a_linked_command_needs_no_key_or_owner_and_inherits_metadata(db: &Db) {
    let shop = Shop::new(db, 10).await;
    shop.place(1).await;
    let links = vec![Place(2, 1), Job(2, vec![Order(1, Cancel)])];
    let run = shop.jobs.fire(1, JobEvent::Run(links)).key("job", 1);
    assert_eq!(told(run.metadata("who", "ada").await), APPLIED);
    // Two jobs, the new order, the cancelled one and its payment.
    let by_ada = r#"onceflow_history WHERE metadata = '{"who":"ada"}'"#;
    assert_eq!(db.count(by_ada).await, 5);
    assert_eq!(
        db.count("onceflow_receipts").await,
        3,
        "two are from placing"
    );
}

async fn links_run_in_the_order_declared(db: &Db) {
    let shop = Shop::new(db, 0).await;
    let too_soon = shop.run(1, [Take(1, 2), Give(1, 3)]).await;
    assert_eq!(told(too_soon), Ok(Refused));
    let links = [Give(1, 3), Take(1, 2), Place(1, 1)];
    assert_eq!(told(shop.run(2, links).await), APPLIED);
    assert_eq!(stock(db, 1).await, 0);
    let links = [Order(1, pay(1)), Order(1, Ship)];
    assert_eq!(told(shop.run(3, links).await), APPLIED);
    assert_eq!(rows(db, "SELECT state FROM orders").await, ["shipped"]);
}

async fn a_link_that_is_already_done_lets_its_command_go_on(db: &Db) {
    let shop = Shop::new(db, 10).await;
    shop.place(1).await;
    let twice = [Order(1, Cancel), Order(1, Cancel)];
    assert_eq!(told(shop.run(1, twice).await), APPLIED);
    assert_eq!(told(shop.run(2, [Order(1, Cancel)]).await), APPLIED);
    assert_eq!(stock(db, 1).await, 10, "the item came back once");
}

async fn a_late_or_refused_fact_is_compensated_and_its_command_goes_on(db: &Db) {
    let shop = Shop::new(db, 10).await;
    shop.place(1).await;
    shop.place(2).await;
    shop.move_order(1, pay(99)).await;
    let short = PaymentEvent::Capture { cents: 80 };
    for (id, capture, outcome, ends) in [
        (1, CAPTURE, TooLate, "paid captured"),
        (2, short, Refused, "placed captured"),
    ] {
        assert_eq!(told(shop.payments.fire(id, capture).await), APPLIED);
        assert_eq!(states(db, id).await, ends);
        let recorded = shop.orders.untimely_of(id).await.unwrap();
        assert_eq!((recorded.len(), recorded[0].outcome), (1, outcome));
    }
    // Reported again, the late payment is still settled.
    assert_eq!(told(shop.run(1, [Order(1, pay(1))]).await), APPLIED);
    for payment in [1, 2] {
        let mut refunds = shop.effects(payment).await;
        refunds.retain(|effect| matches!(effect, Effect::Refund { .. }));
        assert_eq!(refunds, [Effect::Refund { payment }]);
    }
}

async fn an_uncertain_fact_is_listed_and_its_command_goes_on(db: &Db) {
    let shop = Shop::new(db, 10).await;
    db.execute("INSERT INTO orders VALUES (1, 'cancelled', 0, 7, 1, 1, 100)")
        .await;
    shop.start_paying(1).await;
    assert_eq!(told(shop.payments.fire(1, CAPTURE).await), APPLIED);
    assert_eq!(shop.effects(1).await, []);
    assert_eq!(shop.orders.unsettled(10).await.unwrap().len(), 1);
}

async fn an_optional_link_goes_on_whatever_its_outcome(db: &Db) {
    let shop = Shop::new(db, 10).await;
    for id in 1..=3 {
        shop.place(id).await;
    }
    shop.move_order(2, Cancel).await;
    let links = [
        OptionalOrder(1, Ship),
        OptionalOrder(2, Ship),
        OptionalOrder(404, Cancel),
        OptionalOrder(3, Cancel),
    ];
    assert_eq!(told(shop.run(1, links).await), APPLIED);
    assert_eq!(states(db, 1).await, "placed pending");
    assert_eq!(states(db, 3).await, "cancelled voided");
    assert_eq!(db.count("onceflow_parked").await, 0, "none is a fact");
}

async fn an_optional_fact_with_no_document_is_parked_and_applied_later(db: &Db) {
    let shop = Shop::new(db, 10).await;
    assert_eq!(told(shop.run(1, [OptionalOrder(1, pay(1))]).await), APPLIED);
    assert_eq!(shop.orders.parked(10).await.unwrap().len(), 1);
    shop.place(1).await;
    shop.flow.workers().drain().await.unwrap();
    assert_eq!(states(db, 1).await, "paid pending");
    assert!(shop.orders.parked(10).await.unwrap().is_empty());
}

async fn a_refused_optional_link_keeps_none_of_its_own_links(db: &Db) {
    let shop = Shop::new(db, 10).await;
    let refused = OptionalJob(2, vec![Place(1, 4), Account(1, Add(5)), Take(2, 11)]);
    let links = [Take(1, 1), refused, Take(1, 9)];
    assert_eq!(told(shop.run(1, links).await), APPLIED);
    assert_eq!((stock(db, 1).await, stock(db, 2).await), (0, 10));
    assert_eq!(
        (db.count("orders").await, stored(db, 1).await.cents),
        (0, 0)
    );
    for table in ["onceflow_history", "onceflow_outbox"] {
        let written = rows(db, &format!("SELECT workflow, document FROM {table}")).await;
        assert_eq!(written, ["job 1"]);
    }
}

async fn a_timeout_and_a_sweep_follow_links(db: &Db) {
    let shop = Shop::new(db, 10).await;
    for id in 1..=6 {
        shop.place(id).await;
    }
    let first_three = sea_orm::ColumnTrait::lte(&order::Column::Id, 3);
    let swept = shop.orders.sweep(first_three, Cancel).run().await.unwrap();
    assert_eq!((swept.applied, stock(db, 1).await), (3, 7));
    let an_hour = Duration::from_secs(3600);
    shop.flow.fast_forward(an_hour).await.unwrap();
    shop.flow.workers().drain().await.unwrap();
    assert_eq!(stock(db, 1).await, 10);
    assert_eq!(db.count("payments WHERE state = 'voided'").await, 6);
}

async fn takes_and_commands_on_one_row_all_count(db: &Db) {
    let shop = Shop::new(db, 0).await;
    let mixed = [
        Credit(1, 100),
        Account(1, Add(10)),
        Debit(1, 105),
        Account(1, Add(1)),
    ];
    let run = |id: i64| {
        shop.jobs
            .fire(id, JobEvent::Run(mixed.to_vec()))
            .key("job", id)
    };
    let deposit = |seq| shop.accounts.fire(1, Add(1000)).key("deposit", seq);
    let (runs, deposits) = tokio::join!(
        shop.jobs.fire_all((1..=40).map(run)),
        shop.accounts.fire_all((1..=40).map(deposit)),
    );
    assert_eq!([all_told(runs), all_told(deposits)], [[APPLIED; 40]; 2]);
    let account = stored(db, 1).await;
    assert_eq!((account.cents, account.version), (40 * 1006, 120));
}

async fn a_linked_workflows_apply_runs_once_and_sees_earlier_links(db: &Db) {
    let shop = Shop::new(db, 10).await;
    let copy = "UPDATE accounts SET cents = cents + (SELECT stock FROM products WHERE id = 1)
        WHERE id = 2";
    let links = [Take(1, 3), Teller(1, Sql(copy.into()))];
    assert_eq!(told(shop.run(1, links).await), APPLIED);
    assert_eq!((stock(db, 1).await, stored(db, 2).await.cents), (7, 7));
}

async fn a_linked_apply_runs_after_every_link_is_written(db: &Db) {
    let shop = Shop::new(db, 10).await;
    let restock = Sql("UPDATE products SET stock = stock * 2".into());
    let links = |count| [Teller(1, restock.clone()), Take(1, count)];
    assert_eq!(told(shop.run(1, links(15)).await), Ok(Refused));
    assert_eq!(told(shop.run(2, links(4)).await), APPLIED);
    assert_eq!(stock(db, 1).await, 12);
}

async fn triggers_on_linked_tables_see_every_write(db: &Db) {
    let shop = Shop::new(db, 100).await;
    create_audit_table(db).await;
    audit(db, "UPDATE", "products", "stock").await;
    let run = |id: i64| {
        shop.jobs
            .fire(id, JobEvent::Run(vec![Take(1, 1)]))
            .key("job", id)
    };
    let results = shop.jobs.fire_all((1..=40).map(run)).await;
    assert_eq!(all_told(results), [APPLIED; 40]);
    let levels: Vec<_> = (60..100).rev().map(|left| left.to_string()).collect();
    let audited = rows(db, "SELECT amount FROM audit ORDER BY id").await;
    assert_eq!(audited, levels);
}

async fn a_triggers_write_to_a_linked_row_is_kept(db: &Db) {
    let shop = Shop::new(db, 10_000).await;
    let charge = "UPDATE products SET stock = stock - 100 WHERE id = 1";
    trigger(db, "charge", "AFTER UPDATE ON accounts", "TRUE", charge).await;
    let links = vec![Take(1, 10), Account(1, Add(1)), Take(1, 1)];
    let run = |id: i64| {
        shop.jobs
            .fire(id, JobEvent::Run(links.clone()))
            .key("job", id)
    };
    let results = shop.jobs.fire_all((1..=40).map(run)).await;
    assert_eq!(all_told(results), [APPLIED; 40]);
    assert_eq!(stock(db, 1).await, 10_000 - 40 * 111);
}

async fn a_take_cannot_overdraw_what_a_trigger_left(db: &Db) {
    let shop = Shop::new(db, 10).await;
    let drain = "UPDATE products SET stock = 0 WHERE id = 1";
    trigger(db, "drain", "AFTER UPDATE ON accounts", "TRUE", drain).await;
    let links = vec![Account(1, Add(1)), Take(1, 4)];
    let run = shop.jobs.fire(1, JobEvent::Run(links)).key("job", 1);
    assert_ne!(all_told(shop.jobs.fire_all([run]).await), [APPLIED]);
    assert_eq!(stock(db, 1).await, 10);
}

/// On a starved machine a statement can outlast a shared transaction's brief wait, and its batch is
/// then rightly split. So this looks for one round in five in which that does not happen.
async fn commands_with_links_share_transactions(db: &Db) {
    let (shop, mut rounds) = (Shop::new(db, 1000).await, Vec::new());
    for first in (1..1000).step_by(200) {
        db.execute("DELETE FROM onceflow_history").await;
        let ids = first..first + 200;
        futures_util::future::join_all(ids.clone().map(|id| shop.place(id))).await;
        let captures = ids.map(|id: i64| shop.payments.fire(id, CAPTURE).key("bank", id));
        assert_eq!(
            all_told(shop.payments.fire_all(captures).await),
            [APPLIED; 200]
        );
        assert_eq!(db.count("orders WHERE state = 'paid'").await, first + 199);
        let creates = transactions(db, "workflow = 'order' AND cause = 'create'").await;
        let payments = transactions(db, "event = 'pay'").await;
        if creates <= 25 && payments <= 25 {
            return;
        }
        rounds.push((creates, payments));
    }
    panic!("transactions for creates and for payments: {rounds:?}");
}

/// Creates an order and pays for it, and has a job take stock, all through links.
async fn check_out(tx: &Tx) -> Result<(), Error> {
    tx.create::<Orders>(new_order(1, 1, 1)).await?;
    tx.fire::<Payments>(1, CAPTURE).await?.applied()?;
    let run = tx.fire::<Jobs>(1, JobEvent::Run(vec![Take(1, 2)]));
    run.key("job", 1).await?.applied().map(drop)
}

async fn links_commit_and_roll_back_with_a_tx(db: &Db) {
    let shop = Shop::new(db, 10).await;
    shop.start_paying(1).await;
    let before = contents(db).await;
    let change_of_mind = async |tx: &Tx| {
        check_out(tx).await?;
        Err::<(), _>(Error::other("changed my mind"))
    };
    let abandoned = shop.flow.transaction(change_of_mind).await;
    assert_eq!(abandoned.unwrap_err().name(), "other");
    assert_eq!(contents(db).await, before);

    for is_replay in [false, true] {
        let done = shop.flow.once(("checkout", 1), &(), check_out).await;
        assert_eq!(done.unwrap().is_replay, is_replay);
        assert_eq!(states(db, 1).await, "paid captured");
        assert_eq!(stock(db, 1).await, 7);
    }
}

async fn links_commit_and_roll_back_with_the_callers_transaction(db: &Db) {
    let shop = Shop::new(db, 10).await;
    shop.start_paying(1).await;
    let before = contents(db).await;
    let begin_checkout = async || {
        let txn = shop.flow.db().begin().await.unwrap();
        shop.flow.within(txn, check_out).await.unwrap().0
    };
    begin_checkout().await.rollback().await.unwrap();
    assert_eq!(contents(db).await, before);

    begin_checkout().await.commit().await.unwrap();
    assert_eq!(states(db, 1).await, "paid captured");
    assert_eq!(stock(db, 1).await, 7);
}
