use super::Event::*;
use super::State::*;
use super::*;
use crate::OutcomeKind as Kind;
use crate::engine::plan::decide::Timer::{self, Arm, Disarm, Keep};
use crate::store::due::Armed;

fn summary(decision: Decision<Orders>) -> (Kind, Timer) {
    (decision.outcome.kind(), decision.timer)
}

#[test]
fn a_transition_arms_keeps_or_disarms_the_timer() {
    for (state, event, timer) in [
        (Created, Pay(None), Arm(minutes(5))),
        (Created, Remind, Keep),
        (Paid, Poll, Arm(minutes(5))),
        (Paid, Ship, Disarm),
        (Shipped, Return(Some(Returned)), Keep),
    ] {
        assert_eq!(fire(&document(state), event).timer, timer, "{state:?}");
    }
}

#[test]
fn a_force_is_guarded_and_resets_the_timer() {
    for (state, from, to, expected) in [
        (Held, Held, Shipped, (Kind::Applied, Disarm)),
        (Created, Created, Created, (Kind::Applied, Arm(minutes(30)))),
        (Shipped, Held, Shipped, (Kind::AlreadyDone, Keep)),
        (Paid, Held, Shipped, (Kind::VersionChanged, Keep)),
    ] {
        assert_eq!(
            summary(judge(&document(state), Action::Force { from, to })),
            expected
        );
    }
}

#[test]
fn a_timeout_fires_only_for_the_visit_that_armed_it() {
    for (state, armed, timer, kind) in [
        (Created, Some((1, false)), Keep, Kind::Applied),
        (Created, None, Keep, Kind::VersionChanged),
        (Created, Some((2, false)), Keep, Kind::VersionChanged),
        (Created, Some((1, true)), Keep, Kind::VersionChanged),
        (
            Created,
            Some((1, false)),
            Arm(minutes(1)),
            Kind::VersionChanged,
        ),
        (Paid, Some((1, false)), Keep, Kind::VersionChanged),
    ] {
        let mut document = document(state);
        document.memory.timer =
            Some(armed.map(|(claim, is_outdated)| Armed { claim, is_outdated }));
        document.memory.is_timer_changed = timer != Keep;
        let timeout = Action::Timeout {
            event: Expire,
            state: Created,
            claim: 1,
        };
        assert_eq!(
            judge(&document, timeout).outcome.kind(),
            kind,
            "{state:?} {armed:?} {timer:?}"
        );
    }
}

#[test]
fn a_deadline_moves_only_in_its_state() {
    let set = || Action::SetTimeout {
        state: Created,
        after: minutes(2),
    };
    assert_eq!(
        summary(judge(&document(Created), set())),
        (Kind::Applied, Arm(minutes(2)))
    );
    assert_eq!(
        summary(judge(&document(Paid), set())),
        (Kind::VersionChanged, Keep)
    );
}

#[test]
fn adoption_arms_only_a_timer_that_is_missing() {
    for (state, is_armed, timer, expected) in [
        (Created, false, Keep, (Kind::Applied, Arm(minutes(30)))),
        (Created, true, Keep, (Kind::AlreadyDone, Keep)),
        (Created, false, Arm(minutes(1)), (Kind::AlreadyDone, Keep)),
        (Held, false, Keep, (Kind::AlreadyDone, Keep)),
    ] {
        let mut document = document(state);
        document.memory.timer = Some(is_armed.then_some(Armed {
            claim: 0,
            is_outdated: false,
        }));
        document.memory.is_timer_changed = timer != Keep;
        assert_eq!(summary(judge(&document, Action::Adopt)), expected);
    }
}

#[test]
fn adoption_replaces_a_timer_from_an_earlier_visit() {
    let mut document = document(Created);
    document.memory.timer = Some(Some(Armed {
        claim: 0,
        is_outdated: true,
    }));
    assert_eq!(
        judge(&document, Action::Adopt).outcome.kind(),
        Kind::Applied
    );
}
