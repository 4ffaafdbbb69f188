//! A create's key stands for its content, and an id for one document.

use futures_util::future::join_all;
use onceflow::OutcomeKind::*;
use onceflow::{Error, Outcome, Time, Tx};
use sea_orm::Set;

use super::desk::*;
use super::orders::*;
use crate::support::Db;

on_each_database!(
    a_key_replays_with_a_new_id_and_time_but_not_with_other_content,
    of_racing_creates_with_one_key_only_the_winners_content_replays,
    a_workflow_narrows_what_a_retry_must_repeat,
    a_deleted_orders_id_is_not_given_to_another,
    a_forgotten_id_makes_a_clean_start,
    a_retry_never_returns_the_row_that_took_its_orders_id,
    only_a_deleted_order_with_nothing_pending_is_forgotten,
);

fn order_for(id: i64, cents: i64) -> order::ActiveModel {
    order::ActiveModel {
        cents: Set(cents),
        placed_at: Set(Time::from_timestamp(1_700_000_000 + id, 0)),
        ..new_order(id)
    }
}

fn strangers(id: i64) -> order::ActiveModel {
    order::ActiveModel {
        customer: Set(STRANGER),
        ..new_order(id)
    }
}

async fn a_key_replays_with_a_new_id_and_time_but_not_with_other_content(db: &Db) {
    let shop = shop(db, Orders).await;
    let create = async |row| shop.documents.create(("cart", 1), row).await;
    let first = create(order_for(1, 100)).await.unwrap();
    let retry = create(order_for(2, 100)).await.unwrap();
    assert_eq!(
        (first.is_replay, retry.is_replay, retry.value),
        (false, true, first.value)
    );

    let with_a_product = order::ActiveModel {
        product: Set(Some(5)),
        ..order_for(1, 100)
    };
    for other in [
        order_for(1, 101),
        order_for(3, 101),
        with_a_product,
        strangers(1),
    ] {
        assert_is!(create(other).await, Err(Error::KeyReused));
    }
    assert_eq!(
        (db.count("orders").await, db.count("onceflow_history").await),
        (1, 1)
    );
}

async fn of_racing_creates_with_one_key_only_the_winners_content_replays(db: &Db) {
    let shops = [shop(db, Orders).await, Desk::on(db.process().await, Orders)];
    let cents = |id| 100 + id % 3;
    let creates = (0..24).zip(shops.iter().cycle());
    let creates =
        creates.map(|(id, shop)| shop.documents.create(("cart", 1), order_for(id, cents(id))));
    let results = join_all(creates).await;
    let created: Vec<_> = results
        .iter()
        .flatten()
        .filter(|once| !once.is_replay)
        .collect();
    assert_eq!((created.len(), db.count("orders").await), (1, 1));
    let winner = &created[0].value;
    for (id, result) in (0..).zip(&results) {
        if cents(id) == winner.cents {
            assert_eq!(&result.as_ref().unwrap().value, winner);
        } else {
            assert_is!(result, Err(Error::KeyReused));
        }
    }
}

/// A retry may be priced afresh.
struct ByProduct;

order_workflow!(ByProduct {
    fn create_fingerprint(&self, row: &order::ActiveModel) -> Option<serde_json::Value> {
        Some(serde_json::json!(row.product.try_as_ref()))
    }
});

async fn a_workflow_narrows_what_a_retry_must_repeat(db: &Db) {
    let shop = shop(db, ByProduct).await;
    let create = async |product, row| {
        let row = order::ActiveModel {
            product: Set(Some(product)),
            ..row
        };
        shop.documents.create(("cart", 1), row).await
    };
    create(5, order_for(1, 100)).await.unwrap();
    let retry = create(5, order_for(2, 120)).await.unwrap();
    assert_eq!(
        (retry.is_replay, retry.value.id, retry.value.cents),
        (true, 1, 100)
    );
    assert_is!(create(6, order_for(1, 100)).await, Err(Error::KeyReused));
    assert!(
        create(5, strangers(1)).await.is_err(),
        "the owner always counts"
    );
}

/// Leaves order 1 paid, shipped and deleted.
async fn with_a_deleted_order(db: &Db) -> Desk<Orders> {
    let shop = shop(db, Orders).await;
    shop.place(1, [pay(7), ship("1 High St")]).await;
    assert_eq!(shop.report(1, pay(8)).await.kind(), TooLate);
    shop.deliver().await;
    db.execute("DELETE FROM orders").await;
    shop
}

async fn a_deleted_orders_id_is_not_given_to_another(db: &Db) {
    let shop = with_a_deleted_order(db).await;
    for pruned in [3, 0] {
        let create = shop.documents.create(("stranger", 1), strangers(1));
        assert_is!(create.await, Err(Error::IdReused { .. }));
        let nested = async |tx: &Tx| tx.create::<Orders>(strangers(1)).await;
        assert_is!(
            shop.flow.transaction(nested).await,
            Err(Error::IdReused { .. })
        );
        assert_eq!(db.count("orders").await, 0);
        assert_eq!(shop.prune().await, pruned);
    }
    let with_a_new_id = shop.documents.create(("stranger", 1), strangers(2));
    assert!(
        !with_a_new_id.await.unwrap().is_replay,
        "the key stayed free"
    );
}

async fn a_forgotten_id_makes_a_clean_start(db: &Db) {
    let shop = with_a_deleted_order(db).await;
    assert!(shop.documents.forget(1).await.unwrap());
    shop.documents
        .create(("stranger", 1), strangers(1))
        .await
        .unwrap();
    assert_eq!(shop.documents.history(1).await.unwrap().len(), 1);
    assert_eq!(shop.documents.untimely_of(1).await.unwrap(), []);

    let fire = async |event| shop.documents.fire(1, event).owner(STRANGER).await.unwrap();
    assert_eq!(fire(pay(8)).await.kind(), Applied);
    assert_is!(
        fire(pay(7)).await,
        Outcome::TooLate {
            uncertain: false,
            ..
        }
    );
    assert_eq!(
        shop.effects(1).await,
        [Effect::Confirm(8), Effect::Return(7)]
    );
}

async fn a_retry_never_returns_the_row_that_took_its_orders_id(db: &Db) {
    let shop = with_a_deleted_order(db).await;
    let assert_retry_fails = async |when| {
        let retry = shop.documents.create(("place", 1), new_order(1)).await;
        assert!(retry.is_err(), "{when}: {retry:?}");
    };
    assert_retry_fails("deleted").await;
    insert_order(db, 1, "open", STRANGER).await;
    assert_retry_fails("inserted by other code").await;

    for (key, row) in [
        ("another customer's", strangers(1)),
        ("the same customer's next", order_for(1, 900)),
    ] {
        db.execute("DELETE FROM orders").await;
        shop.pass(HOUR).await;
        assert!(shop.documents.forget(1).await.unwrap());
        shop.documents.create((key, 1), row).await.unwrap();
        assert_retry_fails(key).await;
    }
}

async fn only_a_deleted_order_with_nothing_pending_is_forgotten(db: &Db) {
    let shop = shop(db, Orders).await;
    shop.place(1, [OrderEvent::Cancel]).await;
    shop.place(2, [pay(7)]).await;
    shop.place(3, [OrderEvent::Cancel]).await;
    db.execute("DELETE FROM orders WHERE id > 1").await;
    assert!(shop.report(3, pay(7)).await.is_parked());
    let forget = async |id| shop.documents.forget(id).await;
    let assert_stays = async |id, why| {
        let error = forget(id).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert_eq!(shop.documents.history(id).await.unwrap().len(), 2);
    };
    assert_stays(1, "its row exists").await;
    assert_stays(2, "effects to deliver").await;
    assert_stays(3, "parked commands").await;

    shop.deliver().await;
    assert!(forget(2).await.unwrap());
    assert!(!forget(2).await.unwrap());
    shop.pass(PAST_THE_DEADLINE).await;
    assert_stays(3, "nobody has resolved").await;
    let listed = shop.documents.unsettled(1).await.unwrap().remove(0);
    assert!(
        shop.documents
            .resolve(listed.id, "ann", "returned by hand")
            .await
            .unwrap()
    );
    assert!(forget(3).await.unwrap());
    assert_eq!(db.count("onceflow_history").await, 2);
}
