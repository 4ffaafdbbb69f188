//! Every form that the derive accepts.

use std::time::Duration;

use onceflow::StateMachine;
use onceflow::machine::Timing;

mod events {
    #[derive(Debug, PartialEq)]
    pub enum Ticket {
        Settle { cents: u32 },
        Route(u8),
        Note,
        Expire,
        Close,
    }
}
use events::Ticket::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, StateMachine)]
#[machine(event = self::events::Ticket,)]
#[transitions(
    Settle: Open => PaidUp,
    Route: Open | PaidUp => OnHold | Open,
    Note: any except (Open | OnHold) => Open,
)]
#[transitions(Settle as "pay": OnHold => PaidUp, Expire: Open | OnHold => Lapsed, Close: any => PaidUp | Closed)]
#[repr(i32)]
enum SupportTicket {
    #[state(terminal)]
    Closed = 90,
    #[state(initial)]
    #[state(timeout(event = Expire, after = "1h 30m 5ms",),)]
    Open = 10,
    OnHold = -1,
    PaidUp = 20,
    #[state(terminal)]
    Lapsed = 80,
}
use SupportTicket::*;

fn edges(event: &str) -> Vec<(&str, &str)> {
    let edges = SupportTicket::graph().edges().iter();
    let edges = edges.filter(|edge| edge.event == event);
    edges.map(|edge| (edge.from, edge.to)).collect()
}

#[test]
fn states_keep_their_order_whatever_their_discriminants() {
    assert_eq!(
        SupportTicket::STATES,
        [Closed, Open, OnHold, PaidUp, Lapsed]
    );
    assert_eq!(SupportTicket::INITIAL, Open);
    let names = ["closed", "open", "on_hold", "paid_up", "lapsed"];
    assert_eq!(SupportTicket::graph().states(), names);
    for (&state, name) in SupportTicket::STATES.iter().zip(names) {
        assert_eq!(state.state_name(), name);
        assert_eq!(state.is_terminal(), matches!(state, Closed | Lapsed));
    }
}

#[test]
fn the_name_defaults_to_the_enums() {
    assert_eq!(SupportTicket::graph().name(), "support_ticket");
}

#[test]
fn a_stored_name_on_one_line_holds_for_all() {
    assert_eq!(SupportTicket::event_name(&Settle { cents: 1 }), "pay");
    assert_eq!(edges("pay"), [("open", "paid_up"), ("on_hold", "paid_up")]);
    assert_eq!(
        SupportTicket::graph().events(),
        ["pay", "route", "note", "expire", "close"]
    );
}

#[test]
fn targets_keep_their_declared_order() {
    assert!(Open.targets(&Route(1)).eq([OnHold, Open]));
    assert!(PaidUp.targets(&Route(2)).eq([OnHold, Open]));
    assert_eq!(OnHold.targets(&Route(3)).next(), None);
}

#[test]
fn any_leaves_out_terminal_states_and_targets() {
    let expected = [
        ("open", "paid_up"),
        ("open", "closed"),
        ("on_hold", "paid_up"),
        ("on_hold", "closed"),
    ];
    assert_eq!(edges(SupportTicket::event_name(&Close)), expected);
}

#[test]
fn any_except_also_leaves_out_those_listed() {
    assert_eq!(
        edges(SupportTicket::event_name(&Note)),
        [("paid_up", "open")]
    );
}

#[test]
fn legal_events_are_those_with_an_edge() {
    assert!(OnHold.legal_events().eq(["pay", "expire", "close"]));
    assert_eq!(Closed.legal_events().next(), None);
}

#[test]
fn a_timeout_belongs_to_its_state() {
    let after = Duration::from_millis(90 * 60 * 1000 + 5);
    let timeouts = Open
        .timeouts()
        .map(|timeout| (timeout.name, timeout.timing, timeout.event));
    assert!(timeouts.eq([("expire", Timing::After(after), Expire)]));
    assert_eq!(OnHold.timeouts().count(), 0);
    assert_eq!(crate::graphs::SyliusPayment::INITIAL.timeouts().count(), 0);
}

#[test]
#[allow(non_camel_case_types)]
fn raw_identifiers_lose_their_prefix() {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, StateMachine)]
    #[machine(event = Word)]
    #[transitions(r#return: r#any => r#type, r#return: r#type => r#any)]
    enum r#loop {
        #[state(initial, timeout(after = "1s", event = r#return))]
        any,
        r#type,
    }
    enum Word {
        r#return,
    }

    let graph = r#loop::graph();
    assert_eq!(graph.name(), "loop");
    assert_eq!(graph.states(), ["any", "type"]);
    assert_eq!(graph.events(), ["return"]);
}

#[test]
fn a_stored_name_may_be_64_bytes() {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, StateMachine)]
    #[machine(event = Beat)]
    #[transitions(Tick as "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef": On => On)]
    enum Clock {
        #[state(initial)]
        On,
    }
    enum Beat {
        Tick,
    }

    assert_eq!(Clock::event_name(&Beat::Tick).len(), 64);
}

#[no_implicit_prelude]
mod bare {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, ::onceflow::StateMachine)]
    #[machine(name = "Bare", event = Option<u8>)]
    #[transitions(Some: Event => None, None: None => Event)]
    pub enum Graph {
        #[state(initial)]
        Event,
        #[state(timeout(after = "1s", event = None))]
        None,
    }
    pub enum Option<T> {
        Some(T),
        None,
    }
}

#[test]
fn generated_code_needs_nothing_in_scope() {
    let targets = bare::Graph::Event.targets(&bare::Option::Some(1));
    assert!(targets.eq([bare::Graph::None]));
    assert_eq!(bare::Graph::graph().name(), "Bare");
}
