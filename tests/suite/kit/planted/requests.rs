//! Bugs in how handlers treat failures, keys and facts.

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Law};
use onceflow::{Error, Tx};
use sea_orm::{ActiveModelTrait, EntityTrait, Set, SqlErr, TransactionTrait};
use uuid::Uuid;

use super::handlers::{seen_once, with_seen_tables};
use crate::kit::orders::*;

entity!(payout, #[sea_orm(table_name = "payouts")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: Uuid,
    pub is_sent: bool,
});

entity!(webhook, #[sea_orm(table_name = "webhooks")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub event_id: String,
});

/// A fee that cannot be read counts as no fee.
fn failed_query_taken_for_an_empty_result(has_bug: bool) -> Check {
    with_wallet().requests("top up", 10..100_i64, async move |world, key, cents| {
        let account = match wallet::Entity::find().one(world.db()).await {
            Err(_) if has_bug => None,
            account => account?,
        };
        let fee = if account.is_some() { 2 } else { 0 };
        top_up(world, key, cents - fee).await
    })
}

fn any_insert_error_taken_for_a_duplicate(has_bug: bool) -> Check {
    with_seen_tables().requests("top up", 1..100_i64, async move |world, key, cents| {
        let txn = world.db().begin().await?;
        let row = seen_once::ActiveModel { request: Set(key) };
        if let Err(error) = seen_once::Entity::insert(row).exec(&txn).await {
            return match error.sql_err() {
                Some(SqlErr::UniqueConstraintViolation(_)) => Ok(()),
                _ if has_bug => Ok(()),
                _ => Err(error.into()),
            };
        }
        credit(&txn, cents).await?;
        Ok(txn.commit().await?)
    })
}

/// The COMMIT may have gone through, although it returned an error.
fn charge_given_back_after_any_error(has_bug: bool) -> Check {
    with_wallet().requests("buy credit", 1..100_i64, async move |world, key, cents| {
        let provider = world.outside();
        provider.send_once(format!("charge-{key}"), cents).await;
        let credited = top_up(world, key.clone(), cents).await;
        if credited.is_err() && has_bug {
            provider.send_once(format!("refund-{key}"), -cents).await;
        }
        credited
    })
}

fn key_cut_to_fit_a_column(has_bug: bool) -> Check {
    with_wallet().requests("top up", 1..100_i64, async move |world, mut key, cents| {
        if has_bug {
            key.truncate(64);
        }
        let work = async |tx: &Tx| Ok::<_, Error>(credit(tx, cents).await?);
        Ok(world.flow().once(("web", key), &(), work).await.map(drop)?)
    })
}

fn key_put_into_lower_case(has_bug: bool) -> Check {
    with_wallet().requests("top up", Just(25), async move |world, key, cents| {
        top_up(world, if has_bug { key.to_lowercase() } else { key }, cents).await
    })
}

/// A provider reports one payment in several webhooks, each with its own id.
fn commission_paid_for_each_webhook(has_bug: bool) -> Check {
    let check = with_wallet().workflow(|| ORDERS).given(insert_order);
    let check = check.table(webhook::Entity);
    check.walk_through::<Orders, _>(1, events(), async move |world, key, event| {
        let work = async |tx: &Tx| {
            let received = webhook::ActiveModel {
                event_id: Set(key.clone()),
                ..Default::default()
            };
            received.insert(tx).await?;
            let fire = tx.fire::<Orders>(1, event.clone()).key("event", &key);
            let outcome = fire.accept_refusal().await?.kind();
            let earns = match outcome {
                onceflow::OutcomeKind::Applied => true,
                onceflow::OutcomeKind::AlreadyDone => has_bug,
                _ => false,
            };
            if earns && matches!(event, Event::Pay { .. }) {
                credit(tx, 3).await?;
            }
            Ok::<_, Error>(200)
        };
        Ok(world.flow().once(("psp", &key), &event, work).await?.value)
    })
}

/// The bank's webhook and its daily statement both report each transfer.
fn transfer_credited_for_each_report(has_bug: bool) -> Check {
    let occurrence = |id: &i64| Some(format!("transfer {id}"));
    let credit = async move |world: &_, key, id: i64| {
        top_up(world, if has_bug { key } else { id.to_string() }, id * 10).await
    };
    with_wallet()
        .facts("webhook", 1..20_i64, occurrence, credit)
        .facts("statement", 1..20_i64, occurrence, credit)
}

fn transfers_told_apart_by_their_amount(has_bug: bool) -> Check {
    let transfers = (1..1000_i64, prop_oneof![Just(500_i64), Just(2000)]);
    let occurrence = |(id, _): &(i64, i64)| Some(format!("transfer {id}"));
    let credit = async move |world: &onceflow::testing::World, _, (id, cents): (i64, i64)| {
        let work = async |tx: &Tx| Ok::<_, Error>(credit(tx, cents).await?);
        let key = ("bank", if has_bug { cents } else { id });
        Ok(world.flow().once(key, &(), work).await.map(drop)?)
    };
    with_wallet().facts("transfer", transfers, occurrence, credit)
}

fn webhook_for_a_cancelled_order_is_dropped(has_bug: bool) -> Check {
    let check = Check::new().workflow(|| ORDERS).given(insert_order);
    check.walk_through::<Orders, _>(1, events(), async move |world, key, event| {
        if has_bug && world.row::<Orders>(1).await?.state == State::Cancelled {
            return Ok(());
        }
        let fire = world.documents::<Orders>()?.fire(1, event);
        match fire.key("psp", key).await?.kind() {
            outcome if outcome.spends_key() => Ok(()),
            outcome => Err(format!("{outcome}; send it again").into()),
        }
    })
}

/// The bank cannot deduplicate. The correct version may leave a payout in doubt for a person.
fn payout_recorded_only_after_it_is_sent(has_bug: bool) -> Check {
    let check = Check::new().table(payout::Entity);
    check.requests("pay out", 1..100_i64, async move |world, key, cents| {
        let new_id = async |_: &Tx| Ok::<_, Error>(Uuid::new_v4());
        let id = world.flow().once(("web", key), &cents, new_id).await?.value;
        let row = |is_sent| payout::ActiveModel {
            id: Set(id),
            is_sent: Set(is_sent),
        };
        match payout::Entity::find_by_id(id).one(world.db()).await? {
            Some(payout) if payout.is_sent => return Ok(()),
            Some(_) if !has_bug => return Err("this payout may have been sent".into()),
            Some(_) => {}
            None => _ = row(false).insert(world.db()).await?,
        }
        world.outside().call(cents, ()).await?;
        Ok(row(true).update(world.db()).await.map(drop)?)
    })
}

planted! {
    failed_query_taken_for_an_empty_result breaks Once | Replay,
    any_insert_error_taken_for_a_duplicate breaks Once | Serial,
    charge_given_back_after_any_error breaks Effects,
    key_cut_to_fit_a_column breaks Distinct,
    key_put_into_lower_case breaks Distinct,
    commission_paid_for_each_webhook breaks Once | Serial,
    transfer_credited_for_each_report breaks Once | Serial,
    transfers_told_apart_by_their_amount breaks Distinct,
    webhook_for_a_cancelled_order_is_dropped breaks Facts,
    payout_recorded_only_after_it_is_sent breaks Effects | Serial,
}
