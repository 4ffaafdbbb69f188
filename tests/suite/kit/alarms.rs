//! Correct code that a fault leaves unlike a calm run, and advice that must not mislead.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, InMemory, Law, Outside, OutsideError};
use onceflow::{Delivery, Error, Flow, Never, Step, Time, Tx, Workflow};
use sea_orm::{ActiveModelTrait, ConnectionTrait, EntityTrait, IntoActiveModel, Set};

use super::orders::*;
use super::planted::requests::payout;
use super::planted::workers::relay;

const CASES: usize = 5;

/// Texts the customer when the order is paid, through a gateway that cannot deduplicate.
struct Texting {
    is_at_most_once: bool,
}

impl Workflow for Texting {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = State;
    type Refusal = Never;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;

    fn decide(&self, _: &mut order::Model, _: &Event, _: Time) -> Result<Step<Self>, Never> {
        Ok(Step::new().emit(Effect::Receipt))
    }

    fn at_most_once(&self, _: &Effect) -> bool {
        self.is_at_most_once
    }
}

#[tokio::test]
async fn an_at_most_once_effect_may_be_left_in_doubt() {
    for is_at_most_once in [true, false] {
        let check = Check::new()
            .workflow(move || Texting { is_at_most_once })
            .document::<Texting>(new_order().into_active_model(), Just(Event::Cancel))
            .workers(relay::<Texting, _>(|_, gateway, delivery| async move {
                Ok(gateway.call(delivery.effect, ()).await?)
            }))
            .finally("each effect is one text", async |world| {
                Ok(world.outside().received().len() == world.effects::<Texting>(1).await?.len())
            });
        let result = check.cases(CASES).try_run().await;
        assert_eq!(result.is_ok(), is_at_most_once, "{result:?}");
    }
}

/// The row is written before the call, so one that is not marked as sent is in doubt.
#[tokio::test]
async fn a_worker_may_keep_its_own_record_of_a_call_that_it_must_not_repeat() {
    let text = |flow: Flow, gateway: Outside, delivery: Delivery<Orders>| async move {
        let row = |is_sent| payout::ActiveModel {
            id: Set(delivery.id),
            is_sent: Set(is_sent),
        };
        if payout::Entity::find_by_id(delivery.id)
            .one(flow.db())
            .await?
            .is_none()
        {
            row(false).insert(flow.db()).await?;
            gateway.send(&delivery.effect).await;
            row(true).update(flow.db()).await?;
        }
        Ok(())
    };
    let check = Check::new().workflow(|| ORDERS).table(payout::Entity);
    let check = check.document::<Orders>(new_order().into_active_model(), events());
    check.workers(relay(text)).cases(CASES).run().await;
}

#[tokio::test]
async fn a_request_that_could_safely_be_retried_may_not_stay_unfinished() {
    let check = with_wallet().requests("top up", Just(1), async |world, key, cents| {
        let claim = async |_: &Tx| Ok::<_, Error>(());
        let is_repeat = world
            .flow()
            .once(("claim", &key), &(), claim)
            .await?
            .is_replay;
        if is_repeat && world.flow().receipt(("web", &key)).await?.is_none() {
            return Err("it is still in progress".into());
        }
        top_up(world, key, cents).await
    });
    let finding = check.cases(CASES).try_run().await.unwrap_err();
    assert_eq!(finding.law(), Law::Once, "{finding}");
}

#[tokio::test]
async fn a_call_that_has_certainly_failed_may_be_answered_by_giving_up() {
    for gives_up_on in [OutsideError::Unreachable, OutsideError::TimedOut] {
        let check = Check::new().requests("charge", Just(1), async move |world, key, cents| {
            let charge = async |_: &Tx| match world.outside().call_once(&key, cents, true).await {
                Err(error) if error == gives_up_on => Ok(false),
                answer => answer.map_err(Error::other),
            };
            Ok(world.flow().once(("web", &key), &(), charge).await?.value)
        });
        let result = check.cases(CASES).try_run().await;
        let is_correct = gives_up_on == OutsideError::Unreachable;
        assert_eq!(result.is_ok(), is_correct, "{result:?}");
    }
}

#[tokio::test]
async fn a_fault_of_the_applications_own_hits_the_calm_run_too() {
    let seen = Mutex::new(HashSet::new());
    let check = with_wallet().requests("top up", 1..9_i64, async move |world, key, cents| {
        if seen.lock().unwrap().insert(key.clone()) {
            return Err("the first try of each request fails".into());
        }
        top_up(world, key, cents).await
    });
    check.cases(CASES).run().await;
}

#[tokio::test]
async fn a_status_of_500_after_a_fault_is_not_a_final_reply() {
    let check = with_wallet().requests("top up", 1..9_i64, async |world, key, cents| {
        Ok(top_up(world, key, cents).await.map_or(500, |()| 200))
    });
    check.cases(CASES).run().await;
}

#[tokio::test]
async fn a_handler_may_reject_keys_that_are_not_uuids() {
    let check = with_wallet().requests("top up", 1..9_i64, async |world, key, cents| {
        top_up(world, key.parse::<uuid::Uuid>()?.to_string(), cents).await
    });
    check.cases(CASES).run().await;
}

#[tokio::test]
async fn a_repeated_call_gets_the_first_answer() {
    let check = Check::new().requests("charge", Just(1), async |world, key, cents| {
        let charge_id = uuid::Uuid::new_v4();
        Ok(world.outside().call_once(key, cents, charge_id).await?)
    });
    check.cases(CASES).run().await;
}

#[tokio::test]
async fn ignore_is_not_advised_for_the_column_that_is_the_symptom() {
    let total_in_memory = AtomicI64::new(10_000_000);
    let check = with_wallet().requests("top up", Just(1), async move |world, _, cents| {
        let total = total_in_memory.fetch_add(cents, Ordering::Relaxed);
        let update = format!("UPDATE wallets SET cents = {total}");
        Ok(world.db().execute_unprepared(&update).await.map(drop)?)
    });
    let finding = check.try_run().await.unwrap_err();
    assert_eq!(finding.law(), Law::Deterministic, "{finding}");
    let text = finding.to_string();
    assert!(
        text.contains("process's memory") && !text.contains("ignore"),
        "{text}"
    );
}

#[test]
fn money_with_no_occurrence_is_pointed_out() {
    for (tells_payments_apart, warnings) in [(true, 0), (false, 1)] {
        let orders = Orders {
            tells_payments_apart,
        };
        let events = prop_oneof![Just(Event::Pay { payment_id: 1 }), Just(Event::Ship)];
        let coverage = InMemory::new(orders, new_order(), events).cases(16).run();
        let about_pay = |text: &&str| text.starts_with("`pay` of `order` looks like money");
        assert_eq!(coverage.warnings().filter(about_pay).count(), warnings);
        assert_eq!(coverage.warnings().count(), warnings);
    }
}
