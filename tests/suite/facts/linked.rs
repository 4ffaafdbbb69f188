//! Facts that a step sends to another document.

use onceflow::OutcomeKind::*;
use onceflow::{Abort, Change, Compensation, Error, Never, Step, Time, Tx, Workflow};
use sea_orm::ConnectionTrait;

use super::bills::*;
use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    apply_refuses_one_of_two_linked_facts_for_one_document,
    a_refusal_that_undoes_a_linked_compensation_is_an_error,
);

/// Writes, and then refuses odd refunds.
struct Screened;

order_workflow!(Screened {
    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Refusal>> {
        let OrderEvent::Refund { refund, .. } = *change.event else {
            return Ok(());
        };
        let insert = format!("INSERT INTO products (id, stock) VALUES ({refund}, 0)");
        tx.execute_unprepared(&insert).await?;
        match refund % 2 {
            0 => Ok(()),
            _ => Err(Abort::Refuse(Refusal::Fraud)),
        }
    }
});

/// Bills that pass their events on to the order with the same id.
struct Forwarding;

impl Workflow for Forwarding {
    const NAME: &str = "bill";
    type Entity = bill::Entity;
    type State = BillState;
    type Refusal = TooMuch;
    type Effect = Never;
    const STATE: bill::Column = bill::Column::State;

    fn occurrence(&self, event: &BillEvent) -> Option<String> {
        Bills.occurrence(event)
    }

    fn decide(
        &self,
        bill: &mut bill::Model,
        event: &BillEvent,
        _: Time,
    ) -> Result<Step<Self>, TooMuch> {
        Ok(match *event {
            BillEvent::Void => Step::new()
                .fire::<Screened>(bill.id, refund(2, 10))
                .fire::<Screened>(bill.id, refund(3, 20)),
            BillEvent::Pay { payment, .. } => Step::to(BillState::Paid)
                .fire::<Screened>(bill.id, pay(payment))
                .take::<product::Entity>(1, product::Column::Stock, 1, TooMuch),
            _ => Step::new(),
        })
    }

    fn compensate(
        &self,
        _: &bill::Model,
        _: &BillEvent,
        _: Option<&TooMuch>,
    ) -> Compensation<Never> {
        Compensation::NothingOwed
    }
}

async fn an_open_bill_and_its_order(
    db: &Db,
    event: OrderEvent,
) -> (Desk<Forwarding>, Desk<Screened>) {
    let shop = shop(db, Screened).await;
    shop.place(1, [event]).await;
    db.create_table(bill::Entity).await;
    let desk = Desk::on(db.flow.clone(), Forwarding);
    desk.documents
        .create(("draft", 1), new_bill(1))
        .await
        .unwrap();
    desk.documents
        .fire(1, BillEvent::Issue)
        .await
        .unwrap()
        .applied()
        .unwrap();
    (desk, shop)
}

async fn apply_refuses_one_of_two_linked_facts_for_one_document(db: &Db) {
    let (desk, shop) = an_open_bill_and_its_order(db, pay(7)).await;
    assert_eq!(
        desk.documents
            .fire(1, BillEvent::Void)
            .await
            .unwrap()
            .kind(),
        Applied
    );
    assert_eq!(shop.row(1).await.cents, 90);
    assert_eq!(
        shop.effects(1).await,
        [Effect::Confirm(7), Effect::Reclaim(3)]
    );
    assert_eq!(
        (
            db.count("products").await,
            db.count("products WHERE id = 2").await
        ),
        (1, 1)
    );
}

async fn a_refusal_that_undoes_a_linked_compensation_is_an_error(db: &Db) {
    let (desk, shop) = an_open_bill_and_its_order(db, OrderEvent::Cancel).await;
    db.execute("INSERT INTO products (id, stock) VALUES (1, 0)")
        .await;
    let send = || desk.documents.fire(1, part(7, 100)).key("bank", 1);
    assert_is!(send().await, Err(Error::CompensationUndone { .. }));
    assert_eq!(shop.effects(1).await, []);

    db.execute("UPDATE products SET stock = 1").await;
    assert_eq!(send().await.unwrap().kind(), Applied);
    assert_eq!(shop.effects(1).await, [Effect::Return(7)]);
}
