//! What an operator does. Each action commits with its record, and happens once for its id.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Admin, Page, Paging, attention, erase};
use crate::flow::failing::{self, Remedy};
use crate::flow::{Intervention, Untyped, resolve_fact, timers};
use crate::store::{Lock, actions, clock};
use crate::{Error, Key, Metadata, Once, OutcomeKind, Result, Time, Tx, json};

/// Something that an operator does to a document. States and events go by their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "action", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Sends a command, which the rules judge like any other.
    Fire {
        /// The event's stored name.
        event: String,
        /// Its [data](Admin::check_event).
        data: Value,
        /// The state in which the operator saw the document. In any other, nothing is sent.
        from: String,
    },
    /// Sets the state directly, bypassing the graph and the rules.
    Force {
        /// The state in which the operator saw the document. In any other, nothing changes.
        from: String,
        /// The state to set.
        to: String,
    },
    /// Makes one of the document's timers due at another time.
    MoveTimer {
        /// The timer's name.
        name: String,
        /// When the operator saw it to be due. If it has fired or moved since, nothing changes.
        from: Time,
        /// When it is to fire.
        to: Time,
    },
    /// Tries a failing or dead effect or timer again at once.
    Retry {
        /// The [`Incident`](super::Incident)'s id.
        incident: String,
    },
    /// Retries up to 1,000 of the workflow's failing and dead effects and timers. It is for no one
    /// document, so give an empty id.
    RetryAll,
    /// Gives up a failing or dead effect or timer, so that what waits behind it goes on.
    Discard {
        /// The [`Incident`](super::Incident)'s id.
        incident: String,
    },
    /// Records that a person has settled a fact, as [`Documents::resolve`](crate::Documents::resolve) does.
    Resolve {
        /// The [`Incident`](super::Incident)'s id.
        incident: String,
    },
    /// Removes the document's personal data from onceflow's tables: the data and metadata of its
    /// commands, its refusals, its settled effects, earlier operators' reasons, and the stored
    /// results of requests that touched it. It does not touch the document's own row.
    ///
    /// Its id, states, times, keys and occurrences stay, so no duplicate runs afterwards. A retry
    /// whose result was erased gets [`Error::Erased`]. It fails while the document has effects to
    /// deliver, scheduled or parked commands, a failing timer or an unsettled fact.
    ///
    /// It reads the whole table of receipts. Those that version 0.1 wrote do not say which document
    /// they are for, and stay until they are [pruned](crate::Flow::prune).
    Erase,
}

/// What came of an [`Action`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActionResult {
    /// The document took a transition.
    Moved {
        /// The state that it is in now.
        to: String,
    },
    /// A rule refused the command.
    Refused {
        /// The workflow's refusal, as JSON. It is `null` once the document has been erased.
        reason: Value,
    },
    /// The command is a fact that cannot be applied yet. It is judged again when the document moves
    /// or appears, and becomes late at its deadline.
    Parked,
    /// The command was neither applied nor refused.
    TurnedAway {
        /// What became of it.
        outcome: OutcomeKind,
    },
    /// What the operator saw has changed since, so nothing was done.
    Outdated,
    /// It was done.
    Done {
        /// How many timers, effects or facts it changed, or how many records it erased.
        changed: u64,
    },
}

/// Who acts, why, and what tells this action from a repeat of it.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::exhaustive_structs, reason = "callers build it")]
pub struct Signature<'a> {
    /// Unique to the action, such as a UUID that was made with its form: 1 to 64 letters, digits,
    /// `-` or `_`.
    pub id: &'a str,
    /// The operator's name. Rules see it as `who` in the command's metadata.
    pub who: &'a str,
    /// Their reason, which cannot be blank. Rules see it as `why`.
    pub why: &'a str,
}

/// An action as it is on record.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ActionRecord {
    /// The workflow's name.
    pub workflow: String,
    /// The document's id.
    pub document: String,
    /// Its [`Signature::id`].
    pub id: String,
    /// What was asked for.
    pub action: Action,
    /// What came of it.
    pub result: ActionResult,
    /// Who did it.
    pub who: String,
    /// Their reason. It is empty once the document has been erased.
    pub why: String,
    /// When.
    pub at: Time,
}

impl TryFrom<actions::StoredAction> for ActionRecord {
    type Error = Error;

    fn try_from(entry: actions::StoredAction) -> Result<Self> {
        Ok(Self {
            action: json::from_str("a recorded action", &entry.detail)?,
            result: json::from_str("a recorded action's result", &entry.result)?,
            at: clock::time(entry.at_micros),
            workflow: entry.workflow,
            document: entry.document,
            id: entry.id,
            who: entry.who,
            why: entry.why,
        })
    }
}

impl Signature<'_> {
    fn check(&self) -> Result<()> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=64).contains(&self.id.len()) || !self.id.bytes().all(is_plain) {
            let rule = "an action's id is 1 to 64 letters, digits, `-` or `_`";
            return Err(Error::Misuse(rule.into()));
        }
        if self.who.contains('\0') || self.why.contains('\0') {
            return Err(Error::Misuse("a name or a reason cannot hold NUL".into()));
        }
        Error::check_limit("the bytes of an operator's name", self.who.len(), 1, 255)?;
        Error::check_limit("the bytes of a reason", self.why.len(), 1, 10_000)
    }
}

impl Admin {
    /// Does an action, and records it with what came of it, in one transaction.
    ///
    /// A second call with the same [`Signature::id`] does nothing and returns the first record, or
    /// is [`Error::KeyReused`] if it asks for something else. After an error nothing is recorded.
    ///
    /// ```no_run
    /// use onceflow::admin::{Action, Admin, Signature};
    ///
    /// # async fn example(admin: Admin) -> onceflow::Result<()> {
    /// let force = Action::Force { from: "created".into(), to: "paid".into() };
    /// let signature = Signature { id: "ticket-1207", who: "ada", why: "paid by bank transfer" };
    /// let record = admin.act("order", "42", &force, signature).await?;
    /// println!("{:?}", record.value.result);
    /// # Ok(()) }
    /// ```
    pub async fn act(
        &self,
        workflow: &str,
        document: &str,
        action: &Action,
        signature: Signature<'_>,
    ) -> Result<Once<ActionRecord>> {
        let (id, who, why) = (signature.id, signature.who.trim(), signature.why.trim());
        Signature { id, who, why }.check()?;
        let (workflow, reader) = (self.workflow(workflow)?, self.reader().await?);
        let name = workflow.info().name;
        let (document, _) = workflow.info().read(&reader, document, Lock::None).await?;
        // The long search for receipts comes first, so that no lock is held during it.
        let receipts = match action {
            Action::Erase => erase::Receipts::find(&reader, name, &document).await?,
            _ => erase::Receipts::default(),
        };
        drop(reader);
        let signed = Arc::new(SignedAction {
            workflow,
            document: document.clone(),
            action: action.clone(),
            id: id.to_owned(),
            who: who.to_owned(),
            why: why.to_owned(),
            receipts,
        });
        let request = (name, &document, action, who);
        let work = async move |tx: &Tx| signed.run(tx).await;
        let once = self.flow.once(("onceflow:action", id), &request, work);
        let once = once.await?;
        let record = self.action(name, &document, id).await?;
        let forgotten = || Error::Misuse("this action's document has been forgotten".into());
        Ok(Once {
            value: record.ok_or_else(forgotten)?,
            is_replay: once.is_replay || !once.value,
        })
    }

    /// The record of the action with this [`Signature::id`], if it has been done.
    pub async fn action(
        &self,
        workflow: &str,
        document: &str,
        id: &str,
    ) -> Result<Option<ActionRecord>> {
        let (workflow, reader) = (self.workflow(workflow)?, self.reader().await?);
        let info = workflow.info();
        let (document, _) = info.read(&reader, document, Lock::None).await?;
        let id = id.replace('\0', " ");
        let entry = actions::find(&reader, info.name, &document, &id).await?;
        entry.map(TryInto::try_into).transpose()
    }

    /// What operators have done to any document, newest first.
    pub async fn actions(&self, paging: &Paging) -> Result<Page<ActionRecord>> {
        let (micros, id) = paging.key()?.unwrap_or((i64::MAX, String::new()));
        let reader = self.reader().await?;
        let entries = actions::latest(&reader, None, (micros, &id), paging.to_read()?).await?;
        let with_key = |entry: actions::StoredAction| {
            Ok(((entry.at_micros, entry.id.clone()), entry.try_into()?))
        };
        Ok(paging.page(entries.into_iter().map(with_key).collect::<Result<_>>()?))
    }
}

/// One action, ready to run in a transaction, and again after a conflict.
struct SignedAction {
    workflow: Arc<dyn Untyped>,
    document: String,
    action: Action,
    id: String,
    who: String,
    why: String,
    /// Empty unless the action is an erasure.
    receipts: erase::Receipts,
}

impl SignedAction {
    /// Returns false if the action is on record already, and only its receipt has been pruned.
    async fn run(&self, tx: &Tx) -> Result<bool> {
        let (session, workflow) = (tx.session(), self.workflow.info().name);
        let earlier = actions::find(session, workflow, &self.document, &self.id).await?;
        if earlier.is_some() {
            return Ok(false);
        }
        let result = self.perform(tx).await?;
        let limit = tx.context().limits.payload_bytes;
        let record = actions::StoredAction {
            workflow: workflow.into(),
            document: self.document.clone(),
            id: self.id.clone(),
            kind: <&str>::from(&self.action).into(),
            detail: json::to_string("the bytes of an action", &self.action, limit)?,
            who: self.who.clone(),
            why: self.why.clone(),
            result: json::to_string("an action's result", &result, usize::MAX)?,
            at_micros: session.now().await?,
        };
        actions::insert(session, record).await?;
        Ok(true)
    }

    async fn perform(&self, tx: &Tx) -> Result<ActionResult> {
        let (info, session, document) = (self.workflow.info(), tx.session(), &*self.document);
        let changed = match &self.action {
            Action::Fire { event, data, from } => {
                let from = info.graph.states()[info.state_named(from)?];
                let (_, found) = info.read(session, document, Lock::Wait).await?;
                if found.is_some_and(|found| info.state_of(&found) == from) {
                    return self.intervene(tx, Intervention::Fire(event, data)).await;
                }
                0
            }
            Action::Force { from, to } => {
                let (from, to) = (info.state_named(from)?, info.state_named(to)?);
                return self.intervene(tx, Intervention::Force { from, to }).await;
            }
            Action::MoveTimer { name, from, to } => self.move_timer(tx, name, *from, *to).await?,
            Action::Retry { incident } => self.mend(tx, incident, Remedy::Retry).await?,
            Action::Discard { incident } => self.mend(tx, incident, Remedy::Discard).await?,
            Action::RetryAll => attention::retry_all(tx, info.name).await?,
            Action::Resolve { incident } => self.resolve(tx, incident).await?,
            Action::Erase => {
                let changed = erase::erase(session, &info, document, &self.receipts).await?;
                return Ok(ActionResult::Done { changed });
            }
        };
        Ok(match changed {
            0 => ActionResult::Outdated,
            changed => ActionResult::Done { changed },
        })
    }

    /// An incident's id could name another document's, and the record would then be on the wrong one.
    async fn has_incident(&self, tx: &Tx, id: &str) -> Result<bool> {
        let name = self.workflow.info().name;
        let incidents = attention::of_document(tx.session(), name, &self.document).await?;
        Ok(incidents.iter().any(|incident| incident.id == id))
    }

    async fn move_timer(&self, tx: &Tx, name: &str, from: Time, to: Time) -> Result<u64> {
        let (info, session) = (self.workflow.info(), tx.session());
        // The engine would arm a timeout that has already fired. None fires while the row is locked.
        info.read(session, &self.document, Lock::Wait).await?;
        let armed = timers::of_document(session, info.name, &self.document).await?;
        if !armed.iter().any(|it| it.name == name && it.at == from) {
            return Ok(0);
        }
        let moved = self.intervene(tx, Intervention::MoveTimer { name, at: to });
        Ok(matches!(moved.await?, ActionResult::Moved { .. }).into())
    }

    async fn resolve(&self, tx: &Tx, incident: &str) -> Result<u64> {
        let Ok(fact) = incident.parse() else {
            return Ok(0);
        };
        let name = self.workflow.info().name;
        let is_resolved = self.has_incident(tx, incident).await?
            && resolve_fact(tx, name, fact, &self.who, &self.why).await?;
        Ok(is_resolved.into())
    }

    async fn mend(&self, tx: &Tx, incident: &str, remedy: Remedy) -> Result<u64> {
        let name = self.workflow.info().name;
        let is_mended = self.has_incident(tx, incident).await?
            && failing::mend(tx.session(), name, incident, remedy).await?;
        Ok(is_mended.into())
    }

    async fn intervene(&self, tx: &Tx, intervention: Intervention<'_>) -> Result<ActionResult> {
        let key = Key::from(("onceflow:action:command", self.id.as_str()));
        let metadata = Metadata::from_iter([
            ("who".into(), self.who.as_str().into()),
            ("why".into(), self.why.as_str().into()),
        ]);
        let answer = self
            .workflow
            .intervene(tx, &self.document, intervention, key, metadata)
            .await?;
        Ok(match (answer.kind, answer.state, answer.refusal) {
            (OutcomeKind::Applied, Some(state), _) => ActionResult::Moved { to: state.into() },
            _ if answer.is_parked => ActionResult::Parked,
            (_, _, Some(reason)) => ActionResult::Refused { reason },
            (OutcomeKind::VersionChanged, ..) => ActionResult::Outdated,
            (outcome, ..) => ActionResult::TurnedAway { outcome },
        })
    }
}
