//! Decides what a transaction's requests do, in memory. Nothing here does any I/O.
//!
//! A request is judged against the [`Cache`]. If it needs something that has not been read, it asks
//! for that and stops, and whatever it had planned is undone. It is judged again from the start
//! after the next wave of reads. So the requests take effect one after another, in the order in
//! which they get to their end, and each one whole or not at all.

pub(crate) mod cache;
mod commands;
mod creates;
mod decide;
#[cfg(test)]
mod decide_tests;
mod hooks;
mod links;
mod parking;
mod rows;
mod timers;
mod trail;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub(crate) use commands::Judged;
pub(crate) use creates::NewDocument;
pub(crate) use hooks::{ApplyRefusal, Hooks, PendingApply};
pub(crate) use links::Link;
pub(crate) use parking::ParkedRequest;

use super::request::{Answer, Request, UserSql};
use crate::machine::OutcomeKind;
use crate::store::receipts::{self, FORMAT_2, Stored};
use crate::store::{WriteCounts, Writes};
use crate::tx::once::Keyed;
use crate::tx::{Compensated, Registry};
use crate::{Error, Limits, Result};
use cache::{Cache, Memory, Slot};

/// Why a request has no answer.
#[derive(Clone)]
pub(crate) enum Stop {
    /// It has asked for something that the next wave of reads brings.
    Unread,
    /// Another transaction holds a row that it needs.
    Held,
    /// It has to run alone, because in a shared transaction it might behave differently. If the
    /// cause is the application's SQL, later requests with the same event go alone at once.
    CannotShare(Option<UserSql>),
    /// It has failed, and its caller gets this error. The other requests go on.
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Everything that one transaction has read, and everything that it is going to write.
pub(crate) struct Plan<'a> {
    registry: &'a Registry,
    limits: &'a Limits,
    /// Several requests share the transaction. Each must get the result that it would get in a
    /// transaction of its own, and `rows.rs` stops those for which that is not certain.
    pub is_batch: bool,
    pub hooks: Hooks<'a>,
    pub cache: Cache,
    pub writes: Writes,
    pub new_documents: Vec<Box<dyn NewDocument>>,
    /// The calls to `apply` that follow the writes.
    pub applies: Vec<PendingApply>,
    /// The compensations that are planned, so that an error which discards one can say so.
    pub compensated: Vec<Compensated>,
    /// The workflow, event and outcome of each linked command, for the metrics.
    pub linked: Vec<(&'static str, &'static str, OutcomeKind)>,
    /// A request has used `take` or `give`.
    pub uses_take_or_give: bool,
    /// The workflow and document of each step that is running, outermost first.
    pub running: Vec<(&'static str, Arc<str>)>,
    request: CurrentRequest,
    /// The current request is judged only to learn what it will need.
    is_looking_ahead: bool,
    undo_log: Vec<Undo>,
}

/// How far the request that is being judged has got, and where its part of the plan begins.
#[derive(Default)]
struct CurrentRequest {
    /// Tells its history rows from those of the other requests.
    number: usize,
    links_followed: usize,
    first_change: usize,
    first_new_document: usize,
}

/// An entry of the cache as it was before a request changed it. The number is the index of its
/// table or workflow in `Cache`.
enum Undo {
    Row(usize, Arc<str>, Slot),
    Memory(usize, Arc<str>, Box<Memory>),
}

/// How far the plan had got at one moment.
struct Checkpoint {
    writes: WriteCounts,
    new_documents: usize,
    applies: usize,
    compensated: usize,
    linked: usize,
    running: usize,
    undo_log: usize,
}

impl<'a> Plan<'a> {
    pub fn new(registry: &'a Registry, limits: &'a Limits, hooks: Hooks<'a>) -> Self {
        Self {
            registry,
            limits,
            is_batch: false,
            hooks,
            cache: Cache::default(),
            writes: Writes::default(),
            new_documents: Vec::new(),
            applies: Vec::new(),
            compensated: Vec::new(),
            linked: Vec::new(),
            uses_take_or_give: false,
            running: Vec::new(),
            request: CurrentRequest::default(),
            is_looking_ahead: false,
            undo_log: Vec::new(),
        }
    }

    /// Adds a request to the plan. If it stops, fails or panics, the plan is as it was.
    pub fn judge(&mut self, request: &Arc<dyn Request>) -> Result<Answer, Stop> {
        let checkpoint = self.checkpoint();
        self.request = CurrentRequest {
            number: self.request.number + 1,
            links_followed: 0,
            first_change: checkpoint.writes.rows,
            first_new_document: checkpoint.new_documents,
        };
        let answer = catch_unwind(AssertUnwindSafe(|| self.replay_or_judge(request)));
        let answer = match answer.unwrap_or_else(|panic| Err(Error::from_panic(panic).into())) {
            Err(Stop::Failed(cause)) => Err(match self.compensated.get(checkpoint.compensated) {
                Some(compensated) => compensated.undone(Some(cause)).into(),
                None => cause.into(),
            }),
            other => other,
        };
        if answer.is_err() || self.is_looking_ahead {
            self.roll_back(&checkpoint);
        }
        self.undo_log.clear();
        answer
    }

    /// Judges a request, and plans nothing. This is for a dry run, and to have a request that waits
    /// behind another for the same document ask for what it will need, which saves it a wave.
    pub fn look_ahead(&mut self, request: &Arc<dyn Request>) -> Result<Answer, Stop> {
        self.is_looking_ahead = true;
        let answer = self.judge(request);
        self.is_looking_ahead = false;
        answer
    }

    fn replay_or_judge(&mut self, request: &Arc<dyn Request>) -> Result<Answer, Stop> {
        if let Some(keyed) = request.keyed()
            && let Some(receipt) = self.cache.receipts.get(&keyed.key)
        {
            keyed.matches(receipt)?;
            // A create in this plan has the key, and its document has no id yet.
            if receipt.result.is_empty() && self.is_batch {
                return Err(Stop::CannotShare(None));
            }
            return Ok(request.replay(receipt)?);
        }
        match request.user_sql().get() {
            Some(how) if self.hooks.must_not_run_sql() => Err(Stop::CannotShare(Some(how))),
            _ => request.clone().judge(self),
        }
    }

    fn now_micros(&mut self) -> Result<i64, Stop> {
        self.cache.now_micros.want().copied().ok_or(Stop::Unread)
    }

    /// Plans the receipt for the current request's key. This is not undone, so it must be the last
    /// thing that the request does.
    ///
    /// A create passes an empty `result`, because its id is not known yet. That only keeps later
    /// requests in this plan from using the key, and its receipt is planned after the insert.
    fn spend(
        &mut self,
        keyed: &Keyed,
        document: Option<(&'static str, Arc<str>)>,
        result: String,
        now_micros: i64,
    ) {
        if self.is_looking_ahead {
            return;
        }
        let (key, fingerprint) = (keyed.key.clone(), keyed.fingerprint);
        let stored = Stored {
            fingerprint: fingerprint.to_vec(),
            result: result.clone(),
            body: FORMAT_2.to_vec(),
            at_micros: now_micros,
        };
        self.cache.receipts.insert(key.clone(), stored);
        if !result.is_empty() {
            self.writes.receipts.push(receipts::New {
                key,
                fingerprint,
                result,
                document,
            });
        }
    }

    /// A document's cached records, to be changed. The old ones are saved only if they may have to
    /// be restored. A request changes its own document's records last, when it can no longer fail.
    fn memory_mut(&mut self, workflow: usize, document: &Arc<str>, is_linked: bool) -> &mut Memory {
        let memory = self.cache.workflows[workflow]
            .documents
            .entry(document.clone())
            .or_default();
        if is_linked || self.is_looking_ahead {
            let before = Box::new(memory.clone());
            self.undo_log
                .push(Undo::Memory(workflow, document.clone(), before));
        }
        memory
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            writes: self.writes.counts(),
            new_documents: self.new_documents.len(),
            applies: self.applies.len(),
            compensated: self.compensated.len(),
            linked: self.linked.len(),
            running: self.running.len(),
            undo_log: self.undo_log.len(),
        }
    }

    fn roll_back(&mut self, checkpoint: &Checkpoint) {
        self.writes.truncate(&checkpoint.writes);
        self.new_documents.truncate(checkpoint.new_documents);
        self.applies.truncate(checkpoint.applies);
        self.compensated.truncate(checkpoint.compensated);
        self.linked.truncate(checkpoint.linked);
        self.running.truncate(checkpoint.running);
        for undo in self.undo_log.drain(checkpoint.undo_log..).rev() {
            match undo {
                Undo::Row(table, id, slot) => _ = self.cache.tables[table].rows.insert(id, slot),
                Undo::Memory(workflow, id, memory) => {
                    self.cache.workflows[workflow].documents.insert(id, *memory);
                }
            }
        }
    }

    /// Undoes a step that a link or `apply` has refused. If that discards a compensation which a
    /// linked command had planned, it is returned, so that the caller cannot lose it silently.
    #[must_use]
    fn withdraw(&mut self, checkpoint: &Checkpoint) -> Option<Compensated> {
        let undone = self.compensated.get(checkpoint.compensated).copied();
        self.roll_back(checkpoint);
        undone
    }
}
