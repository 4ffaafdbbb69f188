//! The events and requests that a check sends, without their types.

use std::any::Any;
use std::fmt::{self, Debug};
use std::rc::Rc;

use proptest::strategy::{BoxedStrategy, Strategy, ValueTree};

use crate::machine::{Graph, StateMachine};
use crate::testing::observation::{FactId, Observation, Path};
use crate::{EventOf, Workflow};

/// Where commands come from: one document's events, or one handler's requests.
pub(crate) struct Source {
    pub name: String,
    /// The workflow's name and its machine, if the commands are events.
    pub machine: Option<(&'static str, &'static Graph)>,
    /// The id of the document that the events are for.
    pub document: String,
    /// The commands go to a handler of the user's. Otherwise the kit fires them itself.
    pub has_handler: bool,
    pub commands: BoxedStrategy<DrawnCommand>,
}

impl Source {
    pub fn of_events<S: StateMachine<Event: Debug + 'static>>(
        workflow: &'static str,
        has_handler: bool,
        events: impl Strategy<Value = S::Event> + 'static,
    ) -> Self {
        let command = |event: S::Event| DrawnCommand {
            event: Some(S::event_name(&event)),
            ..DrawnCommand::new(event)
        };
        Self {
            name: workflow.to_owned(),
            machine: Some((workflow, S::graph())),
            document: String::new(),
            has_handler,
            commands: events.prop_map(command).boxed(),
        }
    }

    /// What its document has done in a run, if it has a document and that still exists.
    pub fn path_in<'a>(&self, seen: &'a Observation) -> Option<&'a Path> {
        let (workflow, _) = self.machine?;
        seen.paths
            .iter()
            .find(|path| path.workflow == workflow && path.document == self.document)
    }
}

/// An event or a request.
#[derive(Clone)]
pub(crate) struct DrawnCommand {
    /// Its source's place among the subject's sources.
    pub source: usize,
    pub event: Option<&'static str>,
    /// The version at which it expects its document.
    pub version: Option<i64>,
    label: String,
    value: Rc<dyn Any>,
}

/// The draw that a command came from, which can give simpler commands like it.
pub(crate) type Draw = Box<dyn ValueTree<Value = DrawnCommand>>;

impl DrawnCommand {
    pub fn new(value: impl Debug + 'static) -> Self {
        Self {
            source: 0,
            event: None,
            version: None,
            label: format!("{value:?}"),
            value: Rc::new(value),
        }
    }

    pub fn with_value_of(&self, other: Self) -> Self {
        Self {
            source: self.source,
            version: self.version,
            ..other
        }
    }

    /// Whether it carries a number, so that another draw may differ from it in size.
    pub fn has_number(&self) -> bool {
        self.label.contains(|c: char| c.is_ascii_digit())
    }

    pub fn value_if_of_type<T: Clone + 'static>(&self) -> Option<T> {
        self.value.downcast_ref().cloned()
    }

    /// The value, for the source that made it and so knows its type.
    pub fn value<T: Clone + 'static>(&self) -> T {
        self.value_if_of_type()
            .expect("a source is sent only its own commands")
    }
}

impl Debug for DrawnCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// Why a command may take effect only once, under whatever key it comes.
#[derive(Clone, PartialEq)]
pub(crate) enum Identity {
    /// It is an event that has an occurrence.
    Occurrence(FactId),
    /// It is an event that the machine lets a document have only once.
    Unrepeatable,
    /// It is a request that the user has said reports this fact.
    Declared(String),
}

impl Identity {
    pub fn of_event<W: Workflow>(workflow: &W, document: &str, event: &EventOf<W>) -> Option<Self> {
        let document = document.to_owned();
        match workflow.occurrence(event) {
            Some(occurrence) => Some(Self::Occurrence(FactId {
                workflow: W::NAME.into(),
                document,
                occurrence,
            })),
            None if W::State::is_repeatable(event) => None,
            None => Some(Self::Unrepeatable),
        }
    }
}
