//! The shortest way to write a nested command cannot lose money without an error.

use onceflow::OutcomeKind::*;
use onceflow::guard::rows;
use onceflow::{Abort, Change, Error, Tx};
use sea_orm::{ConnectionTrait, TransactionTrait};

use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    a_command_through_a_tx_must_name_an_owner_or_act_for_anyone,
    an_ignored_refusal_rolls_the_work_back_unless_it_is_accepted,
    an_ignored_late_or_refused_payment_commits_with_its_refund,
    an_apply_that_fails_after_a_compensation_says_that_it_was_undone,
    work_that_fails_after_a_compensation_says_that_it_was_undone,
    a_parked_fact_commits_or_rolls_back_with_its_work,
    giving_to_a_missing_row_is_an_error,
);

/// A write of the work's own, to see whether it commits.
async fn write(tx: &Tx) -> Result<(), Error> {
    let insert = format!("INSERT INTO products (id, stock) VALUES ({}, 0)", fresh());
    tx.execute_unprepared(&insert).await?;
    Ok(())
}

async fn a_command_through_a_tx_must_name_an_owner_or_act_for_anyone(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, []).await;
    let (open, paid) = (OrderState::Open, OrderState::Paid);
    let fire = async |tx: &Tx| tx.fire::<Orders>(1, pay(7)).await.map(drop);
    let force = async |tx: &Tx| tx.force::<Orders>(1, open, paid, "ann", "cash").await;
    assert_is!(
        shop.flow.transaction(fire).await,
        Err(Error::NeedsOwner { .. })
    );
    assert_is!(
        shop.flow.once(("hook", 1), &(), fire).await,
        Err(Error::NeedsOwner { .. })
    );
    assert_is!(
        shop.flow.transaction(force).await,
        Err(Error::NeedsOwner { .. })
    );
    assert_eq!(shop.row(1).await.state, open);

    let named = async |tx: &Tx| {
        tx.fire::<Orders>(1, pay(7))
            .owner(CUSTOMER)
            .await?
            .applied()?;
        tx.fire::<Orders>(1, ship("1 High St"))
            .for_anyone()
            .await?
            .applied()
    };
    assert_eq!(
        shop.flow.transaction(named).await.unwrap(),
        OrderState::Shipped
    );
}

async fn an_ignored_refusal_rolls_the_work_back_unless_it_is_accepted(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, [pay(7)]).await;
    shop.place(2, [OrderEvent::Cancel]).await;
    for (id, expected) in [(1, Refused), (2, TooLate)] {
        let run = async |accepts: bool| {
            let work = async |tx: &Tx| {
                let command = tx.fire::<Orders>(id, ship("")).owner(CUSTOMER);
                let _ = if accepts {
                    command.accept_refusal()
                } else {
                    command
                }
                .await?;
                write(tx).await
            };
            shop.flow.once(("ship", id), &(), work).await
        };
        let ignored = run(false).await;
        assert!(
            matches!(ignored, Err(Error::Unspent { outcome, .. }) if outcome == expected),
            "{ignored:?}"
        );
        assert_eq!(db.count("products").await, id - 1);
        assert!(!run(true).await.unwrap().is_replay);
        assert_eq!(db.count("products").await, id);
    }
}

async fn an_ignored_late_or_refused_payment_commits_with_its_refund(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, [OrderEvent::Cancel]).await;
    shop.place(2, []).await;
    for id in [1, 2] {
        let work = async |tx: &Tx| {
            let _ = tx
                .fire::<Orders>(id, underpay(7, 80))
                .owner(CUSTOMER)
                .await?;
            write(tx).await
        };
        // The second time it is already compensated, which is as good.
        for _ in 0..2 {
            shop.flow.once(("hook", fresh()), &(), work).await.unwrap();
        }
        assert_eq!(db.count("products").await, 2 * id);
        assert_eq!(shop.effects(id).await, [Effect::Return(7)]);
    }
}

async fn an_apply_that_fails_after_a_compensation_says_that_it_was_undone(db: &Db) {
    let shop = shop(db, Insistent).await;
    shop.place(1, [OrderEvent::Cancel]).await;
    for id in [2, 3] {
        shop.place(id, []).await;
        let cancel = shop
            .documents
            .fire(id, OrderEvent::Cancel)
            .key("cancel", id);
        assert_is!(
            cancel.owner(CUSTOMER).await,
            Err(Error::CompensationUndone { .. })
        );
        assert_eq!(shop.row(id).await.state, OrderState::Open);
    }
    assert_eq!(shop.effects(1).await, []);
}

/// Cancelling another order pays the first one, and then fails or refuses.
struct Insistent;

order_workflow!(Insistent {
    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Refusal>> {
        if change.row.id == 1 {
            return Ok(());
        }
        let paid = tx.fire::<Self>(1, pay(7)).await?.applied();
        match change.row.id {
            2 => Ok(paid.map(drop)?),
            _ => Err(Abort::Refuse(Refusal::Fraud)),
        }
    }
});

async fn work_that_fails_after_a_compensation_says_that_it_was_undone(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, [OrderEvent::Cancel]).await;
    let late = async |tx: &Tx| tx.fire::<Orders>(1, pay(7)).owner(CUSTOMER).await;
    let accept = async |tx: &Tx| late(tx).await.map(drop);
    let insist = async |tx: &Tx| late(tx).await?.applied().map(drop);
    let fail_afterwards = async |tx: &Tx| {
        tx.attempt(accept).await?;
        Err(Error::other("the mail server is down"))
    };
    let flow = &shop.flow;
    let txn = async || flow.db().begin().await.unwrap();
    let results = [
        ("transaction", flow.transaction(insist).await),
        ("once", flow.once(("hook", 1), &(), insist).await.map(drop)),
        ("within", flow.within(txn().await, insist).await.map(drop)),
        (
            "attempt",
            flow.transaction(async |tx: &Tx| tx.attempt(insist).await)
                .await,
        ),
        (
            "nested once",
            flow.transaction(async |tx: &Tx| tx.once(("hook", 1), &(), insist).await)
                .await
                .map(drop),
        ),
        (
            "an unrelated failure",
            flow.transaction(fail_afterwards).await,
        ),
    ];
    for (way, result) in results {
        let is_loud = matches!(&result, Err(error @ Error::CompensationUndone { .. }) if error.is_retryable());
        assert!(is_loud, "{way}: {result:?}");
    }
    assert_eq!(shop.effects(1).await, []);
    assert_eq!(shop.documents.untimely(1).await.unwrap(), []);

    assert!(!flow.once(("hook", 1), &(), accept).await.unwrap().is_replay);
    assert_eq!(shop.effects(1).await, [Effect::Return(7)]);
    assert_is!(
        flow.transaction(insist).await,
        Err(Error::NotApplied(TooLate))
    );
}

async fn a_parked_fact_commits_or_rolls_back_with_its_work(db: &Db) {
    let shop = shop(db, Orders).await;
    let ignore = async |tx: &Tx| tx.fire::<Orders>(1, pay(7)).owner(CUSTOMER).await;
    assert_is!(
        shop.flow.transaction(ignore).await,
        Err(Error::Unspent {
            outcome: NotFound,
            ..
        })
    );
    assert_eq!(shop.count_parked().await, 0);

    let accept = async |tx: &Tx| {
        tx.fire::<Orders>(1, pay(7))
            .owner(CUSTOMER)
            .accept_unspent()
            .await
    };
    assert!(shop.flow.transaction(accept).await.unwrap().is_parked());
    shop.place(1, []).await;
    shop.work().await;
    assert_eq!(shop.effects(1).await, [Effect::Confirm(7)]);
}

async fn giving_to_a_missing_row_is_an_error(db: &Db) {
    let shop = shop(db, Orders).await;
    db.execute("INSERT INTO products (id, stock) VALUES (1, 0)")
        .await;
    let give = async |id: i64, amount: i64| {
        let work = async |tx: &Tx| {
            rows::give::<product::Entity>(tx, 1, product::Column::Stock, 1).await?;
            rows::give::<product::Entity>(tx, id, product::Column::Stock, amount).await
        };
        shop.flow.transaction(work).await
    };
    for amount in [0, 5] {
        assert_is!(give(2, amount).await, Err(Error::RowMissing { .. }));
    }
    give(1, 5).await.unwrap();
    assert_eq!(db.count("products WHERE stock = 6").await, 1);
}
