//! Events that are stored to be read back: parked and scheduled commands, and those for subscribers.

use super::command::event_data;
use super::{EventOf, Workflow};
use crate::machine::StateMachine;
use crate::{Error, Result, json};

/// serde's JSON of the event. It fails unless that reads back as it was, since nobody may send the
/// event again. `purpose` completes "cannot be …".
pub(super) fn write<W: Workflow>(
    workflow: &W,
    event: &EventOf<W>,
    purpose: &str,
) -> Result<String> {
    let (name, written) = (
        W::State::event_name(event),
        json::to_string("the event", event, usize::MAX)?,
    );
    let again = read::<W>(name, &written)?;
    let is_same = event_data::<W::State>(&again)?.compared
        == event_data::<W::State>(event)?.compared
        && workflow.occurrence(&again) == workflow.occurrence(event);
    match is_same {
        true => Ok(written),
        false => Err(Error::Encoding(format!(
            "`{name}` cannot be {purpose}, because its JSON reads back as another event"
        ))),
    }
}

/// The event that has this stored name. One with a field that this version does not know is
/// refused, so that it is left for the version that wrote it.
pub(crate) fn read<W: Workflow>(name: &str, stored: &str) -> Result<EventOf<W>> {
    let graph = W::State::graph();
    let index = graph.events().iter().position(|known| *known == name);
    let index =
        index.ok_or_else(|| Error::Encoding(format!("this version has no event `{name}`")))?;
    let is_expected = |event: &EventOf<W>| W::State::event_index(event) == index;
    let decode =
        |text: &str| json::event_from_str(text, [graph.variant_name(index), name], is_expected);
    json::decode_whole("a stored event", stored, decode)
}
