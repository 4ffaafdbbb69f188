use super::Event::*;
use super::State::*;
use super::*;
use crate::store::timers::{StoredTimer, TimerKind::Timeout, Timers};
use crate::{Deadline, OutcomeKind as TimerKind};
use Change::*;

/// What a decision does to the timeouts. The time of these tests is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Keep,
    Disarm,
    Arm(Duration),
}

fn summary(decision: Decision<Orders>) -> (TimerKind, Change) {
    let change = match decision.timers.first().map(Timers::next) {
        None => Keep,
        Some(None) => Disarm,
        Some(Some(timer)) => Arm(Duration::from_micros(timer.due_micros as u64)),
    };
    (decision.outcome.kind(), change)
}

/// A document in `state`, whose stored timer was armed in `created` and is due at this time.
fn with_timer(state: State, due_micros: Option<i64>, is_outdated: bool) -> Stored {
    let mut document = document(state);
    document.memory.timeouts = Some(Timers {
        state: "created".into(),
        list: due_micros
            .map(|due| StoredTimer::new("expire", due))
            .into_iter()
            .collect(),
        is_outdated,
        ..Timers::none(Timeout)
    });
    document
}

#[test]
fn a_transition_arms_keeps_or_disarms_the_timer() {
    for (state, event, change) in [
        (Created, Pay(None), Arm(minutes(5))),
        (Created, Remind, Keep),
        (Paid, Poll, Arm(minutes(5))),
        (Paid, Ship, Disarm),
        (Shipped, Return(Some(Returned)), Keep),
    ] {
        assert_eq!(
            summary(fire(&with_timer(state, None, false), event)).1,
            change,
            "{state:?}"
        );
    }
}

#[test]
fn a_force_is_guarded_and_resets_the_timer() {
    for (state, from, to, expected) in [
        (Held, Held, Shipped, (TimerKind::Applied, Disarm)),
        (
            Created,
            Created,
            Created,
            (TimerKind::Applied, Arm(minutes(30))),
        ),
        (Shipped, Held, Shipped, (TimerKind::AlreadyDone, Keep)),
        (Paid, Held, Shipped, (TimerKind::VersionChanged, Keep)),
    ] {
        assert_eq!(
            summary(judge(&document(state), Operation::Force { from, to })),
            expected
        );
    }
}

#[test]
fn a_timeout_fires_only_when_due_and_for_the_visit_that_armed_it() {
    for (state, due, is_outdated, expected) in [
        (Created, Some(0), false, (TimerKind::Applied, Disarm)),
        (Created, None, false, (TimerKind::VersionChanged, Keep)),
        (Created, Some(1), false, (TimerKind::VersionChanged, Keep)),
        (Created, Some(0), true, (TimerKind::VersionChanged, Disarm)),
        (Paid, Some(0), false, (TimerKind::VersionChanged, Disarm)),
    ] {
        let timeout = Operation::Timer {
            event: Expire,
            kind: Timeout,
            seen: StoredTimer::new("expire", 0),
        };
        let decision = judge(&with_timer(state, due, is_outdated), timeout);
        assert_eq!(
            summary(decision),
            expected,
            "{state:?} {due:?} {is_outdated}"
        );
    }
}

#[test]
fn a_deadline_moves_only_in_its_state() {
    for (state, expected) in [
        (Created, (TimerKind::Applied, Arm(minutes(2)))),
        (Paid, (TimerKind::VersionChanged, Keep)),
    ] {
        let set = Operation::MoveTimer {
            name: "expire".into(),
            to: Deadline::After(minutes(2)),
            only_in: Some(Created),
        };
        assert_eq!(
            summary(judge(&with_timer(state, Some(9), false), set)),
            expected
        );
    }
}

#[test]
fn adoption_arms_only_a_timer_that_is_missing_or_from_an_earlier_visit() {
    for (state, due, is_outdated, expected) in [
        (Created, None, false, (TimerKind::Applied, Arm(minutes(30)))),
        (Created, Some(9), false, (TimerKind::AlreadyDone, Keep)),
        (
            Created,
            Some(9),
            true,
            (TimerKind::Applied, Arm(minutes(30))),
        ),
        (Held, None, false, (TimerKind::AlreadyDone, Keep)),
    ] {
        assert_eq!(
            summary(judge(
                &with_timer(state, due, is_outdated),
                Operation::Adopt
            )),
            expected
        );
    }
}
