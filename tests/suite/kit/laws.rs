//! Each law, broken on purpose, and what the kit then prints.

use std::sync::atomic::{AtomicI64, Ordering};

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Finding, InMemory, Law, unit_events, walks};
use onceflow::{Delivery, Failure, Never, StateMachine, Step, Time, Tx, Workflow};
use sea_orm::{ConnectionTrait, IntoActiveModel};

use super::orders::*;
use crate::support::Db;

async fn finding(check: Check) -> Finding {
    check.seed(7).try_run().await.expect_err("a law is broken")
}

fn order_with(events: impl Strategy<Value = Event> + 'static) -> Check {
    let row = new_order().into_active_model();
    Check::new()
        .workflow(|| ORDERS)
        .document::<Orders>(row, events)
}

async fn a_correct_order_takes_every_edge(db: &Db) {
    let coverage = walked_order(true)
        .database(&db.url)
        .cases(16)
        .every_edge()
        .run()
        .await;
    assert!(coverage.edges().all(|(.., times)| times > 0));
    assert_eq!(coverage.edges().count(), State::graph().edges().len());
}

on_each_database!(a_correct_order_takes_every_edge);

#[tokio::test]
async fn every_edge_that_is_taken_is_also_dropped_part_way() {
    for seed in 0..5 {
        let check = Check::new().workflow(|| ORDERS).given(insert_order);
        let check =
            check.walk_through::<Orders, _>(1, Just(Event::Cancel), async |world, key, event| {
                let outcome = world
                    .documents::<Orders>()?
                    .fire(1, event)
                    .key("web", key)
                    .await?;
                if outcome.kind() == onceflow::OutcomeKind::Applied && !outcome.is_replay() {
                    world.outside().send("a mail that a crash would lose").await;
                }
                Ok(outcome)
            });
        let finding = check.cases(1).seed(seed).try_run().await.unwrap_err();
        assert_eq!((finding.law(), finding.commands()), (Law::Effects, 1));
    }
}

#[tokio::test]
async fn an_effect_that_fails_is_tried_again_with_no_back_off() {
    for (failures, is_delivered) in [(2, true), (u32::MAX, false)] {
        let check = Check::new().workflow(|| ORDERS).given(async |world| {
            insert_order(world).await?;
            let emit = async |tx: &Tx| tx.emit::<Orders>(1, Effect::Receipt).await;
            Ok(world.flow().transaction(emit).await?)
        });
        let check = check
            .walk::<Orders>(1, Just(Event::Cancel))
            .workers(move |world| {
                let handler = move |delivery: Delivery<Orders>| async move {
                    (delivery.failures >= failures)
                        .then_some(())
                        .ok_or(Failure::retry("down"))
                };
                Ok(world.flow().workers().relay(&world.documents()?, handler))
            });
        let check = check.finally("the outbox is empty", async |world| {
            Ok(world.documents::<Orders>()?.effect_backlog().await?.pending == 0)
        });
        let broken = check
            .cases(2)
            .seed(7)
            .try_run()
            .await
            .err()
            .map(|finding| finding.law());
        assert_eq!(broken, (!is_delivered).then_some(Law::Invariant));
    }
}

#[tokio::test]
async fn a_failure_is_a_table_with_its_seed() {
    let check = with_wallet().requests("top up", 1..100_i64, async |world, _, cents| {
        Ok(credit(world.db(), cents).await?)
    });
    let expected = "\
Work that was repeated or retried did not end as it does when done once.

  step  command   key  delivery  outcome
  1     top up 1  k1             ()
  2     top up 1  k1   again     ()

Rows that differ (- each done once, + this run):
  - wallets  id=1 cents=1
  + wallets  id=1 cents=2

Repeat it with ONCEFLOW_SEED=7";
    assert_eq!(finding(check).await.to_string(), expected);
}

#[tokio::test]
async fn a_replay_with_another_result_is_caught() {
    let check = with_wallet().requests("top up", Just(1), async |world, key, cents| {
        let is_repeat = world.flow().receipt(("web", &key)).await?.is_some();
        top_up(world, key, cents).await?;
        Ok(is_repeat)
    });
    let finding = finding(check).await;
    assert!(
        finding.to_string().contains("first: false\nthen:  true"),
        "{finding}"
    );
    assert_eq!(finding.law(), Law::Replay);
}

#[tokio::test]
async fn a_state_written_around_the_machine_is_caught() {
    let check = order_with(events()).requests("hack", Just(()), async |world, _, ()| {
        let update = "UPDATE orders SET state = 'shipped'";
        Ok(world.db().execute_unprepared(update).await.map(drop)?)
    });
    let finding = finding(check).await;
    assert_eq!((finding.law(), finding.commands()), (Law::History, 1));
    let detail = "order 1: its history ends in created, and its row is in shipped";
    assert!(finding.to_string().contains(detail), "{finding}");
}

#[tokio::test]
async fn an_operators_force_is_a_legal_path() {
    let check = order_with(events()).requests("force", Just(()), async |world, key, ()| {
        let force =
            (world.documents::<Orders>()?).force(1, State::Paid, State::Created, "me", "test");
        Ok(force.key("staff", key).await?)
    });
    assert_eq!(check.cases(12).run().await.cases(), 12);
}

#[tokio::test]
async fn a_handlers_too_early_is_not_final() {
    let check = Check::new().workflow(|| ORDERS).given(insert_order);
    let check = check.walk_through::<Orders, _>(1, events(), async |world, key, event| {
        Ok(world
            .documents::<Orders>()?
            .fire(1, event)
            .key("web", key)
            .await?)
    });
    assert_eq!(check.cases(24).every_edge().run().await.missed().count(), 0);
}

#[tokio::test]
async fn any_order_passes_where_early_commands_catch_up() {
    let pay_then_ship = prop_oneof![Just(Event::Pay { payment_id: 1 }), Just(Event::Ship)];
    order_with(pay_then_ship).any_order().cases(12).run().await;

    let finding = finding(order_with(events()).any_order()).await;
    assert_eq!(finding.law(), Law::AnyOrder, "{finding}");
    assert!(finding.commands() <= 3, "{finding}");
}

#[tokio::test]
async fn timeouts_pass() {
    let check = order_with(Just(Event::Ship)).finally("it never expires", async |world| {
        Ok(world.row::<Orders>(1).await?.state == State::Created)
    });
    let text = finding(check).await.to_string();
    assert!(text.contains("1     (time passes)  "), "{text}");
    let fired = "2     (worker) order 1 timer expire  done     cancelled";
    assert!(text.contains(fired), "{text}");
}

#[tokio::test]
async fn an_edge_that_is_never_taken_is_named() {
    let finding = finding(order_with(unit_events::<State>()).cases(1).every_edge()).await;
    assert_eq!(finding.law(), Law::EveryEdge);
    assert!(
        finding
            .to_string()
            .contains("never  order  pay: created => paid"),
        "{finding}"
    );
}

#[tokio::test]
async fn a_panic_shrinks_to_the_least_request_that_causes_it() {
    let check = Check::new().requests("halve", 0..1000, async |_, _, cents| match cents {
        0..600 => Ok(cents / 2),
        _ => std::panic::resume_unwind(Box::new("too much")),
    });
    let finding = finding(check).await;
    assert_eq!((finding.law(), finding.commands()), (Law::Answers, 1));
    assert!(
        finding
            .to_string()
            .contains("halve 600  k1   panicked: too much"),
        "{finding}"
    );
}

#[tokio::test]
async fn a_check_that_would_test_nothing_fails() {
    let failing = Check::new().requests("pay", Just(()), async |_, _, ()| {
        Err::<(), _>("no such table".into())
    });
    let missing = Check::new().workflow(|| ORDERS).walk::<Orders>(9, events());
    let unregistered = Check::new()
        .table(order::Entity)
        .walk::<Orders>(1, events());
    for (check, why) in [
        (Check::new(), "there is nothing to send"),
        (
            failing.cases(2),
            "`pay` never succeeded, so nothing was tested: error: no such table",
        ),
        (missing, "there is no order 9 to walk"),
        (unregistered, "`flow.register`"),
        (
            walked_order(true).cases(0),
            "the number of cases must be from 1",
        ),
        (
            walked_order(true).max_commands(0),
            "`max_commands` must be from 1",
        ),
    ] {
        let finding = finding(check).await;
        assert_eq!(finding.law(), Law::Runs);
        assert!(finding.to_string().contains(why), "{finding}");
    }
}

fn in_memory(tells_payments_apart: bool) -> InMemory<Orders> {
    InMemory::new(
        Orders {
            tells_payments_apart,
        },
        new_order(),
        events(),
    )
    .invariant(
        "each payment is kept or returned",
        is_each_payment_kept_or_returned,
    )
}

#[test]
fn a_lost_payment_is_found_in_memory() {
    in_memory(true).every_edge().run();
    for seed in 0..20 {
        let finding = in_memory(false).seed(seed).try_run().unwrap_err();
        assert_eq!(
            (finding.law(), finding.commands()),
            (Law::Invariant, 2),
            "{finding}"
        );
    }
}

#[test]
fn a_seed_repeats_its_run() {
    let run = |seed| in_memory(true).cases(32).seed(seed).run();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_rule_that_is_not_pure_is_found_in_memory() {
    struct Numbering(AtomicI64);

    impl Workflow for Numbering {
        const NAME: &str = "order";
        type Entity = order::Entity;
        type State = State;
        type Refusal = Never;
        type Effect = i64;
        const STATE: order::Column = order::Column::State;

        fn decide(&self, _: &mut order::Model, _: &Event, _: Time) -> Result<Step<Self>, Never> {
            Ok(Step::new().emit(self.0.fetch_add(1, Ordering::Relaxed)))
        }
    }

    let check = InMemory::new(Numbering(0.into()), new_order(), events());
    assert_eq!(check.try_run().unwrap_err().law(), Law::Deterministic);
}

#[test]
fn unit_events_are_found_under_a_serde_tag() {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, StateMachine)]
    #[machine(event = Knock)]
    #[transitions(Push: Shut => Open, Pull: Open => Shut)]
    enum Door {
        #[state(initial)]
        Shut,
        Open,
    }

    #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
    #[serde(tag = "type", rename_all = "kebab-case")]
    enum Knock {
        Push { force: u8 },
        Pull,
    }

    proptest!(|(event in unit_events::<Door>())| prop_assert_eq!(event, Knock::Pull));
}

#[test]
fn walks_are_legal_and_reach_the_end() {
    let has_shipped = std::cell::Cell::new(false);
    proptest!(|(walk in walks::<State>(events(), 6))| {
        let mut state = State::INITIAL;
        for (event, next) in walk {
            prop_assert!(state.targets(&event).any(|target| target == next));
            state = next;
        }
        has_shipped.set(has_shipped.get() || state == State::Shipped);
    });
    assert!(has_shipped.get());
}
