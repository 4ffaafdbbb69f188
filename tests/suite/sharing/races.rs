//! Links that race across processes, and links to rows that are held.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use onceflow::OutcomeKind::TooLate;
use onceflow::Tx;
use sea_orm::{DbBackend, TransactionTrait};

use super::callers::{ONE_WAIT, hold, impatient_process};
use super::jobs::Link::{Give, OptionalOrder, Take};
use super::observe::*;
use super::shop::*;
use crate::support::Db;

on_each_database!(
    a_capture_and_a_cancel_that_link_to_each_other_both_finish,
    two_hundred_buyers_get_fifty_items,
    transfers_in_opposite_directions_all_finish,
    links_to_a_held_row_give_up_together,
    a_link_waits_for_a_held_row_and_then_sees_its_change,
    a_command_that_sees_a_creates_take_also_sees_its_row,
);

async fn processes(db: &Db, count: usize) -> Vec<Shop> {
    let flows = join_all((0..count).map(|_| db.process())).await;
    flows.into_iter().map(Shop::on).collect()
}

async fn a_capture_and_a_cancel_that_link_to_each_other_both_finish(db: &Db) {
    let (shop, others) = (Shop::new(db, 80).await, processes(db, 2).await);
    join_all((1..=80).map(|id| shop.place(id))).await;
    let race = async |id: i64| {
        let capture = others[0].payments.fire(id, CAPTURE).key("bank", id);
        let cancel = others[1].orders.fire(id, OrderEvent::Cancel).for_anyone();
        let (captured, cancelled) = tokio::join!(capture, cancel);
        assert_eq!(told(cancelled), APPLIED);
        let (ends, effects) = match told(captured) {
            APPLIED => (
                "cancelled captured",
                &[Effect::Acknowledge, Effect::Confirm][..],
            ),
            Ok(TooLate) => ("cancelled voided", &[Effect::Acknowledge][..]),
            other => panic!("capture {id} was {other:?}"),
        };
        assert_eq!(states(db, id).await, ends);
        assert_eq!(shop.effects(id).await, effects);
    };
    for id in 1..=20 {
        race(id).await;
    }
    join_all((21..=80).map(race)).await;
    assert_eq!(stock(db, 1).await, 80);
}

async fn two_hundred_buyers_get_fifty_items(db: &Db) {
    Shop::new(db, 50).await;
    let shops = processes(db, 4).await;
    let attempt = async |shop: &Shop, id: i64| match shop
        .orders
        .create(("buyer", id), new_order(id, 1, 1))
        .await
    {
        Ok(placed) => Ok((placed.value.id, placed.is_replay)),
        Err(error) => Err(error.refusal::<Refusal>().ok_or(error).unwrap()),
    };
    // Each buyer clicks twice, and the clicks reach different processes.
    let buy = async |id: i64| {
        let shop = |click| &shops[(id + click) as usize % shops.len()];
        match tokio::join!(attempt(shop(0), id), attempt(shop(1), id)) {
            (Ok(first), Ok(second)) if first == (id, !second.1) && second.0 == id => true,
            (Err(Refusal::SoldOut), Err(Refusal::SoldOut)) => false,
            other => panic!("buyer {id} was told {other:?}"),
        }
    };
    let bought = join_all((1..=200).map(buy)).await;
    assert_eq!(bought.iter().filter(|&&bought| bought).count(), 50);
    assert_eq!(stock(db, 1).await, 0);
    for table in ["orders", "onceflow_history", "onceflow_outbox"] {
        assert_eq!(db.count(table).await, 50, "{table}");
    }
    assert_eq!(db.count("onceflow_receipts").await, 200);
}

async fn transfers_in_opposite_directions_all_finish(db: &Db) {
    Shop::new(db, 100).await;
    let shops = processes(db, 2).await;
    let transfer = async |shop: &Shop, jobs: std::ops::Range<i64>, from, to, amount| {
        for id in jobs {
            let moved = shop.run(id, [Take(from, amount), Give(to, amount)]).await;
            assert_eq!(told(moved), APPLIED);
        }
    };
    tokio::join!(
        transfer(&shops[0], 1..11, 1, 2, 1),
        transfer(&shops[0], 11..21, 2, 1, 2),
        transfer(&shops[1], 21..31, 1, 2, 3),
        transfer(&shops[1], 31..41, 2, 1, 4),
    );
    assert_eq!((stock(db, 1).await, stock(db, 2).await), (120, 80));
}

async fn links_to_a_held_row_give_up_together(db: &Db) {
    Shop::new(db, 100).await;
    let shop = Shop::on(impatient_process(db).await);
    let take_one_each = || join_all((1..=40).map(|id| shop.run(id, [Take(1, 1)])));
    let holder = hold(db, "UPDATE products SET stock = 0 WHERE id = 1").await;
    let started = Instant::now();
    let results = take_one_each().await;
    let waited = started.elapsed();
    holder.rollback().await.unwrap();
    assert!(waited < ONE_WAIT, "{waited:?}");
    for result in results {
        // Least of all may a held row pass for a missing one.
        let error = result.unwrap_err();
        assert!(error.is_retryable(), "{error:?}");
    }
    assert_eq!(db.count("onceflow_receipts").await, 0);
}

async fn a_link_waits_for_a_held_row_and_then_sees_its_change(db: &Db) {
    let shop = Shop::new(db, 100).await;
    let holder = hold(db, "UPDATE products SET stock = 25 WHERE id = 1").await;
    let waiting = join_all((1..=30).map(|id| shop.run(id, [Take(1, 1)])));
    let (results, ()) = tokio::join!(biased; waiting, async {
        // SQLite's one writer holds everything.
        if db.backend != DbBackend::Sqlite {
            let others = join_all((31..=40).map(|id| shop.run(id, [Take(2, 1)]))).await;
            assert_eq!(all_told(others), [APPLIED; 10]);
        }
        holder.commit().await.unwrap();
    });
    let applied = all_told(results)
        .into_iter()
        .filter(|told| *told == APPLIED);
    assert_eq!((applied.count(), stock(db, 1).await), (25, 0));
}

/// Before the create there is stock to take. After it, the cancel gives the stock back.
async fn a_command_that_sees_a_creates_take_also_sees_its_row(db: &Db) {
    let (shop, other) = (Shop::new(db, 1).await, Shop::on(db.process().await));
    let place = async |tx: &Tx| tx.create::<Orders>(new_order(1, 1, 1)).await;
    let txn = other.flow.db().begin().await.unwrap();
    let (txn, _) = other.flow.within(txn, place).await.unwrap();
    let links = [OptionalOrder(1, OrderEvent::Cancel), Take(1, 1)];
    let (result, ()) = tokio::join!(shop.run(1, links), async {
        // Time for the command to miss the order, and to wait for the product.
        tokio::time::sleep(Duration::from_millis(500)).await;
        txn.commit().await.unwrap();
    });
    assert_eq!(told(result), APPLIED);
    assert_eq!(rows(db, "SELECT state FROM orders").await, ["cancelled"]);
}
