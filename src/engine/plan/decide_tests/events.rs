use super::Event::*;
use super::State::*;
use super::*;
use crate::engine::plan::decide::Consequence;
use crate::machine::Verdict;
use crate::store::untimely::{RecordId, Ruling};
use crate::{Error, Outcome, OutcomeKind as Kind};

#[test]
fn the_graph_gives_each_kind_of_verdict() {
    for (state, event, verdict) in [
        (Created, Pay(None), Verdict::Legal),
        (Created, Ship, Verdict::TooEarly),
        (Held, Hold, Verdict::AlreadyDone),
        (Shipped, Hold, Verdict::TooLate),
        (Shipped, Pay(None), Verdict::AlreadyDone),
        (Cancelled, Expire, Verdict::AlreadyDone),
        (Cancelled, Pay(None), Verdict::AskHistory),
        (Cancelled, Ship, Verdict::TooLate),
    ] {
        assert_eq!(state.verdict(&event), verdict, "{event:?} in {state:?}");
    }
}

#[test]
fn the_owner_and_the_version_are_checked_first() {
    for (is_deleted, owner, version, kind) in [
        (false, None, None, Kind::Applied),
        (false, Some(CUSTOMER), Some(VERSION), Kind::Applied),
        (false, Some(CUSTOMER + 1), Some(VERSION + 1), Kind::NotFound),
        (true, None, None, Kind::NotFound),
        (false, None, Some(VERSION + 1), Kind::VersionChanged),
    ] {
        let mut document = document(Created);
        document.row.is_deleted = is_deleted;
        let options = Options {
            owner: owner.map(Into::into),
            version,
            ..Options::default()
        };
        let decision = try_judge(&document, Operation::Event(Cancel), options).unwrap();
        assert_eq!(
            decision.outcome.kind(),
            kind,
            "{is_deleted} {owner:?} {version:?}"
        );
    }
}

#[test]
fn the_rules_refuse_emit_and_pick_the_target() {
    let paid = fire(&document(Created), Pay(None));
    assert_eq!(
        (paid.outcome.version(), paid.effects),
        (Some(VERSION + 1), vec!["receipt".into()])
    );
    assert_eq!(
        fire(&document(Created), Pay(Some(FORGED))).outcome.kind(),
        Kind::Refused
    );
    for target in [Shipped, Returned] {
        assert_eq!(
            fire(&document(Shipped), Return(Some(target)))
                .outcome
                .state(),
            Some(target)
        );
    }
    for target in [None, Some(Paid)] {
        let result = try_judge(
            &document(Shipped),
            Operation::Event(Return(target)),
            Options::default(),
        );
        assert!(matches!(result, Err(Error::Misuse(_))));
    }
}

#[test]
fn an_occurrence_happens_once_and_a_new_one_is_never_done() {
    for (state, had, kind) in [
        (Created, None, Kind::Applied),
        (Created, Some(Kind::Applied), Kind::AlreadyDone),
        (Created, Some(Kind::TooLate), Kind::TooLate),
        (Paid, None, Kind::TooLate),
    ] {
        let mut document = document(state);
        document.memory.occurrences.insert("1".into(), had);
        assert_eq!(
            fire(&document, Pay(Some(1))).outcome.kind(),
            kind,
            "{state:?} {had:?}"
        );
    }
}

#[test]
fn a_new_occurrence_is_early_until_its_document_has_been_where_it_is_legal() {
    let mut hold = command(Operation::Event(Hold), Options::default());
    hold.occurrence = Some("second hold".into());
    let kind = |document| with_needs(&document, &hold).0.unwrap().outcome.kind();
    assert_eq!(kind(after(&[])), Kind::TooEarly);
    // It has been in `Paid`, where the event is legal, and the workflow can give it back.
    assert_eq!(kind(after(&[("pay", Paid), ("hold", Held)])), Kind::TooLate);
    assert_eq!(
        kind(document(Held)),
        Kind::TooLate,
        "every path goes through `Paid`"
    );
    assert_eq!(kind(after(&[("force", Held)])), Kind::TooEarly);
}

#[test]
fn the_past_is_read_only_for_an_event_with_no_edge() {
    for (event, is_needed) in [(Cancel, false), (Pay(None), false), (Expire, true)] {
        let (_, needs) = with_needs(
            &document(Paid),
            &command(Operation::Event(event), Options::default()),
        );
        assert_eq!(matches!(needs[..], [Need::Past(..)]), is_needed);
        assert_eq!(needs.is_empty(), !is_needed);
    }
}

#[test]
fn the_history_tells_a_repeat_from_a_late_event() {
    let paid = after(&[("pay", Paid), ("cancel", Cancelled)]);
    assert_eq!(fire(&paid, Pay(None)).outcome.kind(), Kind::AlreadyDone);
    let unpaid = after(&[("cancel", Cancelled)]);
    assert_eq!(fire(&unpaid, Pay(None)).outcome.kind(), Kind::TooLate);
    let held = after(&[
        ("pay", Paid),
        ("hold", Held),
        ("release", Paid),
        ("ship", Shipped),
    ]);
    assert_eq!(fire(&held, Hold).outcome.kind(), Kind::TooLate);
}

#[test]
fn a_late_event_is_compensated_unless_it_may_have_happened() {
    let mut looped = after(&[("paid_by_id", Paid), ("hold", Held), ("release", Paid)]);
    looped.edges()[2..]
        .iter_mut()
        .for_each(|edge| edge.times = 3);
    let cases = [
        (after(&[("cancel", Cancelled)]), Pay(None), false),
        (after(&[("cancel", Cancelled)]), Pay(Some(2)), false),
        (after(&[("paid_by_id", Paid)]), Pay(Some(2)), false),
        (looped, Pay(Some(2)), false),
        (after(&[("force", Cancelled)]), Pay(None), false),
        (document(Cancelled), Ship, false),
        (document(Cancelled), Pay(None), true),
        (document(Paid), Pay(Some(2)), true),
        (after(&[("pay", Paid)]), Pay(Some(2)), true),
        (after(&[("force", Paid)]), Pay(Some(2)), true),
    ];
    for (case, (document, event, is_uncertain)) in cases.into_iter().enumerate() {
        let Decision {
            outcome, effects, ..
        } = fire(&document, event);
        let Outcome::TooLate { uncertain, .. } = outcome else {
            panic!("case {case} is {outcome:?}");
        };
        assert_eq!(
            (uncertain, effects.is_empty()),
            (is_uncertain, is_uncertain),
            "case {case}"
        );
    }
}

#[test]
fn a_late_or_early_event_is_recorded_once() {
    for (state, outcome, effects) in [(Created, Kind::TooEarly, 0), (Cancelled, Kind::TooLate, 1)] {
        let mut document = document(state);
        let first = fire(&document, Ship);
        let Consequence::Record {
            record_id,
            ruling: Ruling {
                uncertain: false, ..
            },
            listed: None,
        } = first.consequence
        else {
            panic!("{outcome:?} is not recorded as certain");
        };
        let (event, occurrence) = ("ship".into(), String::new());
        assert!(
            record_id
                == RecordId {
                    event,
                    occurrence,
                    outcome
                }
        );
        assert_eq!(
            (first.outcome.kind(), first.effects.len()),
            (outcome, effects)
        );

        document.memory.records.insert(
            (record_id.event, record_id.occurrence),
            vec![(outcome, Ruling::default())],
        );
        let again = fire(&document, Ship);
        assert!(matches!(again.consequence, Consequence::None) && again.effects.is_empty());
    }
}

#[test]
fn a_forced_document_is_judged_by_its_history_and_not_by_the_graph() {
    let is_uncertain = |document: &Stored, event| {
        matches!(
            fire(document, event).outcome,
            Outcome::TooLate {
                uncertain: true,
                ..
            }
        )
    };
    // No path to `Cancelled` takes `Ship`.
    let mut shipped = after(&[("pay", Paid), ("ship", Shipped), ("force", Cancelled)]);
    assert_eq!(fire(&shipped, Ship).outcome.kind(), Kind::AlreadyDone);
    shipped.edges().drain(..3);
    assert!(is_uncertain(&shipped, Ship), "its history is pruned");
    assert!(
        !is_uncertain(&shipped, Hold),
        "each repeatable command is a new one"
    );
    assert!(!is_uncertain(&document(Cancelled), Ship));

    let forced_back = after(&[("pay", Paid), ("ship", Shipped), ("force", Created)]);
    assert_eq!(fire(&forced_back, Ship).outcome.kind(), Kind::TooEarly);
}

#[test]
fn an_occurrence_that_another_event_reported_is_not_compensated_again() {
    let mut cancelled = after(&[("cancel", Cancelled)]);
    cancelled
        .memory
        .occurrences
        .insert("1".into(), Some(Kind::TooLate));
    let decision = fire(&cancelled, Pay(Some(1)));
    assert!(
        matches!(decision.consequence, Consequence::Record { .. }) && decision.effects.is_empty()
    );
}
