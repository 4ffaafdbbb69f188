//! Random stories about bills, after which every payment must have ended in one way, once.

mod books;
mod story;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use onceflow::OutcomeKind;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use sea_orm::{DbBackend, EntityTrait};

use self::books::{Books, Ending, Payment};
use self::story::{Act, PAYMENTS, Story, story};
use super::bills::*;
use super::desk::*;
use crate::support::Db;

on_each_database!(every_reported_payment_is_applied_returned_or_listed_exactly_once);

const STORIES: i64 = 24;
/// Each story is about this many bills, which share its clock, prunes and restarts.
const BILLS: i64 = 3;

struct Run<'a> {
    db: &'a Db,
    filter: &'a Filter<'a>,
    desk: Desk<Bills>,
    books: Books,
    pruned_rows: u64,
}

impl Run<'_> {
    async fn find(&self, bill: i64) -> Option<bill::Model> {
        bill::Entity::find_by_id(bill)
            .one(self.desk.flow.db())
            .await
            .unwrap()
    }

    /// Sends one report for each key, all at once.
    async fn report(&mut self, payment: Payment, keys: &[Option<u64>]) {
        let row = self.find(payment.bill).await;
        let send = |key: &Option<u64>| {
            let command = self
                .desk
                .documents
                .fire(payment.bill, part(payment.id, payment.cents));
            match key {
                Some(key) => command.key(payment.id, key).into_future(),
                None => command.into_future(),
            }
        };
        let outcomes = join_all(keys.iter().map(send)).await;
        let outcomes: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
        self.books.reported(payment, row.as_ref(), &outcomes);
    }

    /// Runs the workers, with a bank that notes each effect.
    async fn work(&mut self) {
        let delivered = Arc::new(Mutex::new(Vec::new()));
        let bank = delivered.clone();
        let workers = self
            .desk
            .flow
            .workers()
            .relay(&self.desk.documents, move |delivery| {
                bank.lock().unwrap().push(delivery.effect);
                async { Ok(()) }
            });
        workers.drain().await.unwrap();
        for money in delivered.lock().unwrap().drain(..) {
            match money {
                Money::Booked(payment) => self.books.ended(payment, Ending::Applied),
                Money::Returned(payment) => self.books.ended(payment, Ending::Returned),
            }
        }
    }

    async fn resolve_all(&mut self) {
        let documents = &self.desk.documents;
        for fact in documents.unsettled(u32::MAX).await.unwrap() {
            assert!(documents.resolve(fact.id, "ann", "seen").await.unwrap());
            if let Some(payment) = fact.occurrence {
                self.books.ended(
                    payment.parse().unwrap(),
                    Ending::Listed(format!("{:?}", fact.why)),
                );
            }
        }
    }

    async fn act(&mut self, bill: i64, payments: &[Payment], act: &Act) {
        let documents = &self.desk.documents;
        match act {
            Act::Report(index, keys) => self.report(payments[*index], keys).await,
            Act::Create if self.books.is_new(bill) => {
                self.desk.draft(bill).await;
                self.books.created(bill);
            }
            Act::Create => {}
            Act::Fire(event) => _ = self.desk.tell(bill, event.clone()).await,
            Act::Force(to) => {
                let Some(row) = self.find(bill).await else {
                    return;
                };
                let forced = documents.force(bill, row.state, *to, "ann", "a test").await;
                if forced.unwrap().kind() == OutcomeKind::Applied {
                    self.books.forced(bill);
                }
            }
            Act::SoftDelete => self.filter.soft_delete(bill, true).await,
            // SQLite's view would stop the story's other bills.
            Act::Filter if self.db.backend == DbBackend::Sqlite => {
                self.filter.soft_delete(bill, true).await
            }
            Act::Filter => {
                self.filter.hide(bill, true).await;
                self.books.vanished(bill);
            }
            Act::Restore => {
                self.filter.soft_delete(bill, false).await;
                if self.db.backend != DbBackend::Sqlite {
                    self.filter.hide(bill, false).await;
                }
            }
            Act::Delete => {
                self.db
                    .execute(&format!(
                        "DELETE FROM {} WHERE id = {bill}",
                        self.filter.whole_table
                    ))
                    .await;
                self.books.vanished(bill);
            }
            Act::Work => self.work().await,
            Act::Wait(hours) => {
                self.desk.flow.fast_forward(*hours * HOUR).await.unwrap();
                self.books.time_passed();
            }
            Act::Prune => {
                self.work().await;
                self.pruned_rows += self.desk.prune().await;
            }
            Act::Restart => {
                self.desk.flow.shutdown().await;
                self.desk.flow.db().close_by_ref().await.unwrap();
                self.desk = self.filter.process(Bills).await;
            }
            Act::Resolve => self.resolve_all().await,
        }
    }

    /// Lets every deadline pass, and checks the books against the rows.
    async fn settle(&mut self, bills: &[i64], story: &Story) {
        self.act(0, &[], &Act::Wait(73)).await;
        self.work().await;
        self.resolve_all().await;
        assert_eq!(self.desk.count_parked().await, 0, "{story:?}");
        for &bill in bills {
            self.act(bill, &[], &Act::Restore).await;
            let row = self.find(bill).await;
            if let Err(fault) = self.books.audit(bill, row.as_ref()) {
                panic!(
                    "bill {bill} (number {} of its story): {fault}\n{story:?}",
                    bill % BILLS
                );
            }
        }
    }

    async fn play(&mut self, number: i64, story: &Story) {
        let bills: Vec<_> = (0..BILLS).map(|index| number * BILLS + index).collect();
        let payments = |bill: i64| {
            let amounts = story
                .cents
                .iter()
                .cycle()
                .skip(bill as usize)
                .take(PAYMENTS);
            let payment = |(index, &cents)| Payment {
                bill,
                id: bill * 10 + index,
                cents,
            };
            (0..).zip(amounts).map(payment).collect::<Vec<_>>()
        };
        for (index, act) in &story.acts {
            self.act(bills[*index], &payments(bills[*index]), act).await;
        }
        self.settle(&bills, story).await;

        // An ending is final, even for a bill that is pruned and then made ready to be paid.
        self.act(0, &[], &Act::Prune).await;
        for &bill in &bills {
            self.act(bill, &[], &Act::Create).await;
            self.act(bill, &[], &Act::Force(BillState::Open)).await;
            for payment in self.books.payments_for(bill) {
                self.report(payment, &[None]).await;
            }
        }
        self.settle(&bills, story).await;
    }
}

async fn every_reported_payment_is_applied_returned_or_listed_exactly_once(db: &Db) {
    db.create_table(bill::Entity).await;
    let filter = &Filter::install(db, "bills").await;
    let desk = filter.process(Bills).await;
    let mut run = Run {
        db,
        filter,
        desk,
        books: Books::default(),
        pruned_rows: 0,
    };
    let mut runner = TestRunner::deterministic();
    for number in 0..STORIES {
        let story = story().new_tree(&mut runner).unwrap().current();
        run.play(number, &story).await;
    }

    assert!(run.pruned_rows > 0);
    let reached = run.books.paths();
    let expected = [
        "applied: Applied",
        "refused: Returned",
        "too_late: Returned",
        "too_late: Listed(\"Uncertain\")",
        "too_early: Applied",
        "too_early: Returned",
        "not_found: Applied",
        "not_found: Returned",
        "not_found: Listed(\"NoDocument\")",
    ];
    let expected = BTreeSet::from(expected.map(String::from));
    assert!(
        reached.is_superset(&expected),
        "the stories reached only {reached:#?}"
    );
}
