//! Parks a command that is early or finds no document.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cache::Need;
use super::{Plan, Stop};
use crate::engine::command::{Command, Origin};
use crate::engine::{EventOf, Workflow, stored_event};
use crate::store::{Settings, clock, parked};
use crate::tx::fingerprint;
use crate::{Error, Result, json};

/// What a parked command's row holds so that the command can be made again.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParkedRequest {
    /// serde's JSON of the event.
    event: Box<serde_json::value::RawValue>,
    pub key: Option<(String, String)>,
    pub owner: Option<String>,
    pub version: Option<i64>,
    /// It is judged again with its caller's settings, so that it gains no rights from the workers.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
}

impl ParkedRequest {
    /// The event, which has this stored name.
    pub fn event<W: Workflow>(&self, name: &str) -> Result<EventOf<W>> {
        stored_event::read::<W>(name, self.event.get())
    }

    fn of<W: Workflow>(command: &Command<W>, event: &EventOf<W>) -> Result<String> {
        let written = stored_event::write(&command.engine.binding.workflow, event, "parked")?;
        let request = Self {
            event: json::from_str("the event", &written)?,
            key: (command.keyed.as_ref())
                .map(|keyed| (keyed.key.source.clone(), keyed.key.seq.clone())),
            owner: command.owner.clone(),
            version: command.version,
            settings: Settings::ambient(),
        };
        json::to_string("a parked command", &request, usize::MAX)
    }
}

/// The hash that tells whether a command is parked already. Two reports of a fact are the same
/// whatever their keys. Other commands are the same only if both key and content are.
fn identity<W: Workflow>(command: &Command<W>) -> String {
    let (owner, version) = (
        format!("{:?}", command.owner),
        format!("{:?}", command.version),
    );
    let same = match (&command.occurrence, &command.keyed) {
        (Some(occurrence), _) => ["fact", occurrence, ""],
        (None, Some(keyed)) => [&*keyed.key.source, &keyed.key.seq, &command.data],
        (None, None) => ["", "", &command.data],
    };
    // One tenant's copy of a fact must not stand in for another's.
    let settings = Settings::ambient();
    let hash = fingerprint::of(
        [command.action.name(), &owner, &version]
            .into_iter()
            .chain(same)
            .chain(settings.names_and_values()),
    );
    hex::encode(&hash[..16])
}

impl Plan<'_> {
    /// Parks the command unless it is parked already. `state` is `None` if it found no document.
    pub(super) fn park<W: Workflow>(
        &mut self,
        command: &Command<W>,
        document: &Arc<str>,
        state: Option<&str>,
    ) -> Result<(), Stop> {
        let (Some(event), Some(longest)) = (command.action.event(), command.parks_for()) else {
            return Ok(());
        };
        if matches!(command.origin, Origin::Parked { .. }) {
            return Ok(());
        }
        let (at, hash) = (
            self.cache.workflow(W::NAME, &command.engine.table),
            identity(command),
        );
        let now_micros = self.now_micros();
        let workflow = &mut self.cache.workflows[at];
        // A settled fact would only be dropped later. Storing it could bring erased data back.
        let settled = (workflow.documents.get(document))
            .and_then(|memory| memory.occurrences.get(command.occurrence.as_ref()?));
        if matches!(settled, Some(Some(_))) {
            return Ok(());
        }
        let stored = workflow.parked_commands.want().copied();
        let Some(others) = workflow
            .documents
            .get(document)
            .and_then(|memory| memory.parked.as_ref())
        else {
            workflow.wanted.push((document.clone(), Need::Parked));
            return Err(Stop::Unread);
        };
        let (stored, now_micros) = (stored.ok_or(Stop::Unread)?, now_micros?);
        if others.iter().any(|(other, _)| *other == hash) {
            return Ok(());
        }
        let planned = self
            .writes
            .parked
            .iter()
            .filter(|entry| entry.id.workflow == W::NAME)
            .count();
        for (limit, most, count) in [
            (
                "parked_per_document",
                self.limits.parked_per_document,
                others.len(),
            ),
            (
                "parked_commands",
                self.limits.parked_commands,
                stored + planned,
            ),
        ] {
            if count >= most {
                return Err(Error::ParkingFull { limit, most }.into());
            }
        }
        let place = others
            .iter()
            .map(|(_, place)| place.saturating_add(1))
            .max()
            .unwrap_or(0);
        self.writes.parked.push(parked::Entry {
            id: parked::Id {
                workflow: W::NAME,
                document: document.clone(),
                hash: hash.clone(),
            },
            place,
            event: command.action.name().into(),
            occurrence: command.occurrence.clone().unwrap_or_default(),
            request: ParkedRequest::of(command, event)?,
            data: command.data.clone(),
            metadata: command.metadata.json.clone(),
            judged_in: parked::judged_in(state),
            deadline_micros: now_micros + clock::micros(longest),
            at_micros: now_micros,
        });
        let memory = self.memory_mut(at, document, matches!(command.origin, Origin::Link(_)));
        memory.parked.get_or_insert_default().push((hash, place));
        Ok(())
    }
}
