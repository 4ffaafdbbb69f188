//! Puts effects on their channels, and tells subscribers of transitions. Pure.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::binding::misuse;
use super::{Binding, EventOf, Workflow};
use crate::machine::StateMachine;
use crate::store::history::Cause;
use crate::store::outbox::{self, ChannelQueue, Guarantee};
use crate::{Result, json};

/// A transition as the outbox holds it for a subscriber. States and events have their stored names.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTransition<'a> {
    pub cause: Cause,
    pub from: Option<String>,
    pub to: String,
    pub version: Option<i64>,
    pub event: Option<String>,
    /// serde's JSON of the event.
    #[serde(borrow)]
    pub json: Option<&'a RawValue>,
    #[serde(borrow)]
    pub metadata: &'a RawValue,
}

/// A transition that is being planned.
pub(super) struct Moved<'a, W: Workflow> {
    pub cause: Cause,
    pub from: Option<W::State>,
    pub to: W::State,
    pub version: Option<i64>,
    pub event: Option<&'a EventOf<W>>,
    pub metadata_json: &'a str,
}

/// The default channel, the named ones, and then those of the subscribers.
pub(super) fn declared<W: Workflow>() -> Result<Vec<Arc<ChannelQueue>>> {
    let mut channels = vec![Arc::new(ChannelQueue::new(W::NAME, None, false))];
    for (names, is_subscriber) in [(W::CHANNELS, false), (W::SUBSCRIBERS, true)] {
        for (index, name) in names.iter().enumerate() {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
            if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
                return Err(misuse::<W>(format!(
                    "the name {name:?} must be 1 to 64 ASCII letters, digits, `_` or `-`"
                )));
            } else if names[..index].contains(name) {
                return Err(misuse::<W>(format!("it lists {name:?} twice")));
            }
            channels.push(Arc::new(ChannelQueue::new(
                W::NAME,
                Some(name),
                is_subscriber,
            )));
        }
    }
    Ok(channels)
}

impl<W: Workflow> Binding<W> {
    pub fn channel(&self, name: Option<&str>, is_subscriber: bool) -> Result<&Arc<ChannelQueue>> {
        let mut channels = self.channels.iter();
        let found =
            channels.find(|c| c.name.as_deref() == name && c.is_subscriber == is_subscriber);
        let list = if is_subscriber {
            "SUBSCRIBERS"
        } else {
            "CHANNELS"
        };
        found.ok_or_else(|| {
            misuse::<W>(format!(
                "its {list} do not include {:?}",
                name.unwrap_or_default()
            ))
        })
    }

    pub fn encode_effect(
        &self,
        document: &Arc<str>,
        effect: &W::Effect,
        limit: usize,
    ) -> Result<outbox::New> {
        Ok(outbox::New {
            channel: self.channel(self.workflow.channel(effect), false)?.clone(),
            document: document.clone(),
            json: json::to_string("the bytes of an effect", effect, limit)?,
            guarantee: match self.workflow.at_most_once(effect) {
                true => Guarantee::AtMostOnce,
                false => Guarantee::AtLeastOnce,
            },
        })
    }

    /// A row of the outbox for each subscriber.
    pub(super) fn notify(&self, document: &Arc<str>, moved: Moved<W>) -> Result<Vec<outbox::New>> {
        if W::SUBSCRIBERS.is_empty() {
            return Ok(Vec::new());
        }
        let event = moved
            .event
            .map(|event| json::to_string("the event", event, usize::MAX));
        let event = event.transpose()?;
        let raw = |text| serde_json::from_str(text).unwrap_or(RawValue::NULL);
        let stored = StoredTransition {
            cause: moved.cause,
            from: moved.from.map(|state| self.stored(state).to_owned()),
            to: self.stored(moved.to).to_owned(),
            version: moved.version,
            event: moved
                .event
                .map(|event| W::State::event_name(event).to_owned()),
            json: event.as_deref().map(raw),
            metadata: raw(moved.metadata_json),
        };
        let json = serde_json::to_string(&stored).map_err(misuse::<W>)?;
        let subscribers = self.channels.iter().filter(|channel| channel.is_subscriber);
        let row = |channel: &Arc<ChannelQueue>| outbox::New {
            channel: channel.clone(),
            document: document.clone(),
            json: json.clone(),
            guarantee: Guarantee::AtLeastOnce,
        };
        Ok(subscribers.map(row).collect())
    }
}
