//! The typed face of a machine.

use std::fmt::Debug;
use std::time::Duration;

use super::{Graph, Verdict};

/// An enum of states, with its events and legal transitions.
///
/// Derive it; the manual has the [grammar](crate::manual::machines#grammar). A question about one
/// state and one event is a table look-up.
///
/// ```
/// use onceflow::StateMachine;
///
/// #[derive(Clone, Copy, Debug, PartialEq, Eq, StateMachine)]
/// #[machine(event = InvoiceEvent)]
/// #[transitions(Send: Draft => Sent, Pay: Sent => Paid)]
/// enum InvoiceState {
///     #[state(initial)]
///     Draft,
///     Sent,
///     #[state(terminal)]
///     Paid,
/// }
///
/// enum InvoiceEvent { Send, Pay }
///
/// assert!(InvoiceState::Sent.legal_events().eq(["pay"]));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a state machine",
    label = "this needs an enum that derives `StateMachine`",
    note = "add `#[derive(StateMachine)]`, `#[machine(event = …)]` and `#[transitions(…)]` to the enum of states"
)]
pub trait StateMachine: Copy + Eq + Debug + Send + Sync + 'static {
    /// The enum of events.
    type Event;

    /// Every state, in declaration order.
    const STATES: &'static [Self];

    /// The state in which a document starts.
    const INITIAL: Self;

    /// The machine as names and edges, to serialize or draw. It is built on first use.
    fn graph() -> &'static Graph;

    #[doc(hidden)]
    fn timeout_event(event_index: usize) -> Self::Event;

    #[doc(hidden)]
    fn state_index(self) -> usize;

    #[doc(hidden)]
    fn event_index(event: &Self::Event) -> usize;

    /// The variant's name in snake_case.
    fn state_name(self) -> &'static str {
        Self::graph().states()[self.state_index()]
    }

    /// Whether the state is marked `terminal`, so that no transition leaves it.
    fn is_terminal(self) -> bool {
        Self::graph().is_terminal(self.state_index())
    }

    /// The timeouts of this state, in declared order.
    fn timeouts(self) -> impl Iterator<Item = Timeout<Self::Event>> {
        let declared = Self::graph().timeouts(self.state_index()).iter();
        declared.map(|declared| Timeout {
            name: declared.name,
            timing: declared.timing,
            event: Self::timeout_event(declared.event),
        })
    }

    /// The event's stored name: its `as "…"` name, or else the variant's in snake_case.
    fn event_name(event: &Self::Event) -> &'static str {
        Self::graph().events()[Self::event_index(event)]
    }

    /// Where the event can lead from this state, in declared order. Empty if it is not legal here.
    fn targets(self, event: &Self::Event) -> impl Iterator<Item = Self> + use<Self> {
        let in_state = Self::graph().in_state(self.state_index(), Self::event_index(event));
        in_state.targets.iter().map(|&target| Self::STATES[target])
    }

    /// The stored names of the events that are legal in this state, in declared order.
    fn legal_events(self) -> impl Iterator<Item = &'static str> {
        let (graph, state) = (Self::graph(), self.state_index());
        let events = graph.events().iter().enumerate();
        events
            .filter(move |&(event, _)| graph.in_state(state, event).verdict == Verdict::Legal)
            .map(|(_, &name)| name)
    }

    /// What the graph says of an event that has no occurrence and arrives in this state.
    fn verdict(self, event: &Self::Event) -> Verdict {
        let in_state = Self::graph().in_state(self.state_index(), Self::event_index(event));
        in_state.verdict
    }

    /// Whether the event is legal in this state, or in one that can be reached from it.
    fn may_become_legal(self, event: &Self::Event) -> bool {
        let in_state = Self::graph().in_state(self.state_index(), Self::event_index(event));
        in_state.may_become_legal
    }

    /// Whether one document can have the event twice: through a cycle, a self-loop or a chain.
    fn is_repeatable(event: &Self::Event) -> bool {
        Self::graph().is_repeatable(Self::event_index(event))
    }
}

/// One `timeout(…)` of a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeout<E> {
    /// Its event's stored name. The state's second timeout with that event adds `#2`, and so on.
    pub name: &'static str,
    /// When it falls due.
    pub timing: Timing,
    /// The event to fire then. It is legal in the state.
    pub event: E,
}

/// When a [`Timeout`] falls due, as the machine declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// This long after the document enters the state. Never zero.
    After(Duration),
    /// At the moment that a column of the row holds.
    At {
        /// The column's field in the entity.
        column: &'static str,
        /// Added to that moment. It is negative for `before`.
        offset_micros: i64,
    },
}
