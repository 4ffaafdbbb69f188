//! What can be done now with a page of documents.

use serde::Serialize;
use serde_json::Value;

use super::Admin;
use crate::{Error, Metadata, Prediction, Result};

/// The most commands in one dry run.
const COMMANDS_AT_ONCE: usize = 4096;

/// The events that have an edge from a document's state.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Choices {
    /// The document's id.
    pub document: String,
    /// Its state, or `None` if it has no row.
    pub state: Option<String>,
    /// The events, in declared order.
    pub events: Vec<Choice>,
}

/// An event, and what firing it would do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// The event's stored name.
    pub event: &'static str,
    /// The target's name or the refusal. This is `None` for an event that needs data.
    pub prediction: Option<Prediction<&'static str, Value>>,
}

impl Admin {
    /// A [dry run](crate::Documents::dry_run) of every legal event for each of up to 1,000
    /// documents, in the order given. The rules see `metadata`, which says who is asking.
    pub async fn choices(
        &self,
        workflow: &str,
        documents: &[impl AsRef<str>],
        metadata: &Metadata,
    ) -> Result<Vec<Choices>> {
        Error::check_limit("the documents of a page", documents.len(), 0, 1000)?;
        let workflow = self.workflow(workflow)?;
        let graph = workflow.info().graph;
        let ids = documents.iter().map(|id| id.as_ref().to_owned()).collect();
        let located = super::locate(&self.reader().await?, &*workflow, ids, None).await?;

        let mut without_data = graph.events().to_vec();
        without_data.retain(|event| workflow.check_event(event, &Value::Null).is_ok());
        let legal_in = |state: &Option<String>| {
            let mut events = graph.events().to_vec();
            events.retain(|&event| {
                let mut edges = graph.edges().iter();
                edges.any(|edge| edge.event == event && Some(edge.from) == state.as_deref())
            });
            events
        };
        let mut commands = Vec::new();
        for located in &located {
            let events = legal_in(&located.state).into_iter();
            let events = events.filter(|event| without_data.contains(event));
            commands.extend(events.map(|event| (located.document.as_str(), event)));
        }
        let mut predictions = Vec::new();
        for chunk in commands.chunks(COMMANDS_AT_ONCE) {
            predictions.extend(workflow.predict(chunk, metadata).await?);
        }

        let mut predictions = predictions.into_iter();
        let mut choice = |event| Choice {
            event,
            prediction: (without_data.contains(&event).then(|| predictions.next())).flatten(),
        };
        let choices = located.into_iter().map(|located| Choices {
            events: legal_in(&located.state)
                .into_iter()
                .map(&mut choice)
                .collect(),
            document: located.document,
            state: located.state,
        });
        Ok(choices.collect())
    }

    /// Fails, and names what is missing or wrong, unless `data` is the data of this event. For an
    /// event with named fields that is an object of them, and for one with none it is `null` or `{}`.
    pub fn check_event(&self, workflow: &str, event: &str, data: &Value) -> Result<()> {
        self.workflow(workflow)?.check_event(event, data)
    }
}
