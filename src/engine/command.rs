//! A command, checked and encoded before it waits for a transaction.

use std::sync::Arc;
use std::time::Duration;

use sea_orm::{Condition, Value};

use super::plan::{Judged, Plan, Stop};
use super::request::{Answer, Hints, Request, UserSqlHint};
use super::{Deadline, Engine, EventOf, Workflow};
use crate::machine::{OutcomeKind, StateMachine};
use crate::store::documents::AnyRow;
use crate::store::receipts::Stored;
use crate::store::{DocumentId, parked, timers, value_text};
use crate::tx::once::Keyed;
use crate::tx::{EncodedMetadata, fingerprint};
use crate::{Error, Key, Limits, Metadata, Result, Time, json};

/// What a command does. Most send an event, and the rest use the same path so that they get the
/// document's lock, a key and an outcome.
pub(crate) enum Operation<W: Workflow> {
    Event(EventOf<W>),
    /// A timeout or a scheduled command that a worker has seen to be due.
    Timer {
        event: EventOf<W>,
        kind: timers::TimerKind,
        seen: timers::StoredTimer,
    },
    Force {
        from: W::State,
        to: W::State,
    },
    /// Gives a timer another due time, if the document is in the state that is named.
    MoveTimer {
        name: String,
        to: Deadline,
        only_in: Option<W::State>,
    },
    Schedule(Scheduling<W>),
    /// Moves the timeouts whose moment `apply` has changed. This is the row as it was before that.
    FollowApply(Arc<dyn AnyRow>),
    /// Arms the timeouts that a document should have and does not.
    Adopt,
}

/// Sets the scheduled command with this name, or cancels it.
pub(crate) struct Scheduling<W: Workflow> {
    pub name: String,
    pub command: Option<(Time, EventOf<W>)>,
}

/// What a caller may add to an action.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub key: Option<Key>,
    pub version: Option<i64>,
    pub owner: Option<Value>,
    pub metadata: Metadata,
    /// The row is `NotFound` unless it matches this while locked.
    pub filter: Option<Arc<Condition>>,
    pub origin: Origin,
}

/// Who sent a command.
#[derive(Clone, Default)]
pub(crate) enum Origin {
    #[default]
    Caller,
    /// A caller who wants it parked even if it is not a fact.
    CallerWhoParks,
    /// Another command's step, whose own key keeps this one from happening twice.
    Link(Arc<EncodedMetadata>),
    /// It was parked, and is being judged again.
    Parked { id: parked::Id, is_overdue: bool },
}

pub(crate) struct Command<W: Workflow> {
    pub engine: Arc<Engine<W>>,
    pub document: DocumentId,
    pub action: Operation<W>,
    pub origin: Origin,
    pub keyed: Option<Keyed>,
    pub version: Option<i64>,
    pub owner: Option<String>,
    pub occurrence: Option<String>,
    /// The sender's number for a status report.
    pub sequence: Option<i64>,
    pub filter: Option<Arc<Condition>>,
    /// The event's data as canonical JSON, for the history.
    pub data: String,
    pub metadata: Arc<EncodedMetadata>,
    pub span: tracing::Span,
}

impl<W: Workflow> Operation<W> {
    pub fn event(&self) -> Option<&EventOf<W>> {
        match self {
            Self::Event(event) | Self::Timer { event, .. } => Some(event),
            _ => None,
        }
    }

    /// For spans and metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Event(event) | Self::Timer { event, .. } => W::State::event_name(event),
            Self::Force { .. } => "force",
            Self::MoveTimer { .. } | Self::FollowApply(_) | Self::Adopt => "arm",
            Self::Schedule(_) => "schedule",
        }
    }
}

/// An event's data without its variant's name, so that a rename in Rust changes no fingerprint.
pub(crate) fn event_data<S: StateMachine<Event: serde::Serialize>>(
    event: &S::Event,
) -> Result<json::Canonical> {
    let variant = S::graph().variant_name(S::event_index(event));
    json::event_data([variant, S::event_name(event)], event)
}

impl<W: Workflow> Command<W> {
    pub fn new(
        engine: Arc<Engine<W>>,
        limits: &Limits,
        document: DocumentId,
        action: Operation<W>,
        options: Options,
    ) -> Result<Self> {
        let Options {
            key,
            version,
            owner,
            metadata,
            filter,
            origin,
        } = options;
        let needs = |what: &str| Error::Misuse(format!("workflow `{}` needs {what}", W::NAME));
        if version.is_some() && W::VERSION.is_none() {
            return Err(needs("a VERSION column for a command to expect a version"));
        }
        let owner = owner.map(|owner| {
            let text = value_text(&owner).filter(|_| W::OWNER.is_some());
            text.ok_or_else(|| {
                needs("an OWNER column, and the command an integer, UUID or text as its owner")
            })
        });
        let owner = owner.transpose()?;

        let (workflow, event) = (&engine.binding.workflow, action.event());
        let occurrence = event.and_then(|event| workflow.occurrence(event));
        if let Some(occurrence) = &occurrence {
            Error::check_limit("the bytes of an occurrence", occurrence.len(), 1, 255)?;
        }
        // For an event that can legally happen twice, the state cannot tell a retry from a new
        // command. The caller has to give something that can.
        if let (Operation::Event(event), Origin::Caller | Origin::CallerWhoParks) =
            (&action, &origin)
            && W::State::is_repeatable(event)
            && (key.is_none() && occurrence.is_none() && version.is_none())
        {
            return Err(Error::NeedsKey {
                workflow: W::NAME,
                event: action.name(),
            });
        }
        let data = event.map(event_data::<W::State>).transpose()?;
        let written = data.as_ref().map_or("{}", |data| &data.written);
        Error::check_limit(
            "the bytes of an event's data",
            written.len(),
            0,
            limits.payload_bytes,
        )?;

        // The fingerprint is a hash of the request's content. It is stored in the receipt, and
        // tells a retry from another request that reuses the key.
        let keyed = key.map(|key| {
            let fingerprint = |kind: &str, first: &str, second: &str| {
                let content = [kind, W::NAME, &document.text, first, second];
                fingerprint::of(content.into_iter().chain(owner.as_deref()))
            };
            if let Operation::Force { from, to } = action {
                let [from, to] = [from, to].map(|state| engine.binding.stored(state));
                return Keyed::checked(key, fingerprint("force", from, to), None);
            }
            // The due time is left out, because a caller who computes it from the clock gets
            // another one on each retry.
            if let Operation::Schedule(Scheduling { name, command }) = &action {
                let event = command.as_ref().map(|(_, event)| {
                    let data = event_data::<W::State>(event)?.compared;
                    Ok::<_, Error>(format!("{} {data}", W::State::event_name(event)))
                });
                let event = event.transpose()?.unwrap_or_default();
                return Keyed::checked(key, fingerprint("schedule", name, &event), None);
            }
            let narrowed = event.and_then(|event| workflow.fingerprint(event));
            let narrowed = narrowed
                .map(|part| json::canonical("the event", &part))
                .transpose()?;
            // Version 0.1 spelled some data differently, and its receipts must still match.
            let [compared, format_1] = (narrowed.as_ref().or(data.as_ref()))
                .map_or(["{}"; 2], |data| [&data.compared, &data.format_1]);
            let of = |data| fingerprint("command", action.name(), data);
            Keyed::checked(
                key,
                of(compared),
                (format_1 != compared).then(|| of(format_1)),
            )
        });
        let span = tracing::info_span!(
            "onceflow.command",
            workflow = W::NAME,
            event = action.name(),
            document = ?document.text,
            outcome = tracing::field::Empty,
            is_replay = tracing::field::Empty,
            error = tracing::field::Empty,
        );
        Ok(Self {
            keyed: keyed.transpose()?,
            metadata: match &origin {
                Origin::Link(inherited) => inherited.clone(),
                _ => EncodedMetadata::new(metadata, limits)?,
            },
            sequence: event
                .filter(|_| occurrence.is_none())
                .and_then(|event| workflow.sequence(event)),
            data: data.map_or_else(|| "{}".into(), |data| data.written),
            engine,
            document,
            action,
            origin,
            version,
            owner,
            occurrence,
            filter,
            span,
        })
    }

    /// How long it is parked for, if it comes early or finds no document.
    pub fn parks_for(&self) -> Option<Duration> {
        let Operation::Event(event) = &self.action else {
            return None;
        };
        match self.origin {
            // It keeps the deadline that it has.
            Origin::Parked { .. } => Some(Duration::ZERO),
            // A sweep is meant only for the documents that match it now, so it never parks.
            _ if self.filter.is_some() => None,
            Origin::Caller | Origin::Link(_) if self.occurrence.is_none() => None,
            _ => self.engine.binding.workflow.park_for(event),
        }
    }

    /// For a command that nobody waits for, such as a timer's: whether it can be deleted after this
    /// outcome. A refused fact can, since it has been compensated or listed. Any other refused
    /// command stays as a dead letter, so that a person sees it.
    pub fn is_used_up_by(&self, outcome: OutcomeKind) -> bool {
        outcome.spends_key() && (outcome != OutcomeKind::Refused || self.occurrence.is_some())
    }

    /// Whether it was parked and its deadline has passed.
    pub fn is_overdue(&self) -> bool {
        matches!(
            self.origin,
            Origin::Parked {
                is_overdue: true,
                ..
            }
        )
    }
}

impl<W: Workflow> Request for Command<W> {
    fn workflow(&self) -> &'static str {
        W::NAME
    }

    fn document(&self) -> &Arc<str> {
        &self.document.text
    }

    fn is_create(&self) -> bool {
        false
    }

    fn keyed(&self) -> Option<&Keyed> {
        self.keyed.as_ref()
    }

    fn bytes(&self) -> usize {
        self.data.len() + self.metadata.json.len()
    }

    fn hints(&self) -> &Hints {
        &self.engine.hints
    }

    fn user_sql(&self) -> &UserSqlHint {
        match self.action.event() {
            Some(event) => &self.engine.hints.by_event[W::State::event_index(event)],
            None => &self.engine.hints.others,
        }
    }

    fn ask(&self, plan: &mut Plan) {
        plan.ask_for(self);
    }

    fn judge(self: Arc<Self>, plan: &mut Plan) -> Result<Answer, Stop> {
        Ok(Answer::Judged(Box::new(plan.command(&self)?)))
    }

    fn replay(&self, receipt: &Stored) -> Result<Answer> {
        Ok(Answer::Judged(Box::new(Judged::<W> {
            outcome: self.engine.binding.replay(receipt)?,
            // If this fact was turned away, the first request has already compensated or listed it.
            is_accounted_for: self.occurrence.is_some(),
        })))
    }
}
