//! A request that has been queued, together with the way to answer its caller.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::Result;
use crate::engine::request::{Answer, Request};
use crate::store::Settings;

/// A workflow's name and a document's id.
pub(super) type DocumentAddress = (&'static str, Arc<str>);

/// Jobs for which this is equal are batched together.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct GroupId {
    workflow: &'static str,
    is_create: bool,
}

pub(super) struct Job {
    pub request: Arc<dyn Request>,
    /// When it stops waiting for locks.
    pub deadline: Instant,
    /// What its caller gave to `with_setting`.
    pub settings: Settings,
    /// This is an `Option` only so that `answer` can move it out of a type that implements `Drop`.
    pub reply: Option<Box<dyn FnOnce(Result<Answer>) + Send + Sync>>,
}

/// One document's next jobs, of which at least the first needs a transaction of its own.
pub(super) struct AloneJobs {
    pub document: DocumentAddress,
    pub jobs: VecDeque<Job>,
    /// The first job needs a row that another transaction has locked.
    pub is_held: bool,
}

impl Job {
    pub fn address(&self) -> DocumentAddress {
        (self.request.workflow(), self.request.document().clone())
    }

    pub fn group(&self) -> GroupId {
        GroupId {
            workflow: self.request.workflow(),
            is_create: self.request.is_create(),
        }
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    pub fn answer(mut self, answer: Result<Answer>) {
        let reply = self.reply.take();
        // Dropping the job takes it off the count of waiting requests. That comes before the reply,
        // or the caller's next request could be refused as `Overloaded`.
        drop(self);
        if let Some(reply) = reply {
            reply(answer);
        }
    }

    /// Whether the job is known to need its own transaction. It does if it runs the application's
    /// SQL, or if it has settings, which last for a whole transaction.
    pub fn goes_alone(&self) -> bool {
        self.request.user_sql().get().is_some() || !self.settings.is_empty()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.request.hints().waiting.fetch_sub(1, Relaxed);
    }
}
