//! A stand-in for whatever lies outside the database.

use std::any::Any;
use std::fmt::{self, Debug, Display};
use std::sync::{Arc, Mutex};

use super::gate::Gate;
use crate::locked;
use crate::testing::search::fault::{CallKind, Fault, Point};

/// The payment provider, the mail server and anything else that no rollback reaches.
///
/// Have your test's stand-in for them call it. What it acts on is compared as rows are, and a
/// process can be stopped just before or just after each call. Clones share everything.
///
/// | the receiver | cannot fail | can fail, and answers |
/// |---|---|---|
/// | acts on every call | [`send`](Self::send) | [`call`](Self::call) |
/// | acts once for each key | [`send_once`](Self::send_once) | [`call_once`](Self::call_once) |
///
/// ```
/// use onceflow::testing::{Outside, OutsideError};
/// use uuid::Uuid;
///
/// /// Returns the provider's id for the charge. A retry with the same key gets the same id.
/// async fn charge(provider: &Outside, key: Uuid, cents: i64) -> Result<Uuid, OutsideError> {
///     provider.call_once(key, ("charge", cents), Uuid::new_v4()).await
/// }
/// ```
#[derive(Clone)]
pub struct Outside {
    gate: Gate,
    process: usize,
    log: Arc<Mutex<Log>>,
}

/// How the kit has made a call to [`Outside`] fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OutsideError {
    /// The receiver has certainly not acted, as when a connection is refused.
    #[error("the receiver could not be reached")]
    Unreachable,
    /// No reply came. The receiver may or may not have acted.
    #[error("the receiver did not reply in time")]
    TimedOut,
}

#[derive(Default)]
struct Log {
    acted_on: Vec<ReceivedCall>,
    /// For each call that was ignored because of its key: the first call's text, and its own.
    ignored: Vec<(String, String)>,
}

struct ReceivedCall {
    key: Option<String>,
    what: String,
    answer: Box<dyn Any + Send>,
}

impl Outside {
    pub(super) fn new(gate: Gate) -> Self {
        Self {
            gate,
            process: 0,
            log: Arc::default(),
        }
    }

    pub(super) fn for_process(&self, process: usize) -> Self {
        Self {
            process,
            ..self.clone()
        }
    }

    /// A call that never fails, to a receiver that acts on every call.
    pub async fn send(&self, what: impl Debug) {
        _ = self.receive(None, format!("{what:?}"), (), false).await;
    }

    /// A call that never fails, to a receiver that acts once for each idempotency key.
    pub async fn send_once(&self, key: impl Display, what: impl Debug) {
        let key = key.to_string();
        let what = format!("{what:?}");
        _ = self.receive(Some(key), what, (), false).await;
    }

    /// A call to a receiver that acts on every call, and replies with `answer`. The kit makes it
    /// fail before it acts, and time out with or without having acted.
    pub async fn call<A: Clone + Send + 'static>(
        &self,
        what: impl Debug,
        answer: A,
    ) -> Result<A, OutsideError> {
        self.receive(None, format!("{what:?}"), answer, true).await
    }

    /// As [`call`](Self::call), to a receiver that acts once for each idempotency key. A repeat
    /// gets the first call's answer.
    pub async fn call_once<A: Clone + Send + 'static>(
        &self,
        key: impl Display,
        what: impl Debug,
        answer: A,
    ) -> Result<A, OutsideError> {
        let key = key.to_string();
        let what = format!("{what:?}");
        self.receive(Some(key), what, answer, true).await
    }

    /// The `Debug` text of each call that was acted on in this run, oldest first.
    pub fn received(&self) -> Vec<String> {
        let calls = &locked(&self.log).acted_on;
        calls.iter().map(|call| call.what.clone()).collect()
    }

    async fn receive<A: Clone + Send + 'static>(
        &self,
        key: Option<String>,
        what: String,
        answer: A,
        can_fail: bool,
    ) -> Result<A, OutsideError> {
        let has_key = key.is_some();
        let kind = CallKind { has_key, can_fail };
        match self.gate.pass(self.process, Point::BeforeCall(kind)).await {
            None => {}
            Some(Fault::Unreachable) => return Err(OutsideError::Unreachable),
            Some(_) => return Err(OutsideError::TimedOut),
        }
        let answer = self.act(key, what, answer);
        match self.gate.pass(self.process, Point::AfterCall(kind)).await {
            None => Ok(answer),
            Some(_) => Err(OutsideError::TimedOut),
        }
    }

    fn act<A: Clone + Send + 'static>(&self, key: Option<String>, what: String, answer: A) -> A {
        let Log { acted_on, ignored } = &mut *locked(&self.log);
        if let Some(first) = acted_on
            .iter()
            .find(|call| key.is_some() && call.key == key)
        {
            ignored.push((first.what.clone(), what));
            return first.answer.downcast_ref().cloned().unwrap_or(answer);
        }
        self.gate.note_call(self.process, what.clone());
        acted_on.push(ReceivedCall {
            key,
            what,
            answer: Box::new(answer.clone()),
        });
        answer
    }

    /// Describes a call that was ignored although it asked for something new.
    pub(super) fn reused_key(&self, mask: impl Fn(&str) -> String) -> Option<String> {
        let ignored = &locked(&self.log).ignored;
        let (first, second) = ignored
            .iter()
            .find(|(first, second)| mask(first) != mask(second))?;
        Some(format!(
            "Two different outside calls had the same idempotency key.\n\
             acted on: {first}\nignored:  {second}"
        ))
    }

    pub(super) fn clear(&self) {
        *locked(&self.log) = Log::default();
    }
}

impl Debug for Outside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outside").field(&self.received()).finish()
    }
}
