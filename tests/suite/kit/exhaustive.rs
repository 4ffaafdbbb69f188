//! The exhaustive check, on scenarios small enough to count their states.

use onceflow::testing::{Exhaustive, Fallible, Finding, Handling, Law, Snapshot};
use onceflow::{Never, StateMachine, Step, Time, Workflow};
use sea_orm::{DeriveActiveEnum, EnumIter, IntoActiveModel, Set};
use serde::{Deserialize, Serialize};

use super::orders::*;

fn order(tells_payments_apart: bool) -> Exhaustive {
    let orders = Orders {
        tells_payments_apart,
    };
    let check = Exhaustive::new().workflow(orders);
    check.document::<Orders>(new_order().into_active_model())
}

fn pay(payment_id: i64) -> Event {
    Event::Pay { payment_id }
}

fn finding(check: Exhaustive) -> Finding {
    check.try_run().expect_err("a law is broken")
}

#[test]
fn it_counts_each_state_once_and_gives_its_bounds() {
    // Created, cancelled, the same two once the timer is due, expired, and cancelled too late.
    let explored = order(true).send::<Orders>(1, Event::Cancel).run();
    assert_eq!((explored.states(), explored.depth()), (6, 3), "{explored}");
    let text = explored.to_string();
    assert!(text.contains("until no deadline was left"), "{text}");
    assert!(text.contains("Never taken: order  pay"), "{text}");

    let explored = order(true).send::<Orders>(1, Event::Cancel).waits(0).run();
    assert_eq!(explored.states(), 2);
    assert!(explored.to_string().contains("at most 0"), "{explored}");
}

#[test]
fn a_breach_is_reported_by_its_shortest_sequence() {
    let is_refunded_at_most_once = |now: &Snapshot| {
        let effects = now.effects::<Orders>(1)?;
        let returns = effects.iter().filter(|it| **it != Effect::Receipt);
        Ok(returns.count() < 2)
    };
    let check = order(true)
        .send::<Orders>(1, pay(7))
        .send::<Orders>(1, pay(8))
        .send::<Orders>(1, Event::Ship)
        .send::<Orders>(1, Event::Cancel)
        .invariant("at most one payment goes back", is_refunded_at_most_once);
    let expected = "\
One of your invariants does not hold.

  step  command                        outcome
  1     order 1 Cancel                 Applied
  2     order 1 Pay { payment_id: 7 }  TooLate
  3     order 1 Pay { payment_id: 8 }  TooLate

It is not true that at most one payment goes back.

Rows that changed (- at the start, + now):
  - orders  id=1 state=created version=0 payment_id=NULL refunded_cents=0
  + orders  id=1 state=cancelled version=1 payment_id=NULL refunded_cents=0

No shorter sequence breaks a law.";
    assert_eq!(finding(check).to_string(), expected);
}

#[test]
fn a_fact_with_no_occurrence_is_applied_again_under_a_second_key() {
    let paid = || order(true).send::<Orders>(1, pay(7));
    let refund = Event::Refund { cents: 5 };
    let explored = paid().send::<Orders>(1, refund.clone()).run();
    let warnings: Vec<_> = explored.warnings().collect();
    assert!(matches!(warnings[..], [only] if only.starts_with("`refund` of `order`")));

    let finding = finding(paid().fact::<Orders>(1, refund));
    assert_eq!(
        (finding.law(), finding.commands()),
        (Law::Once, 3),
        "{finding}"
    );
}

#[test]
fn an_effect_that_is_delivered_again_must_not_act_again() {
    type Handler = fn(&mut Handling, i64, Effect) -> Fallible;
    const REFUND: Event = Event::Refund { cents: 1 };
    let cases: [(Handler, _); 7] = [
        (
            |worker, _, it| {
                worker.send_once(worker.effect_id(), it);
                Ok(())
            },
            None,
        ),
        (
            |worker, _, it| {
                worker.send(it);
                Ok(())
            },
            Some(Law::Effects),
        ),
        (
            |worker, id, _| {
                Ok(worker
                    .fire_once::<Orders>(worker.effect_id(), id, REFUND)
                    .map(drop)?)
            },
            None,
        ),
        (
            |worker, id, _| {
                let version = worker.row::<order::Entity>(id)?.version;
                Ok(worker.fire_once::<Orders>(version, id, REFUND).map(drop)?)
            },
            Some(Law::Once),
        ),
        (|worker, id, _| worker.next::<Orders>(id, REFUND), None),
        (
            |worker, id, _| worker.next::<Orders>(id, Event::Refund { cents: 999 }),
            Some(Law::Answers),
        ),
        (|_, _, _| Err("it is down".into()), Some(Law::Answers)),
    ];
    for (handler, law) in cases {
        let result = order(true)
            .send::<Orders>(1, pay(7))
            .relay::<Orders>(handler)
            .try_run();
        assert_eq!(result.as_ref().err().map(Finding::law), law, "{result:?}");
    }
}

#[test]
fn every_choice_is_tried_and_a_webhook_arrives_before_the_workers_are_idle() {
    let check = |unlucky: (u8, bool)| {
        let provider = move |worker: &mut Handling, id, effect| {
            let choices = (worker.choose(0..3), worker.choose([false, true]));
            if effect == Effect::Receipt && choices != unlucky {
                worker.webhook::<Orders>(id, Event::Ship)?;
            }
            Ok(())
        };
        let check = order(true)
            .send::<Orders>(1, pay(7))
            .relay::<Orders>(provider);
        check.finally("a paid order is shipped", |now| {
            Ok(now.row::<order::Entity>(1)?.state != State::Paid)
        })
    };
    check((9, false)).run();
    for unlucky in [(0, false), (1, true), (2, true)] {
        let text = finding(check(unlucky)).to_string();
        let choices = format!("chose {}; chose {}", unlucky.0, unlucky.1);
        assert!(text.contains(&choices), "{text}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = VoucherEvent)]
#[transitions(Redeem: Issued => Redeemed)]
pub enum VoucherState {
    #[state(initial)]
    Issued,
    #[state(terminal)]
    Redeemed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VoucherEvent {
    Redeem { order_id: i64 },
}

entity!(voucher, #[sea_orm(table_name = "vouchers")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::VoucherState,
    #[sea_orm(default_value = 30)]
    pub cents: i64,
});

/// A voucher is paid for from the wallet, and pays an order that it creates unless that is order 1.
struct Vouchers;

impl Workflow for Vouchers {
    const NAME: &str = "voucher";
    type Entity = voucher::Entity;
    type State = VoucherState;
    type Refusal = String;
    type Effect = Never;
    const STATE: voucher::Column = voucher::Column::State;

    fn decide(
        &self,
        row: &mut voucher::Model,
        &VoucherEvent::Redeem { order_id }: &VoucherEvent,
        _: Time,
    ) -> Result<Step<Self>, String> {
        let cents = wallet::Column::Cents;
        let step = Step::new().take::<wallet::Entity>(1, cents, row.cents, "too little".into());
        Ok(match order_id {
            0 => step.create::<Orders>(Default::default()),
            _ => step.fire::<Orders>(order_id, pay(row.id)),
        })
    }
}

fn with_vouchers(order_ids: [i64; 2]) -> Exhaustive {
    let check = order(true).workflow(Vouchers).waits(0);
    let check = check.row(wallet::Model { id: 1, cents: 50 });
    (1..).zip(order_ids).fold(check, |check, (id, order_id)| {
        let row = voucher::ActiveModel {
            id: Set(id),
            ..Default::default()
        };
        (check.document::<Vouchers>(row)).fact::<Vouchers>(id, VoucherEvent::Redeem { order_id })
    })
}

#[test]
fn links_are_followed_and_commit_together_or_not_at_all() {
    let explored = with_vouchers([1, 0]).invariant("30 cents buy one thing", |now| {
        let orders = now.rows::<order::Entity>();
        let bought = orders.len() - usize::from(orders[0].state == State::Created);
        let cents = now.row::<wallet::Entity>(1)?.cents;
        Ok(matches!((bought, cents), (0, 50) | (1, 20)))
    });
    // The start, either voucher redeemed, and then the other refused.
    assert_eq!(explored.run().states(), 5);
}

#[test]
fn a_fact_whose_link_can_never_succeed_is_found() {
    let finding = finding(with_vouchers([9, 9]));
    assert_eq!(
        (finding.law(), finding.commands()),
        (Law::Facts, 1),
        "{finding}"
    );
}

#[test]
fn a_fact_that_finds_no_document_is_listed_at_its_deadline() {
    let check = order(true).send::<Orders>(2, pay(7));
    let parked = finding(check.invariant("it is not parked", |now| {
        Ok(now.parked::<Orders>(2)? != ["7"])
    }));
    assert_eq!(parked.commands(), 1, "{parked}");

    let check = order(true).send::<Orders>(2, pay(7));
    let text = finding(check.invariant("nothing is listed", |now| {
        Ok(now.unsettled::<Orders>(2)?.is_empty())
    }));
    let text = text.to_string();
    assert!(
        text.contains("NotFound, parked") && text.contains("3days"),
        "{text}"
    );
    assert!(text.contains("pay: listed"), "{text}");
}

#[test]
fn a_check_that_would_prove_nothing_fails() {
    let cancellable = || order(true).send::<Orders>(1, Event::Cancel);
    let redeem = VoucherEvent::Redeem { order_id: 1 };
    for (check, why) in [
        (Exhaustive::new(), "nothing can happen"),
        (cancellable().max_states(3), "more than 3 states"),
        (cancellable().workflow(ORDERS), "two workflows are named"),
        (cancellable().row(new_order()), "already has a row"),
        (
            cancellable().send::<Vouchers>(1, redeem),
            "pass the workflow `voucher`",
        ),
    ] {
        let finding = finding(check);
        assert_eq!(finding.law(), Law::Runs);
        assert!(finding.to_string().contains(why), "{finding}");
    }
}
