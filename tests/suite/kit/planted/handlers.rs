//! Bugs in how handlers use transactions and keys to do their work once.

use onceflow::testing::proptest::sample::select;
use onceflow::testing::{Check, Law, Outside};
use onceflow::{Abort, Change, Delivery, Error, Never, Tx, Workflow};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DbBackend, EntityTrait, IntoActiveModel, QueryFilter,
    QuerySelect, Set, TransactionTrait,
};

use crate::kit::orders::*;

entity!(seen, #[sea_orm(table_name = "seen")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub request: String,
});

entity!(seen_once, #[sea_orm(table_name = "seen_once")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub request: String,
});

fn credit_outside_the_keyed_transaction(has_bug: bool) -> Check {
    with_wallet().requests("top up", 1..100_i64, async move |world, key, cents| {
        if !has_bug {
            return top_up(world, key, cents).await;
        }
        let nothing = async |_: &Tx| Ok::<_, Error>(());
        if world.flow().receipt(("web", &key)).await?.is_none() {
            credit(world.db(), cents).await?;
        }
        world.flow().once(("web", key), &cents, nothing).await?;
        Ok(())
    })
}

pub fn with_seen_tables() -> Check {
    // MySQL's default collation would take keys that differ only in case for one.
    let check = with_wallet().schema(async |db| {
        if db.get_database_backend() == DbBackend::MySql {
            let alter = "ALTER DATABASE COLLATE utf8mb4_bin";
            db.execute_unprepared(alter).await?;
        }
        Ok(())
    });
    check.table(seen::Entity).table(seen_once::Entity)
}

/// The correct version has a unique index to catch what the SELECT misses.
fn select_then_insert(has_bug: bool) -> Check {
    with_seen_tables().requests("top up", 1..100_i64, async move |world, key, cents| {
        let earlier = seen::Entity::find().filter(seen::Column::Request.eq(&key));
        if earlier.one(world.db()).await?.is_some() {
            return Ok(());
        }
        let txn = world.db().begin().await?;
        let request = Set(key);
        if !has_bug {
            let row = seen_once::ActiveModel {
                request: request.clone(),
            };
            seen_once::Entity::insert(row).exec(&txn).await?;
        }
        let row = seen::ActiveModel {
            request,
            ..Default::default()
        };
        seen::Entity::insert(row).exec(&txn).await?;
        credit(&txn, cents).await?;
        Ok(txn.commit().await?)
    })
}

/// Answers whether the order is where the request wants it.
fn update_with_no_state_guard(has_bug: bool) -> Check {
    let targets = select(&[State::Paid, State::Cancelled][..]);
    let check = Check::new().table(order::Entity).given(insert_order);
    check.requests("move to", targets, async move |world, _, target| {
        let state = world.row::<Orders>(1).await?.state;
        if state != State::Created {
            return Ok(state == target);
        }
        let row = order::ActiveModel {
            state: Set(target),
            ..Default::default()
        };
        let mut update = order::Entity::update_many().set(row);
        if !has_bug {
            update = update.filter(order::Column::State.eq(State::Created));
        }
        let is_moved = update.exec(world.db()).await?.rows_affected == 1;
        Ok(is_moved || world.row::<Orders>(1).await?.state == target)
    })
}

/// The wallet holds what has been refunded.
fn refund_limit_on_a_stale_read(has_bug: bool) -> Check {
    with_wallet().requests("refund", 1..=PRICE_CENTS, async move |world, key, cents| {
        let stale = balance(world.db()).await?;
        let refund = async |tx: &Tx| {
            let locked = wallet::Entity::find().lock_exclusive().all(tx).await?;
            let refunded = if has_bug { stale } else { locked[0].cents };
            let fits = refunded + cents <= PRICE_CENTS;
            if fits {
                credit(tx, cents).await?;
            }
            Ok::<_, Error>(fits)
        };
        Ok(world.flow().once(("web", key), &cents, refund).await?.value)
    })
}

fn fresh_key_on_each_retry(has_bug: bool) -> Check {
    with_wallet().requests("top up", 1..100_i64, async move |world, key, cents| {
        let fresh = uuid::Uuid::new_v4().to_string();
        top_up(world, if has_bug { fresh } else { key }, cents).await
    })
}

/// Mails a receipt from `apply` if it has the means, and otherwise through the outbox.
struct Mailing(Option<Outside>);

impl Workflow for Mailing {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = State;
    type Refusal = Never;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Never>> {
        match (change.event, &self.0) {
            (Event::Pay { .. }, Some(mail)) => mail.send(Effect::Receipt).await,
            (Event::Pay { .. }, None) => tx.emit::<Self>(change.row.id, Effect::Receipt).await?,
            _ => {}
        }
        Ok(())
    }
}

fn effect_sent_before_commit(has_bug: bool) -> Check {
    Check::app(async move |flow, outside| {
        flow.register(Mailing(has_bug.then(|| outside.clone())))?;
        Ok(())
    })
    .table(order::Entity)
    .document::<Mailing>(new_order().into_active_model(), events())
    .workers(|world| {
        let outside = world.outside().clone();
        let send = move |Delivery { id, effect, .. }: Delivery<Mailing>| {
            let outside = outside.clone();
            async move {
                outside.send_once(id, effect).await;
                Ok(())
            }
        };
        Ok(world.flow().workers().relay(&world.documents()?, send))
    })
}

fn receipt_committed_before_the_work(has_bug: bool) -> Check {
    with_wallet().requests("top up", 1..100_i64, async move |world, key, cents| {
        if !has_bug {
            return top_up(world, key, cents).await;
        }
        let nothing = async |_: &Tx| Ok::<_, Error>(());
        if !world
            .flow()
            .once(("web", key), &cents, nothing)
            .await?
            .is_replay
        {
            credit(world.db(), cents).await?;
        }
        Ok(())
    })
}

fn second_payment_neither_applied_nor_refunded(has_bug: bool) -> Check {
    walked_order(!has_bug)
}

planted! {
    credit_outside_the_keyed_transaction breaks Once | Serial,
    select_then_insert breaks Serial,
    update_with_no_state_guard breaks Serial | Replay,
    refund_limit_on_a_stale_read breaks Serial,
    fresh_key_on_each_retry breaks Once | Serial,
    effect_sent_before_commit breaks Effects,
    receipt_committed_before_the_work breaks Once,
    second_payment_neither_applied_nor_refunded breaks Invariant,
}
