//! Pruning changes no answer about money.

use std::time::Duration;

use onceflow::OutcomeKind::*;
use onceflow::{Cause, Error, Outcome, Retention, Tx};
use sea_orm::{ConnectionTrait, DbBackend};

use super::bills::BillEvent::*;
use super::bills::BillState::*;
use super::bills::Money::*;
use super::bills::*;
use super::desk::*;
use crate::support::Db;

on_each_database!(
    an_applied_payment_is_not_returned_after_a_forced_move_and_pruning,
    a_returned_payment_is_not_applied_after_pruning_and_a_forced_move,
    a_pruned_bill_answers_as_its_unpruned_twin_does,
    a_bill_that_finishes_during_a_prune_keeps_its_new_payment,
    pruning_leaves_parked_facts_alone,
);

async fn force(desk: &Desk<Bills>, id: i64, to: BillState) {
    let from = desk.row(id).await.state;
    let forced = desk.documents.force(id, from, to, "ann", "a test");
    forced.await.unwrap().applied().unwrap();
}

async fn an_applied_payment_is_not_returned_after_a_forced_move_and_pruning(db: &Db) {
    let desk = billing(db).await;
    desk.issue(1, [part(7, 40)]).await;
    force(&desk, 1, Voided).await;
    desk.deliver().await;
    assert_eq!(desk.prune().await, 3);
    assert_eq!(desk.tell(1, part(7, 40)).await.kind(), AlreadyDone);

    force(&desk, 1, Open).await;
    assert_eq!(desk.tell(1, part(7, 40)).await.kind(), AlreadyDone);
    assert_eq!(desk.row(1).await.due_cents, 60);
    assert_eq!(
        (desk.effects(1).await, desk.listed().await),
        (vec![], vec![])
    );
}

async fn a_returned_payment_is_not_applied_after_pruning_and_a_forced_move(db: &Db) {
    let desk = billing(db).await;
    desk.issue(1, [part(6, 50)]).await;
    assert_eq!(desk.tell(1, part(7, 60)).await.kind(), Refused);
    desk.tell(1, Void).await.applied().unwrap();
    assert_eq!(desk.tell(1, part(8, 10)).await.kind(), TooLate);
    desk.deliver().await;
    assert_eq!(desk.prune().await, 4);

    force(&desk, 1, Open).await;
    db.execute("UPDATE bills SET due_cents = 100").await;
    assert_eq!(desk.tell(1, part(7, 60)).await.kind(), Refused);
    assert_eq!(desk.tell(1, part(8, 10)).await.kind(), TooLate);
    assert_eq!(desk.effects(1).await, []);
}

#[derive(Clone, Debug)]
enum Move {
    By(BillEvent),
    Force(BillState),
    Sql(&'static str),
    Prune,
}

/// Takes a bill along `path`, sends it late commands, and says what became of them.
async fn answers(db: &Db, desk: &Desk<Bills>, id: i64, path: &[Move], prunes: bool) -> Vec<String> {
    desk.draft(id).await;
    for step in path {
        match step.clone() {
            Move::By(event) => _ = desk.tell(id, event).await.applied().unwrap(),
            Move::Force(to) => force(desk, id, to).await,
            Move::Sql(to) => {
                db.execute(&format!("UPDATE bills SET state = '{to}' WHERE id = {id}"))
                    .await
            }
            Move::Prune if prunes => {
                desk.deliver().await;
                desk.prune().await;
                let left = desk.documents.history(id).await.unwrap();
                assert!(
                    left.iter().all(|step| step.cause == Cause::Force),
                    "{path:?}"
                );
            }
            Move::Prune => {}
        }
    }
    let mut answers = Vec::new();
    for event in [part(99, 10), part(99, 10), Issue, Close] {
        answers.push(format!("{:?}", desk.tell(id, event).await));
    }
    let returns = desk
        .effects(id)
        .await
        .into_iter()
        .filter(|&money| money == Returned(99));
    let listed = desk.documents.unsettled(100).await.unwrap().into_iter();
    let listed = listed.filter(|fact| fact.document == id && fact.occurrence.is_some());
    answers.push(format!(
        "returned {}, listed {}",
        returns.count(),
        listed.count()
    ));
    answers
}

async fn a_pruned_bill_answers_as_its_unpruned_twin_does(db: &Db) {
    use Move::*;
    let desk = billing(db).await;
    let (returned, listed) = ("returned 1, listed 0", "returned 0, listed 1");
    let paths = [
        (vec![By(Void), Prune], returned),
        (vec![By(Issue), By(part(7, 40)), By(Void), Prune], returned),
        (
            vec![By(Issue), By(part(7, 100)), By(Close), Prune],
            returned,
        ),
        (
            vec![By(Issue), By(Cancel), By(Reopen), Force(Voided), Prune],
            returned,
        ),
        // Brought back after a prune, and so summed up twice.
        (
            vec![
                By(Issue),
                By(Void),
                Prune,
                Force(Cancelled),
                By(Void),
                Prune,
            ],
            returned,
        ),
        // Only the pruned part shows that this one has been open.
        (vec![By(Issue), By(Void), Prune, Force(Cancelled)], returned),
        // An operator, or other code, may have stood in for this very payment.
        (vec![By(Issue), Force(Paid), By(Close), Prune], listed),
        (vec![Sql("paid"), By(Close), Prune], listed),
    ];
    for (id, (path, ending)) in (0..).zip(paths) {
        let whole = answers(db, &desk, id, &path, false).await;
        assert_eq!(whole.last().unwrap(), ending, "{path:?}");
        assert_eq!(
            answers(db, &desk, 100 + id, &path, true).await,
            whole,
            "{path:?}"
        );
    }
}

/// The sessions of this database that wait for a table's lock.
fn waiting_for_a_table(backend: DbBackend) -> Option<&'static str> {
    match backend {
        DbBackend::Postgres => {
            Some("pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'")
        }
        DbBackend::MySql => Some(
            "information_schema.processlist WHERE db = DATABASE() AND state LIKE '%table metadata lock'",
        ),
        _ => None,
    }
}

async fn a_bill_that_finishes_during_a_prune_keeps_its_new_payment(db: &Db) {
    let desk = billing(db).await;
    desk.issue(1, []).await;
    db.execute("UPDATE onceflow_history SET at_micros = 0")
        .await;
    let (payer, is_written) = (
        Desk::on(db.process().await, Bills),
        &tokio::sync::Notify::new(),
    );
    let is_galera = db.is_galera().await;
    let await_waiters = async |count| {
        if let Some(waiting) = waiting_for_a_table(db.backend).filter(|_| !is_galera) {
            eventually(async || db.count(waiting).await >= count).await;
        }
    };

    // On a server, an ALTER TABLE that queues behind the payment stops the prune after it has read
    // the history and before it locks the bill. SQLite has one writer, and Galera's ALTER TABLE
    // aborts a transaction in its way, so there they just race.
    let payment = payer.flow.transaction(async |tx: &Tx| {
        tx.fire::<Bills>(1, part(7, 100)).await?.applied()?;
        tx.fire::<Bills>(1, Close).await?.applied()?;
        // As if the relay had been quick: a bill with an effect pending is not finished.
        tx.execute_unprepared("DELETE FROM onceflow_outbox").await?;
        tx.execute_unprepared("DELETE FROM onceflow_due").await?;
        is_written.notify_one();
        await_waiters(2).await;
        Ok::<_, Error>(())
    });
    let prune = async {
        await_waiters(1).await;
        let history = Some(Duration::from_secs(3600));
        desk.flow
            .prune(Retention {
                history,
                ..Retention::default()
            })
            .await
            .unwrap();
    };
    let others = async {
        is_written.notified().await;
        tokio::join!(
            db.execute("ALTER TABLE bills ADD COLUMN note INTEGER"),
            prune
        );
    };
    tokio::join!(payment, others).0.unwrap();

    let history = desk.documents.history(1).await.unwrap();
    assert!(
        history
            .iter()
            .any(|step| step.occurrence.as_deref() == Some("7"))
    );
    assert_eq!(desk.tell(1, part(7, 100)).await.kind(), AlreadyDone);
    assert_is!(
        desk.tell(1, part(8, 100)).await,
        Outcome::TooLate {
            uncertain: false,
            ..
        }
    );
    assert_eq!(desk.effects(1).await, [Returned(8)]);
}

async fn pruning_leaves_parked_facts_alone(db: &Db) {
    let desk = billing(db).await;
    assert!(desk.tell(1, part(7, 40)).await.is_parked());
    desk.prune().await;
    desk.issue(1, []).await;
    desk.work().await;
    assert_eq!(desk.effects(1).await, [Booked(7)]);
}
